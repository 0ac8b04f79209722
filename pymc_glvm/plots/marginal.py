"""The answers beside the distribution that fits imply for them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pymc_glvm.arrays import Floats
from pymc_glvm.errors import ModelError
from pymc_glvm.plots.canvas import Options, category_ticks, item_panels, legend, plot, text
from pymc_glvm.results.answers import find_items
from pymc_glvm.results.fit import Fit
from pymc_glvm.results.marginal import marginal_cdf

_BARS = "#c9ced6"
_MOST_BARS = 40


@plot
def plot_marginal(
    fits: Fit | Mapping[str, Fit],
    items: Any = None,
    *,
    kind: str = "hist",
    figure_kwargs: Options = None,
) -> Figure:
    """Each item's histogram, or with `kind="ecdf"` its empirical CDF, against the marginal
    distribution under one fit or a dict of named fits to the same answers."""
    named = dict(fits) if isinstance(fits, Mapping) else {"model": fits}
    if not named or not all(isinstance(fit, Fit) for fit in named.values()):
        raise ModelError("plot_marginal takes a fit, or a dict such as {'normal': fit, ...}.")
    if kind not in ("hist", "ecdf"):
        raise ModelError(f"kind must be 'hist' or 'ecdf', not {kind!r}.")
    first = next(iter(named.values()))
    first.require_data("plot the answers")
    places = {i: _places(named, i) for i in find_items(first.structure, items)}
    figure, axes = item_panels(first.structure, items, figure_kwargs)
    for i, ax in axes.items():
        item, (y, weights) = first.structure.items[i], _answers(first, i)

        def cdfs(points: Floats, i: int = i) -> list[Floats]:
            return [marginal_cdf(fit, j, points) for fit, j in places[i]]

        if item.categories is not None:
            category_ticks(ax, item.categories)
        elif item.family.support.discrete:
            ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        draw = _ecdf if kind == "ecdf" else _bars if item.family.support.discrete else _histogram
        observed = draw(ax, item.family.support, y, weights / weights.sum(), cdfs)
    labels = ["observed", *(text(name) for name in named)]
    legend(figure, list(zip([observed, *ax.lines[-len(named) :]], labels, strict=True)))
    return figure


def _places(fits: dict[str, Fit], i: int) -> list[tuple[Fit, int]]:
    """Each fit with its position for the first one's item."""
    first = next(iter(fits.values()))
    item, found = first.structure.items[i], []
    for name, fit in fits.items():
        (j,) = [i] if fit is first else find_items(fit.structure, [item.column])
        if fit.structure.items[j].categories != item.categories:
            raise ModelError(
                f"{name!r} gives item {item.name!r} other categories than the first fit does. "
                "Draw them in separate figures."
            )
        if fit is not first and not np.array_equal(_tally(fit, j), _tally(first, i)):
            raise ModelError(
                f"{name!r} was fitted to other answers to {item.name!r} than the first fit, whose "
                "answers the figure shows. Draw them in separate figures."
            )
        found.append((fit, j))
    return found


def _answers(fit: Fit, i: int) -> tuple[Floats, Floats]:
    """An item's answers that count, and their weights."""
    data = fit.require_data("plot the answers")
    rows, y = data.y.of_item(i)
    weights = data.weights[rows]
    return (y, weights) if weights.all() else (y[weights > 0], weights[weights > 0])


def _tally(fit: Fit, i: int) -> Floats:
    """An item's distinct answers, over the number of respondents who gave each."""
    y, weights = _answers(fit, i)
    distinct, place = np.unique(y, return_inverse=True)
    counts = weights if fit.structure.weighting.kind == "frequency" else None
    return np.array([distinct, np.bincount(place, counts)])


def _ecdf(ax: Axes, support: Any, y: Floats, weights: Floats, cdfs: Any) -> Any:
    distinct, place = np.unique(y, return_inverse=True)
    steps = np.append(0, np.cumsum(np.bincount(place, weights)))
    (line,) = ax.step(np.append(distinct[0], distinct), steps, where="post", color=_BARS, lw=3.5)
    even = np.linspace(y.min(), y.max(), 50)
    points = np.unique([*even, *np.quantile(y, np.linspace(0, 1, 30))])
    if support.discrete:
        points = np.unique(np.round(points))
    points = np.unique([*points, *(a - 1e-9 for a in support.atoms)])
    style = "steps-post" if support.discrete else "default"
    for k, cdf in enumerate(cdfs(points)):
        ax.plot(points, cdf, color=f"C{k}", drawstyle=style, linewidth=1.3)
    ax.set(ylabel="Cumulative share", ylim=(-0.02, 1.02))
    return line


def _bars(ax: Axes, support: Any, y: Floats, weights: Floats, cdfs: Any) -> Any:
    width = 1 + np.ptp(y) // _MOST_BARS
    edges = np.arange(y.min() - 0.5, y.max() + width, width)
    centres = edges[:-1] + width / 2
    across = centres[:, None] + 0.425 * width * np.array([-1, -1, 1, 1])
    shares = np.bincount(((y - edges[0]) / width).astype(int), weights, len(centres))
    up = np.outer(shares, [0, 1, 1, 0])
    bars = PolyCollection(list(np.dstack([across, up])), facecolor=_BARS, linewidth=0)
    bars.sticky_edges.y.append(0)
    ax.add_collection(bars)
    for k, cdf in enumerate(cdfs(edges)):
        ax.plot(centres, np.diff(cdf), "o-", color=f"C{k}", markersize=3.5, linewidth=0.8)
    ax.set_ylabel("Share")
    return bars


def _histogram(ax: Axes, support: Any, y: Floats, weights: Floats, cdfs: Any) -> Any:
    """The model is averaged over the same bins, so atoms and unbounded densities compare fairly."""
    n_bins = int(np.clip(np.sqrt(len(y)), 8, _MOST_BARS))
    edges = np.linspace(y.min(), y.max(), n_bins + 1)
    distinct, counts = np.unique(y, return_counts=True)
    if len(heaps := distinct[counts > max(5, len(y) / 200)]) > 4:
        # Rounded answers would beat against bins that are not a multiple of their step.
        step = np.median(np.diff(heaps))
        width = step * np.ceil(np.ptp(y) / n_bins / step)
        first = heaps[len(heaps) // 2] - step / 2
        inner = np.arange(first - width * ((first - y.min()) // width), y.max(), width)
        inner = inner[np.minimum(inner - y.min(), y.max() - inner) > step / 4]
        edges = np.array([y.min(), *inner, y.max()])
    heights = np.histogram(y, edges, weights=weights)[0] / np.diff(edges)
    bars = ax.stairs(heights, edges, fill=True, color=_BARS)
    # A bin holds its left edge, and the last one both.
    points = np.append(edges[:-1] - 1e-9 * np.ptp(y), edges[-1])
    for k, cdf in enumerate(cdfs(points)):
        ax.plot((edges[1:] + edges[:-1]) / 2, np.diff(cdf) / np.diff(edges), color=f"C{k}")
    ax.set_ylabel("Density")
    return bars
