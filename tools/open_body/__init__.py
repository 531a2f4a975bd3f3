"""Bake the open body from the `anny` package: `python -m tools.open_body`."""
