"""A run of a fitting command: its output folder, its chunks, and its record."""

MAX_PICTURES, MAX_MESHES = 200, 200
