"""The elastic net in the design's units, times the total weight:

½ ||y - Z coef||² + sum_j l1_j |coef_j| + ½ sum_j l2_j coef_j²

Here Z and y are weighted, and centred where there is an intercept.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ridgesolve.data.design import Design
from ridgesolve.data.problem import Problem
from ridgesolve.data.rescaling import Rescaling
from ridgesolve.data.rows import Block
from ridgesolve.kernels.floats import Array

# Any threshold past this keeps its column out, as columns and targets are under 2^70. Capping it
# keeps infinities out of the arithmetic.
LARGEST_WEIGHT = 2.0**600


class Terms(NamedTuple):
    """The penalty on each column, at one lam and for one target."""

    l1: Array
    l2: Array
    positive: bool


class Objective:
    """Converts lam and coefficients between the user's units and those of a summarised design."""

    def __init__(self, problem: Problem, design: Design, l1_ratio: float, positive: bool):
        self.design, self.l1_ratio, self.positive = design, l1_ratio, positive
        ones, size, rows = design.ones, design.size, design.rows
        norms = np.sqrt(np.maximum(design.centred_squares, 0.0))
        self.norms, self.y_norms = norms[ones:size], norms[size:]
        if ones:
            self.total_weight = float(design.squares[0])
        else:
            self.total_weight = rows.reduce(_weight, np.add) if rows.weighted else rows.shape[0]
        self.rescaling = design.rescaling or Rescaling(
            np.zeros(size - ones, np.intc), np.zeros(rows.targets, np.intc), 0
        )
        # The penalty sees coefficient j times scales[j] * 2^exponents[j].
        self.scales, self.exponents = np.ones(size - ones), self.rescaling.x
        if problem.standardize:
            self.scales = np.sqrt(design.variances(2).value[0])
            self.exponents = np.zeros_like(self.exponents)

    def terms(self, lam: float, target: int) -> Terms:
        mantissa, exponent = np.frexp(lam)
        weight = mantissa * self.total_weight
        l1 = np.ldexp(
            weight * self.l1_ratio * self.scales,
            self.exponents + (exponent + self.rescaling.y[target]),
        )
        l2 = np.zeros(len(l1))
        if self.l1_ratio < 1:
            l2 = weight * (1 - self.l1_ratio) * self.scales**2
            l2 = np.minimum(np.ldexp(l2, 2 * self.exponents + exponent), LARGEST_WEIGHT)
        return Terms(np.minimum(l1, LARGEST_WEIGHT), l2, self.positive)

    def lam_max(self, pulls: Array) -> float:
        """The least lam at which every penalised coefficient is zero, from each target's Z'y."""
        sizes = np.maximum(pulls, 0.0) if self.positive else np.abs(pulls)
        lams = sizes / (self.total_weight * self.l1_ratio * self.scales)
        lams = np.ldexp(lams, -self.exponents - self.rescaling.y[:, None])
        return float(lams.max(initial=0.0, where=self.scales > 0))

    def in_users_units(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """From arrays of shape (lams, targets, p) and (lams, targets)."""
        if self.design.rescaling is None:
            return coef, intercept
        x, y, _ = self.rescaling
        found, intercept = np.ldexp(coef, x - y[:, None]), np.ldexp(intercept, -y)
        if not (np.isfinite(found).all() and np.isfinite(intercept).all()):
            raise ValueError("the answer is too large for float64; rescale X or y")
        if (np.ldexp(found, y[:, None] - x) != coef).any():
            raise ValueError("the answer is too small for float64; rescale X or y")
        return found, intercept


def _weight(block: Block) -> float:
    assert block.weights is not None
    return block.weights.sum()
