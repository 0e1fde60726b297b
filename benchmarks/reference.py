"""Answers to measure digits against, for problems too large for `exact_ridge`. No ridgesolve."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

CHECKED_TARGETS = 4
NEWTON_STEPS = 3


def refined(X, y, lam, weights=None):
    """Ridge with an intercept, by Newton steps with gradients in long double (19 digits on x86).

    Only the first few targets are solved. For well-conditioned problems.
    """
    X = sparse.csr_array(X, dtype=float) if sparse.issparse(X) else np.asarray(X, dtype=float)
    Y = np.asarray(y, dtype=np.longdouble).reshape(X.shape[0], -1)[:, :CHECKED_TARGETS]
    weights = np.ones(X.shape[0]) if weights is None else weights
    solve, wide = _approximate_inverse(X, lam, weights), X.astype(np.longdouble)
    coef = np.zeros((X.shape[1], Y.shape[1]), np.longdouble)
    for _ in range(NEWTON_STEPS + 1):
        residual = Y - wide @ coef
        for _ in range(2):
            residual -= np.average(residual, axis=0, weights=weights.astype(np.longdouble))
        coef += solve((wide.T @ (weights[:, None] * residual) - lam * coef).astype(float))
    return coef.astype(float)


def first_targets(coef):
    """The part of a (p,) or (p, k) answer that `refined` covers."""
    return np.reshape(coef, (len(coef), -1))[:, :CHECKED_TARGETS]


def with_known_solution(n, p, cond, seed=0):
    """X, y and the exact least-squares solution.

    Entries lie on a grid, so X coef is exact. Each row comes twice, with opposite residuals.
    """
    rng, grid = np.random.default_rng(seed), 2.0**-48
    left, right = (np.linalg.qr(rng.standard_normal((size, p)))[0] for size in (n // 2, p))
    half = np.rint((left * np.geomspace(1, 1 / cond, p)) @ right.T / grid) * grid
    coef = rng.integers(-9, 10, p).astype(float)
    fitted = half @ coef
    residual = np.rint(0.1 * fitted.std() * rng.standard_normal(n // 2) / grid) * grid
    return np.vstack([half, half]), np.r_[fitted + residual, fitted - residual], coef


def _approximate_inverse(X, lam, weights):
    (n, p), means = X.shape, X.T @ weights / weights.sum()
    if sparse.issparse(X):
        diagonal = (X * X).T @ weights + lam
        normal = LinearOperator((p, p), lambda v: X.T @ (weights * (X @ v - means @ v)) + lam * v)
        jacobi = sparse.diags_array(1 / diagonal)
        return lambda G: np.column_stack([cg(normal, g, rtol=1e-8, M=jacobi)[0] for g in G.T])
    Z = (X - means) * np.sqrt(weights)[:, None]
    if n >= p:
        factor = linalg.cho_factor(Z.T @ Z + lam * np.eye(p))
        return lambda G: linalg.cho_solve(factor, G)
    factor = linalg.cho_factor(Z @ Z.T + lam * np.eye(n))
    return lambda G: (G - Z.T @ linalg.cho_solve(factor, Z @ G)) / lam
