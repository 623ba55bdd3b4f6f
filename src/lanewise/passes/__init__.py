"""Transformations from one program to another. `order.py` lists them, and none changes a result's bits."""

from lanewise.passes.expansion import Native, expand
from lanewise.passes.order import lower

__all__ = ["Native", "expand", "lower"]
