"""Dask collections, on local schedulers and on a cluster of worker processes."""

import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from oracle import assert_promise

from ridgesolve import problems, solve_ridge

X, y = problems.regression(600, 5)
X[:, 2] = 1.7e12 + 1e6 * np.arange(600)
RAGGED = (0, 7, 1, 0, 250, *[38] * 9, 0)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("method", ["auto", "inverse", "qr", "svd", "cg"])
def test_ragged_and_empty_chunks(method):
    weights = (np.arange(600) > 20) * np.linspace(1, 2, 600)
    options = {"fit_intercept": True, "sample_weight": weights, "standardize": True}
    lazy = da.from_array(X, (RAGGED, (2, 3)))
    fit = solve_ridge(lazy, da.from_array(y, 111), 1, method, **options)
    assert_promise(fit, X, y, 1, **options)
    assert isinstance(fit.predict(lazy), da.Array)
    np.testing.assert_allclose(fit.predict(lazy).compute(), X @ fit.coef + fit.intercept)


def test_unknown_chunks_and_several_targets():
    lazy, Y = da.from_array(X, (100, 5)), np.c_[y, X[:, 0] ** 2]
    chosen = lazy[:, 0] > np.median(X[:, 0])
    fit = solve_ridge(lazy[chosen], da.from_array(Y, (100, 2))[chosen], [1, 2])
    assert_promise(fit, X[chosen.compute()], Y[chosen.compute()], [1, 2])


def test_data_frames():
    frame = pd.DataFrame(X, columns=list("abcde")).astype({"a": "int64"}).assign(y=y)
    lazy = dd.from_pandas(frame, npartitions=6)
    lazy, frame = lazy[lazy.c > 1.70015e12], frame[frame.c > 1.70015e12]
    fit = solve_ridge(lazy.drop(columns="y"), lazy.y, 1, fit_intercept=True)
    assert_promise(fit, frame.drop(columns="y"), frame.y, 1, fit_intercept=True)
    assert fit.feature_names == tuple("abcde")
    assert fit.score(lazy, lazy.y) == pytest.approx(fit.score(frame, frame.y))


def test_minimum_norm():
    copied = X[:, [0, 1, 2, 0]]
    fit = solve_ridge(da.from_array(copied, (100, 4)), y, 0, fit_intercept=True)
    assert_promise(fit, copied, y, 0, fit_intercept=True)


def test_bad_input_is_named():
    broken = X.copy()
    broken[431, 3] = np.nan
    with pytest.raises(ValueError, match="row 431, column 3"):
        solve_ridge(da.from_array(broken, (100, 5)), y, 1)
    with pytest.raises(ValueError, match="-1 at row 300"):
        solve_ridge(da.from_array(X, (100, 5)), y, 1, sample_weight=1 - 2 * np.eye(600)[300])
    with pytest.raises(ValueError, match="lengths differ"):
        solve_ridge(da.from_array(X), y[1:], 1)
    frame = dd.from_pandas(pd.DataFrame({"a": y, "b": "text"}), npartitions=2)
    with pytest.raises(TypeError, match=r"column 'b'.*text"):
        solve_ridge(frame, y, 1)
    shifted = dd.from_pandas(pd.Series(y, index=range(1, 601)), npartitions=2)
    with pytest.raises(ValueError, match="index of y differs"):
        solve_ridge(frame[["a"]], shifted, 1)


def test_integers_are_judged_across_chunks():
    stamps = (17 * 10**17 + 10**8 * np.arange(40) + 1)[:, None]
    fit = solve_ridge(da.from_array(stamps, 2), y[:40], 1, fit_intercept=True)
    assert_promise(fit, stamps, y[:40], 1, fit_intercept=True)
    with pytest.raises(ValueError, match="X column 0 holds integers"):
        solve_ridge(da.from_array(2**60 + np.arange(40)[:, None], 1), y[:40], 1)


def test_the_report_counts_the_passes():
    visits = []
    lazy = da.from_array(X, (100, 5)).map_blocks(lambda b: visits.append(1) or b, meta=X[:0])
    fit = solve_ridge(lazy, y, 1, "qr")
    assert len(visits) == 6 * fit.passes > 6


def test_on_a_cluster_x_stays_on_the_workers(client):
    home = os.getpid()

    class StaysPut(np.ndarray):
        def __reduce_ex__(self, protocol):
            raise AssertionError("a chunk of X was sent away")

    def chunk(block_info=None):
        assert os.getpid() != home
        start, stop = block_info[None]["array-location"][0]
        return data[start:stop].view(StaysPut)

    data = X
    lazy = da.map_blocks(chunk, chunks=((100,) * 6, (5,)), meta=X[:0])
    assert_promise(solve_ridge(lazy, y, 1, "qr", fit_intercept=True), X, y, 1, fit_intercept=True)


def test_losing_a_worker_in_mid_solve(client, tmp_path):
    def die_once(block, block_id=None):
        if block_id[0] == 3:
            with open(tmp_path / "visits", "a") as visits:
                visits.write("x")
            if (tmp_path / "visits").stat().st_size == 3:
                os._exit(1)
        return block

    lazy = da.from_array(X, (100, 5)).map_blocks(die_once, meta=X[:0])
    assert_promise(solve_ridge(lazy, y, 1, "qr", fit_intercept=True), X, y, 1, fit_intercept=True)
    assert (tmp_path / "visits").stat().st_size > 3
