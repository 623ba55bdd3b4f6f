"""Sparse matrices and graphs."""
