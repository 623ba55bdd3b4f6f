"""From tiles to scalar code.

`ordering` adds the barriers that tile accesses imply. `storage` decides which tiles are held, and in which arrays.
`expansion` rewrites the program, and leaves the layout to a subclass: `in_shared` for a CPU, or `fragments` for a GPU.
`shared_copies` and `shared_products` build on `in_shared`.
"""
