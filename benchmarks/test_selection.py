"""Choosing lam, beside scikit-learn and himalaya. Each time includes the final fit.

Accuracy is that of the best score, against plain refits or an SVD of X, written here.
"""

from functools import cache

import numpy as np
import pytest
from harness import digits, measure
from himalaya.ridge import RidgeCV as HimalayaCV
from scipy import linalg
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold

from ridgesolve import problems, ridge_cv

SECTION = "Choosing lam"
SCORING = "neg_mean_squared_error"
FOLDS = 5


@cache
def data(n, p, targets=None):
    """Targets differ in their noise, and so in their best lam."""
    X, y = problems.regression(n, p, targets=targets, noise=0.5)
    if targets:
        noise = np.random.default_rng(1).standard_normal(y.shape)
        y = y + noise * y.std(axis=0) * np.logspace(-1, 1, targets)
    return X, y


def grid(count):
    return np.logspace(-2, 5, count)


def best_loo(X, y, lams):
    n, p = X.shape
    left, values, _ = linalg.svd(X - X.mean(axis=0), full_matrices=False)
    left, values, y = left[:, : n - 1], values[: n - 1], y - y.mean()
    removed = lams[:, None] / (values**2 + lams[:, None])
    residuals, slack = removed * (y @ left) @ left.T, removed @ left.T**2
    if p < n - 1:
        residuals += y - left @ (y @ left)
        slack += 1 - 1 / n - np.sum(left**2, axis=1)
    return np.mean((residuals / slack) ** 2, axis=1).min(keepdims=True)


@cache
def best_folds(n, p, count, targets=None):
    X, y = data(n, p, targets)
    Y, mse = y.reshape(n, -1), 0.0
    for train, test in KFold(FOLDS).split(X):
        x_mean, y_mean = X[train].mean(axis=0), Y[train].mean(axis=0)
        left, values, right = linalg.svd(X[train] - x_mean, full_matrices=False)
        features, rotated = (X[test] - x_mean) @ right.T, left.T @ (Y[train] - y_mean)
        fitted = (features * (values / (values**2 + lam)) @ rotated for lam in grid(count))
        mse += np.array([np.mean((Y[test] - y_mean - each) ** 2, axis=0) for each in fitted])
    return mse.min(axis=0) / FOLDS


def run(benchmark, case, contender, call, best_score, reference, target):
    measure(
        benchmark,
        section=SECTION,
        case=case,
        contender=contender,
        role="ours" if contender == "ridge_cv" else "peer",
        call=call,
        accuracy=lambda result: digits(np.ravel(best_score(result)), reference),
        target=target,
    )


def ours(result):
    return result.mse.min(axis=0)


def scikit_learn(model):
    return -model.best_score_


@pytest.mark.parametrize(
    ("n", "p", "count", "target", "mode"),
    [
        (n, p, count, target, mode)
        for n, p, count, target in [(20_000, 200, 100, 20), (500, 20_000, 100, 2), (100, 10, 20, 2)]
        for mode in (None, "eigen", "svd")
    ],
)
def test_leave_one_out(benchmark, n, p, count, target, mode):
    (X, y), lams = data(n, p), grid(count)
    case, reference = f"leave-one-out, {n:,} x {p:,}, {count} lams", best_loo(X, y, lams)
    if mode is None:
        contender = "ridge_cv", lambda: ridge_cv(X, y, lams, fit_intercept=True), ours
    else:
        # On tall X, "auto" decomposes X'X, where older versions of "eigen" would form XX'.
        model = RidgeCV(lams, gcv_mode="auto" if mode == "eigen" and n > 10 * p else mode)
        contender = f"RidgeCV, {model.gcv_mode}", lambda: model.fit(X, y), scikit_learn
    run(benchmark, case, *contender, reference, target)


@pytest.mark.parametrize("peer", [False, True])
def test_rare_categories(benchmark, peer):
    rng, lams = np.random.default_rng(0), np.logspace(-6, 3, 30)
    X = np.eye(400)[(400 ** rng.random(3000)).astype(int)]
    y = X @ rng.standard_normal(400) + rng.standard_normal(3000)
    contender = "ridge_cv", lambda: ridge_cv(X, y, lams, fit_intercept=True), ours
    if peer:
        contender = "RidgeCV, auto", lambda: RidgeCV(lams).fit(X, y), scikit_learn
    case = "leave-one-out, 3,000 x 400 with rare categories, 30 lams from 1e-6"
    run(benchmark, case, *contender, best_loo(X, y, lams), 2)


@pytest.mark.parametrize("peer", [False, True])
@pytest.mark.parametrize(("n", "p", "target"), [(20_000, 200, 80), (100, 10, 2)])
def test_folds(benchmark, n, p, target, peer):
    (X, y), lams = data(n, p), grid(20)
    contender = "ridge_cv", lambda: ridge_cv(X, y, lams, cv=FOLDS, fit_intercept=True), ours
    if peer:
        model = RidgeCV(lams, cv=FOLDS, scoring=SCORING)
        contender = "RidgeCV", lambda: model.fit(X, y), scikit_learn
    run(benchmark, f"5-fold, {n:,} x {p}, 20 lams", *contender, best_folds(n, p, 20), target)


@pytest.mark.parametrize("peer", [False, True])
def test_many_targets(benchmark, peer):
    (X, Y), lams = data(3000, 300, 1000), grid(20)
    options = {"cv": FOLDS, "fit_intercept": True}
    contender = "ridge_cv", lambda: ridge_cv(X, Y, lams, per_target=True, **options), ours
    if peer:
        model = HimalayaCV(lams, **options)
        contender = "himalaya", lambda: model.fit(X, Y), lambda m: -m.cv_scores_
    case = "5-fold, 3,000 x 300, 1,000 targets, 20 lams"
    run(benchmark, case, *contender, best_folds(3000, 300, 20, 1000), 10)
