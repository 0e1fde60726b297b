"""What the backends of the normal form share: Cholesky's factor, and its error analysis.

Cholesky's rounding does not depend on the scale of the columns, so none is applied. Below, "scaled"
means as if A had a unit diagonal.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from ridgesolve.backends.base import Factor, Form
from ridgesolve.errors import Breakdown
from ridgesolve.kernels.floats import Array, largest_eigenvalue, norms

Solve = Callable[[Array], Array]

# Row sums bound a 2-norm for free, but may overstate it by sqrt(q). Past this contraction the
# slack would cost passes, so the norms are estimated by Lanczos instead.
SHARPEN_CONTRACTION = 0.003
LANCZOS_MARGIN = 1.1  # Its estimates come from below.
STRIP_COLUMNS = 256  # Absolute values are taken this many columns at a time, to spare memory.


def routine(module: Any, name: str, matrix: Array) -> Any:
    """The BLAS or LAPACK routine for this matrix's precision."""
    return getattr(module, ("s" if matrix.itemsize == 4 else "d") + name)


def cholesky_upper(matrix: Array) -> Array:
    """R, in the memory of `matrix`."""
    by_column = matrix if matrix.flags.f_contiguous else matrix.T
    upper, failed = routine(lapack, "potrf", matrix)(by_column, 0, 1, 1)
    if failed:
        raise Breakdown("X'X + lam I is not positive definite once rounded")
    return upper


def normal_factor(form: Form, solver: Callable[[Array, Array], Solve]) -> Factor:
    """`solver` makes a solve from two upper triangles: R, and that of the inverse of A."""
    matrix, rhs, rounding = form
    scale = np.sqrt(matrix.diagonal(), dtype=np.float64)
    top = max((_absolute_product(matrix, 1 / scale) / scale).tolist())  # Bounds ||scaled A||.
    upper = cholesky_upper(matrix)
    inverse = routine(lapack, "potri", upper)(upper)[0]
    solve = solver(upper, inverse)
    if matrix.itemsize == 4:
        solve = _in_single_precision(solve, scale)
    row_sums = _absolute_product(inverse, scale)
    contraction = rounding * top * float((scale * row_sums).max())
    if SHARPEN_CONTRACTION < contraction < np.inf:
        sharp = _scaled_norm(upper, scale) * _inverse_norm(inverse, scale, scale)
        contraction = min(contraction, rounding * sharp)
    first = solve(rhs)

    def first_error(weights: Array, y_norms: Array, sharp: bool) -> Array:
        if sharp:
            size = _scaled_norm(upper, scale)
            gain = np.array([[_inverse_norm(inverse, row, scale)] for row in weights])
        else:
            size, column_sums = top, blas.dsymm(1.0, np.abs(inverse), weights.T).T
            gain = (weights * row_sums).max(axis=1) * (column_sums * scale).max(axis=1)
            gain = np.sqrt(gain)[:, None]
        # Rounding leaves a residual of at most this norm in the scaled equations.
        residual = norms(first * scale) + y_norms * size**-0.5
        return gain * (residual * (rounding * size / (1 - contraction)))

    spread = np.sqrt(inverse.diagonal(), dtype=np.float64)
    return Factor(first, solve, scale, spread, contraction, first_error)


def _scaled_norm(upper: Array, scale: Array) -> float:
    trmv = routine(blas, "trmv", upper)
    return LANCZOS_MARGIN * largest_eigenvalue(
        lambda v: trmv(upper, trmv(upper, v / scale), trans=1) / scale, len(scale)
    )


def _inverse_norm(inverse: Array, left: Array, right: Array) -> float:
    """The 2-norm of diag(left) @ inverse @ diag(right)."""
    symv = routine(blas, "symv", inverse)

    def square(v: Array) -> Array:
        return right * symv(1.0, inverse, left * (left * symv(1.0, inverse, right * v)))

    return LANCZOS_MARGIN * largest_eigenvalue(square, len(left)) ** 0.5


def _absolute_product(matrix: Array, vector: Array) -> Array:
    """|matrix| @ vector, for a symmetric matrix of which only the upper triangle need be set."""
    symv, gemv = routine(blas, "symv", matrix), routine(blas, "gemv", matrix)
    if len(matrix) <= STRIP_COLUMNS:
        return symv(1.0, np.abs(matrix), vector)
    product = np.zeros(len(matrix))
    for start in range(0, len(matrix), STRIP_COLUMNS):
        strip = slice(start, start + STRIP_COLUMNS)
        product[strip] = symv(1.0, np.abs(matrix[strip, strip]), vector[strip])
        if start:
            above = np.abs(matrix[:start, strip], order="F")
            product[:start] += gemv(1.0, above, vector[strip])
            product[strip] += gemv(1.0, above, vector[:start], trans=1)
    return product


def _in_single_precision(solve: Solve, scale: Array) -> Solve:
    def scaled(gradient: Array) -> Array:
        size = np.abs(gradient / scale).max(axis=1, keepdims=True)  # Keeps float32 in range.
        return size * solve((gradient / np.where(size > 0, size, 1.0)).astype(np.float32))

    return scaled
