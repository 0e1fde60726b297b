"""The passes of an iterative solve: they cost no more than reading X, however many its columns."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from ridgesolve.data.rows import Block, Rows
from ridgesolve.data.summaries import Shift
from ridgesolve.kernels.floats import UNIT_ROUNDOFF, Array, sum_rounding


class Moments(NamedTuple):
    """The weighted squares and sums of the shifted columns of [Z, Y]."""

    squares: Array
    sums: Array
    rounding: float

    def merge(self, other: Moments) -> Moments:
        rounding = max(self.rounding, other.rounding)
        return Moments(self.squares + other.squares, self.sums + other.sums, rounding)


def moments_of(rows: Rows, shift: Shift) -> Moments:
    return rows.reduce(partial(_moments, shift), Moments.merge)


def normal_product(rows: Rows, means: Array, vectors: Array) -> Array:
    """(X - means)' W (X - means) times each row of `vectors`."""
    offsets = np.einsum("ij,j->i", vectors, means)
    pulled = rows.reduce(partial(_normal_product, np.ascontiguousarray(vectors.T), offsets), _add)
    return pulled[:-1].T - pulled[-1][:, None] * means


def centred_rhs(rows: Rows, means: Array, y_means: Array, targets: slice | Array) -> Array:
    """(X - means)' W (Y - y_means), with a row for each target."""
    pulled = rows.reduce(partial(_rhs, y_means, targets), _add)
    return pulled[:-1].T - pulled[-1][:, None] * means


def _add(first: Array, second: Array) -> Array:
    first += second
    return first


def _moments(shift: Shift, block: Block) -> Moments:
    X, Y, weights, _ = block
    rounding = sum_rounding(len(Y)) * UNIT_ROUNDOFF
    each = np.ones(len(Y)) if weights is None else weights
    if not block.is_sparse:
        loaded = shift.load(block)
        return Moments(np.einsum("ij,ij->j", loaded, loaded), np.sqrt(each) @ loaded, rounding)
    from ridgesolve.kernels.sparse import column_moments

    ones, q, total = shift.ones, shift.ones + X.shape[1], each.sum()
    by = shift.values[ones:q]
    stored, sums, squares = column_moments(block.csr, block.weights_or_none, by).T
    for j in np.flatnonzero(by).tolist():  # Few: only columns that are mostly full are shifted.
        absent = total - stored[j] if weights is None else _absent_weight(block, j)
        sums[j], squares[j] = sums[j] - absent * by[j], squares[j] + absent * by[j] ** 2
    Y = Y - shift.values[q:]
    return Moments(
        np.r_[[total] * ones, squares, np.einsum("ij,ij,i->j", Y, Y, each)],
        np.r_[[total] * ones, sums, np.einsum("ij,i->j", Y, each)],
        rounding,
    )


def _absent_weight(block: Block, column: int) -> float:
    """Summed directly, as the total less the stored weight would cancel."""
    assert block.weights is not None
    absent = np.ones(len(block.Y), bool)
    absent[
        np.searchsorted(block.X.indptr, np.flatnonzero(block.X.indices == column), "right") - 1
    ] = 0
    return float(block.weights[absent].sum())


def _normal_product(vectors: Array, offsets: Array, block: Block) -> Array:
    if not block.is_sparse:
        return _pulled(block, block.X @ vectors - offsets)
    from ridgesolve.kernels.sparse import add_normal_product

    outs = []
    for start in range(0, len(offsets), 2):
        pair = np.ascontiguousarray(vectors[:, start : start + 2])
        out, lanes = np.zeros((len(pair) + 1, pair.shape[1])), (0.0,) * pair.shape[1]
        own = offsets[start : start + 2]
        add_normal_product(out, block.csr, block.weights_or_none, pair, own, lanes)
        outs.append(out)
    return outs[0] if len(outs) == 1 else np.hstack(outs)


def _rhs(y_means: Array, targets: slice | Array, block: Block) -> Array:
    return _pulled(block, block.Y[:, targets] - y_means)


def _pulled(block: Block, columns: Array) -> Array:
    weighted = columns if block.weights is None else columns * block.weights[:, None]
    return np.vstack([block.transposed @ weighted, weighted.sum(axis=0)])
