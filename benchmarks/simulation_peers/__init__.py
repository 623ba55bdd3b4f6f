"""The sides that simulations.py races. Each `in_` module has `start`, `prepare` and `to_numpy`."""
