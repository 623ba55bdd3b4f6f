"""What each ATen operator means for traced arrays. Importing the families fills `table.RULES`."""

from lanewise.interop.aten.rules import attention, indexing, making, pointwise, products, reductions, shapes

__all__ = ["attention", "indexing", "making", "pointwise", "products", "reductions", "shapes"]
