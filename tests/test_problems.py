"""The test problems are what they claim, and the exact reference is exact."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import linalg

from ridgesolve import exact_ridge, problems


@pytest.mark.parametrize("spacing", problems.SPACINGS)
def test_spectrum_has_its_cond_and_residual(spacing):
    example = problems.spectrum(40, 6, 1e5, residual=0.3, spacing=spacing)
    fitted = example.X @ np.linalg.lstsq(*example)[0]
    assert np.linalg.cond(example.X) == pytest.approx(1e5)
    assert np.linalg.norm(example.y - fitted) / np.linalg.norm(fitted) == pytest.approx(0.3)


def test_named_matrices():
    assert np.linalg.matrix_rank(problems.collinear(20, 7, 4).X) == 4
    assert np.array_equal(problems.hilbert(5).X, linalg.hilbert(5))
    assert problems.vandermonde(3, 2, interval=(1, 3)).X[2].tolist() == [1, 3, 9]
    assert np.linalg.cond(problems.lauchli(4).X) == pytest.approx(2e8)
    kahan = problems.kahan(60).X
    assert linalg.svdvals(kahan)[-1] < 1e-6 * kahan.diagonal().min()
    assert linalg.svdvals(problems.shaw(64).X)[0] == pytest.approx(2.9933, abs=1e-3)
    assert problems.deblurring(100).X[50].sum() == pytest.approx(1)
    assert not (problems.differences(6, 2) @ np.arange(6)).any()


def test_seeds_fix_the_data():
    first, again, other = (problems.regression(9, 2, seed=seed).y for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_exact_ridge_by_hand():
    x, y, w = (
        [Fraction(v) for v in row] for row in ([0.1, 0.2, 0.7], [1.0, 0.3, 2.0], [1, 2, 0.5])
    )
    x_mean, y_mean = (np.dot(w, v) / sum(w) for v in (x, y))
    dx = np.array(x) - x_mean
    squares = np.dot(w, dx * dx)
    coef = np.dot(w, dx * y) / (squares + Fraction(0.3) * 2 * squares / sum(w))
    options = {"fit_intercept": True, "sample_weight": w, "penalty": [2], "standardize": True}
    found, intercept = exact_ridge([[v] for v in x], y, 0.3, return_intercept=True, **options)
    assert (found[0], intercept) == (float(coef), float(y_mean - coef * x_mean))


@pytest.mark.parametrize(("shape", "lam"), [((12, 4), 0.5), ((4, 12), 0.5), ((4, 12), 0.0)])
@pytest.mark.parametrize("penalty", [False, True])
def test_exact_ridge_agrees_with_the_pseudoinverse(shape, lam, penalty):
    X, y = problems.regression(*shape)
    L = problems.differences(shape[1]) if penalty else np.eye(shape[1])
    expected = np.linalg.pinv(np.vstack([X, lam**0.5 * L]))[:, : len(y)] @ y
    np.testing.assert_allclose(
        exact_ridge(X, y, lam, penalty=L if penalty else None), expected, 1e-9
    )
