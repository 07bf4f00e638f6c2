"""Least-squares statistics and inference, with no numba and no I/O."""
