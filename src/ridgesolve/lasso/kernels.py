"""The compiled steps of the search.

A point is a pair of arrays: the coefficients, and how far each has moved since the gradient was
last taken from the data. The second keeps digits that the first has no room for.
"""

from __future__ import annotations

import math

import numpy as np

from ridgesolve.kernels.floats import Array
from ridgesolve.kernels.jit import compiled

# values, rows, starts, offsets, unit, height. Column j is its stored entries less offsets[j] times
# `unit`, the weighted ones column of length one. Dense columns have no `rows` and no `unit`.
Packed = tuple[Array, Array, Array, Array, Array, int]
Point = tuple[Array, Array]


@compiled
def _dot(columns: Packed, j: int, vector: Array) -> float:
    values, rows, starts = columns[:3]
    if not len(rows) and starts[j + 1] > starts[j]:
        return np.dot(values[starts[j] : starts[j + 1]], vector)
    total = 0.0
    for e in range(np.uintp(starts[j]), np.uintp(starts[j + 1])):
        total += values[e] * vector[rows[e]]
    return total


@compiled
def _subtract(vector: Array, factor: float, other: Array) -> None:
    for i in range(len(other)):
        vector[i] -= factor * other[i]


@compiled
def _subtract_column(vector: Array, factor: float, columns: Packed, j: int) -> None:
    values, rows, starts = columns[:3]
    if not len(rows):
        _subtract(vector, factor, values[starts[j] : starts[j + 1]])
        return
    for e in range(np.uintp(starts[j]), np.uintp(starts[j + 1])):
        vector[rows[e]] -= factor * values[e]


@compiled
def residual_of(columns: Packed, chosen: Array, amounts: Array) -> Array:
    """-A[:, chosen] amounts."""
    offsets, unit, height = columns[3:]
    residual, along_unit = np.zeros(height), 0.0
    for i, j in enumerate(chosen):
        _subtract_column(residual, amounts[i], columns, j)
        along_unit -= amounts[i] * offsets[j]
    _subtract(residual, along_unit, unit)
    return residual


@compiled
def pull_on(columns: Packed, chosen: Array, residual: Array) -> Array:
    """A[:, chosen]' residual."""
    pulls = np.empty(len(chosen))
    for i, j in enumerate(chosen):
        pulls[i] = _dot(columns, j, residual)
    return pulls


@compiled
def sweep(
    columns: Packed,
    chosen: Array,
    point: Point,
    residual: Array,
    anchor: Array,
    norms: Array,
    terms: tuple[Array, Array, bool],
    epochs: int,
) -> None:
    """Coordinate descent on the chosen columns, until an epoch leaves every sign as it was."""
    (coef, moved), (l1, l2, positive), (offsets, unit) = point, terms, columns[3:5]
    along_unit = 0.0
    for _ in range(epochs):
        changed = False
        for j in chosen:
            seen = _dot(columns, j, residual) - offsets[j] * along_unit
            pull, curvature = seen + anchor[1, j] - l2[j] * coef[j], norms[j] ** 2 + l2[j]
            step = (anchor[0, j] - l1[j] + pull) / curvature
            if not coef[j] + step > 0:
                step = (anchor[0, j] + l1[j] + pull) / curvature
                if positive or not coef[j] + step < 0:
                    step = -coef[j]
            if step != 0:
                changed |= not coef[j] * (coef[j] + step) > 0
                coef[j], moved[j] = coef[j] + step, moved[j] + step
                _subtract_column(residual, step, columns, j)
                along_unit -= step * offsets[j]
        if not changed:
            break
    _subtract(residual, along_unit, unit)


@compiled
def slope_on(
    support: Array, coef: Array, anchor: Array, seen: Array, terms: tuple[Array, Array, bool]
) -> Array:
    """The downhill slope of the objective along the support, whose signs are held fixed."""
    slope = np.empty(len(support))
    for i, j in enumerate(support):
        large = anchor[0, j] - math.copysign(terms[0][j], coef[j])  # These cancel exactly.
        slope[i] = large + (anchor[1, j] + seen[i] - terms[1][j] * coef[j])
    return slope


@compiled
def violators(
    point: Point,
    pulls: Array,
    norms: Array,
    terms: tuple[Array, Array, bool],
    tie: float,
    doubt: float,
) -> tuple[Array, Array]:
    """The zero coefficients that should not be, and how much each could lower the objective.

    An excess under `tie` of the threshold, plus `doubt` of the column's norm, is rounding.
    """
    l1, l2, positive = terms
    found, gains, count = np.empty(len(pulls), np.intp), np.empty(len(pulls)), 0
    for j in range(len(pulls)):
        excess = (pulls[j] if positive else abs(pulls[j])) - l1[j]
        if excess > tie * l1[j] + doubt * norms[j] and point[0][j] == 0 and norms[j] > 0:
            found[count], gains[count] = j, excess / math.sqrt(norms[j] ** 2 + l2[j])
            count += 1
    return found[:count], gains[:count]


@compiled
def advance(point: Point, support: Array, direction: Array, length: float) -> float:
    """Move by `length` times `direction`, or until a coefficient reaches zero. Say how far."""
    coef, moved = point
    blocker = -1
    for i, j in enumerate(support):
        towards_zero = direction[i] < 0 < coef[j] or coef[j] < 0 < direction[i]
        if towards_zero and -coef[j] / direction[i] <= length:
            length, blocker = -coef[j] / direction[i], i
    if length < np.inf:
        for i, j in enumerate(support):
            step = length * direction[i]
            if i == blocker or (coef[j] + step > 0) != (coef[j] > 0):
                step = -coef[j]
            coef[j], moved[j] = coef[j] + step, moved[j] + step
    return length


@compiled
def solve(upper: Array, rhs: Array) -> Array:
    """x with R'R x = rhs, where R is the leading corner of `upper`."""
    x, size = rhs.copy(), len(rhs)
    for i in range(size):
        x[i] /= upper[i, i]
        _subtract(x[i + 1 :], x[i], upper[i, i + 1 : size])
    for i in range(size - 1, -1, -1):
        x[i] = (x[i] - np.dot(upper[i, i + 1 : size], x[i + 1 :])) / upper[i, i]
    return x


@compiled
def drop_zeros(upper: Array, support: Array, coef: Array) -> Array:
    """Take the columns whose coefficients are zero out of the factor, by Givens rotations."""
    size = len(support)
    kept = np.array([i for i in range(size) if coef[support[i]] != 0], np.intp)
    if len(kept) == size:
        return kept
    first = 0
    while first < len(kept) and kept[first] == first:
        first += 1
    for i in range(size):
        row = upper[i]
        for place in range(max(first, i - (size - len(kept))), len(kept)):
            row[place] = row[kept[place]]
    for i in range(first, len(kept)):
        above = upper[i, i : len(kept)]
        for lower in range(i + 1, kept[i] + 1):
            below = upper[lower, i : len(kept)]
            if below[0] != 0:
                length = math.hypot(above[0], below[0])
                cosine, sine = above[0] / length, below[0] / length
                for t in range(len(above)):
                    a, b = above[t], below[t]
                    above[t], below[t] = cosine * a + sine * b, cosine * b - sine * a
                below[0] = 0.0
    return kept


@compiled
def newton(upper: Array, support: Array, point: Point, slope: Array) -> Array:
    """Go to the minimum on the signed support, dropping each column that reaches zero on the way.

    The factor is updated in place, and the support that is left is returned.
    """
    while True:
        length = advance(point, support, solve(upper, slope), 1.0)
        kept = drop_zeros(upper, support, point[0])
        if len(kept) == len(support):
            return support
        support, slope = support[kept], (1 - length) * slope[kept]


@compiled
def conjugate_gradients(
    columns: Packed,
    support: Array,
    point: Point,
    slope: Array,
    norms: Array,
    l2: Array,
    aim: float,
    most_steps: int,
) -> bool:
    """As `newton`, without a factor, until the scaled slope is under `aim`. Say whether it is."""
    ridge = l2[support]
    inverse = 1 / (norms[support] ** 2 + ridge)
    direction, energy = np.zeros(len(support)), np.inf
    for _ in range(most_steps):
        previous, energy = energy, 0.0
        for i in range(len(support)):
            energy += slope[i] ** 2 * inverse[i]
        if energy <= aim**2:
            return True
        for i in range(len(support)):
            direction[i] = slope[i] * inverse[i] + energy / previous * direction[i]
        image = pull_on(columns, support, residual_of(columns, support, direction))
        curvature = 0.0
        for i in range(len(support)):
            image[i] = ridge[i] * direction[i] - image[i]
            curvature += direction[i] * image[i]
        full = energy / curvature if curvature > 0 else np.inf
        length = advance(point, support, direction, full)
        if length == np.inf:
            return False
        _subtract(slope, length, image)
        if length < full:  # A column has left, so the directions start afresh without it.
            energy = np.inf
            for i, j in enumerate(support):
                if point[0][j] == 0:
                    inverse[i] = 0.0
    return False


@compiled
def duality_gap(
    coef: Array,
    pulls: Array,
    doubts: Array,
    residual: tuple[float, float],
    norms: Array,
    terms: tuple[Array, Array, bool],
    negligible: float,
    least_l2: float,
) -> float:
    """The gap to the better of two dual points: the residual, and its largest feasible multiple.

    `pulls` is Z'r to within `doubts`, and `residual` holds the norms of r and of its error. The gap
    is a sum of terms that are each at least zero, so no two objectives are subtracted.
    """
    l1, l2, positive = terms
    feasible = 1.0
    for j in range(len(coef)):
        size = (pulls[j] if positive else abs(pulls[j])) + doubts[j]
        if feasible * size > l1[j] > negligible * norms[j]:
            feasible = l1[j] / size * (1 - 2.0**-51)
    best = np.inf
    for scale in (feasible, 1.0):
        gap = ((1 - scale) * residual[0] + residual[1]) ** 2 / 2
        for j in range(len(coef)):
            excess = scale * ((pulls[j] if positive else abs(pulls[j])) + doubts[j]) - l1[j]
            if excess > 0 and norms[j] > 0:
                floor = least_l2 * norms[j] ** 2 if l1[j] <= negligible * norms[j] else 0.0
                gap += excess**2 / (2 * max(l2[j], floor))
            if coef[j] != 0:
                along = scale * ((pulls[j] if coef[j] > 0 else -pulls[j]) - doubts[j])
                gap += abs(coef[j]) * (l1[j] - along + l2[j] * abs(coef[j]) / 2)
        if gap < best:
            best = gap
    return max(best, 0.0)
