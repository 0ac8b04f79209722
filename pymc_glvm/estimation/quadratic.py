"""The log-likelihood to second order around one point, which stands in for many refits."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.inference import Inference, posterior_rule
from pymc_glvm.estimation.linalg import positive_inverse
from pymc_glvm.estimation.loglik import Loglik
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.rules import Quadrature
from pymc_glvm.spec.data import Data


@dataclass(frozen=True)
class Quadratic:
    """It rises by `gradient @ step - step @ information @ step / 2`."""

    gradient: Floats
    information: Floats
    score_variance: Floats | None = None
    """The gradient's variance in a survey design, where it is not the information."""

    @classmethod
    def at(cls, problem: Problem, data: Data, values: Floats, seed: int) -> Self:
        """In the free parameters. `values` need not be a maximum."""
        data = data.counted()
        patterns = data.merged()
        rule = posterior_rule(problem, patterns, values, seed)
        sums = rule.sums(values)
        if isinstance(rule, Quadrature):
            loglik = Loglik(sums.loglik, 0.0)
            inference = Inference(problem, data, values, seed, rule, loglik, patterns)
        else:  # So many sampled nodes serve the gradient, but would be wasted on the information.
            inference = Inference(problem, data, values, seed, patterns=patterns)
        gradient = problem.gradient(values, sums)
        return cls(gradient, inference.information.observed, inference.score_variance)

    def profiled(self, kept: Ints, others: Ints) -> tuple[Self, Floats]:
        """In the parameters `kept`, with the `others` at their best and any more held still. Also
        the others' best step for a unit step of each that is kept."""
        cross = self.information[np.ix_(others, kept)]
        follow = -positive_inverse(self.information[np.ix_(others, others)], cross)
        information = self.information[np.ix_(kept, kept)] + cross.T @ follow
        gradient = self.gradient[kept] + self.gradient[others] @ follow
        variance = None
        if self.score_variance is not None:
            both, weights = np.concatenate([kept, others]), np.vstack([np.eye(len(kept)), follow])
            variance = weights.T @ self.score_variance[np.ix_(both, both)] @ weights
        return type(self)(gradient, information, variance), follow

    def maximum(self) -> tuple[Floats, Floats]:
        """The step to the maximum, and that estimate's covariance."""
        inverse = positive_inverse(self.information)
        variance = self.score_variance
        return (
            inverse @ self.gradient,
            inverse if variance is None else inverse @ variance @ inverse,
        )
