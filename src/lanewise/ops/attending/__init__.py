"""`ops.attention`, in tiles. No pass stores the scores."""
