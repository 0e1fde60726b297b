"""What a stream stores, against the Gram matrix in exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ridgesolve.streaming import RidgeAccumulator

rational = np.frompyfunc(Fraction, 1, 1)
COLUMNS = {
    "plain": lambda rng, n: rng.standard_normal(n),
    "nearly one": lambda rng, n: np.r_[0, 1 - rng.uniform(0, 1e-9, n - 1)],
    "timestamps": lambda rng, n: 1.7e18 + np.sort(rng.uniform(0, 1e9, n)),
    "growing": lambda rng, n: np.geomspace(1, 30, n),
    "wild": lambda rng, n: rng.standard_normal(n) * 10.0 ** rng.uniform(-300, 300, n),
    "tiny": lambda rng, n: rng.standard_normal(n) * 1e-305,
    "rare": lambda rng, n: rng.standard_normal(n) * (rng.random(n) < 0.05),
    "counts": lambda rng, n: rng.poisson(2, n).astype(float),
    "constant": lambda rng, n: np.full(n, 0.1),
    "zero": lambda rng, n: np.zeros(n),
}
WEIGHTS = {
    "none": lambda rng, n: None,
    "plain": lambda rng, n: rng.uniform(0.1, 9, n),
    "whole": lambda rng, n: rng.integers(1, 4, n).astype(float),
    "wild": lambda rng, n: 10.0 ** rng.uniform(-290, 290, n),
}


def assert_encloses(state, X, Y, weights, repeats=1):
    """Read the state as docs/streams.md describes it."""
    Z = rational(np.column_stack([np.ones(len(X)), X, Y])) - rational(state["shift"])
    Z = Z * [
        Fraction(2) ** -int(power) if any(z) else 0
        for power, z in zip(state["exponents"], Z.T, strict=True)
    ]
    gram = repeats * (Z.T * (1 if weights is None else rational(weights))) @ Z
    q = 1 + X.shape[1]
    for parts, expected in ((state["products"], gram[:q]), (state["squares"], gram.diagonal()[q:])):
        *words, radius = rational(parts)
        assert (np.abs(sum(words) - expected) <= radius).all()
        assert radius.max() <= 1e-39 * repeats * len(X)


@given(
    seed=st.integers(0, 2**32),
    kinds=st.lists(st.sampled_from(list(COLUMNS)), min_size=2, max_size=11),
    weighting=st.sampled_from(list(WEIGHTS)),
    n=st.sampled_from([2, 7, 61, 125]),
    storage=st.sampled_from([np.ascontiguousarray, np.asfortranarray, sparse.csr_array]),
)
def test_the_stored_ball_holds_the_exact_gram_matrix(seed, kinds, weighting, n, storage):
    rng = np.random.default_rng(seed)
    table = np.column_stack([COLUMNS[kind](rng, n) for kind in kinds])
    X, Y = np.hsplit(table, [rng.integers(1, len(kinds))])
    weights, total = WEIGHTS[weighting](rng, n), RidgeAccumulator()
    for rows in np.array_split(np.arange(n), rng.integers(1, 4)):
        own = None if weights is None else weights[rows]
        total.merge(RidgeAccumulator().update(storage(X[rows]), Y[rows], own))
    assert_encloses(total.to_dict(), X, Y, weights)


@pytest.mark.parametrize("weighting", ["none", "plain"])
def test_very_sparse_rows_with_several_targets(weighting):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 14)) * (rng.random((40, 14)) < 0.04)
    X[:, 3] = COLUMNS["timestamps"](rng, 40)
    Y, weights = rng.standard_normal((40, 11)), WEIGHTS[weighting](rng, 40)
    Y[:, 2], Y[::2, 5] = 1e9 + Y[:, 2], 0
    state = RidgeAccumulator().update(sparse.csr_array(X), Y, weights).to_dict()
    assert_encloses(state, X, Y, weights)


def test_a_batch_too_long_for_one_integer_is_carried():
    X, y = np.array([[0.999], [-0.998], [1e-7]]), np.array([0.997, -0.996, 0.995])
    state = RidgeAccumulator().update(np.tile(X, (250_000, 1)), np.tile(y, 250_000)).to_dict()
    assert_encloses(state, X, y, None, repeats=250_000)
