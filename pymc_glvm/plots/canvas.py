"""What all figures share: panels, colours, and users' names as plain text."""

import textwrap
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pymc_glvm.errors import ModelError
from pymc_glvm.plots.layout import CROWD, Panel, Sheet, settle
from pymc_glvm.progress import progress
from pymc_glvm.results.answers import find_items
from pymc_glvm.results.fit import Fit
from pymc_glvm.spec.structure import Structure

type Options = dict[str, Any] | None

GREY = "#8a8f98"
DEFAULT_PANELS, MOST_PANELS = 25, 40


def plot[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Make a public plot: it shows progress if it takes long, and is quick to render."""

    @wraps(draw)
    def drawn(*arguments: P.args, **options: P.kwargs) -> Figure:
        with progress("Plotting", delay=2):
            figure = draw(*arguments, **options)
            is_heat_map = bool(figure.axes[0].images)  # Which pins its own titles, further up.
            if len(figure.axes) >= CROWD and not is_heat_map:
                settle(figure.axes)
        return figure

    return drawn


def check_fit(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise ModelError(
            f"This plot takes one fit, from model.fit() or glvm.load, not a {type(fit).__name__}. "
            "Only plot_marginal takes a dict of fits; plot posterior draws with ArviZ."
        )


def text(name: object, width: int = 28, lines: int = 1) -> str:
    """A name that fits its place and that Matplotlib will not read as mathematics.

    A long one loses its middle, because the names in a battery often differ only at the end.
    """
    plain = " ".join(str(name).split())
    if len(plain) > (room := width * lines):
        plain = f"{plain[: room // 2]}…{plain[room // 2 + 1 - room :]}"
    rows = textwrap.wrap(plain, width)
    if len(rows) > lines:
        rows = [plain[at : at + width] for at in range(0, len(plain), width)]
    return "\n".join(rows).replace("$", r"\$")


def new_figure(size: tuple[float, float], options: Options) -> Figure:
    defaults: dict[str, Any] = {"figsize": size, "layout": "constrained", "FigureClass": Sheet}
    return plt.figure(**defaults | (options or {}))


def tidy(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(titles: Sequence[object], options: Options) -> tuple[Figure, list[Axes]]:
    """A titled panel for each name, wrapped into rows."""
    n = len(titles)
    columns = n if n <= 3 else 2 if n == 4 else 3 if n <= 9 else 4 if n <= 16 else 5
    rows = -(-n // columns)
    size = (5.5, 4.0) if n == 1 else (3.0 * columns + 0.5, 2.4 * rows + 0.8)
    figure = new_figure(size, options)
    grid = figure.add_gridspec(rows, columns)
    axes = [tidy(figure.add_subplot(grid[k], axes_class=Panel)) for k in range(n)]
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(text(title, 50 if n == 1 else 27, 2), fontsize="medium")
    return figure, axes


def item_panels(
    structure: Structure, items: Any, options: Options, among: list[int] | None = None
) -> tuple[Figure, dict[int, Axes]]:
    """A panel for each item that is named or, by default, for the first of those `among`."""
    chosen = among if items is None and among is not None else find_items(structure, items)
    if items is not None and len(chosen) > MOST_PANELS:
        raise ModelError(
            f"A figure takes at most {MOST_PANELS} items, not {len(chosen)}. Draw several."
        )
    shown = chosen[:DEFAULT_PANELS] if items is None else chosen
    figure, axes = panels([structure.items[i].name for i in shown], options)
    if len(shown) < len(chosen):
        note(figure, f"The first {len(shown)} of {len(chosen)} items; choose others with items=.")
    return figure, dict(zip(shown, axes, strict=True))


def note(figure: Figure, sentence: str) -> None:
    """Add a line of small print under the panels."""
    lines = f"{figure.get_supxlabel()}\n{sentence}".strip()
    figure.supxlabel(lines, fontsize="small", color="#555555")


def legend(figure: Figure, entries: Sequence[tuple[Any, str]]) -> None:
    """One legend above all panels, from pairs of an artist and its label."""
    artists, labels = zip(*entries, strict=True)
    fitting = int(figure.get_figwidth() / (0.085 * max(map(len, labels)) + 0.7))
    columns = max(1, min(len(labels), fitting))
    figure.legend(artists, labels, loc="outside upper center", ncols=columns, frameon=False)


def category_ticks(ax: Axes, categories: Sequence[Any]) -> None:
    """Label the places 0, 1, ... on the horizontal axis."""
    places = range(0, len(categories), 1 + len(categories) // 13)
    labels = [text(categories[k], 18) for k in places]
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, labels, **(slant if len(labels) * max(map(len, labels)) > 26 else {}))
