"""Compiled kernels, their calling convention and the interpreter. This layer imports only NumPy, SciPy and Numba."""
