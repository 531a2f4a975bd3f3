"""From photos to fits: read, detect, estimate the camera, fit."""
