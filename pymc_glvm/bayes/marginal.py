"""The posterior of the parameters alone, with the factors integrated out on a grid."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy.optimize import minimize

from pymc_glvm.arrays import Floats
from pymc_glvm.bayes.coordinates import Coordinates
from pymc_glvm.bayes.grids import accurate_grid, checked_lattice
from pymc_glvm.estimation.grid import Grid
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.m_step import Expansion
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.start import Start
from pymc_glvm.graph.joint import empty_model
from pymc_glvm.graph.parameters import add_parameters
from pymc_glvm.graph.priors import Priors
from pymc_glvm.parallel import threads
from pymc_glvm.spec.data import Data

_PROBES = 8


class WithGradient(Op):
    """A NumPy function of a vector that returns a number and its gradient."""

    def __init__(self, function: Callable[[Floats], tuple[float, Floats]]) -> None:
        self.function = function

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [pt.dscalar(), x.type()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        value, outputs[1][0] = self.function(inputs[0])
        outputs[0][0] = np.asarray(value, dtype=float)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            return [grad_not_implemented(self, 0, inputs[0], "It has no second derivative.")]
        return [cotangents[0] * outputs[1]]


class Likelihood:
    """The marginal log-likelihood and its gradient, in the free parameters of a grid's problem."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self._process = grid, os.getpid()

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        problem = self.grid.problem
        values = problem.table.expand(theta)
        if not problem.structure.violation(values):
            # In another process this is one of several chains, which fill the cores between them.
            is_chain = os.getpid() != self._process
            with np.errstate(all="ignore"), threads(1) if is_chain else nullcontext():
                sums = self.grid.sums(values)
                gradient = problem.gradient(values, sums)
            if np.isfinite(sums.loglik + gradient.sum()):
                return sums.loglik, gradient
        return -np.inf, np.zeros(len(theta))


class Marginal:
    """The log posterior, in coordinates in which it is close to a standard normal."""

    centre: Floats
    root: Floats

    def __init__(self, priors: Priors, patterns: Data, start: Start) -> None:
        self.priors, self.coordinates = priors, Coordinates(priors, start)
        problem, values = Problem(priors.structure, self.coordinates.table), start.values
        self._places = priors.table.free[problem.table.representatives]
        self.centre = self.coordinates.unconstrained(problem.table.reduce(values))
        for _ in range(2):  # The second grid suits the mode, and not the start.
            grid = Grid(problem, patterns, checked_lattice(problem, patterns, values))
            self.likelihood = Likelihood(grid)
            self._climb(values)
            values = self.values(np.zeros(len(self.centre)))
        self.root = self.root @ _inverse_root(self._curvature())
        probes = np.random.default_rng(0).standard_normal((_PROBES, len(self.centre)))
        coarse = replace(grid.lattice, spacing=1.5 * grid.lattice.spacing)
        coarse = replace(coarse, radius=coarse.radius - 0.5)
        self.probes = np.array([self.values(w) for w in (*probes, *-probes)])
        self.likelihood.grid = accurate_grid(Grid(problem, patterns, coarse, grid), self.probes)

    def values(self, w: Floats) -> Floats:
        theta = self.coordinates.constrained(self.centre + self.root @ w)
        return self.coordinates.table.expand(theta)

    def __call__(self, w: Floats) -> tuple[float, Floats]:
        u = self.centre + self.root @ w
        with np.errstate(all="ignore"):
            theta = self.coordinates.constrained(u)
            loglik, gradient = self.likelihood(theta)
            if loglik == -np.inf:
                return loglik, gradient
            whole = np.zeros(self.priors.table.n_free)
            whole[self._places] = theta
            prior, pull = self.priors.log_density(whole)
            jacobian, gradient = self.coordinates.pull_back(u, gradient + pull[self._places])
        return loglik + prior + jacobian, gradient @ self.root

    def _climb(self, values: Floats) -> None:
        """Move the centre to the mode, in the units of the complete-data information."""
        grid = self.likelihood.grid
        information = Expansion(grid.problem, values, grid.sums(values, 2)).information
        information = information + np.diag(self.priors.precision[self._places])
        jacobian = self.coordinates.jacobian(self.centre)
        self.root = _inverse_root(jacobian.T @ information @ jacobian + self.coordinates.ridge)
        origin = np.zeros(len(self.centre))
        level = self(origin)[0]

        def descent(w: Floats) -> tuple[float, Floats]:
            value, gradient = self(w)
            # The line search can back away from a high value, but not from infinity.
            return min(level - value, 1e4), -gradient

        options = {"gtol": 0.02, "ftol": 0, "maxiter": 300}
        found = minimize(descent, origin, jac=True, method="L-BFGS-B", options=options)
        self.centre = self.centre + self.root @ found.x

    def _curvature(self) -> Floats:
        """By differences over about one posterior sd, which says more than the mode alone."""
        rows = []
        for step in np.eye(len(self.centre)):
            for length in (1.0, 0.1, 1e-3):
                (up, above), (down, below) = self(length * step), self(-length * step)
                if np.isfinite(up + down):
                    break
            rows.append((below - above) / (2 * length))
        sizes, axes = np.linalg.eigh(0.5 * (np.array(rows) + np.array(rows).T))
        return (axes * np.maximum(np.abs(sizes), 0.003)) @ axes.T


def _inverse_root(matrix: Floats) -> Floats:
    return np.linalg.inv(np.linalg.cholesky(matrix)).T


def marginal_model(priors: Priors, data: Data, marginal: Marginal) -> tuple[pm.Model, Likelihood]:
    """The parameters' graph, with the log-likelihood as a potential.

    Any sampler may run on it, so its grid is finer than needed, and suits every orientation.
    """
    structure, grid = priors.structure, marginal.likelihood.grid
    old, problem = grid.lattice, Problem(structure)
    spacing, sds = old.spacing / 1.2, np.sqrt(np.diag(old.covariance))
    if structure.exploratory:
        spacing, sds = np.full_like(sds, spacing.min()), np.full_like(sds, sds.max())
    radius = old.radius + 0.5 + np.linalg.norm(old.centre / sds)
    lattice = Lattice(spacing, radius, np.zeros_like(sds), np.diag(sds**2))
    likelihood = Likelihood(accurate_grid(Grid(problem, grid.data, lattice), marginal.probes))
    with empty_model(structure, data) as model:
        values = add_parameters(priors, marginal.values(np.zeros(len(marginal.centre))))
        pm.Potential("answers", WithGradient(likelihood)(values[problem.table.representatives])[0])
    return model, likelihood
