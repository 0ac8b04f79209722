"""Posteriors that one normal cannot stand for: those with a second mode, or a long shoulder.

Where a factor moves a scale, answers that lie together far from the mean are explained either by
that location or by a large scale at the factor's other end, and Newton's method from the prior mean
may find the lesser mode. Heavy tails and excess zeros leave shoulders.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.kernels.triangles import cholesky
from pymc_glvm.posterior.conditional import Conditional
from pymc_glvm.posterior.laplace import Laplace, laplace

_FAR = 4.0
"""In prior sds. From nearer in, a climb can turn away from a mode that lies beyond it."""
_SHOULDER, _SHOULDER_DROP = 4.0, 4.5
"""A shoulder this many sds out is less than this far below the peak. A normal is 8 below."""
_LEAST_MASS = -9.0
"""The log of the smallest share at which a second mode matters."""
_STRETCH = 2.5


class Modes(NamedTuple):
    main: Laplace
    rows: Ints
    """The respondents with a second mode or shoulder that matters."""
    rival: Laplace
    """For each of those, a normal on the largest."""

    @property
    def rough_factors(self) -> Ints:
        """Those along which more than one respondent in a hundred has a rival."""
        q, n = self.main.modes.shape
        along = np.abs(self.rival.modes - self.main.modes[:, self.rows]).argmax(axis=0)
        return np.flatnonzero(np.bincount(along, minlength=q) > n / 100)

    def pairs(self, at: Ints | slice = slice(None)) -> tuple[Laplace, Laplace]:
        """Both modes of some of `rows`."""
        return self.main.take(self.rows[at]), self.rival.take(at)

    def stretched(self, conditional: Conditional) -> Modes:
        """With each rival wider along the line to the main mode. A funnel has a plateau there,
        between the two and beyond them, which neither normal would reach. Nodes beyond
        the prior's width would be wasted, so the stretch ends there."""
        main, (modes, roots) = self.pairs()
        gaps = modes - main.modes
        line = np.einsum("jkn,jn->kn", roots, gaps)
        length = np.linalg.norm(line, axis=0).clip(1e-9)
        priors = np.linalg.inv(conditional.covariances)[conditional.data.group[self.rows]]
        # The rival's variance along the line, as a share of the prior's.
        shares = np.einsum("jn,njk,kn->n", gaps, priors, gaps) / length**2
        pull = np.einsum("jkn,kn->nj", roots, line / length)
        precisions = np.einsum("jkn,lkn->njl", roots, roots)
        precisions -= (
            (1 - shares.clip(_STRETCH**-2, 1))[:, None, None] * pull[:, :, None] * pull[:, None]
        )
        roots = np.linalg.cholesky(precisions).transpose(1, 2, 0)
        return self._replace(rival=Laplace(modes, roots))


def find_modes(
    conditional: Conditional, start: Floats | None = None, tolerance: float = 1e-4
) -> Modes:
    main, structure = laplace(conditional, start, tolerance), conditional.model.structure
    is_concave = all(item.categories or item.family.normal_response for item in structure.items)
    if is_concave and not structure.shape_factors:
        return Modes(main, np.empty(0, dtype=int), main.take(slice(0)))
    search = _Search(conditional, main)
    for side in (-1, 1) if structure.shape_factors else ():
        search.climb_from_afar(side, tolerance)
    search.try_shoulders()
    rows = np.flatnonzero(search.rival_mass - search.mass > _LEAST_MASS)
    return Modes(main, rows, search.rival.take(rows))


class _Search:
    """Keeps each respondent's two best normals, by the log of their mass."""

    def __init__(self, conditional: Conditional, main: Laplace) -> None:
        self.conditional, self.everyone = conditional, np.arange(len(conditional.data))
        self.main, self.rival = main, main.take(self.everyone)
        self.mass = self._mass(main, self.everyone)
        self.rival_mass = np.full(len(self.everyone), -np.inf)
        variances = np.diagonal(conditional.covariances, 0, 1, 2)
        self.prior_sds = np.sqrt(variances)[conditional.data.group].T

    def _mass(self, fitted: Laplace, rows: Ints) -> Floats:
        return self.conditional.logp(fitted.modes, rows) - fitted.log_determinants

    def _offer(self, rows: Ints, fitted: Laplace) -> None:
        mass = self._mass(fitted, rows)
        better = np.flatnonzero(mass > self.rival_mass[rows])
        self.rival.put(rows[better], fitted.take(better))
        self.rival_mass[rows[better]] = mass[better]

    def climb_from_afar(self, side: int, tolerance: float) -> None:
        conditional, main, mass, rival_mass = (
            self.conditional,
            self.main,
            self.mass,
            self.rival_mass,
        )
        factors, far = list(conditional.model.structure.shape_factors), main.modes.copy()
        far[factors] = (conditional.means + side * _FAR * self.prior_sds)[factors]
        other = laplace(conditional, far, 0.03).modes
        # Each factor has its modes almost whatever the others do, so try them one at a time.
        for k in factors:
            gaps = (other[k] - main.modes[k]) ** 2 * (main.roots[k] ** 2).sum(axis=0)
            if not (rows := np.flatnonzero(gaps > 1)).size:
                continue
            trial = main.modes[:, rows]
            trial[k] = other[k, rows]
            found = laplace(conditional, trial, tolerance, rows)
            new = np.flatnonzero(main.take(rows).distances(found.modes[:, :, None])[:, 0] > 2)
            self._offer(rows[new], found.take(new))
            swap = np.flatnonzero(rival_mass > mass)
            first, second = self.rival.take(swap), main.take(swap)
            main.put(swap, first)
            self.rival.put(swap, second)
            mass[swap], rival_mass[swap] = rival_mass[swap], mass[swap]

    def try_shoulders(self) -> None:
        """Look along each factor, with the others following it. A true mode comes first, since
        a chain can walk onto a shoulder."""
        is_open = self.rival_mass - self.mass < _LEAST_MASS / 2
        modes, roots = self.main.modes, self.main.roots.transpose(2, 0, 1)
        precisions = roots @ roots.mT
        covariances, peaks = np.linalg.inv(precisions), self.mass + self.main.log_determinants
        for k, side in product(range(len(modes)), (-1, 1)):
            sds = np.sqrt(covariances[:, k, k])
            points = modes + side * _SHOULDER * covariances[:, k].T / sds
            drops = peaks - self.conditional.logp(points, self.everyone)
            rows = np.flatnonzero(is_open & (drops < _SHOULDER_DROP))
            widths = np.maximum(1.5 * sds, 1.3 * np.sqrt(sds * self.prior_sds[k]))
            wider = precisions.transpose(1, 2, 0).take(rows, axis=2)
            wider[k, k] -= (sds**-2 - widths**-2)[rows]
            cholesky(wider, 1e-12, len(rows))  # At an edge, rounding can leave it indefinite.
            self._offer(rows, Laplace(points[:, rows], wider * np.tri(len(modes))[:, :, None]))


def log_densities(pair: tuple[Laplace, Laplace], z: Floats) -> Floats:
    """Of each mode's normal, but for a constant, at `z` (factors by respondents by points)."""
    return np.array([own.log_determinants[:, None] - 0.5 * own.distances(z) for own in pair])


def hop(conditional: Conditional, modes: Modes, state: Floats, rng: np.random.Generator) -> None:
    """A Metropolis step between the modes, in place: it carries a point's standardised offset
    from the mode that it belongs to over to the other. Steps along the gradient never cross."""
    rows, pair = modes.rows, modes.pairs()
    z, each = state[:, rows], np.arange(len(rows))
    here = log_densities(pair, z[:, :, None])[:, :, 0]
    here -= np.logaddexp(*here)
    source = 1 * (np.log(rng.random(len(rows))) < here[1])
    centres, roots = (np.array(both) for both in zip(*pair, strict=True))
    offset = roots[source, :, :, each].mT @ (z.T - centres[source, :, each])[:, :, None]
    moved = np.linalg.solve(roots[1 - source, :, :, each].mT, offset)[:, :, 0]
    trial = (centres[1 - source, :, each] + moved).T
    there = log_densities(pair, trial[:, :, None])[:, :, 0]
    there -= np.logaddexp(*there)
    volumes = np.array([own.log_determinants for own in pair])
    ratio = conditional.logp(trial, rows) - conditional.logp(z, rows)
    ratio += (there - volumes)[1 - source, each] - (here - volumes)[source, each]
    state[:, rows] = np.where(np.log(rng.random(len(rows))) < ratio, trial, z)
