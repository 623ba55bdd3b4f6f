"""Functions of arrays: traced into a graph, differentiated, and grouped into kernels."""
