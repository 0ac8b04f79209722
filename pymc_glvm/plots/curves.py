"""Items along a factor: their distributions, and their information."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.interpolate import CubicSpline

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import ModelError
from pymc_glvm.parallel import map_parts
from pymc_glvm.plots.canvas import (
    GREY,
    Options,
    check_fit,
    item_panels,
    legend,
    new_figure,
    note,
    plot,
    text,
    tidy,
)
from pymc_glvm.plots.layout import CROWD, Panel
from pymc_glvm.results.answers import Answers, find_items
from pymc_glvm.results.predictions import find_factor, item_information, read_points
from pymc_glvm.spec.predictors import FactorDistribution

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

_POINTS = 121
_NAMED_CURVES = 10
_COSTLY_CURVES, _MOST_STRIDE = 25, 6
_CURVE_ERROR = 0.005


class Sweep:
    """Lines along one factor, with the other factors and the covariates held."""

    def __init__(
        self, fit: "Fit", chosen: list[int], at: Mapping[str, Any] | None, span: Any
    ) -> None:
        structure, data, at = fit.structure, fit.local_data, dict(at or {})
        if any(np.ndim(value) for value in at.values()):
            raise ModelError("In a plot, at gives one value for each name, as in {'age': 40}.")
        if span is not None and not (np.shape(span) == (2,) and span[0] < span[1]):
            raise ModelError(f"span must be a pair such as (-3, 3), not {span!r}.")
        factors = FactorDistribution(structure)
        centre, sd = np.zeros(structure.n_factors), factors.sds(fit.values).max(axis=0)
        self.spans = np.outer(sd, [-3, 3])
        if data is not None:
            means = factors.means(fit.values, data.x)
            centre = np.average(means, axis=1, weights=data.weights)
            self.spans = centre[:, None] + np.outer(np.hypot(sd, means.std(axis=1)), [-3, 3])
        if span is not None:
            self.spans[:] = span
        used = {t.covariates for i in chosen for t in structure.items[i].terms if t.covariates}
        borrow = bool(used) and data is not None and set(at) <= set(structure.factors)
        point = dict(zip(structure.factors, centre, strict=True)) | at
        _, self.z, self.x = read_points(structure, point, [] if borrow else chosen)
        self.note = ", ".join(f"{text(name)} = {text(value)}" for name, value in at.items())
        if borrow and data is not None:
            # A real row keeps dummies, products and numbers of trials consistent.
            x = data.x[sorted(structure.covariates[key] for key in used)]
            gaps = np.abs(x.T - np.median(x, axis=1)) / np.maximum(x.std(axis=1), 1e-300)
            row = int(gaps.sum(axis=1).argmin())
            self.x = data.x[:, [row]]
            # Neither the row's label nor its values are shown, since they may identify someone.
            names = sorted({name for key in used for part in key for name in part.columns})
            self.note += f"{', ' if at else ''}typical values of {text(', '.join(names), 70)}"

    def along(self, k: int) -> tuple[Floats, Floats]:
        z = self.z.repeat(_POINTS, axis=0)
        z[:, k] = np.linspace(self.spans[k, 0], self.spans[k, 1], _POINTS)
        return z, self.x.repeat(_POINTS, axis=1)

    def annotate(self, figure: Figure) -> None:
        if self.note:
            note(figure, f"At {self.note}.")


@plot
def plot_conditional(
    fit: "Fit",
    items: Any = None,
    factor: str | None = None,
    *,
    ci_probs: Iterable[float] = (0.5, 0.9),
    points: bool = False,
    at: Mapping[str, Any] | None = None,
    span: tuple[float, float] | None = None,
    figure_kwargs: Options = None,
) -> Figure:
    """Each item's mean, median and percentile bands along a factor; for binary and ordinal items,
    the probabilities of the categories.

    Parameters
    ----------
    factor
        By default, the one that moves each item's location most.
    ci_probs
        The shares of answers that the central bands hold.
    points
        Whether to add the answers, each at a plausible value of its respondent's factor.
    at
        Values for the other factors and the covariates; by default the factors' means, and the
        covariates of the most central respondent.
    span
        The factor's range; by default three sds around its mean.
    """
    check_fit(fit)
    structure, values = fit.structure, fit.values
    probs = np.unique(np.asarray(ci_probs, dtype=float))[::-1]
    if not ((probs > 0) & (probs < 1)).all():
        raise ModelError(f"ci_probs must lie between 0 and 1, as in (0.5, 0.9), not {ci_probs!r}.")
    asked = None if factor is None else find_factor(structure, factor)
    among = [i for i, item in enumerate(structure.items) if asked is None or asked in item.factors]
    sweep = Sweep(fit, among if items is None else find_items(structure, items), at, span)
    data = fit.require_data("plot the answers") if points else None
    draws = fit.plausible_values(1, random_seed=0).to_numpy() if points else None
    figure, axes = item_panels(structure, items, figure_kwargs, among)
    loadings, entries, shared = np.abs(structure.loadings(values)), {}, []
    kinds = {structure.items[i].categories for i in axes} - {None}
    is_crowded, before = len(axes) >= CROWD, None
    for i, ax in axes.items():
        item = structure.items[i]
        k = max(item.factors or (0,), key=loadings[i].__getitem__) if asked is None else asked
        z, x = sweep.along(k)
        answers = Answers(structure, values, i, z, x)
        if item.categories is not None:
            named = _categories(ax, z[:, k], answers)
            if is_crowded and len(kinds) == 1:
                shared = named
            else:
                spec: Any = ax.get_subplotspec()
                is_repeat = is_crowded and item.categories == before and not spec.is_first_col()
                _own_legend(ax, named, is_repeat)
        else:
            entries = _bands(ax, z[:, k], answers, probs)
            if data is not None and draws is not None:
                some = slice(None, None, 1 + len(data) // 2000)
                ax.scatter(draws[some, k], data.y[i][some], 4, "#30343b", alpha=0.25, linewidths=0)
        ax.set(xlabel=text(structure.factors[k]), xlim=sweep.spans[k])
        before = item.categories
    if entries or shared:
        legend(figure, [*((artist, label) for label, artist in entries.items()), *shared])
    sweep.annotate(figure)
    return figure


def _bands(ax: Axes, z: Floats, answers: Answers, probs: Floats) -> dict[str, Any]:
    median, *edges = answers.quantiles([0.5, *(1 - probs) / 2, *(1 + probs) / 2])
    discrete = answers.family.support.discrete
    style = "steps-mid" if discrete else "default"
    entries: dict[str, Any] = {
        "mean": ax.plot(z, answers.moments()[0], color="#12395b", zorder=3)[0],
        "median": ax.plot(z, median, "--", color="C1", drawstyle=style, zorder=3)[0],
    }
    shades = colormaps["Blues"](np.linspace(0.18, 0.42, len(probs)))
    for k, prob in enumerate(probs):
        entries[f"{100 * prob:g}% of answers"] = ax.fill_between(
            z, edges[k], edges[len(probs) + k], step="mid" if discrete else None, color=shades[k]
        )
    return entries


def _categories(ax: Axes, z: Floats, answers: Answers) -> list[tuple[Any, str]]:
    categories, curves = answers.item.categories or (), answers.probabilities()
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(categories)))
    lines = [ax.plot(z, curve, color=c)[0] for curve, c in zip(curves, colours, strict=True)]
    named = np.unique(np.linspace(0, len(lines) - 1, _NAMED_CURVES).round().astype(int))
    ax.set(ylabel="Probability", ylim=(0, 1.02), yticks=[0, 0.5, 1])
    ax.spines["left"].set_bounds(0, 1)
    return [(lines[k], text(categories[k], 17)) for k in named]


def _own_legend(ax: Axes, entries: list[tuple[Any, str]], is_repeat: bool) -> None:
    """A repeat of the legend to the left only gets its room, so that the scales match."""
    lines, labels = zip(*entries, strict=True)
    columns = min(len(labels), 42 // (max(map(len, labels)) + 4))
    headroom = 0.1 + 0.15 * -(-len(labels) // columns)
    ax.set_ylim(0, 1 + headroom)
    if is_repeat:
        return
    ax.legend(
        lines,
        labels,
        loc="upper center",
        ncols=columns,
        frameon=False,
        fontsize="x-small",
        borderaxespad=0,
        handlelength=0.9,
        handletextpad=0.3,
        columnspacing=0.7,
        labelspacing=0.2,
    ).set_in_layout(False)


@plot
def plot_information(
    fit: "Fit",
    items: Any = None,
    factor: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    span: tuple[float, float] | None = None,
    figure_kwargs: Options = None,
) -> Figure:
    """The items' information about each factor, and its sum, the test information.

    The most informative items are named. `at` and `span` are as in `plot_conditional`.
    """
    check_fit(fit)
    structure = fit.structure
    chosen = find_items(structure, items)
    used = sorted({k for i in chosen for k in structure.items[i].factors})
    factors = used if factor is None else [find_factor(structure, factor)]
    sweep = Sweep(fit, chosen, at, span)
    n_costly = sum(len(structure.items[i].factors) for i in chosen if _is_costly(fit, i))
    stride = min(1 + n_costly // _COSTLY_CURVES, _MOST_STRIDE) if span is None else 1
    figure = new_figure((11, 0.8 + 2.6 * len(factors)), figure_kwargs)
    axes = figure.subplots(len(factors), 2, squeeze=False, subplot_kw={"axes_class": Panel})
    for k, (left, right) in zip(factors, axes, strict=True):
        z, x = sweep.along(k)
        own = [i for i in chosen if k in structure.items[i].factors]
        found = map_parts(partial(_information, fit, k, z, x, stride), own)
        curves = dict(zip(own, found, strict=True))
        best = sorted(own, key=lambda i: -curves[i].mean())[:_NAMED_CURVES]
        if rest := [np.column_stack([z[:, k], curves[i]]) for i in own if i not in best]:
            left.add_collection(LineCollection(rest, color=GREY, linewidth=0.5, alpha=0.5))
        entries = {i: left.plot(z[:, k], curves[i])[0] for i in sorted(best)}
        labels = [text(structure.items[i].name, 26) for i in entries]
        left.legend(
            entries.values(),
            labels,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize="small",
        )
        total = sum(curves.values(), np.zeros(len(z)))
        right.plot(z[:, k], total, color="#12395b")
        for ax, label in ((left, "Item information"), (right, "Test information")):
            tidy(ax).set(xlabel=text(structure.factors[k], 40), ylabel=label, xlim=sweep.spans[k])
            # A scale that vanishes at one end would otherwise flatten everything else.
            if total.max() > 300 * np.median(total) > 0:
                ax.set(yscale="log", ylim=(np.median(total) / 100, 2 * total.max()))
            else:
                ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    sweep.annotate(figure)
    return figure


def _is_costly(fit: "Fit", i: int) -> bool:
    """Whether an item's information takes quantiles, and is smooth enough to interpolate."""
    return not (fit.structure.items[i].categories or fit.structure.curved_factors)


def _information(fit: "Fit", k: int, z: Floats, x: Floats, stride: int, i: int) -> Floats:
    if stride > 1 and _is_costly(fit, i):
        found = item_information(fit.structure, fit.values, i, k, z[::stride], x[:, ::stride])
        logs = np.log(found + 1e-300)
        # A cubic's error is at most about this share of the fourth differences.
        if 3 / 128 * np.abs(np.diff(logs, 4)).max() < _CURVE_ERROR:
            return np.exp(CubicSpline(z[::stride, k], logs)(z[:, k]))
    return item_information(fit.structure, fit.values, i, k, z, x)
