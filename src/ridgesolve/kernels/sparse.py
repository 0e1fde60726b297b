"""Compiled passes over CSR matrices. Indices are trusted: `data.sparse` has checked them."""

from __future__ import annotations

import numpy as np

from ridgesolve.kernels import simd
from ridgesolve.kernels.dense import PREFETCH_BYTES, address
from ridgesolve.kernels.floats import Array
from ridgesolve.kernels.jit import compiled

Csr = tuple[Array, Array, Array]  # data, indices, indptr

SORTED_ROWS, SORTED_LENGTHS = 512, 64  # That many rows stay in cache; longer ones gain nothing.

# Unsigned indices spare Numba its test for negative ones, which would double the time.
index = np.uintp


@compiled
def _prefetch(csr: Csr, first: int, last: int, ahead: int) -> None:
    data, columns, _ = csr
    for e in range(first, last, 8):
        simd.prefetch(address(data) + 8 * e + ahead)
        simd.prefetch(address(columns) + columns.itemsize * e + ahead)


@compiled
def add_row_products(out: Array, csr: Csr, v: Array, words: tuple[float, ...]) -> None:
    """out[:, t, i] += sum over j of X[i, j] * v[:, t, j], in balls."""
    data, columns, starts = csr
    for t in range(out.shape[1]):
        factor = address(v) + t * v.strides[1]
        for i in range(len(starts) - 1):
            place = address(out) + t * out.strides[1] + 8 * i
            state = simd.open_sum(place, out.strides[0], 0.0, words)
            for e in range(index(starts[i]), index(starts[i + 1])):
                state = simd.add_times_scalar(state, data[e], factor + 8 * columns[e], v.strides[0])
            simd.close_sum(state, place, out.strides[0])


@compiled
def add_column_products(out: Array, csr: Csr, v: Array, words: tuple[float, ...]) -> None:
    """out[:, t, j] += sum over i of X[i, j] * v[:, t, i], in balls."""
    data, columns, starts = csr
    size = len(words) + 1
    for t in range(out.shape[1]):
        sums = np.zeros((out.shape[2], size))  # The words of one sum share a cache line.
        sums[:, :-1] = out[:-1, t].T
        for i in range(len(starts) - 1):
            factor = address(v) + t * v.strides[1] + 8 * i
            for e in range(index(starts[i]), index(starts[i + 1])):
                place = address(sums) + 8 * size * np.intp(columns[e])
                state = simd.resume_sum(place, words)
                simd.suspend_sum(simd.add_times_scalar(state, data[e], factor, v.strides[0]), place)
        for j in range(len(sums)):
            state = simd.resume_sum(address(sums[j]), words)
            simd.close_sum(state, address(out) + t * out.strides[1] + 8 * j, out.strides[0])


@compiled
def sort_rows(out: Csr, csr: Csr, weights: Array) -> Array:
    """Copy the rows so that nearby ones of equal length come together. Return their weights.

    On short rows, mispredicting where each one ends costs as much as the arithmetic.
    """
    data, columns, starts = csr
    order, count = np.empty(SORTED_ROWS, np.intp), len(starts) - 1
    sorted_weights, place = np.empty_like(weights), index(0)
    out[2][0] = 0
    for first in range(0, count, SORTED_ROWS):
        rows = range(first, min(first + SORTED_ROWS, count))
        slots = np.zeros(SORTED_LENGTHS + 2, np.intp)
        for i in rows:
            slots[min(starts[i + 1] - starts[i], SORTED_LENGTHS) + 1] += 1
        slots = np.cumsum(slots)
        for i in rows:
            length = min(starts[i + 1] - starts[i], SORTED_LENGTHS)
            order[slots[length]] = i
            slots[length] += 1
        _prefetch(csr, starts[first], starts[first + len(rows)], 0)
        for row in rows:
            i = int(order[row - first])
            for e in range(index(starts[i]), index(starts[i + 1])):
                out[0][place], out[1][place] = data[e], columns[e]
                place += index(1)
            out[2][row + 1] = place
            if len(weights):
                sorted_weights[row] = weights[i]
    return sorted_weights


@compiled
def add_normal_product(
    out: Array, csr: Csr, weights: Array, v: Array, offsets: Array, lanes: tuple[float, ...]
) -> None:
    """With u = W (X v - offsets): out[:-1] += X'u and out[-1] += sum(u), for one or two vectors.

    The vectors are interleaved, so the second costs no further visits to memory.
    """
    data, columns, starts = csr
    both, flat_v, flat_out = len(lanes) == 2, v.reshape(-1), out.reshape(-1)
    step, one, first_total, second_total = index(len(lanes)), index(1), 0.0, 0.0
    for i in range(len(starts) - 1):
        first, second = -offsets[0], -offsets[-1]
        _prefetch(csr, starts[i], starts[i + 1], PREFETCH_BYTES)
        for e in range(index(starts[i]), index(starts[i + 1])):
            j = index(columns[e]) * step
            first += data[e] * flat_v[j]
            if both:
                second += data[e] * flat_v[j + one]
        if len(weights):
            first, second = first * weights[i], second * weights[i]
        first_total, second_total = first_total + first, second_total + second
        for e in range(index(starts[i]), index(starts[i + 1])):
            j, x = index(columns[e]) * step, data[e]
            flat_out[j] += x * first
            if both:
                flat_out[j + one] += x * second
    out[-1, 0] += first_total
    if both:
        out[-1, 1] += second_total


@compiled
def column_moments(csr: Csr, weights: Array, shift: Array) -> Array:
    """For each column's stored entries: the sums of w, w (x - shift) and w (x - shift)²."""
    data, columns, starts = csr
    moments = np.zeros((len(shift), 3))
    for i in range(len(starts) - 1):
        weight = weights[i] if len(weights) else 1.0
        for e in range(index(starts[i]), index(starts[i + 1])):
            j = index(columns[e])
            x = data[e] - shift[j]
            moments[j, 0] += weight
            moments[j, 1] += weight * x
            moments[j, 2] += weight * x * x
    return moments


@compiled
def add_gram(top: Array, csr: Csr, weights: Array) -> None:
    """Add the upper trapezoid of X'WX to top[:, :, 0], and its rounding errors to top[:, :, 1]."""
    data, columns, starts = csr
    for i in range(len(starts) - 1):
        weight = weights[i] if len(weights) else 1.0
        for e in range(index(starts[i]), index(starts[i + 1])):
            if columns[e] >= len(top):
                break
            row, x = address(top) + columns[e] * top.strides[0], weight * data[e]
            for f in range(e, index(starts[i + 1])):
                simd.add_compensated(row + 16 * columns[f], x * data[f])
