"""Compiled products with single columns, which are all that tells dense ones from sparse."""

from __future__ import annotations

import numpy as np

from ridgesolve.kernels.floats import Array
from ridgesolve.kernels.jit import compiled

# values, rows, starts, offsets, unit, height. Column j is its stored entries less offsets[j] times
# `unit`, the weighted ones column of length one. Dense columns have no `rows` and no `unit`.
Packed = tuple[Array, Array, Array, Array, Array, int]

LOOPED_LENGTH = 24  # Up to here a loop beats a call of BLAS.


@compiled
def inner(first: Array, second: Array) -> float:
    if len(first) > LOOPED_LENGTH:
        return np.dot(first, second)
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compiled
def column_dot(columns: Packed, j: int, vector: Array) -> float:
    values, rows, starts = columns[:3]
    if not len(rows) and starts[j + 1] > starts[j]:
        return inner(values[starts[j] : starts[j + 1]], vector)
    total = 0.0
    for e in range(np.uintp(starts[j]), np.uintp(starts[j + 1])):
        total += values[e] * vector[rows[e]]
    return total


@compiled
def subtract(vector: Array, factor: float, other: Array) -> None:
    for i in range(len(other)):
        vector[i] -= factor * other[i]


@compiled
def subtract_column(vector: Array, factor: float, columns: Packed, j: int) -> None:
    values, rows, starts = columns[:3]
    if not len(rows):
        subtract(vector, factor, values[starts[j] : starts[j + 1]])
        return
    for e in range(np.uintp(starts[j]), np.uintp(starts[j + 1])):
        vector[rows[e]] -= factor * values[e]


@compiled
def residual_of(columns: Packed, chosen: Array, amounts: Array) -> Array:
    """-A[:, chosen] amounts."""
    offsets, unit, height = columns[3:]
    residual, along_unit = np.zeros(height), 0.0
    for i, j in enumerate(chosen):
        subtract_column(residual, amounts[i], columns, j)
        along_unit -= amounts[i] * offsets[j]
    subtract(residual, along_unit, unit)
    return residual


@compiled
def pull_on(columns: Packed, chosen: Array, residual: Array) -> Array:
    """A[:, chosen]' residual, for a residual that is orthogonal to `unit`."""
    pulls = np.empty(len(chosen))
    for i, j in enumerate(chosen):
        pulls[i] = column_dot(columns, j, residual)
    return pulls


@compiled
def pull_on_all(columns: Packed, residual: Array) -> Array:
    """A' residual."""
    values, rows, starts = columns[:3]
    if len(rows) or not len(values):
        return pull_on(columns, np.arange(len(starts) - 1), residual)
    return np.dot(values.reshape(len(starts) - 1, len(residual)), residual)
