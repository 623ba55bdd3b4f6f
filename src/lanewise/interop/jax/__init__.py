"""Calls on JAX's tracers. It is loaded at the first one.

`calls` makes a call one operation, with a gradient. `operation` is JAX's primitive for it, and `lowering` turns that
into a call of native code through XLA's FFI. `custom` has `lw.custom_vjp`, and `tying` batches its results.
"""
