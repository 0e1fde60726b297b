"""Choosing lam: regularisation paths and cross-validation."""

from ridgesolve.selection.cv import RidgeCVResult, ridge_cv
from ridgesolve.selection.path import RidgePath, ridge_path

__all__ = ["RidgeCVResult", "RidgePath", "ridge_cv", "ridge_path"]
