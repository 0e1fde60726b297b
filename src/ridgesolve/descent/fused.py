"""X'(X v + offset) for a dense X in one reading, where two matrix products would take two."""

from __future__ import annotations

import numpy as np
from numba import types

from ridgesolve.kernels import simd
from ridgesolve.kernels.dense import PREFETCH_BYTES, address
from ridgesolve.kernels.floats import Array
from ridgesolve.kernels.jit import compiled
from ridgesolve.kernels.simd import LANES, Address, Wire

BAND = 4  # Rows taken together, so that v and the result are read a quarter as often.


@simd.traced(lambda like: types.UniTuple(like, BAND))
def _zeros(like: Wire) -> list[Wire]:
    return [like.constant(0.0)] * BAND


@simd.traced(lambda sums, *others: sums)
def _add_dots(sums: list[Wire], band: Address, stride: Address, v: Wire) -> list[Wire]:
    return [band.step(stride, row).read().fma(v, total) for row, total in enumerate(sums)]


@simd.traced(lambda *kinds: types.none)
def _add_rows(out: Address, band: Address, stride: Address, factors: list[Wire]) -> None:
    total = out.read()
    for row, factor in enumerate(factors):
        total = band.step(stride, row).read().fma(factor, total)
    out.write(total)


@simd.traced(lambda *kinds: types.none)
def _store(out: Address, stride: Address, vectors: list[Wire]) -> None:
    for row, vector in enumerate(vectors):
        out.step(stride, row).write(vector)


@compiled
def pull_back(X: Array, v: Array, offset: float) -> Array:
    """With u = X v + offset: sum(u), and then X'u. X is C-ordered.

    One band of rows arrives from memory for its dot products while the band before it, still in
    the cache, is added to the result.
    """
    (n, p), stride = X.shape, X.strides[0]
    pulled, u, lanes = np.zeros(1 + p), np.zeros(BAND), np.empty((BAND, LANES))
    out = pulled[1:]
    banded, whole = n - n % BAND, p - p % LANES
    for i in range(0, banded + BAND if banded else 0, BAND):
        ahead, behind = min(i, banded - BAND), max(i - BAND, 0)
        coming, going = address(X) + ahead * stride, address(X) + behind * stride
        sums = _zeros(simd.splat(0.0))
        factors = simd.splat(u[0]), simd.splat(u[1]), simd.splat(u[2]), simd.splat(u[3])
        for j in range(0, 8 * whole, 8 * LANES):
            sums = _add_dots(sums, coming + j, stride, simd.load(address(v) + j))
            for row in range(BAND):
                simd.prefetch(coming + j + row * stride + PREFETCH_BYTES // BAND)
            _add_rows(address(out) + j, going + j, stride, factors)
        _store(address(lanes), 8 * LANES, sums)
        for row in range(BAND):
            total = offset
            for lane in range(LANES):
                total += lanes[row, lane]
            for j in range(whole, p):
                total += X[ahead + row, j] * v[j]
                out[j] += X[behind + row, j] * u[row]
            pulled[0] += u[row]
            u[row] = total
    for i in range(banded, n):
        total = np.dot(X[i], v) + offset
        pulled[0] += total
        for j in range(p):
            out[j] += X[i, j] * total
    return pulled
