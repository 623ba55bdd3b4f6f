"""What a user's NumPy code meets: arrays that behave as NumPy's do, and its functions on them."""
