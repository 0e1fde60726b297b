"""The kinds of data that the lasso takes, what its results offer, and what it refuses."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from test_lasso import INTERCEPT, assert_kkt, solve_at
from test_lasso_oracle import assert_exact

from ridgesolve import (
    ConvergenceError,
    TooLargeError,
    lasso_lams,
    lasso_path,
    problems,
    solve_lasso,
)


def bag_of_words(documents, words, length):
    """Zipf's law. Rare words share documents, so that many columns are exact copies."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(documents), length)
    columns = (words ** rng.random(len(rows))).astype(int)
    X = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (documents, words))
    return X, X[:, :200] @ rng.standard_normal(200) + rng.standard_normal(documents)


@pytest.mark.parametrize("share", [1e-2, 2e-4])
def test_text_is_never_densified(share):
    X, y = bag_of_words(3000, 40_000, 25)
    solve_at(0.5, X, y, **INTERCEPT)  # Compiling allocates too.
    tracemalloc.start()
    fit = solve_at(share, X, y, **INTERCEPT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000 * 40_000 / 4
    residual = y - fit.predict(X)
    assert abs(residual.mean()) < 1e-13
    assert_kkt(fit, X, residual)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil"])
@pytest.mark.parametrize("shape", [(80, 12), (30, 60)])
def test_sparse_columns_with_large_means_and_weights(shape, layout):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape) * (rng.random(shape) < 0.2)
    X[:, 3] = 2e5 + rng.standard_normal(len(X))
    y = X[:, :5] @ rng.standard_normal(5) + rng.standard_normal(len(X))
    options = {"sample_weight": rng.integers(0, 4, len(X)), "standardize": True, **INTERCEPT}
    assert_exact(
        solve_at(0.01, sparse.coo_array(X).asformat(layout), y, **options), X, y, **options
    )


def test_memmaps_and_dask_give_the_exact_answer(tmp_path):
    da = pytest.importorskip("dask.array")
    X, y = problems.regression(900, 6, correlation=0.9)
    X[:, 0] += 1.7e9
    np.save(tmp_path / "X.npy", X)
    options = {"sample_weight": np.arange(900) % 3, "standardize": True, **INTERCEPT}
    for kind in (np.load(tmp_path / "X.npy", mmap_mode="r"), da.from_array(X, chunks=(250, 4))):
        assert_exact(solve_at(0.01, kind, y, **options), X, y, **options)
        assert_exact(lasso_path(kind, y, n_lams=5, **options)[3], X, y, **options)
    wide, y = problems.regression(10, 25)
    assert_exact(solve_lasso(da.from_array(wide, chunks=4), y, 0.1), wide, y)


def test_a_tall_x_is_not_copied():
    X, y = problems.regression(200_000, 40)
    solve_lasso(X, y, 0.1, **INTERCEPT)
    tracemalloc.start()
    fit = solve_lasso(X, y, 0.1, **INTERCEPT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert len(pickle.dumps(fit)) < X.nbytes / 100


@pytest.mark.parametrize("shape", [(50, 7), (9, 20)])
def test_targets_are_fitted_apart_and_lams_keep_their_order(shape):
    X, Y = problems.regression(*shape, targets=3)
    Y *= [1, 1e-3, 0]
    lams = [0.01, 3.0, 0.2, 3.0]
    path = lasso_path(X, Y, lams, **INTERCEPT)
    assert path.lams.tolist() == lams
    assert path.coefs.shape == (4, shape[1], 3)
    assert (path.intercepts.shape, path.gaps.shape, path.iterations.shape) == ((4, 3), (4,), (4, 3))
    for index, lam in enumerate(lams):
        for target, y in enumerate(Y.T):
            alone = solve_lasso(X, y, lam, **INTERCEPT)
            assert_exact(alone, X, y, **INTERCEPT)
            np.testing.assert_allclose(path.coefs[index, :, target], alone.coef, rtol=1e-10)
            assert path.intercepts[index, target] == pytest.approx(alone.intercept, rel=1e-10)


@pytest.mark.parametrize(
    "options", [{}, INTERCEPT, {"l1_ratio": 0.3, "standardize": True}, {"positive": True}]
)
def test_the_default_lams_start_where_the_first_column_enters(options):
    X, y = problems.regression(50, 7)
    X[:, 0] += 1.7e12 * ("fit_intercept" in options)
    lams = lasso_lams(X, y, n_lams=4, **options)
    np.testing.assert_allclose(lams / lams[0], [1, 0.1, 0.01, 0.001])
    np.testing.assert_allclose(lasso_path(X, y, n_lams=4, **options).lams, lams, rtol=1e-13)
    path = lasso_path(X, y, [lams[0], lams[0] * (1 - 1e-9)], **options)
    assert np.count_nonzero(path.coefs, axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("shape", [(60, 12), (15, 40)])
def test_cond_is_that_of_the_active_columns(shape, l1_ratio, convert):
    X, y = problems.regression(*shape, correlation=0.9)
    fit = solve_at(0.01, convert(X), y, l1_ratio=l1_ratio, **INTERCEPT)
    active = (X - X.mean(axis=0))[:, fit.support]
    ridge = len(X) * fit.lam * (1 - l1_ratio) * np.eye(len(fit.support))
    assert fit.cond == pytest.approx(np.linalg.cond(active.T @ active + ridge), rel=1e-6)


def test_an_iteration_limit_raises():
    X, y = problems.regression(60, 200, correlation=0.9)
    fit = solve_lasso(X, y, 0.01)
    assert fit.iterations > 2
    with pytest.raises(ConvergenceError, match=r"lam = 0\.01.*max_iter"):
        solve_lasso(X, y, 0.01, max_iter=fit.iterations - 1)
    np.testing.assert_array_equal(solve_lasso(X, y, 0.01, max_iter=fit.iterations).coef, fit.coef)


@pytest.mark.parametrize("tol", [1e-15, 1e-2])
def test_any_tol_is_met_and_none_costs_digits(tol):
    X, y = problems.regression(60, 30, correlation=0.9)
    for fit in lasso_path(X, y, n_lams=4, tol=tol):
        assert fit.gap <= tol
        assert_exact(fit, X, y)


def test_threads_get_the_same_answer():
    X, y = problems.regression(100, 400)
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: solve_lasso(X, y, 0.5), range(4)))
    np.testing.assert_array_equal([fit.coef for fit in fits], [solve_lasso(X, y, 0.5).coef] * 4)


def test_results_print_pickle_and_plot_with_their_names():
    rng, seen = np.random.default_rng(0), []
    frame = pd.DataFrame(rng.standard_normal((50, 3)), columns=["idle", "height", "age"])
    y = 3 * frame["height"] - frame["age"]
    path = lasso_path(frame, y, [0.3, 100.0], progress=lambda *at: seen.append(at))
    assert seen[-1] == ("lasso", 2, 2)
    path = pickle.loads(pickle.dumps(path))
    assert path.to_frame()["active"].tolist() == [2, 0]
    assert repr(path).startswith("Lasso path: 50 rows, 3 columns")
    fit = path[0]
    assert ["height" in repr(fit), "idle" in repr(fit), "0 of 3" in repr(path[1])] == [1, 0, 1]
    assert fit.to_frame().index.tolist() == list(frame.columns)
    np.testing.assert_allclose(fit.predict(frame.iloc[:, ::-1]), frame.to_numpy() @ fit.coef)
    ax = path.plot(Figure().add_subplot())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["height", "age"]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), path.coefs[:, 1])


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"lam": -1}, ValueError, "lam must not be negative"),
        ({"lam": True}, TypeError, "lam must be a number"),
        ({"lam": [1, 2]}, ValueError, "use lasso_path"),
        ({"l1_ratio": 1.5}, ValueError, "l1_ratio must lie between 0 and 1"),
        ({"tol": 0}, ValueError, "tol must be at least"),
        ({"max_iter": 0}, ValueError, "max_iter must be at least 1"),
        ({"positive": "yes"}, TypeError, "positive must be True or False"),
        ({"sample_weight": [1, -1]}, ValueError, "sample_weight must not be negative"),
        ({"X": [[1, 2], [3, np.nan]]}, ValueError, "NaN.*row 1, column 1"),
        ({"X": [[1, 2, 3], [4, 5, np.inf]]}, ValueError, "infinity at row 1, column 2"),
        ({"y": [np.nan, 1]}, ValueError, "y has NaN.*row 0"),
        ({"X": aslinearoperator(np.eye(2))}, TypeError, "LinearOperator"),
    ],
)
def test_bad_input_is_named(change, error, words):
    with pytest.raises(error, match=words):
        solve_lasso(**{"X": np.eye(2), "y": [1, 2], "lam": 0.1} | change)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"lams": []}, ValueError, "one or more"),
        ({"lams": [1, np.nan]}, ValueError, "lams has NaN"),
        ({"eps": 0}, ValueError, "eps must be above 0"),
        ({"n_lams": 0}, ValueError, "n_lams must be at least 1"),
        ({"n_lams": 10**14}, TooLargeError, "lam"),
        ({"l1_ratio": 0}, ValueError, "give the lams"),
    ],
)
def test_a_bad_grid_is_named(change, error, words):
    with pytest.raises(error, match=words):
        lasso_path(np.eye(2), [1, 2], **change)
