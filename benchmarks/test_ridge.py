"""solve_ridge on dense data, beside scikit-learn, SciPy and NumPy."""

from functools import lru_cache

import numpy as np
import pytest
from harness import digits, measure
from reference import first_targets, refined, with_known_solution
from scipy import linalg
from sklearn.linear_model import Ridge

from ridgesolve import problems, solve_ridge
from ridgesolve.backends import BACKENDS

LAM = 1.0
TARGETS = {
    (100, 10, None): 5,
    (1_000, 50, None): 3,
    (50_000, 8, None): 4,
    (1_000_000, 20, None): 3,
    (100_000, 100, None): 3,
    (50_000, 500, None): 2,
    (20_000, 2_000, None): 2,
    (500, 20_000, None): 2,
    (3_000, 300, 1_000): 2,
}


def by_hand(X, y):
    X, y = X - X.mean(axis=0), y - y.mean(axis=0)
    if len(X) < X.shape[1]:
        return X.T @ np.linalg.solve(X @ X.T + LAM * np.eye(len(X)), y)
    return np.linalg.solve(X.T @ X + LAM * np.eye(X.shape[1]), X.T @ y)


def stacked_lstsq(X, y):
    X, y, root = X - X.mean(axis=0), y - y.mean(axis=0), LAM**0.5 * np.eye(min(X.shape))
    if len(X) < X.shape[1]:
        return linalg.lstsq(np.hstack([X, root]), y)[0][: X.shape[1]]
    return linalg.lstsq(np.vstack([X, root]), np.concatenate([y, 0 * y[: len(root)]]))[0]


def ours(method):
    return lambda X, y: solve_ridge(X, y, LAM, method, fit_intercept=True).coef


CONTENDERS = {
    "ridgesolve": ("ours", ours("auto")),
    "Ridge": ("peer", lambda X, y: Ridge(LAM).fit(X, y).coef_.T),
    "Ridge(copy_X=False)": ("shown", lambda X, y: Ridge(LAM, copy_X=False).fit(X, y).coef_.T),
    "NumPy by hand": ("shown", by_hand),
    "lstsq": ("shown", stacked_lstsq),
    **{method: ("shown", ours(method)) for method in BACKENDS},
}


@lru_cache(1)
def dataset(shape):
    X, y = problems.regression(*shape[:2], targets=shape[2])
    return X, y, refined(X, y, LAM)


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("shape", TARGETS, ids=str)
def test_dense(benchmark, shape, contender):
    X, y, reference = dataset(shape)
    X = X.copy() if "copy_X" in contender else X  # That one centres X in place.
    role, solve = CONTENDERS[contender]
    measure(
        benchmark,
        section="Dense ridge",
        case=f"{shape[0]:,} x {shape[1]:,}" + (f", {shape[2]:,} targets" if shape[2] else ""),
        contender=contender,
        role=role,
        call=lambda: solve(X, y),
        accuracy=lambda coef: digits(first_targets(coef), reference),
        target=TARGETS[shape],
    )


@pytest.mark.parametrize(
    ("contender", "role", "solve"),
    [
        ("ridgesolve", "ours", lambda X, y: solve_ridge(X, y, 0.0).coef),
        ("lstsq", "peer", lambda X, y: linalg.lstsq(X, y)[0]),
        ("qr", "shown", lambda X, y: solve_ridge(X, y, 0.0, "qr").coef),
        ("svd", "shown", lambda X, y: solve_ridge(X, y, 0.0, "svd").coef),
    ],
)
def test_ill_conditioned(benchmark, contender, role, solve):
    X, y, exact = with_known_solution(100_000, 100, 1e10)
    measure(
        benchmark,
        section="Dense ridge",
        case="100,000 x 100, cond 1e10, lam 0",
        contender=contender,
        role=role,
        call=lambda: solve(X, y),
        accuracy=lambda coef: digits(coef, exact),
    )
