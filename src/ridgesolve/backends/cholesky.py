"""A = R'R, and two triangular solves. q³/3 operations; the plain error grows as cond(Z)²."""

from __future__ import annotations

from scipy.linalg import blas, lapack

from ridgesolve.backends.base import Factor, Form
from ridgesolve.backends.normal import Solve, cholesky_upper, normal_factor, routine
from ridgesolve.kernels.floats import Array

VECTOR_SOLVE_SIZE = 64  # From here, two vector solves beat LAPACK's one call for matrices.


def factor(form: Form) -> Factor:
    return normal_factor(form, substitution)


def textbook(form: Form) -> Array:
    return substitution(cholesky_upper(form.matrix))(form.rhs)


def substitution(upper: Array) -> Solve:
    """Solve R'R x = b, forwards and then backwards."""

    def solve(rhs: Array) -> Array:
        if len(rhs) > 1 or len(upper) < VECTOR_SOLVE_SIZE:
            return routine(lapack, "potrs", upper)(upper, rhs.T)[0].T
        trsv = routine(blas, "trsv", upper)
        return trsv(upper, trsv(upper, rhs[0], trans=1))[None]

    return solve
