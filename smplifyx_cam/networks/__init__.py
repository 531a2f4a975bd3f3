"""Parts that several neural networks share."""
