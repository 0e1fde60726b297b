"""Ridge regression to 12 digits with an honest error bound, or a clear error."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ridgesolve import problems as problems
    from ridgesolve.descent import L1 as L1
    from ridgesolve.descent import L2 as L2
    from ridgesolve.descent import DescentRun as DescentRun
    from ridgesolve.descent import gradient_descent as gradient_descent
    from ridgesolve.errors import ConvergenceError as ConvergenceError
    from ridgesolve.errors import DivergenceError as DivergenceError
    from ridgesolve.errors import IllConditionedError as IllConditionedError
    from ridgesolve.errors import TooLargeError as TooLargeError
    from ridgesolve.exact import exact_ridge as exact_ridge
    from ridgesolve.fit import Conditioning as Conditioning
    from ridgesolve.fit import RidgeFit as RidgeFit
    from ridgesolve.lasso import LassoFit as LassoFit
    from ridgesolve.lasso import LassoPath as LassoPath
    from ridgesolve.lasso import lasso_lams as lasso_lams
    from ridgesolve.lasso import lasso_path as lasso_path
    from ridgesolve.lasso import solve_lasso as solve_lasso
    from ridgesolve.ridge import solve_ridge as solve_ridge
    from ridgesolve.selection import RidgeCVResult as RidgeCVResult
    from ridgesolve.selection import RidgePath as RidgePath
    from ridgesolve.selection import ridge_cv as ridge_cv
    from ridgesolve.selection import ridge_path as ridge_path
    from ridgesolve.streaming import RidgeAccumulator as RidgeAccumulator
    from ridgesolve.study import Comparison as Comparison
    from ridgesolve.study import ConditioningStudy as ConditioningStudy
    from ridgesolve.study import Diagnosis as Diagnosis
    from ridgesolve.study import compare as compare
    from ridgesolve.study import conditioning_study as conditioning_study
    from ridgesolve.study import diagnose as diagnose

# Names load on first use, so that the command line can start reading a file before SciPy is in.
_NAMES = {
    "descent": ["L1", "L2", "DescentRun", "gradient_descent"],
    "errors": ["ConvergenceError", "DivergenceError", "IllConditionedError", "TooLargeError"],
    "exact": ["exact_ridge"],
    "fit": ["Conditioning", "RidgeFit"],
    "lasso": ["LassoFit", "LassoPath", "lasso_lams", "lasso_path", "solve_lasso"],
    "ridge": ["solve_ridge"],
    "selection": ["RidgeCVResult", "RidgePath", "ridge_cv", "ridge_path"],
    "streaming": ["RidgeAccumulator"],
    "study": [
        "Comparison",
        "ConditioningStudy",
        "Diagnosis",
        "compare",
        "conditioning_study",
        "diagnose",
    ],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = ["problems"]
__all__ += sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("problems", "estimators"):
        return import_module(f"ridgesolve.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("ridgesolve")
    if name not in _HOMES:
        raise AttributeError(f"module 'ridgesolve' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"ridgesolve.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
