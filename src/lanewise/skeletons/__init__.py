"""Templates in the kernel language, on which array functions and the library are built."""
