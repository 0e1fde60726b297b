"""Ridge regression on data that are seen only once."""

from ridgesolve.streaming.accumulator import RidgeAccumulator

__all__ = ["RidgeAccumulator"]
