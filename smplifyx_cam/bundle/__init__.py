"""Bodies and cameras fitted together: one pose seen by many cameras, or many poses seen by a few."""
