"""What a backend is given, and what it hands back.

The equations are A x = b, with A = Z'Z positive definite. Right-hand sides and solutions have one
row for each target. The *energy* of an error e is ||Z e||.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ridgesolve.errors import Breakdown
from ridgesolve.kernels.floats import Array, largest_eigenvalue, norms

# Row sums bound a 2-norm for free, but may overstate it by sqrt(q). Past this contraction the
# slack would cost passes, so the norms are estimated, and doubled to be safe.
SHARPEN_CONTRACTION = 0.003
STRIP_ROWS = 256  # Absolute values are taken this many rows at a time, to spare memory.


class Form(NamedTuple):
    """The equations in one of two forms. The backend may overwrite `matrix`.

    Normal form: A and b. Triangular form: R and Q'y, where Z = QR.
    `rounding` is the error of the form's entries, relative to the norms of Z's columns.
    """

    matrix: Array
    rhs: Array
    rounding: float


class Correction(NamedTuple):
    delta: Array
    energy: Array  # Of delta.
    leftover: Array  # A bound on the energy of the error that remains after adding delta.


@dataclass(slots=True)
class Factor:
    """A first solution and an approximate inverse of A, with what the error bound needs to know."""

    first: Array
    solve: Callable[[Array], Array]
    norms: Array  # sqrt(diag(A))
    spread: Array  # sqrt(diag(inverse of A)): the most that an error of unit energy moves each x.
    contraction: float  # A bound on the share of an error's energy that survives a correction.
    # From rows of weights and the norms of y: estimates of ||weights * error of first||.
    first_error: Callable[[Array, Array], Array] | None = None

    def correct(self, gradient: Array) -> Correction:
        delta = self.solve(gradient)
        energy = np.sqrt(np.abs(np.vecdot(gradient, delta)))
        return Correction(delta, energy, energy * self.contraction / (1 - self.contraction))

    def reach(self, weights: Array) -> Array:
        """For each row of weights, a bound on ||weights * e|| over errors e of unit energy."""
        return norms(weights * self.spread) / (1 - self.contraction)

    def energy_of(self, gradient_error: Array) -> Array:
        """A bound on the energy by which these entrywise errors in b move the solution."""
        return gradient_error @ self.spread / (1 - self.contraction)


class Backend(NamedTuple):
    """One row of the table of backends."""

    factor: Callable[[Form], Factor]
    textbook: Callable[[Form], Array]  # The plain algorithm: no scaling, no refinement.
    triangular: bool  # Which form it takes. The normal form squares the condition number.
    finds_rank: bool = False


def cholesky_upper(matrix: Array, overwrite: bool = True) -> Array:
    potrf = lapack.spotrf if matrix.dtype == np.float32 else lapack.dpotrf
    upper, failed = potrf(matrix if matrix.flags.f_contiguous else matrix.T, 0, 1, overwrite)
    if failed:
        raise Breakdown("X'X + lam I is not positive definite once rounded")
    return upper


def normal_factor(form: Form, solver: Callable[[Array, Array], Callable[[Array], Array]]) -> Factor:
    """Factor the normal form. `solver` makes a solve from upper triangles: R's and the inverse's.

    Cholesky's rounding does not depend on the scale of the columns, so none is applied.
    """
    matrix, rhs, rounding = form
    single = matrix.dtype == np.float32
    symm: Any = blas.ssymm if single else blas.dsymm
    scale = np.sqrt(matrix.diagonal(), dtype=np.float64)
    coupling = float((_absolute_product(matrix, 1 / scale) / scale).max())  # Bounds ||scaled A||.
    upper = cholesky_upper(matrix)
    inverse = (lapack.spotri if single else lapack.dpotri)(upper)[0]
    solve = solver(upper, inverse)
    if single:
        solve = _in_single_precision(solve, scale)

    def sizes(vectors: Array) -> Array:
        return _absolute_product(inverse, vectors.T, symm).T

    row_sums = sizes(scale[None])[0]
    contraction = rounding * coupling * float((scale * row_sums).max())
    if SHARPEN_CONTRACTION < contraction < np.inf:
        low = scale.astype(matrix.dtype)
        top = largest_eigenvalue(
            lambda v: upper @ (v / low).astype(low.dtype) @ upper / low, len(low)
        )
        bottom = largest_eigenvalue(lambda v: scale * solve((scale * v)[None])[0], len(low))
        contraction = min(contraction, 2 * rounding * top * bottom)
    first = solve(rhs)

    def first_error(weights: Array, y_norms: Array) -> Array:
        # Rounding leaves a residual of at most this norm in the scaled equations.
        residual = rounding * (coupling * norms(first * scale) + coupling**0.5 * y_norms)
        gain = (weights * row_sums).max(axis=1) * (sizes(weights) * scale).max(axis=1)
        return np.sqrt(gain)[:, None] * (residual / (1 - contraction))

    spread = np.sqrt(inverse.diagonal(), dtype=np.float64)
    return Factor(first, solve, scale, spread, contraction, first_error)


def triangular_factor(
    form: Form, first: Array, solve: Callable[[Array], Array], inverse_root: Array
) -> Factor:
    """Complete a factor of the triangular form, given F with F F' = the inverse of A."""
    scale, spread = norms(form.matrix.T), norms(inverse_root)
    stretch = form.rounding * float(scale @ spread)  # Bounds ||(error of Z) F||.
    return Factor(first, solve, scale, spread, stretch * (2 + stretch))


def _absolute_product(matrix: Array, vectors: Array, symm: Any = None) -> Array:
    """|matrix| @ vectors, for a symmetric matrix. With `symm`, only its upper triangle is set."""
    if symm is not None:
        return symm(1.0, np.abs(matrix), vectors)
    matrix = matrix if matrix.flags.c_contiguous else matrix.T
    if len(matrix) <= STRIP_ROWS:
        return np.abs(matrix) @ vectors
    strips = np.array_split(matrix, len(matrix) // STRIP_ROWS)
    return np.concatenate([np.abs(strip) @ vectors.astype(matrix.dtype) for strip in strips])


def _in_single_precision(solve: Callable[[Array], Array], scale: Array) -> Callable[[Array], Array]:
    def scaled(gradient: Array) -> Array:
        size = np.abs(gradient / scale).max(axis=1, keepdims=True)  # Keeps float32 in range.
        return size * solve((gradient / np.where(size > 0, size, 1.0)).astype(np.float32))

    return scaled
