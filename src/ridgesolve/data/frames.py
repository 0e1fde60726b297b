"""Read arrays and pandas or polars frames alike, without importing either library."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from ridgesolve.data.checks import Names, real_array
from ridgesolve.kernels.floats import Array

COPIED_FRAME_CELLS = 1 << 17  # One copy of a small frame is faster than a visit to each column.


class Columns:
    """A matrix kept as its separate columns. Indexing by rows gives a float64 block."""

    ndim = 2

    def __init__(self, columns: list[Array]):
        self._columns = columns
        self.shape = (len(columns[0]), len(columns))
        self.nbytes = sum(column.nbytes for column in columns)

    def __getitem__(self, rows: slice | Array) -> Array:
        return np.array([column[rows] for column in self._columns], dtype=np.float64).T


def column_names(table: Any, name: str) -> Names:
    """The labels of a frame's columns, or None for anything else."""
    if not hasattr(table, "columns"):
        return None
    names = tuple(table.columns.tolist() if hasattr(table.columns, "tolist") else table.columns)
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has two columns named {Counter(names).most_common(1)[0][0]!r}")
    return names


def select_columns(table: Any, names: Names) -> Any:
    """The columns of a frame that a fit was made on, in that order."""
    present = column_names(table, "X")
    if names is None or present is None or present == names:
        return table
    if missing := [name for name in names if name not in frozenset(present)]:
        raise ValueError(f"X lacks columns that the fit uses: {', '.join(map(repr, missing))}")
    return table[list(names)]


def read_matrix(table: Any, name: str) -> Array | Columns:
    """The numbers in an array, nested list or frame. A large one is not copied."""
    names = column_names(table, name)
    if not names:
        return real_array(table, name)
    if _converts_cheaply(table):
        return real_array(table.to_numpy(), name)
    return Columns([real_array(table[label], f"{name} column {label!r}") for label in names])


def require_same_index(X: Any, other: Any, name: str) -> None:
    """Rows are matched by position, so pandas labels that disagree signal a mistake."""
    indexes = [getattr(table, "index", None) for table in (X, other)]
    if all(hasattr(index, "equals") for index in indexes) and not X.index.equals(other.index):
        raise ValueError(
            f"the index of {name} differs from the index of X; align them with "
            f"{name}.loc[X.index], or pass {name}.to_numpy() to match rows by position"
        )


def _converts_cheaply(frame: Any) -> bool:
    """Whether `to_numpy` is exact and either small or a view."""
    kinds = set(frame.dtypes)
    plain = all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds)
    if len(kinds) > 1 or not (plain or kinds == {kind for kind in kinds if str(kind) == "Float64"}):
        return False
    if frame.shape[0] * frame.shape[1] <= COPIED_FRAME_CELLS:
        return plain or not hasattr(frame, "iloc")
    return plain and np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:, 0].to_numpy())
