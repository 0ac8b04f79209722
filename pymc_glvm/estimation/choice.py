"""Which rule, and which engine, does a job fastest. Costs are rough nanoseconds for one pass."""

import math
from dataclasses import replace

import numpy as np

from pymc_glvm.arrays import Floats
from pymc_glvm.estimation import grid
from pymc_glvm.estimation.adaptive import ORDERS, GaussHermite
from pymc_glvm.estimation.grid import Grid
from pymc_glvm.estimation.grid_part import GridPart
from pymc_glvm.estimation.lattice import Lattice
from pymc_glvm.estimation.limits import MAX_QUADRATURE_FACTORS
from pymc_glvm.estimation.problem import Problem
from pymc_glvm.estimation.rules import LOGLIK_TOLERANCE, Quadrature
from pymc_glvm.estimation.separable import TiltedPart, part_class
from pymc_glvm.estimation.standard_nodes import MAX_NODES, hermite_size
from pymc_glvm.spec.cells import SPARSE_SHARE
from pymc_glvm.spec.data import Respondents
from pymc_glvm.spec.distinct import MOST_COLUMNS

_PROBE_ROWS = 40
_NEGLIGIBLE_COST = 1.5e7
PRODUCTS_ALONE, WHOLE_FIT = 0.1, 0.3
"""The share of a node's cost that is left where posteriors are `separable`: for work that needs
only their sums or moments, and for a fit with its standard errors, which need every weight."""


def _density_costs(problem: Problem) -> Floats:
    return 3.0 * problem.layout.items["n_active"] ** 1.5 + 1.0


def _items_cost(problem: Problem, data: Respondents) -> float:
    """Of one respondent's items at one point."""
    return float(_density_costs(problem).sum() * min(1, data.present_share / SPARSE_SHARE))


def lattice_cost(
    problem: Problem, data: Respondents, lattice: Lattice, share: float = 1.0
) -> float:
    if (size := lattice.size()) > grid.MAX_NODES / 2:
        return math.inf
    kind, tilted = part_class(problem, data), math.inf
    if kind is TiltedPart and share == WHOLE_FIT:
        # Items meet the nodes once, and not once for each respondent.
        tilted = size * (0.55 * len(data) + 36 * len(problem.structure.items))
    forms, present = problem.structure.forms, data.present_share
    sizes = {own: lattice.size(own) for own in {item.factors for item in forms.examples}}
    shares = np.array([len(margin.weights) for margin in data.margins], dtype=float)
    shares /= min(len(data), MOST_COLUMNS)
    shares[forms.spread([any(t.covariates for t in item.terms) for item in forms.examples])] = 1.0
    share = 1.0 if kind is GridPart else share
    per_node = 0.25 * share * present + np.minimum(shares, present) * _density_costs(problem)
    joint = share * size * (2.0 + len(sizes) + 40 * bool(problem.structure.latent))
    of_items = per_node @ forms.spread([sizes[item.factors] for item in forms.examples])
    return min(len(data) * (joint + of_items), tilted)


def _adaptive_cost(
    problem: Problem, data: Respondents, values: Floats, to_beat: float, enough: float = math.inf
) -> tuple[float, int]:
    """The cost at the order that a few rows show to be accurate, or that first costs `enough`, and
    that order."""
    per_node = len(data) * (80 + 2 * _items_cost(problem, data))
    q, best = problem.structure.n_factors, (math.inf, ORDERS[0])
    for order in ORDERS:
        cost = per_node * hermite_size(order, q)
        if hermite_size(order, q) > MAX_NODES:
            break
        if cost > to_beat or to_beat < _NEGLIGIBLE_COST:
            return math.inf, order
        best = cost, order
        if cost > enough:
            break
        sample = data.sample(_PROBE_ROWS, 0)
        # The sample's weights are inflated, so its own verdict would be too harsh.
        if GaussHermite(problem, sample, values, order).check(values)[0] < 3 * LOGLIK_TOLERANCE:
            break
    return best


def quadrature_rule(
    problem: Problem,
    data: Respondents,
    values: Floats,
    like: Quadrature | None = None,
    lattice: Lattice | None = None,
    share: float = WHOLE_FIT,
    enough: float = math.inf,
) -> Quadrature:
    """The cheaper kind of rule, at a first guess of the resolution. That may be `like` itself.
    Adaptive nodes stay rough if accuracy would cost more than `enough`."""
    lattice = lattice or Lattice.for_posteriors(problem, data, values)
    grid_cost = lattice_cost(problem, data, lattice, share)
    cost, order = _adaptive_cost(problem, data, values, grid_cost, enough)
    if cost <= grid_cost:
        return GaussHermite(problem, data, values, order)
    if not isinstance(like, Grid):
        return Grid(problem, data, lattice)
    return like if like.lattice.serves_for(lattice) else Grid(problem, data, lattice, like)


def affordable_lattice(
    problem: Problem,
    data: Respondents,
    values: Floats,
    budget: float,
    share: float,
    is_even: bool = False,
) -> Lattice | None:
    """The lattice for `quadrature_rule`, if a pass of either rule fits the budget. With one factor
    nothing is cheaper."""
    if (q := problem.structure.n_factors) > MAX_QUADRATURE_FACTORS:
        return None
    lattice = Lattice.for_posteriors(problem, data, values)
    lattice = replace(lattice, is_stretched=False) if is_even else lattice
    if q == 1 or lattice_cost(problem, data, lattice, share) < budget:
        return lattice
    return lattice if _adaptive_cost(problem, data, values, budget)[0] < budget else None


def fit_share(problem: Problem, data: Respondents) -> float:
    """The `share` by which to choose an engine. With cross-loadings a weak fourth factor often
    sends the climb to a step, on ever finer grids, and that undoes what products save."""
    is_risky = problem.structure.n_factors > 3 and part_class(problem, data) is TiltedPart
    return 1.0 if is_risky else WHOLE_FIT


def sampling_cost(problem: Problem, data: Respondents) -> float:
    """Of one sweep, or of one importance node for every respondent."""
    return len(data) * (30.0 * problem.structure.n_factors + _items_cost(problem, data))


def monte_carlo_pass(problem: Problem, data: Respondents) -> float:
    """The cost of a pass at which quadrature reaches full accuracy as soon as Monte Carlo EM."""
    structure = problem.structure
    # Both counts include the standard errors. Second modes make a sweep dearer and slower to mix,
    # and from three factors on, checking and refining a rule take longer than the climb.
    may_have_rivals = structure.shape_factors or structure.curved_factors
    sweeps = (400 + problem.table.n_free) * (3 if may_have_rivals else 1)
    passes = 8 if structure.n_factors <= 2 else 20
    # Within a second, an exact result is worth the wait.
    return (1e9 + sweeps * sampling_cost(problem, data)) / passes
