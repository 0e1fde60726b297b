"""Compiled passes over dense matrices."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from ridgesolve.kernels import simd
from ridgesolve.kernels.floats import PANEL_ROWS, Array
from ridgesolve.kernels.jit import compiled, reads, writes
from ridgesolve.kernels.simd import LANES, TILE

STREAMS = 16  # Columns read side by side: more would outrun the hardware prefetcher.


@compiled
def _address(array: Array) -> Any:
    return types.intp(array.ctypes.data)


@compiled
def _fetch(address: int, stride: int, count: int, end: int) -> Any:
    """The next vector of `count` remaining values. Spare lanes hold anything before `end`."""
    if stride == 8 and address + 8 * LANES <= end:
        return simd.load(address)
    return simd.gather(address, stride, count)


@compiled
def _end(matrix: Array) -> int:
    """The address past the last entry of a matrix without negative strides."""
    rows, columns = matrix.shape
    last = (rows - 1) * matrix.strides[0] + (columns - 1) * matrix.strides[1]
    return _address(matrix) + last + 8


def _add_matrix_product(out: Array, matrix: Array, v: Array, words: tuple[float, ...]) -> None:
    """out[:, t, i] += sum over j of matrix[i, j] * v[:, t, j]. Each lane serves one i."""
    rows, columns = matrix.shape
    down, across = matrix.strides
    base, end = _address(matrix), _end(matrix)
    run = STREAMS if across > down else columns
    for first in range(0, columns, run):
        for i in range(0, rows, LANES):
            for t in range(out.shape[1]):
                place = _address(out) + t * out.strides[1] + 8 * i
                factor = _address(v) + t * v.strides[1]
                state = simd.open_sum(place, out.strides[0], simd.splat(0.0), words)
                for j in range(first, min(first + run, columns)):
                    x = _fetch(base + i * down + j * across, down, rows - i, end)
                    state = simd.add_times_scalar(state, x, factor + 8 * j, v.strides[0])
                simd.close_sum(state, place, out.strides[0])


def _add_entrywise_product(out: Array, factor: Array, v: Array, words: tuple[float, ...]) -> None:
    """out[:, t, i] += factor[t, i] * v[:, t, i]. An axis of length one in `factor` repeats."""
    targets, length = factor.shape
    end = _end(factor) if length > 1 else 0
    for t in range(out.shape[1]):
        row = _address(factor) + min(t, targets - 1) * factor.strides[0]
        for i in range(0, out.shape[2], LANES):
            j = min(i, length - 1)
            x = _fetch(row + j * factor.strides[1], factor.strides[1], length - j, end)
            place = _address(out) + t * out.strides[1] + 8 * i
            other = _address(v) + t * v.strides[1] + 8 * i
            state = simd.open_sum(place, out.strides[0], x, words)
            state = simd.add_times_vector(state, x, other, v.strides[0])
            simd.close_sum(state, place, out.strides[0])


def _add_gram(gram: Array, X: Array, Y: Array, weights: Array, shift: Array, ones: int) -> None:
    """Add the upper triangle of Z'WZ to the two words of `gram`, for Z = [1, X, Y] - shift.

    Rows pass through a panel, which stays in cache. `weights` is empty for none.
    """
    n, p = X.shape
    width = ones + p + Y.shape[1]
    padded = gram.shape[2] + LANES
    space = np.zeros(PANEL_ROWS * padded + LANES)
    aligned = -(_address(space) // 8) % LANES
    panel = space[aligned : aligned + PANEL_ROWS * padded].reshape(PANEL_ROWS, padded)
    held, stride, end = _address(panel), panel.strides[0], _end(X)
    shifts = _address(shift) + 8 * ones
    for first in range(0, n, len(panel)):
        rows = min(len(panel), n - first)
        for i in range(rows):
            root = weights[first + i] ** 0.5 if len(weights) else 1.0
            row = _address(X) + (first + i) * X.strides[0]
            panel[i, 0] = root
            for j in range(0, p, LANES):
                x = _fetch(row + j * X.strides[1], X.strides[1], p - j, end)
                place = held + i * stride + 8 * (ones + j)
                simd.store_shifted(place, x, simd.load(shifts + 8 * j), simd.splat(root))
            for j in range(ones + p, width):
                panel[i, j] = (Y[first + i, j - ones - p] - shift[j]) * root
        for j in range(0, width, TILE):
            for k in range(j, width, LANES):
                tile = simd.empty_tile(simd.splat(0.0))
                for row in range(held, held + rows * stride, stride):
                    tile = simd.add_outer(tile, row + 8 * j, simd.load(row + 8 * k))
                high = _address(gram) + j * gram.strides[1] + 8 * k
                simd.flush_tile(tile, high, high + gram.strides[0], gram.strides[1])


def _for_words(function: Callable[..., None], words: int) -> Any:
    return compiled(function, (writes(3), reads(2), reads(3), types.UniTuple(types.float64, words)))


@cache
def matrix_product_kernel(words: int) -> Any:
    return _for_words(_add_matrix_product, words)


@cache
def entrywise_product_kernel(words: int) -> Any:
    return _for_words(_add_entrywise_product, words)


@cache
def gram_kernel() -> Any:
    return compiled(_add_gram, (writes(3), reads(2), reads(2), reads(1), reads(1), types.intp))
