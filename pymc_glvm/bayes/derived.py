"""What follows from draws of the parameters: scores, log-likelihoods and predictive draws."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_glvm.arrays import Floats, Seed
from pymc_glvm.bayes import draws, grids
from pymc_glvm.errors import whole_number
from pymc_glvm.estimation import choice
from pymc_glvm.estimation.adaptive import Importance
from pymc_glvm.estimation.grid import Grid
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.rules import Rule
from pymc_glvm.graph import observed
from pymc_glvm.graph.joint import empty_model, first_values
from pymc_glvm.graph.parameters import add_parameters
from pymc_glvm.graph.priors import Priors
from pymc_glvm.graph.stated import INTERPRETED
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.parallel import serial_blas
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.laplace import laplace
from pymc_glvm.posterior.modes import find_modes
from pymc_glvm.progress import progress
from pymc_glvm.results.posteriors import resample
from pymc_glvm.spec import simulation
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.structure import Structure
from pymc_glvm.steps import LatentLangevin

_SCORED_DRAWS, _SWEEPS_KEPT = 400, 6
_NODES = 64


def _counting(title: str, values: Floats, progressbar: bool) -> Iterator[Floats]:
    with progress(title, progressbar, delay=1.0) as report:
        for done, row in enumerate(values):
            yield row
            report(f"draw {done + 1} of {len(values)}", (done + 1) / len(values))


def _thinned(posterior: xr.Dataset, total: int) -> xr.Dataset:
    """About `total` evenly spaced draws, or all if there are fewer."""
    size = posterior.sizes["draw"]
    count = min(size, -(-total // posterior.sizes["chain"]))
    return posterior.isel(draw=np.arange(count) * size // count)


def _stacked(structure: Structure, posterior: xr.Dataset) -> Floats:
    return np.concatenate(draws.read_draws(structure, posterior))


def factor_draws(
    structure: Structure,
    data: Data,
    values: Floats,
    kept: int,
    rng: np.random.Generator,
    progressbar: bool,
) -> Iterator[Floats]:
    """For each row of aligned `values`: factors by `kept` draws by respondents.

    The rows can be further apart than the factors' conditional is wide, so each gets a state of
    its own before the sweeps.
    """
    problem, step = Problem(structure), LatentLangevin.detached(structure, rng)
    centre = Conditional(problem, values.mean(axis=0), data)
    frame, has_rivals = (found := find_modes(centre)).main, len(found.rows) > 0
    state = frame.modes.copy()
    step.draw(centre, state, Schedule(100, 1))
    step.tune = False
    for row in _counting("Scores", values, progressbar):
        conditional = Conditional(problem, row, data)
        if (
            structure.curved_factors or has_rivals
        ):  # One normal approximation cannot stand for two modes.
            state = _resampled(Importance(problem, data, row, 4 * _NODES, rng), row, rng)
        else:  # Keeping the state's standardised value is exact for a normal conditional.
            standard = np.einsum("jkn,jn->nk", frame.roots, state - frame.modes)
            frame = laplace(conditional, frame.modes)
            offsets = np.linalg.solve(frame.roots.T, standard[:, :, None])[:, :, 0]
            state = np.ascontiguousarray(frame.modes + offsets.T)
        yield step.draw(conditional, state, Schedule(4, kept)).z


def _resampled(rule: Rule, values: Floats, rng: np.random.Generator) -> Floats:
    """One node for each respondent, by their weights."""
    shift = np.full((1, 1), rng.random())  # The nodes are already randomised for each respondent.
    parts = rule.map(values, lambda _, blocks: [b.z[:, resample(b, shift)[:, 0]] for b in blocks])
    return np.ascontiguousarray(np.hstack(list(chain(*parts))))


def scores(
    structure: Structure, data: Data, idata: Any, random_seed: Seed, progressbar: bool
) -> pd.DataFrame:
    values = _stacked(structure, _thinned(draws.posterior_of(idata), _SCORED_DRAWS))
    kept = max(_SWEEPS_KEPT, _SWEEPS_KEPT * _SCORED_DRAWS // len(values))
    kept, rng = min(kept, max(1, 10**7 // len(data))), np.random.default_rng(random_seed)
    moments = np.zeros((2, structure.n_factors, len(data)))
    with serial_blas():
        for z in factor_draws(structure, data, values, kept, rng, progressbar):
            moments += [z.mean(axis=1), (z * z).mean(axis=1)]
    mean, square = moments / len(values)
    names = [*structure.factors, *(f"{factor}_sd" for factor in structure.factors)]
    return pd.DataFrame(np.vstack([mean, np.sqrt(square - mean**2)]).T, data.index, names)


def log_likelihood(structure: Structure, data: Data, idata: Any, progressbar: bool) -> xr.Dataset:
    """For each respondent with an answer, with the factors integrated out."""
    posterior, data = draws.posterior_of(idata), data.counted()
    values, problem = _stacked(structure, posterior), Problem(structure)
    patterns, place = data.patterns()
    observed.check_memory(len(values) * len(data), "The log-likelihood", "Thin the draws first.")
    with serial_blas():
        rule_at, table = _rules(problem, patterns, values), np.empty((len(values), len(data)))
        for out, row in zip(table, _counting("Log-likelihood", values, progressbar), strict=True):
            out[:] = rule_at(row).row_loglik(row)[place]
    coords = {dim: posterior[dim].values for dim in draws.SAMPLE_DIMS}
    coords["respondent"] = observed.respondent_labels(data)
    table = table.reshape([len(labels) for labels in coords.values()])
    return xr.Dataset({"answers": (list(coords), table)}, coords)


def _rules(problem: Problem, patterns: Data, values: Floats) -> Callable[[Floats], Rule]:
    """One grid for all draws or, where that is costly, nodes on each draw's own posteriors."""
    centre = values.mean(axis=0)
    nodes = _NODES * (8 if problem.structure.curved_factors else 1)
    budget = max(4 * nodes * choice.sampling_cost(problem, patterns), 2e7)
    if grids.is_affordable(problem, patterns, centre, budget):
        grid = Grid(problem, patterns, Lattice.for_posteriors(problem, patterns, centre))
        grid = grid.check(centre)[1] or grid
        grid = grids.accurate_grid(grid, values[:: max(1, len(values) // 16)])
        return lambda row: grid
    rng = np.random.default_rng(0)
    return lambda row: Importance(problem, patterns, row, nodes, rng)


def _predictive(
    structure: Structure, data: Data, group: xr.Dataset, rng: np.random.Generator, progressbar: bool
) -> xr.Dataset:
    """The present cells, as new respondents with the same covariates would answer them."""
    values, blocks = draws.read_draws(structure, group), observed.blocks(structure, data)
    count = values[..., 0].size * sum(len(block.rows) for block in blocks)
    observed.check_memory(count, "The predictive draws", "Lower draws=.")
    cells = [np.empty((*values.shape[:2], len(b.rows)), b.observed.dtype) for b in blocks]
    rows = _counting("Predictive draws", np.concatenate(values), progressbar)
    for at, row in zip(np.ndindex(values.shape[:2]), rows, strict=True):
        z = simulation.draw_factors(structure, row, data, rng)
        y = simulation.draw_answers(structure, row, z, data.x, rng)
        for block, own in zip(blocks, cells, strict=True):
            own[at] = y[block.items[block.members], block.rows]
    coords = {dim: group[dim].values for dim in draws.SAMPLE_DIMS}
    return draws.cells_group(structure, data, cells, **coords)


def posterior_predictive(
    structure: Structure, data: Data, idata: Any, count: int, random_seed: Seed, progressbar: bool
) -> xr.DataTree:
    group = _thinned(draws.posterior_of(idata), whole_number("draws", count))
    result, rng = idata.copy(), np.random.default_rng(random_seed)
    result["posterior_predictive"] = _predictive(structure, data, group, rng, progressbar)
    result["observed_data"] = draws.observed_group(structure, data)
    return result


def prior_predictive(
    structure: Structure,
    data: Data,
    count: int,
    given: Mapping[str, Any] | None,
    random_seed: Seed,
    progressbar: bool,
) -> xr.DataTree:
    count, rng = whole_number("draws", count), np.random.default_rng(random_seed)
    with empty_model(structure, data):
        tensor = add_parameters(Priors(structure, data, given), first_values(structure, data))
    values = pm.draw(tensor, count, int(rng.integers(2**63)), mode=INTERPRETED).reshape(
        1, count, -1
    )
    like = xr.Dataset(coords={"chain": [0], "draw": np.arange(count)})
    prior = draws.flat_group(structure, values, like)
    return xr.DataTree.from_dict(
        {
            "prior": prior,
            "prior_predictive": _predictive(structure, data, prior, rng, progressbar),
            "observed_data": draws.observed_group(structure, data),
        }
    )
