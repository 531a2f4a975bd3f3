"""Scripts that bake, train and measure. Run each as `python -m tools.NAME` from the checkout."""
