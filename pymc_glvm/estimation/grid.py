"""An equally spaced grid that all respondents share.

For smooth integrands the trapezoid rule converges exponentially in the spacing, and it copes with
skewed or bimodal posteriors that defeat a fixed Gauss-Hermite rule.
"""

from functools import partial
from operator import attrgetter

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.estimation.distinct import MOST_BUNDLED, Distinct
from pymc_glvm.estimation.grid_part import GridPart, Subgrids
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.rules import (
    LOGLIK_TOLERANCE,
    Quadrature,
    discrepancy,
)
from pymc_glvm.estimation.separable import fastest_part
from pymc_glvm.parallel import Parts, map_parts
from pymc_glvm.spec.data import Data, Respondents

MAX_NODES = 400_000
_TABLE_CELLS = 8_000_000
_FINEST = 30
_LEAST_PAIRS = 500_000
"""Of a respondent and a node, in a part."""
_MOST_SHARPENED = 1_000_000
"""Likewise, in all."""


def _split(problem: Problem, subgrids: Subgrids, data: Data) -> list[Distinct]:
    # Each part evaluates its own tables, so parts are as large as threads and memory allow.
    # Below some size, a second thread costs more than it saves.
    has_small_tables = problem.structure.is_categorical and not problem.structure.covariates
    worthwhile = _LEAST_PAIRS // subgrids.sizes[-1] // (1 if has_small_tables else 5)
    least, most, most_bundled = max(min(len(data) // 2, 4000), worthwhile), 100_000, MOST_BUNDLED
    while True:
        distinct = partial(Distinct, problem, most_bundled=most_bundled)
        parts = map_parts(distinct, data.chunks(least, most))
        if (cells := max(map(subgrids.cells, parts))) <= _TABLE_CELLS:
            return parts
        if any(len(part.bundles) for part in parts):
            most_bundled //= 4
            continue
        # A categorical item's table is as large for one respondent as for all.
        excess = cells / max(_TABLE_CELLS, 2 * subgrids.cells(distinct(data.take(slice(1)))))
        if excess <= 1 or (longest := max(len(part.data) for part in parts)) == 1:
            return parts
        most = int(longest / (1.5 * excess))


def _gaps(values: Floats, probes: list[Subgrids], part: GridPart) -> Floats:
    return part.gaps(values, (fastest_part(probe, part.distinct) for probe in probes))


class Grid(Quadrature):
    def __init__(
        self, problem: Problem, data: Respondents, lattice: Lattice, like: Grid | None = None
    ) -> None:
        """`like` is a grid for the same data, whose distinct rows may serve again."""
        self.problem, self.data, self.lattice = problem, data, lattice
        self.n_nodes = len(lattice.points.weights)
        self.description = f"a grid of {self.n_nodes} nodes"
        subgrids = Subgrids(problem.structure, lattice)
        if like is not None and (like._lengths @ subgrids.sizes).max() <= _TABLE_CELLS:
            self._distinct: Parts[Distinct] = like._distinct
            self._lengths: Ints = like._lengths
        else:
            self._distinct = data.partitions.expand(partial(_split, problem, subgrids))
            self._lengths = np.array(self._distinct.map(attrgetter("block_lengths")))
        self.parts = self._distinct.derive(partial(fastest_part, subgrids))

    def on(self, data: Respondents, values: Floats) -> Grid:
        return Grid(self.problem, data, self.lattice)

    def sharpened(self) -> Grid:
        """The error ripples with the period of the spacing, so differentiating magnifies it. The
        models that a stretched grid suits have little of it, and a large one is left as it is.
        The rim matters far less than the spacing, unless a whole group lies near it."""
        is_large = len(self.data) * self.n_nodes > _MOST_SHARPENED
        if self.lattice.is_stretched and is_large:
            return self
        is_widened = bool(self.problem.structure.mean_terms) or not is_large
        finer = self.lattice.improved(1.2, 1.0 * is_widened)
        return Grid(self.problem, self.data, finer, self) if finer.size() < MAX_NODES else self

    def _errors(self, values: Floats, others: list[Lattice]) -> Floats:
        probes = [Subgrids(self.problem.structure, other) for other in others]
        return discrepancy(self.parts.total(partial(_gaps, values, probes)))

    def check(self, values: Floats) -> tuple[float, Grid | None]:
        """Refine each axis, and widen the ellipsoid, one at a time, to see which of them matter.
        A stretched grid seldom needs any of that, so it first tries them all at once."""
        lattice, q = self.lattice, len(self.lattice.spacing)
        if lattice.is_stretched:
            (error,) = self._errors(values, [lattice.improved(1.3, 1.0)]).tolist()
            if error <= LOGLIK_TOLERANCE:
                return error, None
        errors = self._errors(values, lattice.probes())
        if errors.sum() <= LOGLIK_TOLERANCE:
            return float(errors.sum()), None
        # The error falls at least exponentially in the number of nodes along an axis.
        excess = np.log10(np.clip(errors * (q + 1) / LOGLIK_TOLERANCE, 1e-9, 1e4))
        if errors[-1] > errors[:-1].sum():
            excess[:-1] = 0.0  # While the rim cuts posteriors off, any change of spacing shows.
        growth = np.where(excess > 0, 1.25 + 0.2 * excess, 1.0)
        # The axes multiply, so beyond two each grows by less.
        finer = lattice.improved(growth[:-1] ** min(1, 2 / q), 3 * (growth[-1] - 1))
        # Far below the posteriors' own width, what is left is an edge in a density, which no
        # spacing cures.
        natural = Lattice.for_posteriors(self.problem, self.data, values).spacing
        if finer.size() > MAX_NODES or (finer.spacing <= natural / _FINEST).any():
            return float(errors.sum()), None
        return float(errors.sum()), Grid(self.problem, self.data, finer, self)
