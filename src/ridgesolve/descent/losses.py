"""The loss ||[1, X] w - y||² / 2m: its gradient, from the Gram matrix or from the rows.

Data of extreme size are all multiplied by 2^exponent, the ones column too. Unlike a scaling of
single columns, that leaves the steps as they are.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from ridgesolve.data.design import Design
from ridgesolve.data.rescaling import Rescaling
from ridgesolve.data.rows import Block
from ridgesolve.descent.curvature import Curvature, GramCurvature, curvature_from_means
from ridgesolve.kernels.floats import Array, largest_eigenvalue

DENSE_EIGENVALUES = 96  # Up to this size, all the eigenvalues cost less than Lanczos.
FUSED_ROW_LENGTH = 64  # Shorter rows do not repay a call of BLAS each.


class Loss:
    """Takes each gradient from a pass over the rows. The design must have made a summary."""

    def __init__(self, design: Design, l2: float):
        self.design, self.size = design, design.size
        self._rows = design.rows
        m, ones = design.rows.shape[0], design.ones
        x, y, _ = design.rescaling or Rescaling(np.zeros(1, np.intc), np.zeros(1, np.intc), 0)
        squares = design.squares
        if ones:
            self._means = design.means + design.shift.values
            squares = design.centred_squares + m * self._means**2
            squares[0] = m
        sizes = np.sqrt(squares / m)
        self.exponent, self._y_exponents = 0, y
        self._factors = np.ones(self.size)  # From the design's columns to ours.
        if design.rescaling:
            exponents = np.r_[np.zeros(ones, np.intc), x]
            largest = max((np.log2(sizes[: self.size]) - exponents).max(), np.log2(l2) / 2)
            self.exponent = -int(largest) if np.isfinite(largest) else 0
            self._factors = np.ldexp(1.0 * (sizes[: self.size] > 0), self.exponent - exponents)
        # Root mean squares: of the columns, of y, and of y about its mean if there is an intercept.
        self.column_sizes = sizes[: self.size] * self._factors
        self.y_sizes = np.ldexp(sizes[self.size :], -y)
        self.y_spreads = np.ldexp(np.sqrt(design.centred_squares[self.size :] / m), -y)

    def gradient(self, weights: Array, with_targets: bool = True) -> Array:
        design, y = self.design, self._y_exponents[:, None] if with_targets else 0
        if design.rescaling:
            weights = np.ldexp(weights * self._factors, y)
        pulled = self._rows.reduce(partial(_pull, weights, design.ones, with_targets), np.add)
        pulled /= self._rows.shape[0]
        if design.rescaling:
            return np.ldexp(pulled * self._factors, -y)
        return pulled

    def largest(self, diagonal: Array, precise: bool = False) -> float:
        """The largest eigenvalue of the Hessian plus a diagonal. Within 2%, unless `precise`."""
        lift = -min(diagonal.min(), 0.0)

        def multiply(vector: Array) -> Array:
            return self._product(vector) + (diagonal + lift) * vector

        estimate = largest_eigenvalue(multiply, self.size)
        if precise and estimate > 0:
            operator = LinearOperator(
                (self.size,) * 2, lambda v: multiply(v) / estimate, dtype=float
            )
            start = np.random.default_rng(0).standard_normal(self.size)
            estimate *= eigsh(operator, 1, which="LA", v0=start, tol=1e-10)[0][0]
        return float(estimate - lift)

    def curvature(self, diagonal: Array, largest: float) -> Curvature:
        ones = self.design.ones
        means = self._means[: self.size] * self._factors if ones else None
        exact = self.size > self._rows.shape[0] and diagonal[0] == diagonal[-1]
        return curvature_from_means(diagonal, means, largest, exact)

    def _product(self, vector: Array) -> Array:
        return self.gradient(vector[None], with_targets=False)[0]


class GramLoss(Loss):
    """Needs no pass after the first: the gradient is `gram` w - `rhs`."""

    def __init__(self, design: Design, l2: float):
        self._summary = design.gram()
        super().__init__(design, l2)
        top, size = self._summary.top, self.size
        if design.ones:  # Add the shifts back, to the columns and then to the rows.
            shifts = design.shift.values
            top = top + top[:, :1] * shifts
            top += shifts[:size, None] * top[0]
        top = top * (self._factors / design.rows.shape[0])[:, None]
        self.gram = np.multiply(top[:, :size], self._factors, order="C")
        self.rhs = np.ldexp(top[:, size:].T, -self._y_exponents[:, None], order="C")

    def largest(self, diagonal: Array, precise: bool = False) -> float:
        if self.size > DENSE_EIGENVALUES:
            return super().largest(diagonal, precise)
        return float(np.linalg.eigvalsh(self.gram + np.diag(diagonal))[-1])

    def curvature(self, diagonal: Array, largest: float) -> Curvature:
        scales = self._factors / self._rows.shape[0] ** 0.5
        return GramCurvature(self._summary, self.design.shift.values[: self.size], scales, diagonal)

    def _product(self, vector: Array) -> Array:
        return self.gram.dot(vector)


def _pull(weights: Array, ones: int, with_targets: bool, block: Block) -> Array:
    """[1, X]' ([1, X] w - y) for these rows, with a row for each target."""
    X, Y = block.X, block.Y
    offsets = -Y if with_targets else np.zeros((len(Y), len(weights)))
    if ones:
        offsets += weights[:, 0]
    by_rows = not block.is_sparse and X.flags.c_contiguous and X.shape[1] >= FUSED_ROW_LENGTH
    if by_rows and len(weights) == 1:
        from ridgesolve.descent.kernels import pull_by_rows

        return pull_by_rows(X, weights[0, ones:], offsets[:, 0].copy())[None, 1 - ones :]
    residuals = X @ weights[:, ones:].T + offsets
    pulled = np.empty(weights.shape)
    pulled[:, 0] = residuals.sum(axis=0)
    pulled[:, ones:] = (block.transposed @ residuals).T if block.is_sparse else residuals.T @ X
    return pulled
