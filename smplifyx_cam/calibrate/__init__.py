"""A lens's calibration from pictures of a printed board."""
