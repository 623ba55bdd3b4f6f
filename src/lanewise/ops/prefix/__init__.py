"""The kernels of prefix sums, and of what is built on them."""
