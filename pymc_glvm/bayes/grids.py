"""Grids that are accurate over a whole posterior, and not only at one point."""

from dataclasses import replace

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import ModelError
from pymc_glvm.estimation import choice
from pymc_glvm.estimation.grid import MAX_NODES, Grid
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.spec.data import Data

TOLERANCE = 0.03
"""For the sd, over the posterior, of the log-likelihood's error. A constant error is harmless,
and a varying one moves no posterior mean by more than about this share of its sd."""


def is_affordable(problem: Problem, data: Data, values: Floats, budget: float) -> bool:
    """Whether a pass over a grid fits a budget in the units of `choice`, with room to refine."""
    if problem.structure.n_factors > 3:
        return False
    lattice = Lattice.for_posteriors(problem, data, values)
    cost = choice.lattice_cost(problem, data, lattice, choice.PRODUCTS_ALONE)
    return lattice.size() < MAX_NODES / 8 and cost < budget


def checked_lattice(problem: Problem, data: Data, values: Floats) -> Lattice:
    return _affordable(Lattice.for_posteriors(problem, data, values))


def _affordable(lattice: Lattice) -> Lattice:
    if lattice.size() > MAX_NODES:
        raise ModelError(
            f"Integrating out these factors needs a grid of more than {MAX_NODES:,} nodes. Sample "
            "them with the parameters: leave out marginalize=, or pass sampler='langevin'."
        )
    return lattice


def accurate_grid(grid: Grid, draws: Floats, tolerance: float = TOLERANCE) -> Grid:
    """This grid, or the first finer one that is accurate over `draws` (draws by entries)."""
    draws = draws[[not grid.problem.structure.violation(values) for values in draws]]

    def totals(lattice: Lattice) -> Floats:
        rule = grid if lattice is grid.lattice else Grid(grid.problem, grid.data, lattice, grid)
        return np.array([rule.loglik(values) for values in draws])

    while len(draws) > 1:
        lattice, here = grid.lattice, totals(grid.lattice)
        gaps = np.array([totals(probe) for probe in lattice.probes()]) - here
        errors = gaps[:, np.isfinite(gaps).all(axis=0)].std(axis=1)
        if not np.linalg.norm(errors) > tolerance:
            break
        matters = errors > 0.5 * errors.max()
        spacing = lattice.spacing / (1 + 0.15 * matters[:-1])
        finer = replace(lattice, spacing=spacing, radius=lattice.radius + 0.5 * matters[-1])
        grid = Grid(grid.problem, grid.data, _affordable(finer), grid)
    return grid
