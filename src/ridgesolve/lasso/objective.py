"""The elastic net in the design's units, times the total weight:

½ ||y - Z coef||² + sum_j l1_j |coef_j| + ½ sum_j l2_j coef_j²

Here Z and y are weighted, and centred where there is an intercept.
"""

from __future__ import annotations

import math

import numpy as np

from ridgesolve.data.design import Design
from ridgesolve.data.problem import Problem
from ridgesolve.data.rows import Block
from ridgesolve.kernels.floats import Array

# Columns and targets are under about 2^70. So an l1 of 2^400 keeps its column out, and under an l2
# that large a coefficient cannot affect the fit, and is inversely proportional to l2. Capping
# both there keeps overflow and underflow out of the arithmetic.
LARGEST_EXPONENT = 400
ORDINARY_LAM = 2.0**100  # Up to here, no cap is reached on data that needed no rescaling.

Terms = tuple[Array, Array, bool]  # l1 and l2 for each column, and whether coef >= 0 is required.


class Objective:
    """Converts lam and coefficients between the user's units and those of a summarised design."""

    def __init__(self, problem: Problem, design: Design, l1_ratio: float, positive: bool):
        self.design, self.l1_ratio, self.positive = design, l1_ratio, positive
        ones, size, rows = design.ones, design.size, design.rows
        norms = np.sqrt(np.maximum(design.centred_squares, 0.0))
        self.norms, self.y_norms = norms[ones:size], norms[size:]
        self._zeros = self.x_means = self.full_means = np.zeros(size - ones)
        if ones:
            self.total_weight = float(design.squares[0])
            self.x_means = design.means[1:size]  # Of the shifted columns.
            self.full_means = self.x_means + design.x_shift
        else:
            self.total_weight = rows.reduce(_weight, np.add) if rows.weighted else rows.shape[0]
        # The penalty sees coefficient j times scales[j] * 2^exponents[j], and the user sees it
        # times a multiple of units[j].
        self.scales = self.units = self._zeros + 1
        self.exponents = np.zeros(size - ones, np.intc)
        self._y_exponents = np.zeros(rows.targets, np.intc)
        if rescaling := design.rescaling:
            self.units, self._y_exponents = (
                np.ldexp(1.0, rescaling.x - rescaling.x.max()),
                rescaling.y,
            )
        if problem.standardize:
            self.scales = np.sqrt(design.variances(2).value[0])
        elif rescaling:
            self.exponents = rescaling.x
        self._l1 = self.total_weight * l1_ratio * self.scales
        self._l2 = self.total_weight * (1 - l1_ratio) * self.scales**2

    def terms(self, lam: float, target: int) -> Terms:
        if self._is_ordinary(lam):
            l2 = lam * self._l2 if self.l1_ratio < 1 else self._zeros
            return lam * self._l1, l2, self.positive
        l1, _ = _capped(lam, self._l1, self.exponents + self._y_exponents[target])
        return l1, _capped(lam, self._l2, 2 * self.exponents)[0], self.positive

    def lam_max(self, pulls: Array) -> float:
        """The least lam at which every penalised coefficient is zero, from each target's Z'y."""
        sizes = np.maximum(pulls, 0.0) if self.positive else np.abs(pulls)
        lams = np.ldexp(sizes / self._l1, -self.exponents - self._y_exponents[:, None])
        return float(lams.max(initial=0.0, where=(self.scales > 0) & (self.norms > 0)))

    def in_users_units(self, lams: Array, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """From arrays of shape (lams, targets, p) and (lams, targets)."""
        if self._is_ordinary(lams.max()):
            return coef, intercept
        excess = np.array([_capped(lam, self._l2, 2 * self.exponents)[1] for lam in lams])
        x = self.design.rescaling.x if self.design.rescaling else 0
        found = np.ldexp(coef, x - self._y_exponents[:, None] - excess[:, None])
        intercept = np.ldexp(intercept, -self._y_exponents)
        if not (np.isfinite(found).all() and np.isfinite(intercept).all()):
            raise ValueError("the answer is too large for float64; rescale X or y")
        if (np.abs(found[coef != 0]) < np.finfo(float).smallest_normal).any():
            raise ValueError("the answer is too small for float64; rescale X or y")
        return found, intercept

    def _is_ordinary(self, lam: float) -> bool:
        return self.design.rescaling is None and lam <= ORDINARY_LAM


def _capped(lam: float, weights: Array, exponents: Array) -> tuple[Array, Array]:
    """lam * weights * 2^exponents, and the powers of two that the cap took from it."""
    mantissa, exponent = math.frexp(lam)
    mantissas, own = np.frexp(mantissa * weights)
    total = own + exponents + exponent
    excess = np.maximum(total - LARGEST_EXPONENT, 0) * (mantissas > 0)
    return np.ldexp(mantissas, total - excess), excess


def _weight(block: Block) -> float:
    assert block.weights is not None
    return block.weights.sum()
