"""Gradient descent with the classic L1 and L2 rules."""

from ridgesolve.descent.api import gradient_descent
from ridgesolve.descent.penalties import L1, L2
from ridgesolve.descent.run import DescentRun

__all__ = ["L1", "L2", "DescentRun", "gradient_descent"]
