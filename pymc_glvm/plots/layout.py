"""Less measuring of text, which is where Matplotlib spends most of a figure's time.

Saving would go over a figure four times. Each time, every title, axis label and spine that places
itself works out the ticks again, and every text measures itself anew.
"""

from collections.abc import Sequence
from inspect import ismethod
from itertools import batched
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import AutoLocator
from matplotlib.transforms import Bbox, ScaledTranslation

from pymc_glvm.arrays import Floats

CROWD = 7
"""From this many panels on, a figure is worth `settle`."""


def _constrained(figure: Any) -> ConstrainedLayoutEngine | None:
    engine = figure.get_layout_engine()
    return engine if isinstance(engine, ConstrainedLayoutEngine) else None


class Sheet(Figure):
    """Saving first draws a figure on a muted renderer, to lay it out. This one is only laid out."""

    def draw(self, renderer: Any) -> None:
        is_muted = self.canvas.is_saving() and not ismethod(renderer.draw_text)
        if is_muted and (engine := _constrained(self)):
            engine.execute(self)
        else:
            super().draw(renderer)


class Panel(Axes):
    """The layout measures a panel, moves it and measures again. A settled one's ticks and labels
    stand out as far as before."""

    is_settled = False
    _margins: Floats | None = None

    def get_tightbbox(self, *arguments: Any, **options: Any) -> Bbox | None:
        if not (self.is_settled and options.get("for_layout_only") and _constrained(self.figure)):
            return super().get_tightbbox(*arguments, **options)
        if (margins := self._margins) is not None:
            self._margins = None
            return Bbox(self.bbox.get_points() + margins)
        if (box := super().get_tightbbox(*arguments, **options)) is not None:
            self._margins = box.get_points() - self.bbox.get_points()
        return box


class _FewTicks(AutoLocator):
    """The same ticks wherever the layout puts the panel, and none out of view to build in vain."""

    def __init__(self) -> None:
        super().__init__()
        self.set_params(nbins=4, min_n_ticks=3)

    def tick_values(self, vmin: float, vmax: float) -> Any:
        ticks, margin = np.asarray(super().tick_values(vmin, vmax)), 1e-10 * abs(vmax - vmin)
        return ticks[(ticks >= min(vmin, vmax) - margin) & (ticks <= max(vmin, vmax) + margin)]


def settle(axes: Sequence[Axes]) -> None:
    """Give finished panels few ticks, and titles and labels that stay in place.
    A label that the figure, or for `y` a row, has throughout is kept only along the edge.
    So are the tick labels of a row or column that then has one scale."""
    grid: Any = axes[0].get_gridspec()
    for ax in axes:
        if isinstance(ax, Panel):
            ax.is_settled = True
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(axis.get_major_locator(), AutoLocator):
                axis.set_major_locator(_FewTicks())
    if len({ax.get_xlabel() for ax in axes}) == 1:
        for column in range(grid.ncols):
            _along_edge([ax.xaxis for ax in axes[column :: grid.ncols]][::-1])
    for row in batched(axes, grid.ncols):
        if len({ax.get_ylabel() for ax in row}) == 1:
            _along_edge([ax.yaxis for ax in row])
    if engine := _constrained(axes[0].figure):  # No numbers may be left to part the panels.
        gaps = engine.get()
        engine.set(hspace=max(gaps["hspace"], 0.06), wspace=max(gaps["wspace"], 0.06))
    for ax in axes:
        pin_label(ax.xaxis)
        pin_label(ax.yaxis)
        if not ax.yaxis.get_major_formatter().get_offset():  # A title must dodge a "1e6".
            pin_title(ax)


def _along_edge(line: Sequence[XAxis | YAxis]) -> None:
    """Leave to the first axis what the others would repeat."""

    def scale(axis: XAxis | YAxis) -> tuple[Any, ...]:
        places = list(axis.get_majorticklocs())
        return *axis.get_view_interval(), *places, *axis.get_major_formatter().format_ticks(places)

    edge, is_shared = line[0].axes, len(set(map(scale, line))) == 1
    for axis in line[1:]:
        axis.set_label_text("")
        if is_shared:  # Or a change of limits would make the edge's numbers wrong for the rest.
            (axis.axes.sharex if isinstance(axis, XAxis) else axis.axes.sharey)(edge)
            axis.set_tick_params(label1On=False)


def reach(axis: XAxis | YAxis) -> float:
    """How many points an axis's ticks and their labels stand out."""
    boxes = [label.get_window_extent() for label in axis.get_majorticklabels()]
    pixels = max((box.height if isinstance(axis, XAxis) else box.width for box in boxes), default=0)
    tick: Any = axis.majorTicks[0]
    return pixels * 72 / axis.axes.figure.dpi + tick.get_pad() + tick.get_tick_padding()


def pin_label(axis: XAxis | YAxis) -> None:
    """Fix an axis's label beside the tick labels that it has now."""
    ax, inches = axis.axes, (reach(axis) + axis.labelpad) / 72
    x, y = (0, 1) if isinstance(axis, XAxis) else (1, 0)
    shift = ScaledTranslation(-x * inches, -y * inches, ax.figure.dpi_scale_trans)
    axis.set_label_coords(y / 2, x / 2, ax.transAxes + shift)
    ax.spines[:].set_in_layout(False)  # They lie within the tick labels.


def pin_title(ax: Axes, above: float = 0.0) -> None:
    """Fix the title, with room for `above` points under it."""
    # A panel's three titles share these settings, so an unused one can take them.
    unused: Any = "left" if rcParams["axes.titlelocation"] == "right" else "right"
    ax.set_title("", loc=unused, y=1, pad=rcParams["axes.titlepad"] + above)
