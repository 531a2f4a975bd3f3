"""Score fits against truth, as the SPEC paper does."""
