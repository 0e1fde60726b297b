"""Arithmetic, with no knowledge of regression. Numba loads only when a kernel is first needed."""
