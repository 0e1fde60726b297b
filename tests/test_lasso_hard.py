"""Search hard problems for a gap that lies, a wrong support, or a needless refusal."""

import numpy as np
import pytest
from hypothesis import example, given, target
from hypothesis import strategies as st
from oracle import error_between
from scipy import sparse
from test_lasso_oracle import ExactLasso, assert_exact, rational, rounded

from ridgesolve import lasso_lams, lasso_path, problems, solve_lasso
from ridgesolve.lasso import api
from ridgesolve.lasso.evidence import quick_evidence


def nearly_singular(rng, n, p, seed):
    cond = 10 ** rng.uniform(4, 15)
    return problems.spectrum(n, p, cond, residual=rng.choice([0, 0.1]), seed=seed)


def dominant_row(rng, n, p, seed):
    """Equal rows follow it, so that each addition rounds the same way."""
    n, p = int(rng.choice([300, 2000, 5000])), min(p, 4)
    X, y = np.tile(rng.random(p), (n, 1)), np.full(n, rng.random())
    X[:p] = rng.standard_normal((p, p))
    X[0] *= 10 ** rng.uniform(0, 9)
    y[0] *= 10 ** rng.uniform(0, 9)
    return X, y


def extreme_units(rng, n, p, seed):
    X, y = problems.regression(n, p, seed=seed)
    return X * 10 ** rng.uniform(-150, 150), y * 10 ** rng.uniform(-100, 100)


def twin_timestamps(rng, n, p, seed):
    X, y = problems.regression(n, p, seed=seed)
    X[:, 0] = 1.7e12 + np.arange(n)
    X[:, -1] = X[:, 0] * (1 + rng.integers(2)) + rng.integers(0, 2, n)
    return X, y


def powers(rng, n, p, seed):
    x = np.linspace(0, rng.uniform(1, 5), n)
    return np.vander(x, min(p, 14)), np.sin(3 * x)


FAMILIES = [
    lambda rng, n, p, seed: problems.regression(n, p, correlation=0.9999, seed=seed),
    nearly_singular,
    lambda rng, n, p, seed: problems.collinear(n, p, (min(n, p) + 1) // 2, seed=seed),
    lambda rng, n, p, _: (1.0 * (rng.random((n, p)) < 0.3), 1.0 * rng.integers(-3, 4, n)),
    lambda rng, n, p, _: (
        rng.standard_normal((n, p)) * 10 ** rng.uniform(-12, 12, p),
        rng.random(n),
    ),
    dominant_row,
    extreme_units,
    twin_timestamps,
    powers,
]


def hard_fit(seed):
    """A fit at down to 1e-12 of lam_max: from dense X, from sparse X, or at the end of a path."""
    rng = np.random.default_rng(seed)
    n, p = int(rng.integers(1, 31)), int(rng.integers(1, 25))
    X, y = FAMILIES[rng.integers(len(FAMILIES))](rng, n, p, seed)
    options = {name: bool(rng.integers(2)) for name in ("fit_intercept", "standardize")}
    options |= {"positive": bool(rng.random() < 0.25), "l1_ratio": rng.choice([1, 1, 0.9, 0.05])}
    n, weighting = len(X), rng.integers(4)
    if weighting == 0:
        options["sample_weight"] = np.r_[1.0, rng.integers(0, 3, n - 1) * rng.random(n - 1)]
    elif weighting == 1:
        options["sample_weight"] = 10 ** rng.uniform(0, rng.choice([3, 8, 16]), n)
    lam = 10 ** rng.uniform(-12, 0) * lasso_lams(X, y, **options)[0]
    route = rng.choice(["dense", "sparse", "path"])
    if route == "path":
        return lasso_path(X, y, lam * np.array([1, 3, 10, 100]), **options)[0], X, y, options
    fit = solve_lasso(sparse.csr_array(X) if route == "sparse" else X, y, lam, **options)
    return fit, X, y, options


@given(st.integers(0, 10**6))
@example(259)  # These four have a factor too rough to show that the next column is dependent.
@example(2002)
@example(3219)
@example(3374)
@example(2710)  # An elastic net with an unpenalised column needs its coefficients' low words.
@example(3394)  # Dependent columns tie, up to the rounding of their standard deviations.
@example(2036)  # An unpenalised column ties, up to the second word of the others' thresholds.
@example(1713)  # In these four, a tie must give a zero and not a coefficient of 1e-30.
@example(9530)
@example(10745)
@example(10933)
def test_hard_problems_get_the_exact_support_and_an_honest_gap(seed):
    fit, X, y, options = hard_fit(seed)
    exact = ExactLasso(X, y, **options).on_support_of(fit.coef, fit.lam)
    target(exact.suboptimality / (fit.gap or 1))
    assert exact.violation <= 1e-12
    assert exact.suboptimality <= fit.gap <= 1e-10
    assert error_between(fit.coef, exact.coef, X, **options) <= 1e-11


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("distance", [1e-3, 1e-5, 1e-7])
def test_nearly_parallel_columns_do_not_magnify_the_rounding_of_l1(distance, weighted, standardize):
    """With two columns the rounding of a float64 search often cancels, and hides the danger."""
    for seed in range(150):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((8, 1)) + distance * rng.standard_normal((8, 2))
        X *= rng.uniform(0.5, 2, 2) if standardize else 1 / X.std(axis=0)
        y = X @ rng.random(2)
        options = {"fit_intercept": True, "standardize": standardize}
        options["sample_weight"] = np.full(8, 0.1) if weighted else None
        fit = solve_lasso(X, y, 0.1 * lasso_lams(X, y, **options)[0], **options)
        assert_exact(fit, X, y, digits=11, **options)


@pytest.mark.parametrize("small", [0.4, 0.6, 1.4])
def test_a_float64_pass_bounds_its_rounding_after_a_dominant_row(small):
    X = np.full((20_000, 1), (small * 2.0**-52) ** 0.5)
    X[0] = 1.0
    objective, _ = api._summarise(api.read_problem(X, X[:, 0]), 1.0, False, by_gram=True)
    found = quick_evidence(objective, np.zeros((5, 1)), np.zeros(5, int))
    error = rounded(rational(found.pulls[:, 0, 0]) - (rational(X) ** 2).sum())
    assert (np.abs(error) <= found.doubts[:, 0]).all()
    assert found.doubts.max() < 1e-12
    assert_exact(lasso_path(X, X[:, 0], n_lams=5)[4], X, X[:, 0])
