"""The compiled steps of gradient descent. Weights and gradients have a row for each target."""

from __future__ import annotations

import math

import numpy as np

from ridgesolve.kernels.floats import Array
from ridgesolve.kernels.jit import compiled

Rule = tuple[float, float, float, int, bool]  # rate, l1, l2, first penalised weight, proximal
State = tuple[Array, Array, Array, Array]  # weights, next weights, last step, last gradient
# For each step and target, `history` holds the change in the loss and the value of the penalty.
LOSS_CHANGE, PENALTY = 0, 1


@compiled
def visit(state: State, gradient: Array, rule: Rule, limits: Array, history: Array) -> bool:
    """Record the present weights in one row of the history, and work out the next ones.

    `gradient` is that of the loss. The result is whether every slope is within its limit.
    """
    weights, following, step, last_gradient = state
    rate, l1, l2, first_penalised, proximal = rule
    level = True
    for t in range(len(weights)):
        change = penalty = 0.0
        for j in range(weights.shape[1]):
            w, slope = weights[t, j], gradient[t, j]
            change += step[t, j] * (last_gradient[t, j] + slope) / 2  # Exact for a quadratic.
            last_gradient[t, j] = slope
            new = w - rate * slope
            if j >= first_penalised and w != 0:
                penalty += (l1 + l2 * abs(w) / 2) * abs(w)
                slope += math.copysign(l1, w) + l2 * w
            if j >= first_penalised and proximal:
                kept = abs(new) - rate * l1
                new = math.copysign(kept, new) / (1 + rate * l2) if kept > 0 else 0.0
            else:
                new = w - rate * slope
            slack = l1 if w == 0 and j >= first_penalised else 0.0
            level &= abs(slope) - slack <= limits[t, j]
            following[t, j], step[t, j] = new, new - w
        history[LOSS_CHANGE, t], history[PENALTY, t] = change, penalty
    return level


@compiled
def visit_by_gram(
    state: State,
    gram: Array,
    rhs: Array,
    rule: Rule,
    limits: Array,
    history: Array,
    stop_when_level: bool,
) -> tuple[int, bool]:
    """Step and `visit` for each row of the history. Return the rows used, and the last verdict."""
    weights, following = state[:2]
    gradient, level = np.empty_like(weights), False
    targets, size = weights.shape
    for row in range(len(history)):
        for t in range(targets):
            for j in range(size):
                weights[t, j] = following[t, j]
        if targets == 1:
            np.dot(gram, weights[0], gradient[0])
        else:
            np.dot(weights, gram, gradient)
        for t in range(targets):
            for j in range(size):
                gradient[t, j] -= rhs[t, j]
        level = visit(state, gradient, rule, limits, history[row])
        if level and stop_when_level:
            return row + 1, level
    return len(history), level
