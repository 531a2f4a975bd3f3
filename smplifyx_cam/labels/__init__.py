"""Training labels for a data set in COCO's layout."""
