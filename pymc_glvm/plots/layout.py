"""Less measuring of text, which is where Matplotlib spends most of a figure's time.

Saving goes over a figure four times. Each time, every title, axis label and spine that places
itself works out the ticks again, and every text measures itself anew.
"""

from collections.abc import Sequence
from itertools import batched
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.ticker import AutoLocator
from matplotlib.transforms import ScaledTranslation

CROWD = 7
"""From this many panels on, a figure is worth `settle`."""


def settle(axes: Sequence[Axes]) -> None:
    """Give finished panels few ticks, and titles and labels that stay in place.
    A label that the figure, or for `y` a row, has throughout is kept only along the edge."""
    grid: Any = axes[0].get_gridspec()
    if len({ax.get_xlabel() for ax in axes}) == 1:
        for ax in axes[: -grid.ncols]:
            ax.set_xlabel("")
    for row in batched(axes, grid.ncols):
        if len({ax.get_ylabel() for ax in row}) == 1:
            for ax in row[1:]:
                ax.set_ylabel("")
    for ax in axes:
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(locator := axis.get_major_locator(), AutoLocator):
                # Unlike "auto", a number gives the same ticks wherever the layout puts the panel.
                locator.set_params(nbins=4, min_n_ticks=3)
            pin_label(axis)
        if not ax.yaxis.get_major_formatter().get_offset():  # A title must dodge a "1e6".
            pin_title(ax)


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
