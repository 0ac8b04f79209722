"""A family from any of PyMC's univariate distributions."""

import math
from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable
from scipy.special import logit, ndtr, ndtri

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError, ModelError, listing
from pymc_glvm.families import numeric
from pymc_glvm.families.base import Start
from pymc_glvm.families.bounded import MOST_COUNTS, BoundedCounts
from pymc_glvm.families.chebyshev import LEAST_POINTS, interpolated
from pymc_glvm.families.coding import plain, row_name
from pymc_glvm.families.counts import OffsetFamily, Source
from pymc_glvm.families.integration import Integrals
from pymc_glvm.families.pymc_graphs import LINKS, Graphs, parameters
from pymc_glvm.families.support import Support

_START_ROWS = 300
_UNDERFLOW = -600.0


class PyMCFamily(OffsetFamily):
    """The base of users' own families: give `links` and `distribution`.

    Examples
    --------
    >>> class Weibull(PyMCFamily):
    ...     links = {"mu": "log", "sigma": "log"}
    ...
    ...     def distribution(self, mu, sigma):
    ...         return pm.Weibull.dist(alpha=sigma, beta=mu)
    """

    def __init__(
        self,
        items: Iterable[Hashable] | None = None,
        *,
        offset: Source | None = None,
        **formulas: str,
    ) -> None:
        links = dict(getattr(self, "links", {}))
        if list(links)[:1] != ["mu"] or not all(link in LINKS for link in links.values()):
            raise ModelError(
                f"{self.name}.links must map each parameter, starting with 'mu', to one of "
                f"{listing(LINKS)}, not {links!r}."
            )
        super().__init__(items, offset=offset, **formulas)

    def distribution(self, **parameters: TensorVariable) -> TensorVariable:
        """An unnamed PyMC variable, from `pm.X.dist`, for parameters on their own scales.

        The parameters may be scalars or equally long vectors.
        """
        raise ModelError(f"{self.name} needs a method `distribution` that returns pm.X.dist(...).")

    @property
    def support(self) -> Support:  # type: ignore[override]
        """Read from the distribution, unless a subclass states it."""
        return _graphs(self).support

    def logp(self, y: TensorVariable, *inputs: Any) -> TensorVariable:
        graphs = _graphs(self)
        given = (pt.as_tensor(value).astype("float64") for value in (y, *inputs))
        return vectorize_graph(graphs.logp, dict(zip(graphs.arguments, given, strict=True)))

    def draw(self, rng: np.random.Generator, *inputs: Any) -> Floats:
        import pymc as pm

        arrays = np.broadcast_arrays(*inputs)
        given = [pt.constant(array.ravel(), dtype="float64") for array in arrays]
        batch = self.distribution(**parameters(self.links, given))
        try:
            y = pm.draw(batch, random_seed=rng, mode="FAST_COMPILE").reshape(arrays[0].shape)
        except NotImplementedError:  # a CustomDist that has only a density
            p = rng.random(arrays[0].shape)
            y = self._many_quantiles(p.ravel(), [a.ravel() for a in arrays]).reshape(p.shape)
        return np.where(self.support.contains(y), y, self.support.inside(y))

    @np.errstate(all="ignore")
    def _many_quantiles(self, p: Floats, inputs: list[Floats]) -> Floats:
        """Each is a search over integrals. But they are smooth, unless there are atoms."""
        support = self.support
        if len(p) < LEAST_POINTS or support.discrete or support.atoms:
            return self.quantile(p, *inputs)
        typical = self._integrals(*(a.mean() for a in inputs))

        def standard(score: Floats, *inputs: Floats) -> Floats:
            x = support.to_line(self.quantile(ndtr(score), *inputs))
            return (x - typical.centre) / typical.scale

        if (found := interpolated(standard, [ndtri(p), *inputs])) is None:
            return self.quantile(p, *inputs)
        return support.from_line(typical.centre + typical.scale * found[0])

    def _integrals(self, *inputs: Any) -> Integrals:
        guesses = [guess(0.0, *inputs) for guess in _graphs(self).guesses]
        guesses.append(self.support.from_line(np.zeros(())))
        return Integrals(self.log_density, self.support, guesses, np.broadcast_arrays(*inputs))

    @property
    def tail_cost(self) -> float:
        return 1.0 if _graphs(self).tails else 30.0

    def _bounded(self, *inputs: Any) -> BoundedCounts | None:
        """For counts that have a largest value, and no CDF in closed form."""
        if not self.support.discrete or self.support.low < 0 or _graphs(self).tails:
            return None
        probe = self.log_density(np.arange(MOST_COUNTS + 2), *np.zeros(len(inputs)))
        highest = int(np.flatnonzero(probe > -np.inf).max(initial=0))
        # The probe may only have underflowed.
        if highest > MOST_COUNTS or (self.log_density(highest + 1, *inputs) > -np.inf).any():
            return None
        return BoundedCounts(self.log_density, highest, inputs)

    def _log_tails(self, y: Floats, *inputs: Any) -> numeric.Tails:
        graphs = _graphs(self)
        full, *arrays = np.broadcast_arrays(y, *inputs)
        tails = np.full((2, *full.shape), np.nan)
        least: Any = graphs.least_exact_tail
        if graphs.tails:
            tails[:] = numeric.from_smaller(*(tail(y, *inputs) for tail in graphs.tails))
        elif bounded := self._bounded(*inputs):
            tails[:] = bounded.log_tails(y)
            least = np.where(y < bounded.highest, _UNDERFLOW, -np.inf)
        if (far := ~(tails.min(axis=0) >= least) & ~np.isnan(full)).any():
            tails[:, far] = self._integrals(*(a[far] for a in arrays)).log_tails(full[far])
        return tails[0], tails[1]

    def _quantile(self, p: Floats, *inputs: Any) -> Any:
        if bounded := self._bounded(*inputs):
            return bounded.quantile(p)
        support = self.support
        # A search would close in on an atom for ever, so those are settled first.
        y = np.where(np.log(p) <= self.log_mass(support.low, *inputs), support.low, np.nan)
        y = np.where(np.log1p(-p) < self.log_mass(support.high, *inputs), support.high, y)
        if not support.discrete and (closed := _graphs(self).quantile):
            # Not all of PyMC's formulas hold far out, so the tails must confirm each value.
            guess = closed(p, *inputs)
            error = np.subtract(*self.log_tails(guess, *inputs)) - logit(p)
            y = np.where(np.isnan(y) & (np.abs(error) < 1e-9), guess, y)
        if (rest := np.isnan(y)).any():
            around = self._integrals(*inputs)
            given = np.broadcast_arrays(p, around.centre, around.scale, *inputs)
            y[rest] = numeric.search_quantile(self.log_tails, support, *(a[rest] for a in given))
        return y

    def _moments(self, *inputs: Any) -> tuple[Any, Any, Any]:
        arrays = np.broadcast_arrays(*inputs)
        if arrays[0].size < LEAST_POINTS:
            return self._integrated_moments(*inputs)
        typical = self._integrated_moments(*(a.mean() for a in arrays))[0]

        def standard(*inputs: Floats) -> Floats:
            mean, sd, skewness = self._integrated_moments(*inputs)
            return np.array([(mean - typical) / sd, np.log(sd), skewness])

        if (found := interpolated(standard, [a.ravel() for a in arrays])) is None:
            return self._integrated_moments(*inputs)
        gap, log_sd, skewness = found.reshape(3, *arrays[0].shape)
        sd = np.exp(log_sd)
        return typical + gap * sd, sd, skewness

    def _integrated_moments(self, *inputs: Any) -> tuple[Any, Any, Any]:
        around = self._integrals(*inputs)
        origin = around.centre if self.support.discrete else self.support.from_line(around.centre)
        first, second, third = around.means(lambda y: [d := y - origin, d * d, d * d * d])
        sd = np.sqrt(second - first**2)
        return origin + first, sd, (third - 3 * first * second + 2 * first**3) / sd**3

    @np.errstate(all="ignore")
    def start(self, y: Floats, communality: float, **known: Floats) -> Start:
        """The fit that ignores the factors, with a weak pull that keeps shapes finite."""
        from scipy.optimize import minimize

        offset = np.broadcast_to(known.get("mu", 0.0), y.shape)
        rows = np.lexsort((offset, y))[
            ((np.arange(_START_ROWS) + 0.5) / _START_ROWS * len(y)).astype(int)
        ]
        sd, mean = y.std(), y.mean()
        y, offset = y[rows], offset[rows]

        def loss(point: Any) -> float:
            logp = self.log_density(y, point[0] + offset, *point[1:])
            return -float(np.fmax(logp, -1e100).mean())

        # Each parameter may be a location, a scale, a rate or a pure number.
        links = [LINKS[link].function for link in self.links.values()]
        options = [[0.0, *filter(np.isfinite, f(np.array([mean, sd, 1 / sd])))] for f in links]
        options[0] = [value - offset.mean() for value in options[0]]
        guess = np.array(min(product(*options), key=loss))
        units = np.array([1.0] * len(links))
        if self.links["mu"] == "identity" and math.isinf(self.support.low):
            units[0] = sd
        step = minimize(
            lambda step: loss(guess + units * step) + 0.002 * step @ step,
            np.zeros(len(links)),
            method="Nelder-Mead",
            options={
                "initial_simplex": 0.5 * np.eye(len(links) + 1, len(links), -1),
                "xatol": 0.01,
            },
        ).x
        best = guess + units * step
        score = _graphs(self).score(y, best[0] + offset, *best[1:])
        noise = self.noise_sd(
            **dict(zip(self.links, [best[0] + offset.mean(), *best[1:]], strict=True))
        )
        return Start(
            dict(zip(self.links, best.tolist(), strict=True)), float(score.std() * noise**2)
        )

    @np.errstate(all="ignore")
    def encode(
        self, name: str, column: pd.Series, categories: tuple[Any, ...] | None, **known: Floats
    ) -> Floats:
        """PyMC does not state which counts are possible, so ask the density."""
        y = super().encode(name, column, categories)
        bad, n = ~np.isnan(y), len(self.links)
        for mu, *rest in product([0.0, None, 4.0, -4.0], *[[0.0, 4.0, -4.0]] * (n - 1)):
            mu = LINKS[self.links["mu"]].function(y[bad]) if mu is None else mu
            bad[bad] = ~np.isfinite(self.log_density(y[bad], mu, *rest))
            if not bad.any():
                return y
        raise DataError(
            f"Item {name!r} contains {plain(y[bad][0])} in row {row_name(column, bad)}, which has "
            f"no probability under {self.name}. {self.support.remedy}"
        )

    @np.errstate(all="ignore")
    def noise_sd(self, **intercepts: float) -> float:
        """One over the root of an answer's information about the predictor of `mu`."""
        inputs, score = [intercepts[name] for name in self.links], _graphs(self).score
        return float(self._integrals(*inputs).means(lambda y: [score(y, *inputs) ** 2])[0] ** -0.5)


@lru_cache(maxsize=128)
def _graphs(family: PyMCFamily) -> Graphs:
    return Graphs(family.name, family.links, family.distribution)
