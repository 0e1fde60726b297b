"""Problems large enough for the routes and kernels that small ones never reach."""

import flint
import numpy as np
import pytest
from cases import STORAGE
from hypothesis import given, settings, target
from hypothesis import strategies as st
from oracle import error_between

from ridgesolve import problems, solve_ridge

BITS = 300  # Rational arithmetic would take minutes. These problems lose under half of them.
SHAPES = [(2500, 30), (600, 90), (400, 330), (100, 150), (70, 260), (40, 900)]


def precise_ridge(X, Y, lam, sample_weight, penalty):
    """With an intercept. The weights and the penalty must be powers of two."""
    (n, p), w, d = X.shape, sample_weight, penalty

    def matrix(values):
        return flint.arb_mat(values.tolist())

    with flint.ctx.workprec(BITS):
        if p < n:
            Z = np.column_stack([X, np.ones(n)])
            weighted = matrix(Z.T * w)
            normal = weighted * matrix(Z) + matrix(np.diag(np.r_[lam * d, 0]))
            found = normal.solve(weighted * matrix(Y), algorithm="approx")
        else:  # The dual equations, with the intercept as one more unknown.
            spread = matrix(np.column_stack([(X / d).T, np.zeros(p)]))
            border = np.block([[np.diag(lam / w), np.ones((n, 1))], [np.ones(n), 0]])
            kernel = matrix(np.vstack([X, np.zeros(p)])) * spread + matrix(border)
            found = spread * kernel.solve(matrix(np.vstack([Y, 0 * Y[0]])), algorithm="approx")
    return np.reshape([float(value) for value in found.entries()], (-1, Y.shape[1]))[:p]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@settings(max_examples=settings.default.max_examples // 15)
@given(seed=st.integers(0, 1 << 30))
def test_the_promise_holds(shape, seed):
    rng, (n, p) = np.random.default_rng(seed), shape
    targets, correlation = rng.choice([1, 3, 20]), rng.choice([0, 0.99])
    X, Y = problems.regression(n, p, targets=targets, correlation=correlation, seed=seed)
    X *= 10 ** (rng.choice([0, 4]) * rng.uniform(-1, 0, p)) * (
        rng.random((n, p)) < rng.choice([0.05, 1])
    )
    lam = rng.choice([1e-6, 1.0, 1e4])
    options = {
        "sample_weight": 2.0 ** rng.integers(-3, 4, n),
        "penalty": 2.0 ** rng.integers(-3, 4, p),
    }
    options = {
        name: values if rng.integers(2) else np.ones(len(values))
        for name, values in options.items()
    }
    exact = precise_ridge(X, Y, lam, **options)
    options = {name: values for name, values in options.items() if np.ptp(values)}
    excess = []
    for method, storage in [("auto", "C"), ("auto", "csr"), ("qr", "F"), ("svd", "C")]:
        fit = solve_ridge(STORAGE[storage](X), Y, lam, method, fit_intercept=True, **options)
        error = error_between(fit.coef, exact, X, fit_intercept=True, **options)
        assert error <= fit.error_bound <= 1e-12
        excess.append(error / fit.error_bound)
    target(max(excess))
