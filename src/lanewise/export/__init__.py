"""A plan as native host code, which runs with no Python: for a C program, or as a handler of XLA's FFI.

`code` writes LLVM text. `body` and `kernel` write a plan's steps, or one launch of any size, on a `machine`, which is
`cpu` or `cuda`. `c` and `xla` put an entry point around that.
"""
