"""Rows of Dask arrays and data frames. Each pass is a tree reduction on the user's scheduler."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from scipy.sparse import issparse

from ridgesolve.data import checks, frames
from ridgesolve.data.checks import Names
from ridgesolve.data.rows import Block, MemoryRows, Rows
from ridgesolve.kernels.floats import Array
from ridgesolve.kernels.threads import on_this_thread

T = TypeVar("T")

FAN_IN = 8  # Summaries merged by one task: few tasks, and little held by any worker.


class DaskRows(Rows):
    """Only summaries leave the workers. Tasks keep no state, so a lost one is simply rerun."""

    def __init__(self, X: Any, y: Any, sample_weight: Any):
        self.names = frames.column_names(X, "X")
        _require_distinct_integers({"X": X, "y": y})
        X, Y, weights = _aligned({"X": X, "y": y, "sample_weight": sample_weight})
        self.one_target = Y.ndim == 1
        self.targets, self.weighted = 1 if self.one_target else Y.shape[1], weights is not None
        parts = [_row_chunks(X), _row_chunks(Y)]
        parts.append([None] * len(parts[0]) if weights is None else _row_chunks(weights))
        starts = np.cumsum([0, *X.chunks[0]]).tolist()
        counts = X.chunks[0]
        if weights is not None:
            counts = dask.compute(*map(dask.delayed(_positive_weights), parts[2], starts))
            if not any(counts):
                raise ValueError("sample_weight is all zero, which leaves no rows to fit")
        self.shape = (int(sum(counts)), X.shape[1])
        chunks = list(zip(*parts, starts, strict=False))
        # Rows of weight zero are still read, so that their bad values are found.
        self._chunks = [chunk for chunk, size in zip(chunks, X.chunks[0], strict=True) if size]
        used = [chunk for chunk, count in zip(chunks, counts, strict=True) if count]
        self._middle = used[len(used) // 2]  # In sorted data, the nearest to the mean.

    def fold(
        self, function: Callable[[Iterator[Block]], T], merge: Callable[[T, T], T], run: int = 0
    ) -> T:
        self.passes += 1
        visit = dask.delayed(partial(_visit, partial(_fold, function, merge, run), self.names))
        combine = dask.delayed(partial(_combine, merge))
        level = [visit(*chunk) for chunk in self._chunks]
        while len(level) > 1:
            level = [combine(*level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
        return copy.deepcopy(level[0].compute())  # What arrives may be read-only.

    def peek(self, function: Callable[[Block], T], count: int) -> T:
        visit = dask.delayed(partial(_visit, partial(_peek, function, count), self.names))
        return copy.deepcopy(visit(*self._middle).compute())

    def sample(self, count: int) -> Block:
        return self.peek(copy.deepcopy, count)

    def whole(self) -> Block:
        raise TypeError(
            "this needs all of X in one place, and a Dask collection never comes to the client; "
            "pass X.compute() if it fits in memory"
        )


def map_rows(X: Any, function: Callable[[Any], Array], trailing: tuple[int, ...]) -> Any:
    """Apply `function` lazily to each chunk of rows. Its results have shape (rows, *trailing)."""
    array = _as_array(X, "X").rechunk({1: -1})
    chunks = (array.chunks[0], *((size,) for size in trailing))
    return array.map_blocks(
        partial(_unless_empty, function, trailing),
        chunks=chunks,
        drop_axis=[] if trailing else 1,
        meta=np.empty((0, *trailing)),
    )


def _unless_empty(function: Callable[[Any], Array], trailing: tuple[int, ...], X: Array) -> Array:
    return function(X) if len(X) else np.empty((0, *trailing))


def _aligned(arguments: dict[str, Any]) -> list[Any]:
    """X, y and the weights as Dask arrays with the same known chunks of rows."""
    lazy = {name: value for name, value in arguments.items() if dask.is_dask_collection(value)}
    arrays = {
        name: _as_array(value, name) for name, value in arguments.items() if value is not None
    }
    unknown = [name for name in lazy if np.isnan(arrays[name].shape[0])]
    surveys = dask.compute(
        *([dask.delayed(_survey)(part) for part in _parts(lazy[name])] for name in unknown)
    )
    for name, survey in zip(unknown, surveys, strict=True):
        sizes, array = tuple(size for size, _ in survey), arrays[name]
        arrays[name] = da.Array(
            array.dask, array.name, (sizes, *array.chunks[1:]), meta=array._meta
        )
        if unknown[0] == "X" and _indexes_differ(surveys[0], survey):
            raise ValueError(f"the index of {name} differs from the index of X; align them first")
    X = arrays["X"]
    checks.require_table_shape(X.shape)
    checks.require_target_shape(arrays["y"].shape, X.shape[0])
    if "sample_weight" in arrays:
        checks.require_weight_shape(arrays["sample_weight"].shape, X.shape[0])
        arrays["sample_weight"] = da.broadcast_to(arrays["sample_weight"], X.shape[:1])
    return [
        arrays[name].rechunk((X.chunks[0], -1)[: arrays[name].ndim]) if name in arrays else None
        for name in arguments
    ]


def _as_array(value: Any, name: str) -> Any:
    if not dask.is_dask_collection(value):
        return da.from_array(np.asarray(_materialised(value, name)), chunks=-1, name=False)
    if not issparse(value._meta):
        frames.read_matrix(value._meta, name)  # Refuses text and the like from the dtypes alone.
    if isinstance(value, da.Array):
        return value
    columns = ((len(value.columns),),) if value.ndim == 2 else ()
    chunks = [
        da.from_delayed(
            dask.delayed(_partition_values)(part, name), (np.nan, *sum(columns, ())), np.float64
        )
        for part in _parts(value)
    ]
    return da.concatenate(chunks, allow_unknown_chunksizes=True)


def _materialised(value: Any, name: str) -> Array:
    matrix = frames.read_matrix(value, name)
    return matrix[:] if matrix.ndim else np.asarray(matrix)


def _partition_values(part: Any, name: str) -> Array:
    if part.ndim == 1:
        return checks.real_array(part, name, check_integers=False).astype(np.float64)
    return np.column_stack(
        [_partition_values(part[c], f"{name} column {c!r}") for c in part.columns]
    )


def _require_distinct_integers(arguments: dict[str, Any]) -> None:
    """A column's range spans the chunks, so 64-bit integers cost a pass of their own."""
    for name, value in arguments.items():
        if not dask.is_dask_collection(value):
            continue
        kinds = value.dtypes if value.ndim == 2 and hasattr(value, "iloc") else [value.dtype]
        if any(map(_is_long_integer, kinds)):
            whole_rows = (
                value.rechunk({1: -1}) if isinstance(value, da.Array) and value.ndim == 2 else value
            )
            found = dask.compute(*map(dask.delayed(_integer_ranges), _parts(whole_rows)))
            for label in max(found, key=len):
                ranges = (each[label] for each in found if label in each)
                column = name if label is None else f"{name} column {label!r}"
                checks.require_distinct(reduce(checks.IntegerRange.merge, ranges), column)


def _is_long_integer(dtype: Any) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def _integer_ranges(part: Any) -> dict[Any, checks.IntegerRange]:
    columns = (
        [(None, part)]
        if part.ndim == 1
        else part.items()
        if hasattr(part, "items")
        else enumerate(part.T)
    )
    return {
        label: checks.IntegerRange.of(checks.real_array(column, "X or y", check_integers=False))
        for label, column in columns
        if len(column) and _is_long_integer(column.dtype)
    }


def _parts(value: Any) -> list[Any]:
    """One delayed piece for each chunk of rows, enough to tell its length."""
    parts = value.to_delayed()
    return parts if isinstance(parts, list) else list(parts.reshape(len(parts), -1)[:, 0])


def _row_chunks(array: Any) -> list[Any]:
    return list(array.to_delayed().ravel())


def _survey(part: Any) -> tuple[int, str | None]:
    """A chunk's length, and a digest of its pandas index if it has one."""
    if not hasattr(part, "iloc"):
        return len(part), None
    from pandas.util import hash_pandas_object

    return len(part), hashlib.sha1(hash_pandas_object(part.index).to_numpy().tobytes()).hexdigest()


def _indexes_differ(first: list[Any], second: list[Any]) -> bool:
    """Indexes can be compared where both are partitioned alike."""
    alike = [size for size, _ in first] == [size for size, _ in second]
    return alike and any(a and b and a != b for (_, a), (_, b) in zip(first, second, strict=True))


def _positive_weights(weights: Array, start: int) -> int:
    values = checks.real_array(weights, "sample_weight", start)
    rows = range(start, start + len(values))
    checks.require_finite(values, "sample_weight", rows)
    return int(np.count_nonzero(checks.require_non_negative(values, "sample_weight", start)))


def _visit(
    action: Callable[[Rows], T], names: Names, X: Any, Y: Any, w: Any, start: int
) -> T | None:
    if issparse(X):
        raise TypeError("X has sparse chunks; pass X.compute(), or make each chunk dense")
    X = checks.real_array(X, "X", start, check_integers=False)
    Y = checks.real_array(Y, "y", start, check_integers=False).reshape(len(X), -1)
    weights = None if w is None else np.ascontiguousarray(w, dtype=np.float64)
    with np.errstate(all="ignore"), on_this_thread():
        rows = MemoryRows(X, Y, weights, names, progress=False, first_row=start)
        return action(rows) if rows.shape[0] else None


def _fold(
    function: Callable[[Iterator[Block]], T], merge: Callable[[T, T], T], run: int, rows: Rows
) -> T:
    return rows.fold(function, merge, run)


def _peek(function: Callable[[Block], T], count: int, rows: Rows) -> T:
    return rows.peek(function, count)


def _combine(merge: Callable[[T, T], T], *values: T | None) -> T | None:
    """Merges work in place, and a task's inputs may be needed again, so they are copied."""
    present = [copy.deepcopy(value) for value in values if value is not None]
    with np.errstate(all="ignore"), on_this_thread():
        return reduce(merge, present) if present else None
