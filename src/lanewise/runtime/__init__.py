"""Kernel objects, the arrays that they take, and the launch."""
