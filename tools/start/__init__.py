"""Train the start network: `python -m tools.start --help`."""
