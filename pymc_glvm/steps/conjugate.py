"""The conjugate update of `mu`'s coefficients: a regression of the latent responses."""

from typing import Any

import numpy as np
from scipy import sparse

from pymc_glvm.arrays import Floats
from pymc_glvm.graph.priors import Priors
from pymc_glvm.spec.data import Data
from pymc_glvm.spec.predictors import term_values
from pymc_glvm.spec.structure import Structure
from pymc_glvm.spec.terms import INTERCEPT
from pymc_glvm.steps.blocks import Blocks


def is_conjugate(structure: Structure) -> bool:
    """Whether every item is a normal regression with one variance and coefficients of its own."""
    table = structure.table
    is_mu = np.array([entry.kind == "mu" for entry in table.entries])
    shared = np.intersect1d(table.free[is_mu & table.tied], table.free[~is_mu])
    return not len(shared) and all(
        item.family.normal_response
        and not item.known
        and set(item.predictors.get("sigma", ())) <= {INTERCEPT}
        for item in structure.items
    )


class Regression:
    """Binary items also get Liu and Wu's parameter expansion: the scale of an item's responses,
    which its answers cannot see, is drawn afresh along with the coefficients."""

    def __init__(self, structure: Structure, data: Data, priors: Priors) -> None:
        self.structure, self.data = structure, data
        table, items = structure.table, structure.items
        self._terms = list(dict.fromkeys(t for item in items for t in item.predictors["mu"]))
        self.blocks = blocks = Blocks(structure, table.of_kind("mu"))
        self._loc, self._precision = blocks.gather(priors.loc), blocks.gather(priors.precision, 1)
        self._fixed = np.zeros((len(items), len(self._terms)))
        self._design = np.zeros((*self._fixed.shape, blocks.used.shape[1]))
        """Items by terms by the columns of the item's block."""
        for at in table.of_kind("mu"):
            i, t = table.entries[at].owner, self._terms.index(table.entries[at].term)
            if table.free[at] < 0:
                self._fixed[i, t] = table.constants[at]
            else:
                self._design[
                    i, t, blocks.column[np.searchsorted(blocks.places, table.free[at])]
                ] = 1
        self._members = sparse.eye_array(blocks.count, format="csc")[:, blocks.of_item].tocsr()
        """Blocks by items."""
        self._sigma = np.array(
            [[*structure.positions(i, "sigma"), -1][0] for i in range(len(items))]
        )
        counts = np.array([len(y) for _, y in data.y.columns()])
        present = data.y.present if counts.min() < len(data) else None
        self.present: Any = sparse.csr_array(present) if sparse.issparse(present) else present
        """None if every cell is."""
        self._counts = self._members @ counts
        is_binary = [
            item.family.normal_response == "thresholded" and not item.family.has_cuts
            for item in items
        ]
        has_scale = ~np.array(is_binary) | self._fixed.any(axis=1)
        self._expands = (self._members @ has_scale == 0) & ~self._loc.any(axis=1)

    def update(self, theta: Floats, z: Floats, responses: Any, rng: np.random.Generator) -> Floats:
        """`responses` is items by respondents, with zeros for missing. It may be sparse."""
        basis = np.empty((len(self._terms), z.shape[1]))
        for row, term in zip(basis, self._terms, strict=True):
            row[:] = term_values(self.structure, term, z.T, self.data.x)
        if self.present is None:
            gram = basis @ basis.T
        else:
            gram = np.stack([self.present @ (basis * row).T for row in basis], axis=1)
        cross = responses @ basis.T - (gram @ self._fixed[:, :, None])[:, :, 0]
        log_sds = np.append(self.structure.table.expand(theta), 0.0)[self._sigma]
        weights, design = np.exp(-2 * log_sds)[:, None], self._design
        count, width = self._loc.shape
        precision = self._members @ (weights * (design.mT @ gram @ design).reshape(len(design), -1))
        precision[:, :: width + 1] += self._precision
        pull = self._members @ (weights * (cross[:, None] @ design)[:, 0])
        pull += self._precision * self._loc
        roots = np.linalg.inv(np.linalg.cholesky(precision.reshape(count, width, width)))
        mean = (roots @ pull[:, :, None])[:, :, 0]
        if (own := self._expands).any():
            total = (self._members @ _squares(responses))[own]
            residual = total - (mean[own] ** 2).sum(axis=1)
            mean[own] *= np.sqrt(rng.chisquare(self._counts[own]) / residual)[:, None]
        drawn = ((mean + rng.standard_normal(mean.shape))[:, None] @ roots)[:, 0]
        return self.blocks.scatter(drawn, theta)


def _squares(responses: Any) -> Floats:
    """Each item's sum of them."""
    if sparse.issparse(responses):
        return responses.power(2).sum(axis=1)
    return np.einsum("in,in->i", responses, responses)
