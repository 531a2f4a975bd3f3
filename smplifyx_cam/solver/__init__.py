"""The optimiser. It knows tensors, and nothing of files."""
