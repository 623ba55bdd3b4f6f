"""The functions that the kernel language has built in, a module for each family."""
