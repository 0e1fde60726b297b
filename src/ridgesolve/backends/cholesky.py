"""A = R'R, and two triangular solves. q³/3 operations; the plain error grows as cond(Z)²."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from ridgesolve.backends.base import Factor, Form, cholesky_upper, normal_factor
from ridgesolve.kernels.floats import Array


def factor(form: Form) -> Factor:
    return normal_factor(form, lambda upper, inverse: substitution(upper))


def textbook(form: Form) -> Array:
    return substitution(cholesky_upper(form.matrix))(form.rhs)


def substitution(upper: Array) -> Callable[[Array], Array]:
    """Solve R'R x = b, forwards and then backwards."""
    potrs = lapack.spotrs if upper.dtype == np.float32 else lapack.dpotrs
    return lambda rhs: potrs(upper, rhs.T)[0].T
