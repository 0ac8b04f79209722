"""Which items depend on which factors."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.transforms import ScaledTranslation

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import ModelError
from pymc_glvm.plots.canvas import GREY, Options, check_fit, legend, new_figure, note, plot, text
from pymc_glvm.plots.labels import Labels
from pymc_glvm.plots.layout import pin_label, pin_title, reach
from pymc_glvm.results.answers import find_items
from pymc_glvm.results.predictions import item_index

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

MOST_ROWS = 300
_MOST_TEXTS = 60
_ROLES = {"mu": "location", "sigma": "scale"}
_STYLES: dict[str, tuple[str, Any]] = {"mu": ("#12395b", "-"), "sigma": ("#d9730d", "--")}
_SHAPE_STYLES: list[tuple[str, Any]] = [
    ("#1a936f", ":"),
    ("#9c3587", "-."),
    ("#b3261e", (0, (5, 1, 1, 1, 1, 1))),
    ("#7a6a00", (0, (1, 3))),
    ("#0b8bb5", (0, (9, 2))),
    ("#555555", (0, (3, 4))),
]
_SEVERAL = "~"


def _rows(fit: "Fit", items: Any) -> list[int]:
    if len(chosen := find_items(fit.structure, items)) > MOST_ROWS:
        raise ModelError(
            f"A figure takes at most {MOST_ROWS} items, not {len(chosen)}. Choose some with items=."
        )
    return chosen


@plot
def plot_loadings(
    fit: "Fit",
    items: Any = None,
    param: str | None = None,
    *,
    standardized: bool = False,
    figure_kwargs: Options = None,
) -> Figure:
    """A heat map of items by factors for one parameter, or for each that has loadings.

    `standardized` applies to `mu`. A cell is blank where the model has no loading.
    """
    check_fit(fit)
    structure, chosen = fit.structure, _rows(fit, items)
    kinds = dict.fromkeys(name for i in chosen for name in structure.items[i].predictors)
    loaded = [name for name in kinds if (structure.loading_positions(name)[chosen] >= 0).any()]
    params = (loaded or ["mu"]) if param is None else [param]
    index = item_index(structure, chosen)
    tables = [fit.loadings(p, standardized and p == "mu").reindex(index) for p in params]
    labels = [text(name, 40) for name in index]
    factors = [text(name, 16, 2) for name in structure.factors]
    upright = max(map(len, structure.factors)) > 7
    width = 0.075 * max(map(len, labels)) + len(params) * max(0.65 * len(factors) + 0.2, 1.4) + 0.4
    height = len(chosen) * (0.3 if len(chosen) <= 25 else 0.18) + (2.0 if upright else 0.8)
    figure = new_figure((max(width, 3), max(height, 2.2)), figure_kwargs)
    axes = figure.subplots(1, len(params), sharey=True, squeeze=False)[0]
    for ax, name, table in zip(axes, params, tables, strict=True):
        cells = np.where(structure.loading_positions(name)[chosen] >= 0, table, np.nan)
        limit = np.nanmax(np.abs(cells), initial=0.25)
        ax.imshow(cells, "RdBu", vmin=-limit, vmax=limit, aspect="auto")
        numbers = [
            (column, row, _number(value), "white" if abs(value) > 0.6 * limit else "black")
            for (row, column), value in np.ndenumerate(cells)
            if np.isfinite(value)
        ]
        ax.add_artist(Labels(numbers, 8))
        ax.tick_params(length=0, labeltop=True, labelbottom=False)
        ax.set_xticks(range(len(factors)), factors, rotation=90 * upright, ma="left", size=9)
        ax.spines[:].set_color("#d5d8dd")
        ax.set_title(text(name) + (" (std.)" if standardized and name == "mu" else ""))
        pin_title(ax, reach(ax.xaxis))
        ax.yaxis.set_visible(ax is axes[0])
    if names := _as_one_artist(labels, 0, range(len(labels)), "right"):
        gap = ScaledTranslation(-rcParams["ytick.major.pad"] / 72, 0, figure.dpi_scale_trans)
        names.set(transform=axes[0].get_yaxis_transform() + gap, in_layout=True, clip_on=False)
        axes[0].add_artist(names)
        axes[0].set_yticks([])
    else:
        axes[0].set_yticks(range(len(labels)), labels, size=9)
        pin_label(axes[0].yaxis)
    return figure


def _as_one_artist(labels: list[str], x: float, rows: Iterable[float], align: Any) -> Labels | None:
    """The items' names, if they are too many for Matplotlib's own texts to be quick."""
    if len(labels) <= _MOST_TEXTS:
        return None
    plain = (label.replace(r"\$", "$") for label in labels)
    colour = rcParams["text.color"]
    return Labels([(x, y, s, colour) for y, s in zip(rows, plain, strict=True)], 9, align)


def _number(value: float) -> str:
    return f"{value:z.2f}" if abs(value) < 100 else f"{value:.3g}"


@plot
def plot_paths(
    fit: "Fit", items: Any = None, *, threshold: float = 0.0, figure_kwargs: Options = None
) -> Figure:
    """A path diagram. Solid arrows lead to an item's location, dashed ones to its scale, and
    each shape parameter has a style of its own. Arcs join correlated factors.

    Arrows are wider for larger coefficients, and left out up to `threshold`. Covariates are not
    drawn; an arrow that stands for several terms, such as a spline, is marked with a tilde.
    """
    check_fit(fit)
    structure, chosen = fit.structure, _rows(fit, items)
    paths = _paths(fit, chosen, threshold)
    shapes = sorted({name for own in paths.values() for name, *_ in own} - _STYLES.keys())
    styles = _STYLES | dict(zip(shapes, cycle(_SHAPE_STYLES)))
    if items is None:  # Items that share a main factor sit together, so that few arrows cross.
        loadings = np.abs(structure.loadings(fit.values))
        chosen.sort(key=lambda i: loadings[i].argmax())
    most = max((len(own) for own in paths.values()), default=1)
    least = 1.3 if len(chosen) <= _MOST_TEXTS else 1.0
    sizes = 0.15 * np.clip([len(paths[i]) for i in chosen], least, 4) + 0.06
    height = max(sizes.sum(), 0.8 * structure.n_factors, 2.0)
    rows = dict(zip(chosen, height * (1 - (sizes.cumsum() - sizes / 2) / sizes.sum()), strict=True))
    levels = height * (1 - (np.arange(structure.n_factors) + 0.5) / structure.n_factors)
    labels = {i: text(structure.items[i].name, 40) for i in chosen}
    width = 7.2 + 0.08 * max(map(len, labels.values()))
    figure_width = width - (1.1 if structure.n_factors == 1 else 0)  # No room for arcs.
    figure = new_figure((figure_width, height + 0.6), figure_kwargs)
    ax = figure.add_subplot()
    ax.set(xlim=(width - figure_width, width), ylim=(0, height))
    ax.set_axis_off()

    boxes, right = [], width - 0.05
    for row, size in zip(rows.values(), sizes - 0.05, strict=True):
        low, high = row - size / 2, row + size / 2
        boxes.append([(6.8, low), (right, low), (right, high), (6.8, high)])
    if names := _as_one_artist(list(labels.values()), 6.88, rows.values(), "left"):
        ax.add_artist(names)
    else:
        for row, label in zip(rows.values(), labels.values(), strict=True):
            ax.text(6.88, row, label, va="center_baseline", size=9, clip_on=True, in_layout=False)
    ax.add_collection(PolyCollection(boxes, facecolor="#f4f5f7", edgecolor=GREY, snap=True))
    oval = {
        "boxstyle": "round,pad=0.6,rounding_size=1.1",
        "facecolor": "#e3edf7",
        "edgecolor": GREY,
    }
    for name, level in zip(structure.factors, levels, strict=True):
        ax.text(2.9, level, text(name, 16, 2), ha="right", va="center", ma="center", bbox=oval)
    _correlations(ax, fit, levels)

    arrows, numbers = defaultdict(list), []
    for i, own in paths.items():
        for place, (name, k, size, label) in enumerate(own):
            end = rows[i] + ((len(own) - 1) / 2 - place) * min(0.15, 0.6 / len(own))
            arrows[name].append((levels[k], end, size))
            if len(own) <= 4:
                numbers.append((6.3, end, label, styles[name][0]))
    for name, found in arrows.items():
        _arrows(ax, np.array(found), *styles[name])
    ax.add_artist(Labels(numbers, 7.5, backed=True))
    if most > 4:
        note(figure, "Crowded arrows have no numbers; threshold= leaves out the weak ones.")
    if any(path[3] == _SEVERAL for own in paths.values() if len(own) <= 4 for path in own):
        note(figure, f"{_SEVERAL} marks a curve or an interaction, which has no single slope.")
    if entries := [
        (Line2D([], [], color=colour, linestyle=line), _ROLES.get(name, f"shape ({text(name)})"))
        for name, (colour, line) in styles.items()
        if name in arrows
    ]:
        legend(figure, entries)
    return figure


def _arrows(ax: Axes, arrows: Floats, colour: str, line: Any) -> None:
    """One parameter's arrows, from rows of the two ends' heights and the size."""
    lines = [[(3.02, start), (5.9, end), (6.7, end)] for start, end, _ in arrows]
    widths = 0.4 + 1.3 * arrows[:, 2] / arrows[:, 2].max()
    ax.add_collection(LineCollection(lines, color=colour, linestyle=line, linewidths=widths))
    ax.plot(np.full(len(arrows), 6.75), arrows[:, 1], ">", color=colour, markersize=4)


def _paths(
    fit: "Fit", chosen: list[int], threshold: float
) -> dict[int, list[tuple[str, int, float, str]]]:
    """By item: the parameter, factor, size and label of each arrow."""
    structure, paths = fit.structure, defaultdict(list)
    for i in chosen:
        item = structure.items[i]
        for k in item.factors:
            for name, terms in item.predictors.items():
                pairs = zip(terms, fit.values[structure.positions(i, name)], strict=True)
                own = [(term, value) for term, value in pairs if k in term.factors and value != 0]
                if (size := max((abs(value) for _, value in own), default=0)) > threshold:
                    is_plain = len(own) == 1 and own[0][0].loading is not None
                    paths[i].append((name, k, size, _number(own[0][1]) if is_plain else _SEVERAL))
    return paths


def _correlations(ax: Axes, fit: "Fit", levels: Any) -> None:
    corr = fit.structure.correlation(fit.values)
    pairs = np.argwhere(np.triu(np.abs(corr), 1) > 1e-9)
    for j, k in pairs:
        bulge = 0.3 + 0.8 * (k - j) / (len(corr) - 1)
        left = 2.78 - 0.085 * min(max(map(len, fit.structure.factors)), 16)
        arc = FancyArrowPatch(
            (left, levels[j]),
            (left, levels[k]),
            connectionstyle=f"arc3,rad={2 * bulge / (levels[j] - levels[k])}",
            arrowstyle="<|-|>",
            mutation_scale=8,
            color=GREY,
            linewidth=0.3 + 1.5 * abs(corr[j, k]),
        )
        ax.add_patch(arc)
        if len(pairs) <= 15:
            plain = {"facecolor": "white", "linewidth": 0, "pad": 1}
            middle = (levels[j] + levels[k]) / 2
            ax.text(left - bulge, middle, _number(corr[j, k]), ha="center", size=8, bbox=plain)
