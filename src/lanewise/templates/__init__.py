"""Templates of kernels, on which array functions and the library are built."""
