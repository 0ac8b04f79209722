"""A model without its data."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.errors import ModelError, listing
from pymc_glvm.families.base import Family
from pymc_glvm.spec.coefficients import Coefficients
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

    @property
    def n_entries(self) -> int:
        n_cuts = len(self.categories) - 1 if self.family.has_cuts and self.categories else 0
        return sum(map(len, self.predictors.values())) + n_cuts

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        estimated = (term for terms in self.predictors.values() for term in terms)
        return tuple(dict.fromkeys((*estimated, *(term for term, _ in self.known.values()))))

    @cached_property
    def factors(self) -> tuple[int, ...]:
        return tuple(sorted({factor for term in self.terms for factor in term.factors}))


class Forms(NamedTuple):
    """Items have one form if they share their family, terms and number of categories. Most models
    have few forms, and work that is done for each costs nothing for further items."""

    examples: list[Item]
    of_item: Ints

    def members(self, form: int) -> Ints:
        return np.flatnonzero(self.of_item == form)

    def spread(self, found: Sequence[Any]) -> np.ndarray:
        """From something for each form, that for each item."""
        return np.array(found)[self.of_item]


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
    def from_columns(cls, frequency: Any, sampling: Any, clusters: Any) -> Weighting:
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
    def forms(self) -> Forms:
        places: dict[Any, int] = {}
        keys = (
            (i.family, len(i.categories or ()), *i.predictors.values(), *i.known.items())
            for i in self.items
        )
        of_item = [places.setdefault(key, len(places)) for key in keys]
        firsts = dict(zip(of_item[::-1], self.items[::-1], strict=True))
        return Forms([firsts[form] for form in range(len(places))], np.array(of_item))

    @cached_property
    def mean_terms(self) -> tuple[Term, ...]:
        """The terms of the factors' mean: the latent regression, then the groups' dummies."""
        dummies = [self.groups.dummy(g) for g in range(1, self.n_groups)] if self.groups else []
        return (*self.latent, *dummies)

    @cached_property
    def covariates(self) -> dict[tuple[Covariate, ...], int]:
        """The row of `Data.x` that holds each product of covariates."""
        terms = (*(term for item in self.forms.examples for term in item.terms), *self.mean_terms)
        distinct = dict.fromkeys(term.covariates for term in terms if term.covariates)
        return {covariates: row for row, covariates in enumerate(distinct)}

    @cached_property
    def is_categorical(self) -> bool:
        return all(item.categories for item in self.forms.examples)

    @cached_property
    def curved_factors(self) -> tuple[int, ...]:
        """The factors in squares, products or splines, which can give a posterior two modes."""
        curved = (t for i in self.forms.examples for t in i.terms if t.linear_factor is None)
        return tuple(sorted({factor for term in curved for factor in term.factors}))

    @cached_property
    def shape_factors(self) -> tuple[int, ...]:
        """The factors that move a scale or shape, which can do so too."""
        items = self.forms.examples
        others = (terms for i in items for name, terms in i.predictors.items() if name != "mu")
        return tuple(sorted({k for terms in others for term in terms for k in term.factors}))

    @cached_property
    def coefficients(self) -> Coefficients:
        return Coefficients.of(self.table.entries)

    @property
    def n_item_entries(self) -> int:
        """The factors' parameters follow these in the table."""
        return self.coefficients.end

    @cached_property
    def first_entries(self) -> Ints:
        """Where each item's parameters begin in the table."""
        sizes = self.forms.spread([item.n_entries for item in self.forms.examples])
        return sizes.cumsum() - sizes

    def positions(self, item: int, kind: str) -> Ints:
        """Where an item's cuts, or the coefficients of one parameter, stand in the table."""
        return np.arange(*self.coefficients.spans.get((item, kind), (0, 0)))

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

    def typical_inputs(self, values: Floats) -> list[dict[str, float]]:
        """Each item's predictors, with any offset, at the mean covariates and factors of zero."""

        def mean(term: Term) -> float:
            if term.curves or (term.covariates and not self.centres):
                return 0.0
            return self.centres[self.covariates[term.covariates]] if term.covariates else 1.0

        own = self.coefficients
        totals = own.totals(values[own.at] * np.array([*map(mean, own.terms)])[own.term])
        found = [dict.fromkeys(item.predictors, 0.0) for item in self.items]
        for (i, name), total in zip(own.predictors, totals.tolist(), strict=True):
            found[i][name] = total
        for inputs, item in zip(found, self.items, strict=True):
            for name in item.known.keys() & inputs.keys() if item.known else ():
                inputs[name] += mean(item.known[name][0]) * item.known[name][1]
        return found

    @cached_property
    def corr_positions(self) -> Ints:
        """Factors by factors: where each correlation stands in the table, with -1 on the
        diagonal."""
        positions = np.full((self.n_factors, self.n_factors), -1)
        for at, entry in enumerate(self.table.entries[self.n_item_entries :], self.n_item_entries):
            if entry.kind == "corr":
                positions[entry.owner, entry.position] = positions[entry.position, entry.owner] = at
        return positions

    def correlation(self, values: Floats) -> Floats:
        """The factors' correlation matrix, after any leading axes of `values`."""
        return np.where(self.corr_positions < 0, 1.0, values.take(self.corr_positions, axis=-1))

    @cached_property
    def cut_pairs(self) -> tuple[Ints, Ints]:
        """The positions of each two neighbouring cuts, lower and upper."""
        cuts = self.table.of_kind("cut")
        upper = np.array([at for at in cuts if self.table.entries[at].position > 0], dtype=int)
        return upper - 1, upper

    def violation(self, values: Floats) -> str | None:
        """Why `values` are not a distribution, or None if they are."""
        labels, (lower, upper), sds = self.table.labels, self.cut_pairs, self.table.of_kind("sd")
        if not np.isfinite(values).all():
            return f"{labels[int(np.argmin(np.isfinite(values)))]} is not a finite number"
        if upper.size and (crossed := upper[values[lower] >= values[upper]]).size:
            return f"{labels[crossed[0] - 1]} must be below {labels[crossed[0]]}"
        if sds.size and (negative := sds[values[sds] <= 0]).size:
            return f"{labels[negative[0]]} must be positive"
        corr = self.table.of_kind("corr")
        if values[corr].any() and np.linalg.eigvalsh(self.correlation(values))[0] <= 1e-8:
            names = listing(labels[at] for at in corr)
            return f"the correlations {names} do not form a positive definite matrix"
        return None
