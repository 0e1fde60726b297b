"""The lasso and the elastic net, with a certificate for every answer."""

from ridgesolve.lasso.api import lasso_lams, lasso_path, solve_lasso
from ridgesolve.lasso.results import LassoFit, LassoPath

__all__ = ["LassoFit", "LassoPath", "lasso_lams", "lasso_path", "solve_lasso"]
