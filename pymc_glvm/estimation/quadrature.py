"""Maximum likelihood by quadrature: EM steps, then BFGS, on a rule that refines itself."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation import diagnosis
from pymc_glvm.estimation.choice import quadrature_rule
from pymc_glvm.estimation.m_step import Expansion
from pymc_glvm.estimation.outcome import History, Outcome
from pymc_glvm.estimation.problem import Sums
from pymc_glvm.estimation.rules import Quadrature, Verdict
from pymc_glvm.estimation.stride import Stride
from pymc_glvm.estimation.triangle import free_turns
from pymc_glvm.estimation.turns import Turns
from pymc_glvm.progress import Report

_EM_STEPS = 25
_ROUND_STEPS = 60
_ROUNDS = 30
_HOPELESS = 15.0
_MEMORY = 100
_NEAR = 0.2
"""Within this stride of the start, the rule that suited it will do."""
_UNMOVED, _UNMOVED_GAIN = 0.005, 0.1
"""A move with less than this stride and gain leaves the error of a rule as it was."""
_GAIN_TOLERANCE = 1e-7
_ROUGH_PASS = 2e7
PROMISED_ERROR = 0.01


class Point(NamedTuple):
    theta: Floats
    values: Floats
    sums: Sums
    gradient: Floats


class Climb:
    """The state of one ascent."""

    def __init__(self, rule: Quadrature, values: Floats, max_iter: int, report: Report) -> None:
        self.problem, self.max_iter, self.report = rule.problem, max_iter, report
        self.history, self.stride = History(), Stride(rule.problem, rule.data)
        self._secants: deque[tuple[Floats, Floats]] = deque(maxlen=_MEMORY)
        self._can_turn = bool(free_turns(self.problem.structure, self.problem.table))
        self._expansion: Expansion | None = None
        self._checked: tuple[Quadrature, Point, Verdict] | None = None
        self.use(rule, values)

    def use(self, rule: Quadrature, values: Floats, order: int = 2) -> None:
        """Switch to another rule."""
        self.rule = rule
        point = self._evaluate(self.problem.table.reduce(values), order)
        if point is None:
            raise FloatingPointError("The log-likelihood or its gradient is not finite.")
        self.point = point

    def _evaluate(self, theta: Floats, order: int) -> Point | None:
        values = self.problem.table.expand(theta)
        if self.problem.structure.violation(values):
            return None
        with np.errstate(all="ignore"):
            sums = self.rule.sums(values, order)
        if not np.isfinite(np.concatenate([*vars(sums).values()], axis=None)).all():
            return None
        return Point(theta, values, sums, self.problem.gradient(values, sums))

    def _advance(self, stage: str, step: Floats, order: int) -> bool:
        """Backtrack along `step` until the log-likelihood rises enough."""
        here, slope = self.point, self.point.gradient @ step
        length = 2 / max(self.stride(step), 2)
        for _ in range(25):
            there = self._evaluate(here.theta + length * step, order)
            gain = -np.inf if there is None else there.sums.loglik - here.sums.loglik
            if there is not None and gain >= 1e-4 * length * slope:
                self.point = there
                self.history.add(stage, here.values, there.values, loglik=there.sums.loglik)
                self.report(f"iteration {len(self.history)}: {there.sums.loglik:.3f}", None)
                return True
            length *= float(np.clip(0.5 * length * slope / (length * slope - gain), 0.2, 0.5))
        return False

    def expansion(self) -> Expansion:
        """At the current point."""
        if self._expansion is None or self._expansion.values is not self.point.values:
            if not self.point.sums.hessian.size:
                self.use(self.rule, self.point.values)
            self._expansion = Expansion(self.problem, self.point.values, self.point.sums)
            if self._can_turn:
                # Only the rule's error tells rotations apart, and a step would chase that for ever.
                self._expansion.resist_turning()
        return self._expansion

    def check(self, rule: Quadrature) -> Verdict:
        """`rule.check` at the current point. It costs several passes, so a verdict stands until
        the point has moved."""
        if self._checked is not None and self._checked[0] is rule:
            _, there, verdict = self._checked
            gain = abs(self.point.sums.loglik - there.sums.loglik)
            if self.stride(self.point.theta - there.theta) < _UNMOVED and gain < _UNMOVED_GAIN:
                return verdict
        self._checked = rule, self.point, rule.check(self.point.values)
        return self._checked[2]

    def em(self) -> None:
        """EM steps with a Newton M-step, for as long as they gain quickly."""
        last, small = np.inf, 0.002 * self.rule.data.totals.weight
        for _ in range(min(_EM_STEPS, self.max_iter)):
            here = self.point
            step = self.expansion().solve(here.gradient)[0]
            if 0.5 * here.gradient @ step < 1.0 or not self._advance("em", step, order=2):
                return
            if 0.3 * last < (gain := self.point.sums.loglik - here.sums.loglik) < small:
                return
            last = gain

    def _direction(self, expansion: Expansion, gradient: Floats) -> Floats:
        """Limited-memory BFGS, in which the EM step is the first guess at the Newton step."""
        gradient, weights = gradient.copy(), []
        for move, change in reversed(self._secants):
            weights.append(move @ gradient)
            gradient -= weights[-1] * change
        step = expansion.solve(gradient)[0]
        if self._secants:  # EM steps fall short, and the last move has shown by how much.
            change = self._secants[-1][1]
            step /= min(max(float(change @ expansion.solve(change)[0]), 0.5), 1.0)
        for move, change in self._secants:
            step += (weights.pop() - change @ step) * move
        return step

    def bfgs(self) -> bool:
        """Climb under the current rule, for a while. Returns whether that reached the top."""
        expansion, noise = self.expansion(), 1e-14 * abs(self.point.sums.loglik)
        # The secants would learn how flat rotations are, and chase the rule's error along them.
        turns = Turns.at(self.problem, self.point.values, expansion.units)
        for _ in range(min(_ROUND_STEPS, self.max_iter - len(self.history))):
            here = self.point
            step = turns.off_step(self._direction(expansion, turns.off_gradient(here.gradient)))
            expected = float(0.5 * here.gradient @ step)
            if expected < max(_GAIN_TOLERANCE, noise):
                return True
            if not self._advance("bfgs", step, order=1):
                self._secants.clear()
                return expected < 1e-3  # Rounding or roughness hides gains this small.
            move = self.point.theta - here.theta
            change = turns.off_gradient(here.gradient - self.point.gradient)
            if (curvature := move @ change) > 0:
                self._secants.append((move / curvature**0.5, change / curvature**0.5))
            else:
                self._secants.clear()
        return False


def maximise(
    rule: Quadrature, values: Floats, max_iter: int, report: Report, to_beat: float
) -> tuple[Outcome, Quadrature]:
    """A climb that stays far below `to_beat`, the result of another start, is given up."""
    problem, data, climb = rule.problem, rule.data, Climb(rule, values, max_iter, report)
    start = climb.point
    climb.em()
    values, is_far = climb.point.values, climb.stride(climb.point.theta - start.theta) > _NEAR
    if is_far and (rule := quadrature_rule(problem, data, values, rule)) is not climb.rule:
        climb.use(rule, values)
    was_suspect = False
    for _ in range(_ROUNDS):
        at_top = climb.bfgs()
        values = climb.point.values
        found = diagnosis.boundary_problems(problem.structure, problem.table, data, values)
        if (loglik := climb.point.sums.loglik) < to_beat - _HOPELESS:
            message = "another start did far better"
            return Outcome(values, climb.history, False, message, loglik=(loglik, 0.0)), climb.rule
        error, finer = climb.check(climb.rule)
        # A coarse rule can feign a boundary, so one has to show twice in a row.
        if (at_top and finer is None) or (found and was_suspect) or len(climb.history) >= max_iter:
            break
        if finer is not None:
            # After a long way, a rule made for where the climb is now beats refining the old one.
            if error > 0.1 and (fresh := _fresh_rule(climb, error)):
                finer = fresh[0]
            climb.use(finer if found else _refined(finer, climb.check)[0], values)
        at_top, was_suspect = False, bool(found)

    loglik = climb.point.sums.loglik
    # A climb into a boundary feeds on its rule's error, so that rule's value means nothing.
    if error > PROMISED_ERROR and (fresh := _fresh_rule(climb, error)):
        loglik, error, at_top = fresh[0].loglik(values), fresh[1], False
    outcome = Outcome(values, climb.history, loglik=(loglik, error))
    outcome.settings = {"nodes": climb.rule.description}
    if problem.structure.covariates and not found:
        found = diagnosis.separation_problems(climb.expansion(), data)
    outcome.problems = tuple(found)
    if len(climb.history) >= max_iter and not at_top:
        outcome.is_cut_short = True
        outcome.message = f"it reached the limit of {max_iter} iterations. Raise max_iter"
    elif not at_top:
        outcome.message = "the log-likelihood was still changing. Try a simpler model"
    elif error > PROMISED_ERROR:
        outcome.message = (
            f"the finest affordable rule leaves an error of {error:.2g} in the log-likelihood. "
            "Try method='mmcem'"
        )
    else:
        outcome.converged, outcome.message = True, "the gradient vanished"
    return outcome, climb.rule


def _fresh_rule(climb: Climb, error: float) -> tuple[Quadrature, float] | None:
    """A rule chosen anew at the current point, with its error, if that is below `error`."""
    problem, values = climb.problem, climb.point.values
    # A grid would need ever more nodes to show what a few adaptive ones do.
    enough = _ROUGH_PASS if diagnosis.dependent_factors(problem.structure, values) else np.inf
    try:
        rule = quadrature_rule(problem, climb.rule.data, values, climb.rule, enough=enough)
        own_error = error if rule is climb.rule else climb.check(rule)[0]
    except np.linalg.LinAlgError:  # A density has become an edge, on which no nodes can be placed.
        return None
    return (rule, own_error) if own_error < error else None


def refine(rule: Quadrature, values: Floats) -> tuple[Quadrature, float]:
    """The first rule from this one on that is accurate at `values`, and its error."""
    return _refined(rule, lambda own: own.check(values))


def _refined(rule: Quadrature, check: Callable[[Quadrature], Verdict]) -> tuple[Quadrature, float]:
    while True:
        error, finer = check(rule)
        if finer is None:
            return rule, error
        rule = finer
