"""A Metropolis update of the items' parameters given the factors, for any family."""

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation.m_step import Expansion
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.graph.priors import Priors
from pymc_glvm.kernels.layout import Outputs, Space
from pymc_glvm.posterior.conditional import Conditional, add_items
from pymc_glvm.spec.data import Data
from pymc_glvm.steps.blocks import Blocks

_TARGET_ACCEPTANCE = 0.7
_STEP_RANGE = (0.01, 1.7)
_SHORT_SHARE = 0.15


class ItemMetropolis:
    """The proposal of `LatentLangevin`, with a block of parameters in place of a respondent.

    With many respondents a block's conditional is almost normal, so a step of 1 draws from it
    almost independently. A longer step overshoots the mean on purpose (over-relaxation), which
    offsets the pull of the factors back to the parameters that they were drawn at.
    """

    def __init__(self, problem: Problem, data: Data, priors: Priors) -> None:
        self.problem, self.data, self.priors = problem, data, priors
        structure = problem.structure
        of_item = [entry.of_item for entry in structure.table.entries]
        self.blocks = Blocks(structure, np.flatnonzero(of_item))
        owners = [structure.table.entries[at].owner for at in structure.cut_pairs[0]]
        self._cut_blocks = self.blocks.of_item[np.array(owners, dtype=int)]
        self._loc, self._scale = self.blocks.gather(priors.loc), self.blocks.gather(priors.scale, 1)
        self._limit = np.sqrt(self.blocks.used.sum(axis=1, keepdims=True)) + 2.0
        self._rows = np.arange(len(data))
        self._space = Space.for_layout(problem.layout, structure.n_factors, data.y.flat)
        self._step_sizes = np.ones((self.blocks.count, 1))
        self._information: Floats | None = None

    def observe(self, conditional: Conditional, z: Floats, share: float) -> None:
        """Move the preconditioner by some share towards the curvature at this state."""
        problem, blocks = self.problem, self.blocks
        sums = problem.point_sums(conditional, z, self._rows, self.data.weights, order=2)
        whole = Expansion(problem, conditional.values, sums, expand=False).information
        index = blocks.gather(np.arange(float(len(whole)))).astype(int)
        found = whole[index[:, :, None], index[:, None]] * blocks.used[:, None]
        found = np.nan_to_num(found * blocks.used[:, :, None], posinf=0, neginf=0)
        before = found if self._information is None else self._information
        self._information = before + share * (found - before)
        prior = np.eye(index.shape[1]) / self._scale[:, None] ** 2
        self._roots = np.linalg.inv(np.linalg.cholesky(self._information + prior))

    def _evaluate(self, theta: Floats, z: Floats) -> tuple[Floats, Floats]:
        """Each block's log posterior and its whitened gradient."""
        problem, data, blocks = self.problem, self.data, self.blocks
        values, layout = problem.table.expand(theta), problem.layout
        out = Outputs(gradient=np.zeros(len(layout.slots)), totals=np.zeros(len(data.y)))
        add_items(layout, problem.coef(values), data, z, self._rows, data.weights, out, self._space)
        score = (blocks.gather(theta) - self._loc) / self._scale
        logp = np.bincount(blocks.of_item, out.totals) - 0.5 * (score * score).sum(axis=1)
        lower, upper = problem.structure.cut_pairs
        logp[self._cut_blocks[values[lower] >= values[upper]]] = -np.inf
        gradient = np.bincount(layout.slots["free"] + 1, out.gradient, len(theta) + 1)[1:]
        slope = (self._roots @ (blocks.gather(gradient) - score / self._scale)[:, :, None])[:, :, 0]
        # Beside a steep wall a full gradient step overshoots every time, and the chain sticks.
        norm = np.sqrt((slope * slope).sum(axis=1, keepdims=True))
        return logp, slope / np.maximum(norm / self._limit, 1.0)

    def update(
        self, theta: Floats, z: Floats, rng: np.random.Generator, rate: float
    ) -> tuple[Floats, float]:
        """New parameters, and the mean acceptance. Step sizes adapt unless `rate` is zero."""
        # A long step has light tails, so some are shortened, to explore a skewed conditional.
        is_short = not rate and rng.random() < _SHORT_SHARE
        blocks, delta = self.blocks, self._step_sizes * (rng.uniform(0.1, 0.6) if is_short else 1)
        logp, slope = self._evaluate(theta, z)
        noise, variance = rng.standard_normal(slope.shape) * blocks.used, delta * (2 - delta)
        move = delta * slope + np.sqrt(variance) * noise
        here = blocks.gather(theta)
        there = here + (move[:, None] @ self._roots)[:, 0]
        new_logp, new_slope = self._evaluate(blocks.scatter(there, theta), z)
        back = move + delta * new_slope
        ratio = new_logp - logp + 0.5 * (noise * noise - back * back / variance).sum(axis=1)
        chance = np.fmax(np.exp(np.minimum(ratio, 0.0)), 0.0)[:, None]  # NaN is a rejection.
        if rate:
            tuned = delta * np.exp(rate * (chance - _TARGET_ACCEPTANCE))
            self._step_sizes = np.clip(tuned, *_STEP_RANGE)
        taken = rng.random(chance.shape) < chance
        return blocks.scatter(np.where(taken, there, here), theta), float(chance.mean())
