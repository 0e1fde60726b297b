"""A regression problem whose arguments have been checked. Every entry point starts here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgesolve.data import checks, frames
from ridgesolve.data.checks import Names
from ridgesolve.data.rows import MemoryRows, Rows
from ridgesolve.kernels.floats import Array
from ridgesolve.progress import Progress

KEPT_CELLS = 1 << 13  # 64 kB: no burden on a pickle, and copied in microseconds.


@dataclass(slots=True)
class Problem:
    """The data and the shape of the model. Non-finite X and y are found by the first pass."""

    rows: Rows
    one_target: bool  # y was one-dimensional, so results drop their target axis.
    target_names: Names = None
    fit_intercept: bool = False
    standardize: bool = False
    penalty: Array | None = None  # The vector d or the matrix L.

    @property
    def is_small(self) -> bool:
        """Whether a fit keeps a copy of the data, for its statistics."""
        n, p = self.rows.shape
        return n * (p + self.rows.targets) <= KEPT_CELLS and self.rows.in_memory

    def detached(self) -> Problem:
        """A copy with its own data, which the user's later changes cannot reach."""
        X, Y, weights, _ = self.rows.whole()
        rows = MemoryRows(X.copy(), Y.copy(), None if weights is None else weights.copy())
        return Problem(
            rows, self.one_target, None, self.fit_intercept, self.standardize, self.penalty
        )

    def lams(self, lam: Any) -> Array:
        """One checked lam for each target."""
        lams = checks.non_negative(lam, "lam")
        if lams.shape not in ((), (1,), (self.rows.targets,)):
            raise ValueError(
                f"lam must be one number or one for each of the {self.rows.targets} target(s), "
                f"but has shape {lams.shape}; to try several lams, use ridge_path"
            )
        return lams.repeat(self.rows.targets // lams.size)


def read_problem(
    X: Any,
    y: Any,
    *,
    fit_intercept: bool = False,
    sample_weight: Any = None,
    penalty: Any = None,
    standardize: bool = False,
    progress: Progress = None,
) -> Problem:
    checks.flags(fit_intercept=fit_intercept, standardize=standardize)
    matrix = read_features(X)
    n, p = matrix.shape
    Y = read_targets(y, n)
    weights = None if sample_weight is None else read_weights(sample_weight, n)
    if type(X) is not np.ndarray:
        frames.require_same_index(X, y, "y")
        frames.require_same_index(X, sample_weight, "sample_weight")
    return Problem(
        MemoryRows(matrix, Y.reshape(n, -1), weights, frames.column_names(X, "X"), progress),
        Y.ndim == 1,
        frames.column_names(y, "y"),
        bool(fit_intercept),
        bool(standardize),
        None if penalty is None else _read_penalty(penalty, p),
    )


def read_features(X: Any) -> Any:
    matrix = frames.read_matrix(X, "X")
    if matrix.ndim == 1 and matrix.shape[0]:
        raise ValueError(
            f"X must be two-dimensional, but has shape {matrix.shape}; use X.reshape(-1, 1) for "
            "one column or X.reshape(1, -1) for one row"
        )
    if 0 in matrix.shape:
        raise ValueError(f"X has no {'columns' if matrix.shape[0] else 'rows'}: {matrix.shape}")
    if matrix.ndim != 2:
        raise ValueError(f"X must be two-dimensional, but has shape {matrix.shape}")
    return matrix


def read_targets(y: Any, rows: int) -> Array:
    Y = frames.read_matrix(y, "y")
    if Y.ndim not in (1, 2) or 0 in Y.shape[1:]:
        raise ValueError(f"y must have shape (n,) or (n, k) with k >= 1, not {Y.shape}")
    if Y.shape[0] != rows:
        raise ValueError(f"the lengths differ: X has {rows} rows and y has {Y.shape[0]}")
    return Y[:]


def read_weights(sample_weight: Any, rows: int) -> Array:
    weights = checks.finite_array(sample_weight, "sample_weight")
    if weights.shape not in ((), (rows,)):
        raise ValueError(
            f"the lengths differ: X has {rows} rows and sample_weight has shape {weights.shape}"
        )
    if not checks.require_non_negative(weights, "sample_weight").any():
        raise ValueError("sample_weight is all zero, which leaves no rows to fit")
    return np.ascontiguousarray(np.broadcast_to(weights, rows))


def _read_penalty(penalty: Any, columns: int) -> Array:
    values = checks.finite_array(
        penalty.toarray() if hasattr(penalty, "toarray") else penalty, "penalty"
    )
    if values.ndim not in (1, 2) or values.shape[-1] != columns or not values.size:
        raise ValueError(
            f"penalty must be a vector of length {columns} or a matrix with {columns} columns, "
            f"one for each column of X, but has shape {values.shape}"
        )
    return (checks.require_non_negative(values, "penalty") if values.ndim == 1 else values).copy()
