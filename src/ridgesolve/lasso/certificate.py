"""What one pass over the user's own numbers says about some candidate answers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ridgesolve.kernels.ball import Ball
from ridgesolve.kernels.floats import UNIT_ROUNDOFF, Array
from ridgesolve.lasso import kernels
from ridgesolve.lasso.objective import Objective, Terms

# A threshold under this share of ||column|| ||y|| is too small to scale a residual by, as at
# lam = 0. The dual then takes the column to be either a combination of the others or at least
# LEAST_DISTANCE from one, which is 1e8 times nearer than float64 can resolve.
NEGLIGIBLE_THRESHOLD, LEAST_DISTANCE = 1e-22, 1e-24
MEAN_ROUNDING = 2**20 * UNIT_ROUNDOFF  # Enough for plain sums of millions of terms.


class Evidence(NamedTuple):
    """For each candidate, with r its residual under the best intercept."""

    pulls: Array  # Z'r in two words: (candidates, 2, p).
    doubts: Array  # Bounds on the error of the first word.
    residual_norms: Array
    residual_errors: Array
    mean_residuals: Array  # What the candidate's own intercept missed by.
    intercepts: Array  # The best ones.

    def gap(self, row: int, coef: Array, terms: Terms, objective: Objective, target: int) -> float:
        return kernels.duality_gap(
            coef,
            self.pulls[row, 0],
            self.doubts[row],
            (self.residual_norms[row], self.residual_errors[row]),
            objective.norms,
            tuple(terms),
            NEGLIGIBLE_THRESHOLD * objective.y_norms[target],
            LEAST_DISTANCE**2,
        )


def examine(objective: Objective, x: Ball, targets: Array) -> Evidence:
    """One pass in ball arithmetic. Each row of x is [shifted intercept, coef]."""
    design = objective.design
    found = design.pull(x, targets)
    parts = found.columns.parts[:, :, design.ones :]
    high, low, doubts = parts[0], parts[-2:0:-1].sum(axis=0), parts[-1]
    missed = intercepts = np.zeros(x.targets)
    if design.ones:
        total, means = found.columns.value[:, :1], design.means[1 : design.size]
        low = low - total * means
        missed = total[:, 0] / objective.total_weight
        intercepts = design.intercept(x, targets).value[:, 0] + missed
        # The means are rounded, relative to each column's standard deviation.
        blur = MEAN_ROUNDING * np.abs(total) + found.columns.radius[:, :1]
        doubts = doubts + blur * (objective.norms / objective.total_weight**0.5)
    pulls = np.empty((x.targets, 2, high.shape[1]))
    pulls[:, 0] = high + low
    pulls[:, 1] = low - (pulls[:, 0] - high)
    doubts = doubts + np.abs(pulls[:, 1])
    return Evidence(pulls, doubts, np.sqrt(found.squares), np.sqrt(found.noise), missed, intercepts)
