"""At lam = 0 nothing chooses among dependent columns, so the answer is the shortest one."""

from __future__ import annotations

import numpy as np

from ridgesolve.data.problem import Problem
from ridgesolve.errors import ConvergenceError, IllConditionedError
from ridgesolve.kernels.floats import Array, nonzero, norms
from ridgesolve.lasso.objective import Objective
from ridgesolve.ridge import SMALLEST_TOL, solve_problem


def least_squares(problem: Problem, objective: Objective, tol: float) -> tuple[Array, Array, Array]:
    """Coefficients in the user's units, intercepts and gaps, with a row for each target.

    The best dual point is the exact residual, so the gap is ½ ||Z (error of coef)||².
    """
    try:
        fit = solve_problem(problem, 0.0, tol=SMALLEST_TOL)
    except IllConditionedError as error:
        raise ConvergenceError(f"no certified answer for lam = 0: {error}") from None
    coef = fit.coef.reshape(len(fit.coef), -1).T
    x, y, _ = objective.design.rescaling or (0, np.zeros(1, np.intc), 0)
    errors = fit.error_bound * norms(np.ldexp(coef, y[:, None] - x) * objective.norms)
    gaps = coef.shape[1] * (errors / nonzero(objective.y_norms)) ** 2
    if not gaps.max() <= tol:
        raise ConvergenceError(
            f"no certified answer for lam = 0: rounding the coefficients may leave a duality gap "
            f"of {gaps.max():.1e}; try a larger lam or a looser tol"
        )
    return coef, np.reshape(fit.intercept, -1), gaps
