"""The Python state that a fused function can reach: whether a trace may be reused, and what a call changes."""
