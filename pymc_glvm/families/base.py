"""What the engines may ask of a family."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import DataError, ModelError, listing, suggest
from pymc_glvm.families import coding, numeric
from pymc_glvm.families.numeric import Tails
from pymc_glvm.families.support import REAL, Support

type Moments = tuple[Floats, Floats, Floats]

_LEAST_NOISE = 0.01
"""Below this share of the answers' spread, a scale has collapsed."""
_LARGEST_LOGIT = 12.0


class Start(NamedTuple):
    """An item's starting values, on the scale of the predictors."""

    intercepts: dict[str, Any]
    spread: Any
    """The sd of `mu`'s predictor plus its noise; a standardised loading times it is a loading."""
    cuts: tuple[Any, ...] = ()


class Family:
    """A distribution for items, with a formula for each of its parameters.

    Parameters
    ----------
    items
        Column names. Omit them for all columns that nothing else claims.
    **formulas
        The right-hand side of each parameter's formula. `"."` stands for the item's factors and
        is the default for `mu`. The other parameters default to `"1"`, a constant.

    Notes
    -----
    Methods take the family's `inputs` in order. Parameters arrive as predictors, on the link
    scale, because densities are only accurate in the tails when they are written on that scale.
    `logp` takes tensors. The other methods take arrays and broadcast them; with cuts, their last
    input is all of them, stacked on a trailing axis, in place of `lower` and `upper`.
    """

    links: Mapping[str, str]
    """Each parameter's link, `mu` first."""
    support: Support = REAL
    has_cuts: ClassVar[bool] = False
    """Cut points take the place of intercepts; `logp` also gets the two around the answer."""

    def __init__(self, items: Iterable[Hashable] | None = None, **formulas: str) -> None:
        for parameter, formula in formulas.items():
            if parameter not in self.links:
                raise ModelError(
                    f"{self.name} has no parameter {parameter!r}; it has {listing(self.links)}."
                    + suggest(parameter, self.links)
                )
            if not isinstance(formula, str):
                raise ModelError(
                    f"{self.name}'s {parameter} must be a formula such as '.' or '1', not "
                    f"{formula!r}. To hold a parameter at a value, pass fixed= to the model."
                )
        self.items = None if items is None else as_names(items)
        self.formulas = {name: "." if name == "mu" else "1" for name in self.links} | formulas

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that change the density."""
        return {}

    @property
    def is_built_in(self) -> bool:
        """A user's subclass may change what any method means."""
        return type(self).__module__.startswith(f"{__package__}.")

    @property
    def density_key(self) -> Any:
        """Equal for families with one density. A user's class may keep state beyond `options`."""
        return (type(self), repr(self.options)) if self.is_built_in else self

    @property
    def inputs(self) -> tuple[str, ...]:
        """The arguments of `logp` after `y`."""
        return (*self.links, "lower", "upper") if self.has_cuts else tuple(self.links)

    @property
    def normal_response(self) -> Literal["observed", "thresholded"] | None:
        """How the answer reveals a N(mu, sigma) variable, if it does. Gibbs steps need one."""
        return None

    @property
    def is_binary_logit(self) -> bool:
        """Whether the answers are 0 and 1, and the log of their odds is `mu`'s predictor."""
        return False

    @property
    def tail_cost(self) -> float:
        """Roughly how many CDFs in closed form take as long as one of this family's."""
        return 1.0

    def for_item(self, name: str, column: pd.Series | None) -> Family:
        """The family as it applies to one item, whose answers may rule a parameter out."""
        return self

    def known(self, item: Hashable) -> dict[str, str | float]:
        """What the data add to an input, as a number or an expression in columns: an offset."""
        return {}

    @property
    def known_expressions(self) -> list[str]:
        """Those that `known` gives any item. Their columns are not items."""
        return []

    def logp(self, y: TensorVariable, *inputs: Any) -> TensorVariable:
        """The log-density, built from elementwise operations. Every engine uses this graph."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, *inputs: Any) -> Floats:
        """Answers for equally shaped inputs."""
        return self.quantile(rng.random(np.shape(inputs[0])), *inputs)

    def log_density(self, y: Any, *inputs: Any) -> Floats:
        """`logp` on arrays, and minus infinity outside the support."""
        y = np.asarray(y, dtype=float)
        outside = np.where(np.isnan(y), np.nan, -np.inf)
        return np.where(self.support.contains(y), _numpy_logp(self)(y, *inputs), outside)

    def log_mass(self, y: Any, *inputs: Any) -> Floats:
        """log P(Y = y)."""
        if self.support.discrete:
            return self.log_density(y, *inputs)
        y, *arrays = np.broadcast_arrays(y, *inputs)
        mass = np.where(np.isnan(y), np.nan, -np.inf)
        if (at := np.isin(y, self.support.atoms)).any():
            mass[at] = self.log_density(y[at], *(array[at] for array in arrays))
        return mass

    def log_cdf(self, y: Any, *inputs: Any) -> Floats:
        """log P(Y <= y)."""
        return self.log_tails(y, *inputs)[0]

    def log_sf(self, y: Any, *inputs: Any) -> Floats:
        """log P(Y > y)."""
        return self.log_tails(y, *inputs)[1]

    @np.errstate(all="ignore")
    def log_tails(self, y: Any, *inputs: Any) -> Tails:
        """`log_cdf` and `log_sf` for the price of one."""
        support = self.support
        y = np.floor(y) if support.discrete else y
        below, above = (y < support.low) | (y == -np.inf), y >= support.high
        lower, upper = self._log_tails(np.where(below | above, max(support.low, 0), y), *inputs)
        lower = np.where(below, -np.inf, np.where(above, 0.0, lower))
        return lower, np.where(below, 0.0, np.where(above, -np.inf, upper))

    def signed_tails(self, y: Floats, share: Floats, *inputs: Any) -> Floats | None:
        """A quick way to residuals, if there is one, for flat arrays. Of the point that lies
        `share` of P(Y = y) below P(Y <= y): the probability below it, or minus that above it if
        that is smaller. NaN leaves a cell to `log_tails`."""
        return None

    @np.errstate(all="ignore")
    def quantile(self, p: Any, *inputs: Any) -> Floats:
        """The least y with P(Y <= y) >= p."""
        return np.asarray(self._quantile(np.asarray(p, dtype=float), *inputs))

    @np.errstate(all="ignore")
    def moments(self, *inputs: Any) -> Moments:
        """The mean, sd and skewness; NaN or infinity where they do not exist."""
        shaped = inputs[:-1] if self.has_cuts else inputs
        mean, sd, skewness, *_ = np.broadcast_arrays(*self._moments(*inputs), *shaped)
        return mean.astype(float), sd.astype(float), skewness.astype(float)

    def _log_tails(self, y: Floats, *inputs: Any) -> Tails:
        """For `y` in the support's range."""
        raise NotImplementedError

    def _quantile(self, p: Floats, *inputs: Any) -> Any:
        mean, sd, skewness = self._moments(*inputs)
        guess = numeric.cornish_fisher(p, mean, sd, skewness)
        return numeric.search_quantile(self.log_tails, self.support, p, guess, sd, *inputs)

    def _moments(self, *inputs: Any) -> tuple[Any, Any, Any]:
        raise NotImplementedError

    def start(self, y: Floats, communality: float, **known: Floats) -> Start:
        """Starting values for present answers `y`, of which the factors explain that share."""
        raise NotImplementedError

    def start_from_counts(self, counts: Floats, communality: Any) -> Start:
        """`start` for items with categories, from how often each occurs. Many items go at once
        along a further axis of both arguments, and then every number of the result has that."""
        raise NotImplementedError

    def noise_sd(self, **intercepts: float) -> float:
        """The sd of an answer given the factors, on the scale of `mu`'s predictor."""
        raise NotImplementedError

    def degeneracy(self, y: Floats, **predictors: float) -> str | None:
        """A clause about a parameter that has run to a bound, with the remedy, if one has.

        `y` holds the present answers, and `predictors` each parameter's typical predictor.
        """
        if not self.support.discrete:
            share = self.noise_sd(**predictors) / self.start(y, 0.0).spread
            if share < _LEAST_NOISE:
                return (
                    f"its scale has collapsed to {share:.1g} of the answers' spread; drop a "
                    "near-duplicate item, use fewer factors, or hold the scale with fixed="
                )
        for name, value in predictors.items():
            if name != "mu" and self.links.get(name) == "logit" and abs(value) > _LARGEST_LOGIT:
                return f"{name} has run to {int(value > 0)}; choose a family without it"
        return None

    def find_categories(self, name: str, column: pd.Series | None) -> tuple[Any, ...] | None:
        """The values that the codes 0, 1, ... stand for, or None if answers stay as they are."""
        return None

    def encode(
        self, name: str, column: pd.Series, categories: tuple[Any, ...] | None, **known: Floats
    ) -> Floats:
        """The `y` that `logp` takes, with NaN for missing. `known` has a value for each row."""
        if categories is not None:
            return coding.category_codes(name, column, categories)
        y = coding.numbers(f"Item {name!r}", column)
        if (outside := ~np.isnan(y) & ~self.support.contains(y)).any():
            raise DataError(
                f"Item {name!r} contains {float(y[outside][0])} in row "
                f"{coding.row_name(column, outside)}, but {self.name} needs {self.support}. "
                + self.support.remedy
            )
        return y

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.options.items())})"


@lru_cache(maxsize=128)
def _numpy_logp(family: Family) -> Callable[..., Floats]:
    arguments = [pt.dscalar(name) for name in ("y", *family.inputs)]
    return numeric.as_numpy(arguments, family.logp(*arguments))


def as_names(names: Any) -> list[Hashable]:
    """A list of column names from one name or any collection of them."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        names = [names]
    elif isinstance(names, set | frozenset):
        names = sorted(names, key=str)
    return [name.item() if isinstance(name, np.generic) else name for name in names]
