"""The sliced product against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgesolve.kernels.ball import Ball
from ridgesolve.kernels.sliced import add_sliced_product

rational = np.frompyfunc(Fraction, 1, 1)


def exact(ball):
    return rational(ball.parts[:-1]).sum(axis=0)


def two_words(rng, values):
    ball = Ball.of(values, 2)
    ball.parts[1] = values * rng.uniform(-1, 1, values.shape) * 2.0**-53
    return ball


def errors_and_radii(out, matrix, other):
    expected = exact(out) + exact(other) @ rational(matrix).T
    add_sliced_product(out, matrix, other)
    return np.abs(exact(out) - expected), rational(out.radius)


@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(1, 7), st.integers(1, 11), st.sampled_from([1, 5, 60, 61, 130])),
    spread=st.sampled_from([0, 3, 60]),
    order=st.sampled_from("CF"),
)
def test_the_radius_covers_the_error(seed, shape, spread, order):
    rng, (targets, rows, length) = np.random.default_rng(seed), shape

    def draw(*shape):
        return rng.standard_normal(shape) * 10.0 ** rng.uniform(-spread, spread, shape)

    out, other = two_words(rng, draw(targets, rows)), two_words(rng, draw(targets, length))
    errors, radii = errors_and_radii(out, np.asarray(draw(rows, length), order=order), other)
    assert (errors <= radii).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_terms_of_one_sign_do_not_overflow_a_level(sign):
    rng = np.random.default_rng(0)
    matrix = 1 - rng.uniform(0, 1e-9, (3, 240))
    other = two_words(rng, sign * (1 - rng.uniform(0, 1e-9, (37, 240))))
    errors, radii = errors_and_radii(Ball.zeros(37, 3, 2), matrix, other)
    assert (errors <= radii).all()
    assert radii.max() < 240 * 1e-27


def test_the_units_of_rows_columns_and_targets_cost_nothing():
    rng = np.random.default_rng(1)
    columns, targets = 10.0 ** rng.integers(-30, 30, 50), 10.0 ** rng.integers(-30, 30, (5, 1))
    matrix = rng.standard_normal((9, 50)) * columns
    other = two_words(rng, rng.standard_normal((5, 50)) / columns * targets)
    out = add_sliced_product(Ball.zeros(5, 9, 2), matrix, other)
    assert (out.radius < 1e-26 * (np.abs(other.leading) @ np.abs(matrix.T))).all()
    other = two_words(rng, rng.standard_normal((5, 9)) * targets)
    out = add_sliced_product(Ball.zeros(5, 50, 2), matrix.T, other)
    assert (out.radius < 1e-25 * (np.abs(other.leading) @ np.abs(matrix))).all()


def test_zero_rows_stay_exact():
    rng = np.random.default_rng(2)
    matrix, values = rng.standard_normal((4, 70)), rng.standard_normal((6, 70))
    matrix[1] = values[5] = 0
    out = add_sliced_product(Ball.zeros(6, 4, 2), matrix, Ball.of(values, 2))
    assert not out.parts[:, 5].any()
    assert not out.parts[:, :, 1].any()


def test_nan_is_not_lost():
    matrix, values = np.ones((2, 3)), np.ones((2, 3))
    values[1, 2] = np.nan
    out = add_sliced_product(Ball.zeros(2, 2, 2), matrix, Ball.of(values, 2))
    assert out.value[0].tolist() == [3, 3]
    assert np.isnan(out.value[1]).all()
