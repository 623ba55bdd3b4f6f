"""Building a graph by running Python on traced values."""
