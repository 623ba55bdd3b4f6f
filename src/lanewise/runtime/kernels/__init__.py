"""Kernel objects, the checks before a launch, and tuning."""
