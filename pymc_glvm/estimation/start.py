"""Starting values from a linear factor analysis and the items' margins."""

from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_glvm.arrays import Floats, Ints
from pymc_glvm.errors import ModelError
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.linear import factor_analysis, mu_factors, scattered
from pymc_glvm.estimation.stride import location_units
from pymc_glvm.estimation.triangle import Triangle
from pymc_glvm.families import base
from pymc_glvm.spec import symmetry
from pymc_glvm.spec.correlations import interior_correlations
from pymc_glvm.spec.data import Data, Respondents
from pymc_glvm.spec.distinct import Frequencies
from pymc_glvm.spec.parameters import ParameterTable
from pymc_glvm.spec.predictors import known_inputs
from pymc_glvm.spec.structure import Item, Structure
from pymc_glvm.spec.terms import INTERCEPT


class Start(NamedTuple):
    table: ParameterTable
    """The structure's table, plus the zeros that identify an exploratory model."""
    values: Floats
    anchors: tuple[str, ...]
    lattice: Lattice | None = None
    """One that suits the values, if it has been found already."""


def starting_values(structure: Structure, data: Respondents, attempt: int = 0) -> Start:
    """The first attempt is the best guess. Later ones scatter around it, the same way each time."""
    loadings, corr = factor_analysis(structure, data)
    triangle = Triangle.choose(structure, loadings)
    if attempt:
        rng = np.random.default_rng(attempt)
        values = _values(structure, data, *scattered(structure, loadings, corr, rng))
        _scatter_scales_and_curves(structure, data, values, rng)
    else:
        values = _values(structure, data, loadings, corr)
    values = feasible(structure, triangle.table, triangle.imposed(values))
    return Start(triangle.table, values, triangle.anchors)


def _scatter_scales_and_curves(
    structure: Structure, data: Respondents, values: Floats, rng: np.random.Generator
) -> None:
    units = location_units(structure, data)
    for at, entry in enumerate(structure.table.entries):
        if (term := entry.term) and term.curves and not term.covariates:
            if entry.kind != "mu":
                values[at] += rng.normal(0, 0.25)
            elif term.loading is None:
                values[at] += rng.normal(0, 0.25 * units[entry.owner])


def _values(structure: Structure, data: Respondents, loadings: Floats, corr: Floats) -> Floats:
    table, forms, pairs = structure.table, structure.forms, structure.corr_positions
    values, on_mu = np.zeros(len(table)), mu_factors(forms.examples)
    values[pairs[pairs >= 0]], values[table.of_kind("sd")] = corr[pairs >= 0], 1.0
    loadings = loadings * [k in on_mu for k in range(structure.n_factors)]
    communalities = ((loadings @ corr) * loadings).sum(axis=1)
    for form, item in enumerate(forms.examples):
        members = forms.members(form)
        at = structure.first_entries[members]
        start = _starts(structure, data, members, communalities[members])
        slopes = start.spread * loadings[members].T
        for name, terms in item.predictors.items():
            for term in terms:
                if term == INTERCEPT:
                    values[at] = start.intercepts[name]
                elif name == "mu" and term.loading is not None:
                    values[at] = slopes[term.loading]
                elif term.loading is not None and term.loading not in on_mu:
                    values[at] = 0.2  # Zero would be a saddle point.
                at = at + 1
        for k, cut in enumerate(start.cuts):
            values[at + k] = cut
        if _stand_ins(item):
            for i, own in zip(members, slopes.T, strict=True):
                _start_curves(structure, values, i, own)
    return values


def _starts(
    structure: Structure, data: Respondents, items: Ints, communalities: Floats
) -> base.Start:
    """Those of items of one form, side by side."""
    item = structure.items[items[0]]
    if item.categories and item.family.is_built_in:
        keys, weights = zip(*(data.margins[i] for i in items.tolist()), strict=True)
        columns = np.arange(len(items)).repeat([*map(len, weights)])
        counts = np.zeros((len(item.categories), len(items)))
        counts[np.concatenate(keys, axis=1)[0].astype(int), columns] = np.concatenate(weights)
        return item.family.start_from_counts(counts, communalities)
    answers = (_typical_answers(structure, data, i) for i in items.tolist())
    pairs = zip(answers, communalities.tolist(), strict=True)
    found = [item.family.start(y, communality, **known) for (y, known), communality in pairs]
    intercepts = {name: [own.intercepts[name] for own in found] for name in found[0].intercepts}
    cuts = tuple(zip(*(own.cuts for own in found), strict=True))
    return base.Start(intercepts, np.array([own.spread for own in found]), cuts)


def _typical_answers(
    structure: Structure, data: Respondents, i: int
) -> tuple[Floats, dict[str, Floats]]:
    """A bounded number of an item's answers, with their offsets or trials."""
    item, table = structure.items[i], data.margins[i]
    rows = [structure.covariates[t.covariates] for t, _ in item.known.values() if t.covariates]
    if rows:
        table = Frequencies.merged(data.partitions.map(partial(_joint_frequencies, i, rows)))
    y, *known = table.repeated()
    x = np.zeros((len(structure.covariates) * bool(rows), len(y)))
    for row, own in zip(rows, known, strict=True):
        x[row] = own
    return y, known_inputs(structure, item, x)


def _joint_frequencies(i: int, x_rows: list[int], data: Data) -> Frequencies:
    rows, y = data.y.of_item(i)
    return Frequencies.of([y, *(data.x[row, rows] for row in x_rows)], data.weights[rows])


def _stand_ins(item: Item) -> list[int]:
    """The places in `mu` of its curves in any factor on which it has no plain loading."""
    terms = item.predictors["mu"]
    plain = {term.loading for term in terms}
    return [at for at, term in enumerate(terms) if term.factors - plain and not term.covariates]


def _start_curves(structure: Structure, values: Floats, i: int, slopes: Floats) -> None:
    """Let such curves mimic that loading."""
    terms, positions = structure.items[i].predictors["mu"], structure.positions(i, "mu")
    plain, curves = {term.loading for term in terms}, _stand_ins(structure.items[i])
    z = np.random.default_rng(0).standard_normal((500, structure.n_factors))
    line = z @ np.where([k in plain for k in range(len(slopes))], 0.0, slopes)
    design = np.column_stack([*(terms[at].factor_part(z) for at in curves), np.ones(len(z))])
    # The square term keeps an even curve, which cannot follow a line, off its saddle at zero.
    fitted = np.linalg.lstsq(design, line + 0.2 * line**2 / (line.std() + 1e-300))[0]
    values[positions[curves]] = fitted[:-1]
    if INTERCEPT in terms:
        values[positions[terms.index(INTERCEPT)]] += fitted[-1]
    values[structure.positions(i, "cut")] -= fitted[-1]


def feasible(
    structure: Structure, table: ParameterTable, values: Floats, reflect: bool = True
) -> Floats:
    """A point near `values`, or near a reflection of them, that meets the constraints."""

    def project(point: Floats) -> Floats:
        return table.expand(table.reduce(point))

    def distance(point: Floats) -> float:
        return float(np.linalg.norm(project(point) - point))

    if reflect and (table.tied.any() or table.constants.any()):
        for signs in np.nan_to_num(symmetry.parities(structure), nan=1.0):
            if distance(values * signs) < distance(values) * (1 - 1e-9):
                values = values * signs
    values = project(values)

    at, interior = structure.table.of_kind("corr"), interior_correlations(structure)
    for _ in range(50):
        if not values[at].any() or np.linalg.eigvalsh(structure.correlation(values))[0] > 0.05:
            break
        values[at] = interior + 0.8 * (values[at] - interior)
    lower, upper = structure.cut_pairs
    for _ in range(500):
        if not (crossed := values[upper] <= values[lower] + 1e-6).any():
            break
        push = 0.5 * (values[lower] - values[upper] + 0.05) * crossed
        values[lower] -= push
        values[upper] += push
        values = project(values)
    if reason := structure.violation(values):
        raise ModelError(f"The constraints cannot be met: {reason}. Check fixed= and equal=.")
    return values
