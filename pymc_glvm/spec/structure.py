"""A model without its data."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.errors import ModelError, listing
from pymc_glvm.families.base import Family
from pymc_glvm.spec.expressions import quote
from pymc_glvm.spec.parameters import Entry, ParameterTable
from pymc_glvm.spec.terms import Covariate, Term


@dataclass(frozen=True, eq=False)
class Item:
    column: Hashable
    family: Family
    categories: tuple[Any, ...] | None
    predictors: Mapping[str, tuple[Term, ...]]
    """The terms of each of the family's parameters."""
    known: Mapping[str, tuple[Term, float]] = field(default_factory=dict)
    """A term and its constant multiple that add to an input: an offset, a number of trials."""

    @property
    def name(self) -> str:
        return str(self.column)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        estimated = (term for terms in self.predictors.values() for term in terms)
        return tuple(dict.fromkeys((*estimated, *(term for term, _ in self.known.values()))))

    @cached_property
    def factors(self) -> tuple[int, ...]:
        return tuple(sorted({factor for term in self.terms for factor in term.factors}))


@dataclass(frozen=True)
class Groups:
    column: Hashable
    levels: tuple[Any, ...]

    def dummy(self, level: int) -> Term:
        covariate = Covariate(quote(self.column), levels=self.levels, level=level)
        return Term(str(self.levels[level]), covariates=(covariate,))


@dataclass(frozen=True)
class Weighting:
    """How rows count. Sampling weights and clusters call for sandwich standard errors."""

    column: Hashable | None = None
    kind: Literal["frequency", "sampling"] = "frequency"
    clusters: Hashable | None = None

    @classmethod
    def from_columns(cls, frequency: Any, sampling: Any, clusters: Any) -> "Weighting":
        for column in (frequency, sampling, clusters):
            if not isinstance(column, Hashable):
                raise ModelError("Weights and clusters are names of columns. Add them to the data.")
        if frequency is not None and (sampling is not None or clusters is not None):
            raise ModelError("Frequency weights do not combine with sampling_weights or clusters.")
        return (
            cls(frequency, "frequency", clusters)
            if sampling is None
            else cls(sampling, "sampling", clusters)
        )

    @property
    def is_survey(self) -> bool:
        return self.kind == "sampling" or self.clusters is not None


@dataclass(frozen=True, eq=False)
class Structure:
    items: tuple[Item, ...]
    factors: tuple[str, ...]
    exploratory: bool
    latent: tuple[Term, ...] = ()
    """The covariates on which every factor is regressed."""
    groups: Groups | None = None
    weighting: Weighting = Weighting()
    fixed: Mapping[str, float] = field(default_factory=dict)
    equal: tuple[tuple[str, ...], ...] = ()
    anchors: tuple[str, ...] | None = None
    centres: tuple[float, ...] = ()
    """The respondents' mean of each of `covariates`, where there are data."""

    @property
    def n_factors(self) -> int:
        return len(self.factors)

    @property
    def n_groups(self) -> int:
        return len(self.groups.levels) if self.groups else 1

    @cached_property
    def table(self) -> ParameterTable:
        """The parameters under the user's constraints. An exploratory model's triangle of zeros
        is not among them: maximum likelihood adds it, and sampling does without."""
        table = ParameterTable.unconstrained(self._entries())
        if self.exploratory:
            table = table.with_zeros(table.of_kind("corr"))
        return table.constrained(self.fixed, self.equal)

    def _entries(self) -> Iterator[Entry]:
        for i, item in enumerate(self.items):
            for parameter, terms in item.predictors.items():
                yield from (Entry(parameter, item.name, term.name, i, term) for term in terms)
            if item.family.has_cuts and item.categories:
                for k, category in enumerate(item.categories[:-1]):
                    yield Entry("cut", item.name, str(category), i, position=k)
        for j, factor in enumerate(self.factors):
            for k in range(j + 1, self.n_factors):
                yield Entry("corr", factor, self.factors[k], j, position=k)
        for j, factor in enumerate(self.factors):
            yield from (Entry("latent", factor, term.name, j, term) for term in self.latent)
            if self.groups:
                for g, level in list(enumerate(self.groups.levels))[1:]:
                    yield Entry("mean", factor, str(level), j, self.groups.dummy(g), g)
                    yield Entry("sd", factor, str(level), j, position=g)

    @cached_property
    def mean_terms(self) -> tuple[Term, ...]:
        """The terms of the factors' mean: the latent regression, then the groups' dummies."""
        dummies = [self.groups.dummy(g) for g in range(1, self.n_groups)] if self.groups else []
        return (*self.latent, *dummies)

    @cached_property
    def covariates(self) -> dict[tuple[Covariate, ...], int]:
        """The row of `Data.x` that holds each product of covariates."""
        terms = (*(term for item in self.items for term in item.terms), *self.mean_terms)
        distinct = dict.fromkeys(term.covariates for term in terms if term.covariates)
        return {covariates: row for row, covariates in enumerate(distinct)}

    @cached_property
    def curved_factors(self) -> tuple[int, ...]:
        """The factors in squares, products or splines, which can give a posterior two modes."""
        curved = (t for item in self.items for t in item.terms if t.linear_factor is None)
        return tuple(sorted({factor for term in curved for factor in term.factors}))

    @cached_property
    def shape_factors(self) -> tuple[int, ...]:
        """The factors that move a scale or shape, which can do so too."""
        others = (terms for i in self.items for name, terms in i.predictors.items() if name != "mu")
        return tuple(sorted({k for terms in others for term in terms for k in term.factors}))

    @cached_property
    def _positions(self) -> dict[tuple[int, str], Ints]:
        found = defaultdict(list)
        for at, entry in enumerate(self.table.entries):
            if entry.of_item:
                found[entry.owner, entry.kind].append(at)
        return {key: np.array(positions) for key, positions in found.items()}

    def positions(self, item: int, kind: str) -> Ints:
        """Where an item's cuts, or the coefficients of one parameter, stand in the table."""
        return self._positions.get((item, kind), np.empty(0, dtype=int))

    def loading_positions(self, parameter: str = "mu") -> Ints:
        """Items by factors: where each loading stands in the table, or -1."""
        return self._loading_positions[parameter].copy()

    @cached_property
    def _loading_positions(self) -> defaultdict[str, Ints]:
        shape = (len(self.items), self.n_factors)
        found: defaultdict[str, Ints] = defaultdict(partial(np.full, shape, -1))
        for at, entry in enumerate(self.table.entries):
            if entry.term is not None and entry.term.loading is not None:
                found[entry.kind][entry.owner, entry.term.loading] = at
        return found

    def loadings(self, values: Floats, parameter: str = "mu") -> Floats:
        """Items by factors, after any leading axes of `values`."""
        at = self.loading_positions(parameter)
        return np.where(at >= 0, values[..., at], 0.0)

    def typical_inputs(self, values: Floats, item: int) -> dict[str, float]:
        """An item's predictors, with any offset, at the mean covariates and factors of zero."""

        def mean(term: Term) -> float:
            if term.curves or (term.covariates and not self.centres):
                return 0.0
            return self.centres[self.covariates[term.covariates]] if term.covariates else 1.0

        found, known = {}, self.items[item].known
        for name, terms in self.items[item].predictors.items():
            found[name] = float(values[self.positions(item, name)] @ [mean(t) for t in terms])
            found[name] += mean(known[name][0]) * known[name][1] if name in known else 0.0
        return found

    @cached_property
    def _corr_positions(self) -> Ints:
        return self.table.of_kind("corr")

    @cached_property
    def _pairs(self) -> tuple[Ints, ...]:
        return np.triu_indices(self.n_factors, 1)

    def correlation(self, values: Floats) -> Floats:
        """The factors' correlation matrix, after any leading axes of `values`."""
        q = self.n_factors
        upper = np.zeros((*values.shape[:-1], q, q), dtype=values.dtype)
        rows, columns = self._pairs
        upper[..., rows, columns] = values[..., self._corr_positions]
        return upper + np.swapaxes(upper, -1, -2) + np.eye(q)

    @cached_property
    def cut_pairs(self) -> tuple[Ints, Ints]:
        """The positions of each two neighbouring cuts, lower and upper."""
        cuts = self.table.of_kind("cut")
        upper = np.array([at for at in cuts if self.table.entries[at].position > 0], dtype=int)
        return upper - 1, upper

    @cached_property
    def _sd_positions(self) -> Ints:
        return self.table.of_kind("sd")

    def violation(self, values: Floats) -> str | None:
        """Why `values` are not a distribution, or None if they are."""
        labels = self.table.labels
        if not np.isfinite(values).all():
            return f"{labels[int(np.argmin(np.isfinite(values)))]} is not a finite number"
        lower, upper = self.cut_pairs
        if (crossed := upper[values[lower] >= values[upper]]).size:
            return f"{labels[crossed[0] - 1]} must be below {labels[crossed[0]]}"
        if (negative := self._sd_positions[values[self._sd_positions] <= 0]).size:
            return f"{labels[negative[0]]} must be positive"
        if self.n_factors > 1 and np.linalg.eigvalsh(self.correlation(values))[0] <= 1e-8:
            names = listing(labels[at] for at in self._corr_positions)
            return f"the correlations {names} do not form a positive definite matrix"
        return None
