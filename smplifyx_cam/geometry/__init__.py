"""Rotations, lenses and cameras. Nothing here knows of files."""
