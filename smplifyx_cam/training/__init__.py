"""Training of networks. Fitting never imports this package."""
