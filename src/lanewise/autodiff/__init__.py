"""Derivatives of scalar IR: a rule for each operation, and the two engines that apply them."""
