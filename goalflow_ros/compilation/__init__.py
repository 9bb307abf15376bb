"""Compilation of the Numba kernels and the Python bytecode at install time."""
