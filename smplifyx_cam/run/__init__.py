"""A run of a fitting command: its output folder, its chunks, and its record."""
