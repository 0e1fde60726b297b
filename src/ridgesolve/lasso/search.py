"""The search for the signed support.

Each round lets the worst violators in by coordinate descent, and then goes to the exact minimum on
the signed support. The objective falls and no support comes twice, so the search ends, however
correlated the columns are.
"""

from __future__ import annotations

import numpy as np

from ridgesolve.errors import Breakdown
from ridgesolve.kernels.floats import UNIT_ROUNDOFF, Array
from ridgesolve.lasso import kernels
from ridgesolve.lasso.columns import Columns
from ridgesolve.lasso.objective import Terms
from ridgesolve.lasso.support import Support

PULL_ROUNDING = 4 * UNIT_ROUNDOFF  # Of a product with the residual, relative to its terms' sizes.
FEWEST_ENTRANTS = 16  # Beyond this many a round, the support at most doubles.
EPOCHS = 8  # Coordinate descent finds most signs in a few epochs, and digits only slowly.
GROWING_ROUNDS = 16  # While the support grows fast, a solve on it would be wasted.
GROWING_SHARE = 0.25
ALWAYS_FACTORED = 256  # A factor of so few columns takes about a millisecond.
CG_STEPS = 100  # In one round.
CG_STEP_COST = 30  # The operations that Cholesky does in the time that CG spends on one entry.
LARGEST_FACTOR = 12_000  # Columns: over a gigabyte.
# No problem in our trials has needed a tenth of this many rounds for each column that can be active.
ROUNDS_PER_COLUMN, SPARE_ROUNDS = 10, 1000


class Search:
    """Minimises the objective from a point, given Z'r there in two words: the anchor.

    Later residuals are kept relative to that one. So rounding is relative to the distance moved,
    and a search from a precise anchor refines the answer.
    """

    def __init__(self, columns: Columns, norms: Array, tie: float, coef: Array, anchor: Array):
        self.columns, self.norms, self.tie, self.anchor = columns, norms, tie, anchor
        self.coef, self.moved = self.point = coef.copy(), np.zeros(len(coef))
        self.support: Support | None = None
        self.rounds = 0
        self._cg_work = 0.0

    def run(self, terms: Terms, most_rounds: int | None) -> None:
        """Go from the present point to the minimum under these terms."""
        if self.support and self.support.l2 is not terms.l2 and terms.l2.any():
            self.support = None
        plain, packed = tuple(terms), self.columns.packed
        size = min(self.columns.matrix.shape)
        limit = SPARE_ROUNDS + ROUNDS_PER_COLUMN * size if most_rounds is None else most_rounds
        visited: set[int] = set()
        self._cg_work = 0.0
        settled = self._settle(terms)
        for self.rounds in range(1, limit + 1):
            residual, doubt = self._residual()
            pulls = self.anchor[0] + self.columns.pull(residual)
            new, gains = kernels.violators(self.point, pulls, self.norms, plain, self.tie, doubt)
            if settled and not len(new):
                return
            active = self.coef.nonzero()[0]
            if settled:
                signs = hash((active.tobytes(), np.signbit(self.coef[active]).tobytes()))
                if signs in visited:  # Only rounding can lead back. The certificate will judge.
                    return
                visited.add(signs)
            room = max(len(active), FEWEST_ENTRANTS)
            new = new[np.argsort(-gains, kind="stable")[:room]]
            few = settled and len(new) < FEWEST_ENTRANTS
            chosen, epochs = (new, 1) if few else (np.concatenate([new, active]), EPOCHS)
            kernels.sweep(
                packed, chosen, self.point, residual, self.anchor, self.norms, plain, epochs
            )
            growth = np.count_nonzero(self.coef) - len(active)
            growing = len(new) == room or growth > GROWING_SHARE * room
            settled = (few or not growing or self.rounds > GROWING_ROUNDS) and self._settle(terms)
        raise Breakdown(f"the search had not ended after {limit} iteration(s)")

    def _residual(self) -> tuple[Array, float]:
        """The change in the residual since the anchor, and the norm of its rounding."""
        chosen = self.moved.nonzero()[0]
        amounts = self.moved[chosen]
        doubt = PULL_ROUNDING * np.abs(amounts).dot(self.norms[chosen])
        return kernels.residual_of(self.columns.packed, chosen, amounts), doubt

    def _slope(self, support: Array, terms: Terms) -> tuple[Array, float]:
        residual, doubt = self._residual()
        seen = kernels.pull_on(self.columns.packed, support, residual)
        return kernels.slope_on(support, self.coef, self.anchor, seen, tuple(terms)), doubt

    def _settle(self, terms: Terms) -> bool:
        """Head for the minimum on the signed support, and say whether it was reached."""
        active = self.coef.nonzero()[0]
        if not len(active) and self.support is None:
            return True
        if self.support is None and len(active) > ALWAYS_FACTORED:
            # Conjugate gradients get as much time as a factor would take.
            step = CG_STEP_COST * self.columns.entries(active)
            factoring = len(active) ** 3 / 3 if len(active) <= LARGEST_FACTOR else np.inf
            if self._cg_work + CG_STEPS * step < factoring:
                self._cg_work += CG_STEPS * step
                slope, doubt = self._slope(active, terms)
                problem = (self.columns.packed, active, self.point, slope, self.norms, terms.l2)
                return kernels.conjugate_gradients(*problem, doubt, CG_STEPS)
        support = self._factor(active, terms)
        slope, _ = self._slope(support.indices, terms)
        support.indices = kernels.newton(support.upper, support.indices, self.point, slope)
        return True

    def _factor(self, active: Array, terms: Terms) -> Support:
        """Bring the factor into line with the nonzero coefficients."""
        support = self.support = self.support or Support(self.columns, self.norms, terms.l2)
        support.drop_zeros(self.coef)
        if len(active) == len(support.indices):
            return support
        missing = self.coef != 0
        missing[support.indices] = False
        for j in support.add_clear_ones(missing.nonzero()[0]):
            while (combination := support.add_or_explain(j)) is not None:
                self._exchange(np.append(support.indices, j), np.append(combination, -1.0), terms)
                support.drop_zeros(self.coef)
                if not self.coef[j] or not len(support.add_clear_ones(np.array([j]))):
                    break
        return support

    def _exchange(self, chosen: Array, null: Array, terms: Terms) -> None:
        """Move along a direction that leaves the fit as it is, until a column drops out.

        That is downhill, or on level ground the way that removes the last column.
        """
        null *= np.sign(self.coef[chosen[-1]])
        slope, doubt = self._slope(chosen, terms)
        level = np.abs(null).dot(self.tie * terms.l1[chosen] + doubt * self.norms[chosen])
        uphill = slope.dot(null) < -level
        if not uphill or kernels.advance(self.point, chosen, -null, np.inf) == np.inf:
            kernels.advance(self.point, chosen, null, np.inf)
