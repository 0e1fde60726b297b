"""Gradient descent against the literal NumPy loop."""

from functools import cache

import numpy as np
import pytest
from harness import digits, measure
from scipy import sparse
from sklearn.datasets import make_regression

from ridgesolve import L1, L2, gradient_descent

LAM = 0.1
# Rows, columns, targets, steps, learning rate, and the target ratio.
CASES = {
    "50,000 x 8, 100 steps": (50_000, 8, 1, 100, 0.1, 10.0),
    "100 x 10, 1,000 steps": (100, 10, 1, 1000, 0.1, 1.0),
    "10,000 x 1,000, 100 steps": (10_000, 1000, 1, 100, 0.1, 1.0),
    "2,000 x 2,000, 100 steps": (2000, 2000, 1, 100, 0.1, 1.0),
    "500 x 5,000, 100 steps": (500, 5000, 1, 100, 0.02, 1.0),
    "50 x 500, 1,000 steps": (50, 500, 1, 1000, 0.02, 1.0),
    "5,000 x 100, 50 targets, 100 steps": (5000, 100, 50, 100, 0.1, 1.0),
    "sparse 50,000 x 20,000, 100 steps": (50_000, 20_000, 1, 100, 0.1, 1.0),
}


@cache
def data(case):
    n, p, targets = CASES[case][:3]
    if "sparse" not in case:
        X, y = make_regression(n, p, n_targets=targets, random_state=0)
        return X, y, np.column_stack([np.ones(n), X])
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, p), density=1e-3, format="csr", rng=rng) * 30
    return X, X @ rng.standard_normal(p), sparse.hstack([np.ones((n, 1)), X], format="csr")


def literal(with_ones, y, rule, rate, steps):
    """It is given the ones column, and uses each residual for both the cost and the step."""
    m, w, costs = len(y), np.zeros((with_ones.shape[1], *y.shape[1:])), []
    for _ in range(steps):
        residual = with_ones @ w - y
        if rule is L1:
            penalty, slope = LAM * np.abs(w).sum(axis=0), LAM * np.sign(w)
        else:
            penalty, slope = LAM * (w * w).sum(axis=0), 2 * LAM * w
        costs.append(np.vecdot(residual, residual, axis=0) / (2 * m) + penalty)
        w = w - rate * (with_ones.T @ residual / m + slope)
    return w[1:]


@pytest.mark.parametrize("contender", ["ridgesolve", "NumPy loop"])
@pytest.mark.parametrize("rule", [L2, L1], ids=["L2", "L1"])
@pytest.mark.parametrize("case", CASES)
def test_descent(benchmark, case, rule, contender):
    (X, y, with_ones), (steps, rate, target) = data(case), CASES[case][3:]
    options = {"fit_intercept": True, "penalize_intercept": True, "learning_rate": rate}
    calls = {
        "ridgesolve": lambda: gradient_descent(X, y, rule(LAM), iterations=steps, **options).coef,
        "NumPy loop": lambda: literal(with_ones, y, rule, rate, steps),
    }
    measure(
        benchmark,
        section="Gradient descent",
        case=f"{case}, {rule.__name__}",
        contender=contender,
        role="ours" if contender == "ridgesolve" else "peer",
        call=calls[contender],
        accuracy=lambda coef: f"{digits(coef, calls['NumPy loop']())} of the loop's",
        target=target,
    )
