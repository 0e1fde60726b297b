"""The lasso against scikit-learn, celer and skglm, all at the same independently computed gap.

Each library means something else by `tol`, so each peer gets the loosest that reaches the gap.
One that never reaches it still counts, at tol = 1e-10, with the gap that it did reach beside it.
"""

from functools import cache, partial

import numpy as np
import pytest
from harness import measure
from scipy import sparse
from sklearn import linear_model

from ridgesolve import lasso_lams, lasso_path, solve_lasso

GAP = 1e-10
TOLS = 10.0 ** -np.arange(8, 14)
UNLIMITED = 10**6


def correlated(n, p, correlation):
    """Up to 50 columns matter, and the noise is a third of the signal."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + (1 - correlation**2) ** 0.5 * X[:, j]
    return with_target(X, rng.choice(p, min(p // 4, 50), replace=False), rng)


def text_like(documents, words, length):
    """Zipf's law, with tf-idf weights and rows of unit length."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(documents, dtype=np.int32), length)
    columns = (words ** rng.random(len(rows))).astype(np.int32)
    X = sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), (documents, words))
    X.data = np.log1p(X.data) * np.log1p(documents / np.bincount(X.indices)[X.indices])
    X = sparse.csr_matrix(X.multiply(1 / sparse.linalg.norm(X, axis=1)[:, None]))
    return with_target(X, rng.choice(words // 20, 300, replace=False), rng)


def with_target(X, used, rng):
    signal = X[:, used] @ rng.standard_normal(len(used))
    return X, signal + signal.std() / 3 * rng.standard_normal(len(signal))


DATA = {
    "100 x 10": partial(correlated, 100, 10, 0.6),
    "20,000 x 200": partial(correlated, 20_000, 200, 0.9),
    "500 x 5,000": partial(correlated, 500, 5_000, 0.6),
    "10,000 x 50,000 text": partial(text_like, 10_000, 50_000, 60),
}


@cache
def problem(name):
    X, y = DATA[name]()
    return X, y, lasso_lams(X, y, fit_intercept=True, eps=1e-2)


def worst_gap(X, y, lams, coefs):
    """The textbook duality gap over the objective at zero, with the best intercept."""
    coefs, y = np.reshape(coefs, (len(lams), -1)), y - y.mean()
    residuals = y - (X @ coefs.T).T
    residuals -= residuals.mean(axis=1, keepdims=True)
    limits = len(y) * lams
    scale = np.minimum(1, limits / np.abs(X.T @ residuals.T).max(axis=0))
    primal = (residuals**2).sum(axis=1) / 2 + limits * np.abs(coefs).sum(axis=1)
    dual = y @ y / 2 - ((y - scale[:, None] * residuals) ** 2).sum(axis=1) / 2
    return np.max(primal - dual) / (y @ y / 2)


def centred(X, y):
    """The peers' path functions fit no intercept."""
    return np.subtract(X, X.mean(axis=0), order="F"), y - y.mean()


def ours(X, y, lams, tol):
    if len(lams) == 1:
        return solve_lasso(X, y, lams[0], fit_intercept=True).coef
    return lasso_path(X, y, lams, fit_intercept=True).coefs


def scikit_learn(X, y, lams, tol, gram=False):
    options = {"tol": tol, "max_iter": UNLIMITED, "precompute": gram}
    if len(lams) == 1:
        return linear_model.Lasso(lams[0], **options).fit(X, y).coef_
    return linear_model.lasso_path(*centred(X, y), alphas=lams, copy_X=False, **options)[1].T


def celer(X, y, lams, tol):
    module, options = pytest.importorskip("celer"), {"tol": tol, "max_iter": 1000, "prune": True}
    if len(lams) == 1:
        return module.Lasso(lams[0], **options).fit(X, y).coef_
    return module.celer_path(*centred(X, y), "lasso", alphas=lams, **options)[1].T


def skglm(X, y, lams, tol):
    module, options = pytest.importorskip("skglm"), {"tol": tol, "max_iter": 100}
    if len(lams) == 1:
        return module.Lasso(lams[0], **options).fit(X, y).coef_
    return module.Lasso(fit_intercept=False, **options).path(*centred(X, y), lams)[1].T


CONTENDERS = {
    "ridgesolve": ours,
    "scikit-learn": scikit_learn,
    "scikit-learn, Gram": partial(scikit_learn, gram=True),
    "celer": celer,
    "skglm": skglm,
}
# On these paths, each of the other peers takes seconds, and several times as long as the fastest.
PATH_CONTENDERS = {
    "20,000 x 200": {"ridgesolve", "scikit-learn, Gram"},
    "500 x 5,000": {"ridgesolve", "celer", "skglm"},
}
# scikit-learn takes no Gram matrix for sparse X, and for wide X one of 5,000² only slows it.
CASES = [
    (name, count, contender)
    for name in DATA
    for count in ((1,) if "text" in name else (1, 100))
    for contender in CONTENDERS
    if "Gram" not in contender or name in ("100 x 10", "20,000 x 200")
    if count == 1 or contender in PATH_CONTENDERS.get(name, CONTENDERS)
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "count", "contender"), CASES)
def test_lasso(benchmark, name, count, contender):
    X, y, grid = problem(name)
    lams, solve = grid[-count:], CONTENDERS[contender]
    gap_of = partial(worst_gap, X, y, lams)
    # The smallest lam is the hardest, so it rules out most tols without a whole path.
    tols = (tol for tol in TOLS if worst_gap(X, y, lams[-1:], solve(X, y, lams[-1:], tol)) <= GAP)
    tol = next((tol for tol in tols if count == 1 or gap_of(solve(X, y, lams, tol)) <= GAP), GAP)
    measure(
        benchmark,
        section="Lasso",
        case=f"{name}, {'lam_max / 100' if count == 1 else '100 lams down to lam_max / 100'}",
        contender=contender,
        role="ours" if solve is ours else "peer",
        call=partial(solve, X, y, lams, tol),
        accuracy=lambda coefs: f"gap {max(gap_of(coefs), 1e-16):.0e}",
    )
