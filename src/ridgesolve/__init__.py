"""Ridge regression to 12 digits with an honest error bound, or a clear error."""

from ridgesolve import problems
from ridgesolve.errors import (
    ConvergenceError,
    DivergenceError,
    IllConditionedError,
    TooLargeError,
)
from ridgesolve.exact import exact_ridge
from ridgesolve.fit import Conditioning, RidgeFit
from ridgesolve.ridge import solve_ridge

__all__ = [
    "Conditioning",
    "ConvergenceError",
    "DivergenceError",
    "IllConditionedError",
    "RidgeFit",
    "TooLargeError",
    "exact_ridge",
    "problems",
    "solve_ridge",
]
