"""NumPy's functions on traced arrays, one family to a file. Each is made of the graph's primitives and the ops."""

from lanewise.numpy_api.functions.registry import Form, call, entries, entry_of
from lanewise.numpy_api.functions.values import array_of, as_numpy_means, assigned, casts_within_kind

__all__ = ["Form", "array_of", "as_numpy_means", "assigned", "call", "casts_within_kind", "entries", "entry_of"]
