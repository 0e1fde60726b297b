"""The triangular factor of the active columns, kept up to date as columns come and go."""

from __future__ import annotations

import numpy as np
from scipy import linalg
from scipy.linalg.lapack import dpstrf, dtrtrs

from ridgesolve.kernels.floats import Array, norms
from ridgesolve.lasso import kernels
from ridgesolve.lasso.columns import Columns

# Cholesky finds a squared pivot by subtraction. Above this share of the column's square, enough of
# its digits are left. Smaller ones are measured from the columns themselves.
SAFE_PIVOT = 1e-7


class Support:
    """R with R'R = A[:, indices]' A[:, indices] + diag(l2[indices]). The columns are independent."""

    def __init__(self, columns: Columns, column_norms: Array, l2: Array):
        self.columns, self.norms, self.l2 = columns, column_norms, l2
        self.indices = np.empty(0, np.intp)
        self.upper = np.empty((0, 0))  # R is its leading corner.
        self._delicate = False  # Too ill-conditioned for Cholesky.

    def drop_zeros(self, coef: Array) -> None:
        self.indices = self.indices[kernels.drop_zeros(self.upper, self.indices, coef)]

    def add_clear_ones(self, new: Array) -> Array:
        """Add those of the new columns that are clearly independent, and return the others."""
        if self._delicate:
            return new
        size, (beside, corner) = len(self.indices), self.columns.cross(self.indices, new)
        corner.flat[:: len(new) + 1] += self.l2[new]
        scale = np.sqrt(corner.diagonal())
        beside = beside.T
        if size:
            beside = dtrtrs(self.upper[:size].T, beside, lower=True, lda=len(self.upper))[0]
            corner = corner - beside.T.dot(beside)
        corner = corner / scale / scale[:, None]
        if not corner.diagonal().max() > SAFE_PIVOT:
            return new
        corner, order, rank, _ = dpstrf(corner, tol=SAFE_PIVOT)
        taken = order[:rank] - 1
        upper = np.zeros((size + rank, size + rank))
        upper[:size, :size] = self.upper[:size, :size]
        upper[:size, size:] = beside[:, taken]
        upper[size:, size:] = np.triu(corner[:rank, :rank]) * scale[taken]
        self.upper, self.indices = upper, np.concatenate([self.indices, new[taken]])
        return new[order[rank:] - 1]

    def add_or_explain(self, j: int) -> Array | None:
        """Add column j, or return the combination of the others that equals it."""
        both = np.append(self.indices, j)
        sizes = np.sqrt(self.norms[both] ** 2 + self.l2[both])
        null = np.zeros(len(both))
        null[-1] = 1.0
        left = kernels.residual_of(self.columns.packed, both[-1:], null[-1:])
        for _ in range(2):  # The second time makes up for the normal equations.
            pulls = kernels.pull_on(self.columns.packed, self.indices, left)
            null[:-1] += kernels.solve(self.upper, pulls - self.l2[self.indices] * null[:-1])
            left = kernels.residual_of(self.columns.packed, both, null)
        distance = np.hypot(norms(left), norms(np.sqrt(self.l2[both]) * null))
        blur = self.columns.resolution * np.abs(null).dot(sizes)
        if distance <= blur:
            return np.where(np.abs(null) * sizes > blur, -null, 0.0)[:-1]
        stacked = np.hstack([self.columns.dense(both), np.diag(np.sqrt(self.l2[both]))])
        upper = linalg.qr(stacked.T, overwrite_a=True, mode="r", check_finite=False)[0]
        self.upper, self.indices = np.ascontiguousarray(upper[: len(both)]), both
        self._delicate = True
        return None

    def corner(self) -> Array:
        """A copy of R."""
        return self.upper[: len(self.indices), : len(self.indices)].copy()
