"""One video: tracks with one shape each, under one camera a shot, smooth in time."""
