"""Between arrays of draws and ArviZ's groups. A group of parameters is flat: a variable a label."""

import re
from typing import Any

import numpy as np
import xarray as xr

from pymc_glvm.arrays import Bools, Floats
from pymc_glvm.errors import ModelError, listing
from pymc_glvm.graph import observed
from pymc_glvm.graph.parameters import PARAMS, SYMMETRY
from pymc_glvm.results.loadings import loading_table
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.structure import Structure

SAMPLE_DIMS = ("chain", "draw")
Z_DIMS = (*SAMPLE_DIMS, "respondent", "factor")


def variable_name(label: str) -> str:
    """A DataTree reads "/" as a path, so the division slash stands in for it."""
    return label.replace("/", "\N{DIVISION SLASH}")


def posterior_of(idata: Any) -> xr.Dataset:
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise ModelError("Pass the DataTree that sample() or pm.sample returned.")
    return idata["posterior"].to_dataset()


def read_draws(structure: Structure, group: xr.Dataset) -> Floats:
    """Chains by draws by entries, from a flat group or from that of `pm.sample`."""
    table = structure.table
    if PARAMS in group:
        draws = group[PARAMS].transpose(*SAMPLE_DIMS, "label")
        found = dict(zip(draws["label"].values, np.moveaxis(draws.values, -1, 0), strict=True))
    else:
        labels = {variable_name(label): label for label in table.labels}
        found = {
            labels.get(str(name), name): draws.variable.transpose(*SAMPLE_DIMS, ...).values
            for name, draws in group.data_vars.items()
            if re.fullmatch(r"\w+\[.*, .*\]", str(name), re.DOTALL)
        }
    if extra := sorted(set(found) - set(table.labels)):
        raise ModelError(
            f"The draws have {listing(map(str, extra))}, which this model lacks. They must come "
            "from this model."
        )
    needed = (table.labels[at] for at in np.flatnonzero(~table.structural))
    if absent := [label for label in needed if label not in found]:
        raise ModelError(
            f"The draws lack {listing(absent)}. They must come from this model, and pm.sample's "
            f"var_names must include {PARAMS!r}."
        )
    zeros = np.zeros([group.sizes[dim] for dim in SAMPLE_DIMS])
    return np.stack([found.get(label, zeros) for label in table.labels], axis=-1)


def flat_group(
    structure: Structure, values: Floats, like: xr.Dataset, shown: Bools | None = None
) -> xr.Dataset:
    """With the chains, draws and attributes of `like`."""
    table = structure.table
    at = np.flatnonzero(~table.structural if shown is None else shown)
    variables = {variable_name(table.labels[k]): (SAMPLE_DIMS, values[..., k] + 0.0) for k in at}
    return xr.Dataset(variables, {dim: like[dim].values for dim in SAMPLE_DIMS}, like.attrs)


def scores_array(structure: Structure, data: Data, z: Floats) -> xr.DataArray:
    coords = {"respondent": observed.respondent_labels(data), "factor": list(structure.factors)}
    return xr.DataArray(z, coords, Z_DIMS)


def prior_symmetry(structure: Structure, idata: xr.DataTree) -> Floats:
    """`Priors.symmetry`, as the draws recorded it. The default priors record nothing."""
    prior = np.ones(len(structure.table))
    if "constant_data" in idata.children and SYMMETRY in idata["constant_data"]:
        prior[~structure.table.structural] = np.asarray(idata["constant_data"][SYMMETRY])
    return np.where(prior == 0, np.nan, prior)


def cells_group(structure: Structure, data: Data, cells: list[Any], **coords: Any) -> xr.Dataset:
    """A variable for each family block. `coords` name any axes before the cells."""
    items = np.array([item.name for item in structure.items], dtype=object)
    people, group = observed.respondent_labels(data).to_numpy(), xr.Dataset(coords=coords)
    for block, own in zip(observed.blocks(structure, data), cells, strict=True):
        labels = {
            block.dim: np.arange(len(block.rows)),
            f"{block.name}_item": (block.dim, items[block.items[block.members]]),
            f"{block.name}_respondent": (block.dim, people[block.rows]),
        }
        group[block.name] = xr.DataArray(own, labels, (*coords, block.dim))
    return group


def observed_group(structure: Structure, data: Data) -> xr.Dataset:
    return cells_group(structure, data, [b.observed for b in observed.blocks(structure, data)])


def loadings_array(structure: Structure, idata: Any, param: str) -> xr.DataArray:
    posterior = posterior_of(idata)
    values = read_draws(structure, posterior)
    first = loading_table(structure, values[0, 0], param, False)
    coords = {dim: posterior[dim].values for dim in SAMPLE_DIMS}
    coords |= {"item": first.index, "factor": first.columns}
    rows = [param in item.predictors for item in structure.items]
    loadings = structure.loadings(values, param)[:, :, rows]
    return xr.DataArray(loadings, coords, list(coords), name=f"{param}_loadings")


def hyperparameters(group: xr.Dataset) -> dict[Any, xr.DataArray]:
    """The scalars of hierarchical priors. Their vectors may carry signs that alignment changes."""
    names = (name for name in group.data_vars if re.match(r"prior_\d+::", str(name)))
    return {name: group[name] for name in names if group[name].ndim == len(SAMPLE_DIMS)}
