"""Every accuracy figure in the docs: `python -m tools.accuracy DATA [PART...]`."""
