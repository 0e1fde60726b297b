"""Which routes to try, fastest first, and what to say when none succeeds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from ridgesolve.backends import BACKENDS
from ridgesolve.data.problem import Problem
from ridgesolve.errors import Breakdown, IllConditionedError, TooLargeError
from ridgesolve.kernels.floats import Array, nonzero, norms
from ridgesolve.kernels.threads import THREADED_BLAS_SIZE, serial_blas
from ridgesolve.solver.geometry import summary_geometry
from ridgesolve.solver.penalties import penalty_of
from ridgesolve.solver.routes import Routes
from ridgesolve.solver.solution import Attempt, Solution

METHODS = ("auto", *BACKENDS)

DUAL_COLUMNS = 64  # Up to here a wide problem is solved as fast in its primal form.
REDUCED_COLUMNS = 200  # The same for the reduction, which also needs twice as many columns as rows.
# A float32 factor halves the cost of the Gram matrix but calls for two passes, so it pays only for
# a long, fairly large, well-conditioned matrix with few targets.
SINGLE_SIZE, SINGLE_ASPECT, SINGLE_TARGETS, SINGLE_WORK = 256, 2, 2, 1e9
SINGLE_SAMPLE, SINGLE_SAMPLE_COND = (384, 96), 300.0
SERIAL_BLAS_SIZES = range(32, THREADED_BLAS_SIZE)  # Below, BLAS keeps to one thread by itself.
PROMISED_COND = {False: 1e6, True: 1e14}  # Of scaled [X; sqrt(lam) I], by `Backend.triangular`.


class Plan(NamedTuple):
    route: Callable[[Routes, str, float, Any, bool], Solution]
    method: str
    single: bool = False


class Group(NamedTuple):
    """The targets that share a lam, and their solution."""

    targets: slice | Array
    lam: float
    solution: Solution


def solve(problem: Problem, lams: Array, method: str, tol: float) -> list[Group]:
    """Solve for each distinct lam. Passes that do not depend on lam are made once."""
    serial = min(problem.rows.shape) in SERIAL_BLAS_SIZES
    with np.errstate(all="ignore"), serial_blas if serial else nullcontext():
        routes = Routes(problem, tol)
        return [
            Group(targets, lam, _first_success(routes, method, lam, targets))
            for targets, lam in group_targets(lams)
        ]


def group_targets(lams: Array) -> list[tuple[slice | Array, float]]:
    if len(lams) == 1 or (lams == lams[0]).all():
        return [(slice(None), float(lams[0]))]
    return [(np.flatnonzero(lams == lam), float(lam)) for lam in np.unique(lams)]


def is_reduced(problem: Problem) -> bool:
    """Whether the problem is too wide to factor as a p x p matrix."""
    n, p = problem.rows.shape
    diagonal = problem.penalty is None or problem.penalty.ndim == 1
    return p > max(2 * n, REDUCED_COLUMNS) and diagonal


def _first_success(routes: Routes, method: str, lam: float, targets: slice | Array) -> Solution:
    attempts: list[Attempt] = []
    best = np.inf
    for plan in _plans(routes.problem, method, lam):
        try:
            solution = plan.route(routes, plan.method, lam, targets, plan.single)
        except Breakdown as failure:
            name = (
                plan.method + " on XX'" * (plan.route is Routes.dual) + " in float32" * plan.single
            )
            attempts.append(Attempt(name, str(failure)))
            best = min(best, failure.error_bound)
        else:
            solution.method, solution.attempts = plan.method, tuple(attempts)
            return solution
    reason = attempts[-1].reason if attempts else "there are more columns than independent rows"
    raise refusal(routes, method, lam, reason, best)


def _plans(problem: Problem, method: str, lam: float) -> Iterator[Plan]:
    n, p = problem.rows.shape
    fast, robust = ("cholesky", "qr") if method == "auto" else (method, method)
    normal = not BACKENDS[fast].triangular
    singular = not lam and p > n - problem.fit_intercept
    finds_rank = method == "auto" or BACKENDS[method].finds_rank
    if normal and _has_dual(problem, lam) and (finds_rank or not singular):
        if _single_may_pay(problem, dual=True):
            yield Plan(Routes.dual, fast, single=True)
        yield Plan(Routes.dual, fast)
    if not singular and is_reduced(problem):
        yield Plan(Routes.reduced, robust)
    elif not singular:
        if normal and _single_may_pay(problem, dual=False):
            yield Plan(Routes.primal, fast, single=True)
        yield Plan(Routes.primal, fast)
        if robust != fast:
            yield Plan(Routes.primal, robust)
    if not lam and finds_rank:
        yield Plan(Routes.shortest, "svd" if method == "auto" else method)


def _has_dual(problem: Problem, lam: float) -> bool:
    n, p = problem.rows.shape
    if p <= max(n, DUAL_COLUMNS) or problem.penalty is not None or not problem.rows.in_memory:
        return False
    return not problem.standardize or (problem.fit_intercept and lam > 0)


def _single_may_pay(problem: Problem, dual: bool) -> bool:
    """Judge from a corner of the matrix, before paying for all of it."""
    size, length = sorted(problem.rows.shape)
    if size < SINGLE_SIZE or size * size * length < SINGLE_WORK or length < SINGLE_ASPECT * size:
        return False
    if problem.rows.targets > SINGLE_TARGETS or not problem.rows.in_memory:
        return False
    if (problem.standardize and not dual) or dual != (problem.rows.shape[0] == size):
        return False
    long, short = SINGLE_SAMPLE
    X = problem.rows.sample(short if dual else long).X
    corner = X[:, :: max(X.shape[1] // long, 1)] if dual else X[:, :short]
    if problem.fit_intercept:
        corner = corner[1::2] - corner[:-1:2] if dual else corner - corner.mean(axis=0)
    if problem.standardize or not dual:
        corner = corner / nonzero(norms(corner.T))
    gram = corner @ corner.T if dual else corner.T @ corner
    if not np.isfinite(gram).all():
        return False
    values = np.linalg.eigvalsh(gram)
    return bool(values[-1] < SINGLE_SAMPLE_COND * values[0])


def refusal(
    routes: Routes, method: str, lam: float, reason: str, bound: float = np.inf
) -> IllConditionedError:
    """An error that gives the condition number and what would work."""
    problem = routes.problem
    cond, scaled, largest_square = _condition(routes, lam)
    remedies = []
    triangular = method == "auto" or BACKENDS[method].triangular
    if not triangular and scaled <= PROMISED_COND[True]:
        remedies.append('method="qr" or "auto"')
    elif not lam and method != "auto" and not BACKENDS[method].finds_rank:
        remedies.append('method="svd" or "auto", which give the minimum-norm solution')
    enough = largest_square * problem.rows.shape[1] / PROMISED_COND[triangular] ** 2
    plain = problem.penalty is None and not problem.standardize
    if plain and lam < enough < np.inf:
        remedies.append(f"a larger lam (from about {enough:.0e})")
    else:
        remedies.append("a larger lam" + " on every dependent column" * (not plain))
    if bound < 1:
        remedies.append(f"a looser tol (from {2 * bound:.0e})")
    remedies.append("dropping nearly dependent columns, which diagnose(X) names")
    return IllConditionedError(
        f'method="{method}" cannot certify an answer: {reason}. The condition number of '
        f"X'X + lam I is {_about(cond)}; that of [X; sqrt(lam) I] with scaled columns is "
        f"{_about(scaled)}. Try {'; or '.join(remedies)}.",
        cond,
        bound,
    )


def _condition(routes: Routes, lam: float) -> tuple[float, float, float]:
    """cond, the scaled root's, and the largest squared column norm. Bad data is reported first."""
    problem, design = routes.problem, routes.design
    try:
        triangle = design.triangle()
        squares = design.centred_squares[design.ones : design.size]
        x, _, weight = design.rescaling or (0, 0, 0)
        largest = float(np.ldexp(squares, -2 * x - weight).max())
        if is_reduced(problem):
            if not lam:
                return np.inf, np.inf, largest
            _, reduction = routes.reduction(lam, slice(0, 1))
            factor = reduction.factor(BACKENDS["qr"])
            return largest / lam, float((factor.spread * factor.norms).max()), largest
        penalty = penalty_of(problem, design, lam)
        spectrum = summary_geometry(design, triangle, penalty, problem.standardize).spectrum()
    except (Breakdown, TooLargeError):
        return np.inf, np.inf, np.inf
    return spectrum.cond, (spectrum.scaled_cond or np.inf) ** 0.5, largest


def _about(cond: float) -> str:
    return f"about {cond:.1e}" if cond < np.inf else "infinite"
