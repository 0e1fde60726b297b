"""Search along the lams, certify the answers in batches, and refine those that fall short."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ridgesolve.errors import Breakdown, ConvergenceError
from ridgesolve.kernels.ball import Ball
from ridgesolve.kernels.floats import UNIT_ROUNDOFF, Array
from ridgesolve.lasso import kernels
from ridgesolve.lasso.certificate import Evidence, examine
from ridgesolve.lasso.columns import GRAM_RESOLUTION, Columns, from_triangle
from ridgesolve.lasso.objective import Objective, Terms
from ridgesolve.lasso.search import CG_STEPS, Search
from ridgesolve.progress import Meter

TIE = 64 * UNIT_ROUNDOFF  # A pull this near its threshold is a tie, as at lam_max: it stays out.
# The last correction must be this small, relative to the coefficients. It is then applied, and
# leaves an error that is smaller by the accuracy of the factor.
LAST_CORRECTION = 1e-10
CG_SHRINK = 1e-3  # Without a factor, that correction is found to about this accuracy.
WORDS = (2, 2, 3, 3, 4)  # For each pass in turn. The last entry repeats.
GRAM_PASSES = 4  # If refinement takes more, the triangle replaces the Gram matrix.
MOST_PASSES = 60
BATCH_FLOATS = 1 << 23  # Candidates wait for their pass until they hold this much memory.


class Answers(NamedTuple):
    """In the design's units, with a row for each lam and a column for each target."""

    coef: Array
    intercept: Array
    gap: Array
    iterations: Array


@dataclass(slots=True)
class Candidate:
    place: tuple[int, int]  # Its lam and its target.
    terms: Terms
    coef: Array
    support: Array
    upper: Array | None  # The factor of the support, if there is one.
    iterations: int
    gap: float = np.inf


class Solver:
    def __init__(
        self, objective: Objective, columns: Columns, lams: Array, tol: float, max_iter: int | None
    ):
        self.objective, self.columns, self.lams = objective, columns, lams
        self.tol, self.max_iter, self.tie = tol, max_iter, min(TIE, tol / 4)
        design = objective.design
        shape = (len(lams), design.rows.targets)
        self.answers = Answers(
            np.zeros((*shape, len(objective.norms))), *np.zeros((2, *shape)), np.zeros(shape, int)
        )
        self._means = design.means if design.ones else np.zeros(len(design.squares))
        self._x_means = self._means[design.ones : design.size]

    def solve(self, pulls: Array, meter: Meter) -> Answers:
        """`pulls` is Z'y, with a row for each target."""
        objective, rows = self.objective, self.objective.design.rows
        p = len(objective.norms)
        batch: list[Candidate] = []
        held = 0
        for target in range(rows.targets):
            anchor = np.zeros((2, p))
            anchor[0] = pulls[target]
            search = Search(self.columns, objective.norms, self.tie, anchor[1], anchor)
            for index in np.argsort(-self.lams, kind="stable").tolist():
                terms = objective.terms(self.lams[index], target)
                batch.append(self._searched(search, (index, target), terms, 0))
                size = 0 if batch[-1].upper is None else batch[-1].upper.size
                held += size + 16 * p + 4 * rows.shape[0] * rows.sparse
                if held > BATCH_FLOATS:
                    self._certify(batch)
                    batch, held = [], 0
                meter.advance()
        self._certify(batch)
        return self.answers

    def _searched(
        self, search: Search, place: tuple[int, int], terms: Terms, used: int
    ) -> Candidate:
        try:
            search.run(terms, None if self.max_iter is None else max(self.max_iter - used, 0))
        except Breakdown as failure:
            limit = (
                f"max_iter = {self.max_iter} iteration(s) were not enough; raise it, or use None"
            )
            raise self._refusal(place, str(failure) if self.max_iter is None else limit) from None
        factor = search.support
        support, upper = (
            (factor.indices, factor.corner()) if factor else (search.coef.nonzero()[0], None)
        )
        return Candidate(place, terms, search.coef.copy(), support, upper, used + search.rounds)

    def _certify(self, batch: list[Candidate]) -> None:
        if not batch:
            return
        design, ones = self.objective.design, self.objective.design.ones
        start = np.empty((len(batch), design.size))
        start[:, ones:] = [candidate.coef for candidate in batch]
        targets = np.array([candidate.place[1] for candidate in batch])
        if ones:
            start[:, 0] = self._means[design.size + targets] - start[:, 1:].dot(self._x_means)
        x = Ball.of(start, WORDS[0])
        for passes in range(1, MOST_PASSES + 1):
            evidence = examine(self.objective, x, targets)
            short = [row for row, each in enumerate(batch) if not self._accept(each, evidence, row)]
            if not short:
                return
            if passes == GRAM_PASSES and self.columns.resolution == GRAM_RESOLUTION:
                self.columns = from_triangle(design, design.triangle())
            x = x[short, :].centre(WORDS[min(passes, len(WORDS) - 1)])
            batch, targets = [batch[row] for row in short], targets[short]
            x = self._refined(batch, x, evidence.pulls[short], evidence.mean_residuals[short])
        gap = batch[0].gap
        reason = f"the duality gap stalled at {gap:.1e}; try a larger lam or a looser tol"
        if gap <= self.tol:
            reason = "the active columns are too nearly dependent to settle; try a larger lam"
        raise self._refusal(batch[0].place, reason)

    def _refined(self, batch: list[Candidate], x: Ball, anchors: Array, missed: Array) -> Ball:
        """Search again from each precise gradient. The candidates are replaced in place."""
        ones = self.objective.design.ones
        moves = np.zeros((len(batch), x.length))
        for row, old in enumerate(batch):
            search = Search(self.columns, self.objective.norms, self.tie, old.coef, anchors[row])
            batch[row] = self._searched(search, old.place, old.terms, old.iterations - 1)
            batch[row].gap = old.gap
            moves[row, :ones] = missed[row] - search.moved.dot(self._x_means)
            moves[row, ones:] = search.moved
        x = (x + Ball.of(moves, x.words)).centre()
        for row, candidate in enumerate(batch):
            x.parts[:, row, ones:][:, candidate.coef == 0] = 0.0
            value = x.parts[-2::-1, row, ones:].sum(axis=0)
            candidate.coef = value
        return x

    def _accept(self, candidate: Candidate, evidence: Evidence, row: int) -> bool:
        """Record the answer, if its gap is small and one last correction hardly changes it."""
        objective, support, terms = self.objective, candidate.support, candidate.terms
        coef, anchor, norms = candidate.coef, evidence.pulls[row], objective.norms
        target = candidate.place[1]
        slope = kernels.slope_on(support, coef, anchor, np.zeros(len(support)), tuple(terms))
        step = self._correction(candidate, slope)
        before, sizes = coef[support], norms[support]
        after = before + step
        # The gap is that of the point examined, plus whatever the step to `after` may add.
        reach = np.abs(step) + 2 * UNIT_ROUNDOFF * np.abs(after)
        added = reach.dot(np.abs(slope) + terms.l2[support] * reach) + reach.dot(sizes) ** 2
        gap = evidence.gap(row, coef, terms, objective, target) + added
        candidate.gap = gap and gap / (objective.y_norms[target] ** 2 / 2)
        if not (candidate.gap <= self.tol and (np.abs(step) < np.abs(before)).all()):
            return False
        for weights in (sizes, np.ldexp(1.0, objective.rescaling.x[support])):
            if np.abs(step * weights).sum() > LAST_CORRECTION * np.abs(after * weights).sum():
                return False
        doubt = 2 * abs(step.dot(slope)) ** 0.5 + evidence.residual_errors[row]
        if len(kernels.violators((coef, coef), anchor[0], norms, tuple(terms), self.tie, doubt)[0]):
            return False
        answers, place = self.answers, candidate.place
        answers.coef[place][support] = after
        answers.intercept[place] = evidence.intercepts[row]
        if objective.design.ones:
            means = objective.design.x_shift[support] + self._x_means[support]
            answers.intercept[place] -= (after - before).dot(means)
        answers.gap[place], answers.iterations[place] = candidate.gap, candidate.iterations
        return True

    def _correction(self, candidate: Candidate, slope: Array) -> Array:
        if candidate.upper is not None:
            return kernels.solve(candidate.upper, slope)
        support, norms = candidate.support, self.objective.norms
        point = (candidate.coef.copy(), np.zeros(len(norms)))
        aim = CG_SHRINK * float(np.linalg.norm(slope / norms[support]))
        problem = (self.columns.packed, support, point, slope.copy(), norms, candidate.terms.l2)
        kernels.conjugate_gradients(*problem, aim, CG_STEPS)
        return point[1][support]

    def _refusal(self, place: tuple[int, int], reason: str) -> ConvergenceError:
        target = f" and target {place[1]}" if self.objective.design.rows.targets > 1 else ""
        return ConvergenceError(
            f"no certified answer for lam = {self.lams[place[0]]:g}{target}: {reason}"
        )
