"""What one pass over the user's own numbers says about some candidate answers.

Each row of x is a candidate: [shifted intercept, coef], as the design takes it.
"""

from __future__ import annotations

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from ridgesolve.data.rows import Block
from ridgesolve.data.summaries import Shift, blas_rounding
from ridgesolve.kernels.ball import Ball
from ridgesolve.kernels.floats import UNIT_ROUNDOFF, Array
from ridgesolve.lasso.objective import Objective

MEAN_ROUNDING = 2**20 * UNIT_ROUNDOFF  # Relative to a column's spread; allows for very long sums.


class Evidence(NamedTuple):
    """For each candidate, with r its residual under the best intercept."""

    pulls: Array  # Z'r in two words: (candidates, 2, p).
    doubts: Array  # Bounds on the error of the first word.
    residual_norms: Array
    residual_errors: Array
    missed: Array  # The best intercept, less the candidate's.
    intercepts: Array  # The best ones, for the unshifted columns.


def precise_evidence(objective: Objective, x: Ball, targets: Array) -> Evidence:
    """In ball arithmetic."""
    design = objective.design
    found = design.pull(x, targets)
    intercepts = design.intercept(x, targets).value[:, 0] if design.ones else np.zeros(x.targets)
    parts = found.columns.parts
    words = parts[0], parts[-2:0:-1].sum(axis=0), parts[-1]
    return _centred(objective, words, np.sqrt(found.squares), np.sqrt(found.noise), intercepts)


def quick_evidence(objective: Objective, x: Array, targets: Array) -> Evidence:
    """In float64, for dense rows: two matrix products, however many candidates there are."""
    design, size = objective.design, objective.design.size
    mixture = np.zeros((len(x), len(design.squares)))  # Of the columns of [Z, Y] that gives r.
    mixture[:, :size] = -x
    mixture[np.arange(len(x)), size + targets] = 1.0
    used = np.flatnonzero(mixture.any(axis=0))
    visit = partial(_products, design.shift, used, mixture[:, used])
    products: Array = design.rows.reduce(visit, operator.add)
    norms, residual_norms = np.sqrt(design.squares), np.sqrt(products[:, -1])
    errors = blas_rounding(len(used)) * np.abs(mixture).dot(norms)
    doubts = residual_norms[:, None] * (blas_rounding(design.rows.shape[0]) * norms[:size])
    intercepts = np.zeros(len(x))
    if design.ones:
        intercepts = mixture.dot(design.shift.values) + x[:, 0]
    words = products[:, :size], np.zeros(x.shape), doubts
    return _centred(objective, words, residual_norms, errors, intercepts)


def _products(shift: Shift, used: Array, mixture: Array, block: Block) -> Array:
    """r'[Z, Y] for each candidate, with r'r in place of the last entry."""
    loaded = shift.load(block)
    if 2 * len(used) > loaded.shape[1]:
        spread = np.zeros((len(mixture), loaded.shape[1]))
        spread[:, used] = mixture
        residuals = spread.dot(loaded.T)
    else:
        residuals = mixture.dot(loaded[:, used].T)
    products = residuals.dot(loaded)
    products[:, -1] = np.vecdot(residuals, residuals)
    return products


def _centred(
    objective: Objective, words: tuple[Array, ...], norms: Array, errors: Array, intercepts: Array
) -> Evidence:
    """Take the residuals' means out of their pulls, which are two words and a radius."""
    design, (high, low, doubts) = objective.design, words
    missed = np.zeros(len(high))
    if design.ones:
        total = high[:, :1] + low[:, :1]
        missed, blur = total[:, 0] / objective.total_weight, MEAN_ROUNDING * np.abs(total)
        high, low = high[:, 1:], low[:, 1:] - total * objective.x_means
        spreads = objective.norms / objective.total_weight**0.5
        doubts = doubts[:, 1:] + doubts[:, :1] * np.abs(objective.x_means) + blur * spreads
    pulls = np.empty((len(high), 2, high.shape[1]))
    pulls[:, 0] = high + low
    pulls[:, 1] = low - (pulls[:, 0] - high)
    return Evidence(pulls, doubts + np.abs(pulls[:, 1]), norms, errors, missed, intercepts + missed)
