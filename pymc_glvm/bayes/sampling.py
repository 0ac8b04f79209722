"""`Model.sample`: choose a sampler, run it, and return identified draws."""

import multiprocessing
import sys
from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numba
import numpy as np
import pymc as pm
import xarray as xr
from pymc.pytensorf import resolve_backend_compile_kwargs
from pymc.stats.convergence import log_warnings, run_convergence_checks
from pytensor.compile.mode import get_mode
from pytensor.link.jax.linker import JAXLinker

from pymc_glvm.arrays import Floats, Seed
from pymc_glvm.bayes import derived, draws, grids, samplers
from pymc_glvm.bayes.alignment import aligned
from pymc_glvm.bayes.marginal import Marginal, marginal_model
from pymc_glvm.bayes.start import chain_start
from pymc_glvm.errors import ModelError, suggest, whole_number
from pymc_glvm.estimation import choice, limits
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.graph.parameters import SYMMETRY
from pymc_glvm.graph.priors import Priors
from pymc_glvm.memory import check_memory
from pymc_glvm.parallel import serial_blas
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.structure import Structure
from pymc_glvm.spec.symmetry import standardized_loadings
from pymc_glvm.steps import LatentLangevin, MengSchillingGibbs

SAMPLERS = ("auto", "gibbs", "marginal", "langevin", "nuts")
_NUTS_ONLY = ("target_accept", "nuts", "nuts_sampler", "init")
_OF_THE_GRAPH = ("step", "initvals", "var_names", "model", "trace")
_SWEEP_PASSES, _SWEEP_OVERHEAD = 6, 2e5
"""The samplers are about equally fast when a grid costs this many passes over the respondents."""
_CLEAR_FACTOR = 9.0
"""A second factor that was not there reached 2.5 to 7.3 in eight simulations."""
_DOUBLET_SHARE = 0.9
"""Two of three equal items hold two thirds of their factor."""


class Request(NamedTuple):
    """The arguments of `Model.sample` that `pm.sample` does not have."""

    priors: Mapping[str, Any] | None
    sampler: str
    sweeps: int | None
    scores: bool
    log_likelihood: bool


def sample(
    structure: Structure, data: Data, request: Request, random_seed: Seed, options: dict[str, Any]
) -> xr.DataTree:
    """`data` has a row for each respondent."""
    given, sampler, sweeps, scores, log_likelihood = request
    options = _checked_options(sampler, options)
    log_likelihood |= bool(options["idata_kwargs"].pop("log_likelihood", False))
    checks = options.pop("compute_convergence_checks", True) and not options.get("quiet")
    options["compute_convergence_checks"] = False  # They mean nothing before alignment.
    sweeps = None if sweeps is None else whole_number("sweeps", sweeps)
    count = options["chains"] * options["draws"] * len(data)
    count *= 3 * scores * structure.n_factors + log_likelihood  # The scores are copied twice.
    check_memory(count, "These draws", "Lower draws=, or leave out scores= and log_likelihood=.")
    priors, patterns = _prepared(structure, data, given)
    rng = np.random.default_rng(random_seed)
    with serial_blas():
        start = chain_start(priors, patterns)
        run = samplers.Run(priors, data, patterns, start, scores, rng, options)
        sampler = _choose(run, sampler, sweeps)
        if sampler in ("gibbs", "langevin"):
            for name in _NUTS_ONLY:
                options.pop(name, None)
            latent = MengSchillingGibbs if sampler == "gibbs" else LatentLangevin
            idata, read = samplers.by_sweeps(run, latent, sweeps)
        else:
            idata, read = (samplers.by_joint_nuts if sampler == "nuts" else samplers.by_marginal)(
                run
            )
        result = _identified(run, idata, read, sampler)
        if checks:
            _check_convergence(priors, result)
        if log_likelihood:
            result["log_likelihood"] = derived.log_likelihood(
                structure, data, result, _shows_progress(options)
            )
    return result


def marginal_graph(structure: Structure, data: Data, given: Mapping[str, Any] | None) -> pm.Model:
    limits.check_quadrature(structure)
    priors, patterns = _prepared(structure, data, given)
    with serial_blas():
        marginal = Marginal(priors, patterns, chain_start(priors, patterns))
        return marginal_model(priors, data, marginal)[0]


def _prepared(
    structure: Structure, data: Data, given: Mapping[str, Any] | None
) -> tuple[Priors, Data]:
    """The priors, and the distinct rows that count."""
    limits.check_size(structure, data)
    if not structure.table.n_free:
        raise ModelError("Every parameter is fixed. To draw the factors, sample from to_pymc({}).")
    return Priors(structure, data, given), data.counted().patterns()[0]


def _checked_options(sampler: str, options: dict[str, Any]) -> dict[str, Any]:
    if sampler not in SAMPLERS:
        raise ModelError(
            f"sampler must be one of {SAMPLERS}, not {sampler!r}.{suggest(sampler, SAMPLERS)}"
        )
    options = {name: value for name, value in options.items() if value is not None}
    if named := [name for name in _OF_THE_GRAPH if name in options]:
        raise ModelError(
            f"sample() builds its own variables and steps, so it cannot take {named[0]}=. Pass "
            "that to pm.sample on model.to_pymc(), and the result to model.align."
        )
    if not options.pop("return_inferencedata", True):
        raise ModelError("sample() always returns a DataTree. Leave out return_inferencedata.")
    for name, least in (("draws", 1), ("tune", 0), ("chains", 1), ("cores", 1)):
        if name in options:
            options[name] = whole_number(name, options[name], least)
    options.setdefault(
        "cores", min(options.setdefault("chains", 4), numba.config.NUMBA_NUM_THREADS)
    )
    options["idata_kwargs"] = dict(options.get("idata_kwargs", {}))
    if "mp_ctx" not in options and _can_fork(options):
        options["mp_ctx"] = "fork"
    return options


def _can_fork(options: dict[str, Any]) -> bool:
    """From Python's fork server, each chain would run the user's script again and import PyMC."""
    compiling = resolve_backend_compile_kwargs(
        options.get("backend"), options.get("compile_kwargs")
    )
    return (
        sys.platform == "linux"
        and multiprocessing.get_start_method() == "forkserver"
        and not isinstance(get_mode(compiling.get("mode")).linker, JAXLinker)  # It would deadlock.
    )


def _shows_progress(options: dict[str, Any]) -> bool:
    return bool(options.get("progressbar", True)) and not options.get("quiet")


def _choose(run: samplers.Run, sampler: str, sweeps: int | None) -> str:
    structure, stated = run.priors.structure, run.priors.stated
    if sampler in ("gibbs", "langevin") and stated:
        label = run.priors.table.free_labels[stated[0].places[0]]
        raise ModelError(
            f"The sampler {sampler!r} needs Normal priors, and that of {label} is not one. Use "
            "sampler='auto', 'marginal' or 'nuts'."
        )
    if sampler == "marginal":
        limits.check_quadrature(structure)
    if sampler != "auto":
        return sampler
    if run.options.get("nuts_sampler", "pymc") != "pymc":
        return "nuts"
    suits_gibbs = not stated and not MengSchillingGibbs.obstacle(structure)
    # A Normal item's scale can shrink past any grid, and NUTS is slow to cross between the modes of
    # a weak factor.
    if suits_gibbs and (sweeps or not structure.is_categorical or _has_weak_factor(run)):
        return "gibbs"
    problem = Problem(structure)
    # The other choice is slow with a stated prior, and slow to cross between modes with curves.
    passes = _SWEEP_PASSES * (20 if stated else 4 if structure.curved_factors else 1)
    passes *= 2 if suits_gibbs else 1  # Latent responses slow the chain.
    budget = passes * (choice.sampling_cost(problem, run.data) + _SWEEP_OVERHEAD)
    if grids.is_affordable(problem, run.patterns, run.start.values, budget):
        return "marginal"
    return "nuts" if stated else "gibbs" if suits_gibbs else "langevin"


def _has_weak_factor(run: samplers.Run) -> bool:
    """Whether exploratory factors have an eigenvalue that noise in the correlations could give, or
    a direction that rests on two items, which fix only the product of their loadings."""
    loadings = standardized_loadings(run.priors.structure, run.start.values)
    noise = np.sqrt(len(loadings) / (len(run.data) * run.data.present_share**2))

    def is_weak(own: Floats) -> bool:
        axes, sizes, _ = np.linalg.svd(own, full_matrices=False)
        leading = axes[np.square(axes).sum(axis=1).argsort()[-2 * len(sizes) :]]
        share = max(np.linalg.norm(pair, 2) ** 2 for pair in combinations(leading, 2))
        return bool(sizes[-1] ** 2 < _CLEAR_FACTOR * noise or share > _DOUBLET_SHARE)

    return any(is_weak(loadings[:, own]) for own in run.priors.rotatable_sets)


def _identified(
    run: samplers.Run, idata: xr.DataTree, read: samplers.Reader, sampler: str
) -> xr.DataTree:
    structure, priors = run.priors.structure, run.priors
    groups = {"observed_data": draws.observed_group(structure, run.data)}
    for name, node in idata.children.items():
        raw = node.to_dataset()
        if name.endswith("sample_stats"):
            groups[name] = raw
        elif name.endswith("posterior"):
            values, turns = aligned(structure, run.data, priors.symmetry, read(raw))
            group = draws.flat_group(structure, values, raw).assign_attrs(sampler=sampler)
            if run.scores:
                z = raw["z"].values @ turns if "z" in raw else _drawn_scores(run, values)
                group["z"] = draws.scores_array(structure, run.data, z)
            groups[name] = group.assign(draws.hyperparameters(raw))
    if not priors.is_default:
        labels = {"label": np.array(priors.table.labels)[~priors.table.structural]}
        groups["constant_data"] = xr.Dataset({SYMMETRY: ("label", priors.record)}, labels)
    return xr.DataTree.from_dict({name: groups[name] for name in sorted(groups, key=len)})


def _drawn_scores(run: samplers.Run, values: Floats) -> Floats:
    structure, flat = run.priors.structure, values.reshape(-1, values.shape[-1])
    z = np.empty((len(flat), len(run.data), structure.n_factors))
    chain = derived.factor_draws(
        structure, run.data, flat, 1, run.rng, _shows_progress(run.options)
    )
    for row, drawn in zip(z, chain, strict=True):
        row[:] = drawn[:, 0].T
    return z.reshape(*values.shape[:2], *z.shape[1:])


def _check_convergence(priors: Priors, idata: xr.DataTree) -> None:
    """PyMC's own checks and messages, on the aligned free parameters."""
    values = draws.read_draws(priors.structure, draws.posterior_of(idata))
    free = xr.Dataset(
        {"theta": ((*draws.SAMPLE_DIMS, "k"), values[..., priors.table.representatives])}
    )
    with pm.Model(model=None) as model:
        pm.Flat("theta")
    groups = {"posterior": free, "sample_stats": idata["sample_stats"].to_dataset()}
    log_warnings(run_convergence_checks(xr.DataTree.from_dict(groups), model))
