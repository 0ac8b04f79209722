"""Meng and Schilling's Gibbs step."""

from typing import Any

import numpy as np
from scipy import sparse

from pymc_glvm.arrays import Floats
from pymc_glvm.kernels.chains import Schedule
from pymc_glvm.kernels.gibbs import Record, Scratch, gibbs_sweeps
from pymc_glvm.kernels.random import new_key
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.spec.structure import Structure
from pymc_glvm.steps.base import Draws, LatentStep


class MengSchillingGibbs(LatentStep):
    """Draws the factors exactly, by way of a normal latent response for each answer.

    It takes probit `Bernoulli` and `Ordinal` items and `Normal` items, with `mu` linear in the
    factors and `sigma` free of them. Build it inside `with model.to_pymc():`, and pass it to
    `pm.sample(step=...)`.

    Parameters
    ----------
    vars
        The variable `z`, which is the default.
    model
        A PyMC model from `Model.to_pymc`; by default the one in context.
    """

    name = "meng_schilling_gibbs"
    stats_dtypes_shapes: dict[str, Any] = {"mean_square_jump": (np.float64, [])}

    @staticmethod
    def obstacle(structure: Structure) -> str | None:
        for item in structure.items:
            curved = [
                f"{name}[{item.name}, {term.name}]"
                for name, terms in item.predictors.items()
                for term in terms
                if term.curves and (name != "mu" or term.linear_factor is None)
            ]
            if item.factors and item.family.normal_response is None:
                fault = f"item {item.name!r} is {item.family!r}, and not probit or Normal"
            elif curved:
                fault = f"{curved[0]} makes the factors' conditional other than normal"
            else:
                continue
            return f"{fault}. Use LatentLangevin."
        return None

    def draw(self, conditional: Conditional, state: Floats, schedule: Schedule) -> Draws:
        before = state.copy()
        z = self.augment(conditional, state, schedule, responses=False).z
        jumps = np.diff(z, axis=1, prepend=before[:, None])
        return Draws(z, {"mean_square_jump": np.einsum("kdn,kdn->d", jumps, jumps) / state.size})

    def augment(
        self,
        conditional: Conditional,
        state: Floats,
        schedule: Schedule,
        responses: bool = True,
        present: Any = None,
    ) -> Record:
        """Like `draw`, but with the latent responses and the factors' conditional given them.

        If `present` is sparse, by items, the responses fill its cells and no full table.
        """
        q, n = state.shape
        record = Record(np.empty((q, schedule.draws, n)))
        if responses:
            is_listed = sparse.issparse(present)
            rows, size = (1, present.nnz) if is_listed else (len(conditional.data.y), n)
            latent = np.full((rows, schedule.draws, size), np.nan)
            record = Record(record.z, latent, np.empty_like(record.z), np.zeros((q, q, n)))
            if is_listed:
                record = record._replace(cursors=present.indptr[:-1].astype(np.int64))
        layout, key, scratch = conditional.model.layout, new_key(self.rng), Scratch.for_factors(q)
        gibbs_sweeps(
            layout, conditional.target, state, schedule, key, record, conditional.space, scratch
        )
        return record
