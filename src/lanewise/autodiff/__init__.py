"""Derivatives of scalar IR: a rule for each operation, and the engine that applies them."""
