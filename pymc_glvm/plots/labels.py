"""Many short texts as one artist. Matplotlib would measure and hint each of their letters anew."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D, Bbox

from pymc_glvm.arrays import Floats

_MANY_LETTERS = 1000
"""From this many on, an image gets the letters' plain outlines, which are far quicker to draw."""
_SHARES = {"left": 0.0, "center": 0.5, "right": 1.0}


class Labels(Artist):
    """Each is an `(x, y, string, colour)`, centred vertically. Vector files hold them as text all
    the same. `backed` puts each on white."""

    zorder = 3

    def __init__(
        self,
        entries: Sequence[tuple[float, float, str, str]],
        size: float,
        align: Literal["left", "center", "right"] = "center",
        backed: bool = False,
    ) -> None:
        super().__init__()
        self.entries, self.font, self.backed = entries, FontProperties(size=size), backed
        self._share, self._outlines = _SHARES[align], _Outlines(self.font)
        self.set_in_layout(False)

    def _boxes(self, renderer: Any) -> tuple[Floats, Floats, float, list[bool]]:
        """In pixels: the lower left corners, widths and height. And which are drawn in outline."""
        strings = [entry[2] for entry in self.entries]
        is_quick = isinstance(renderer, RendererAgg) and sum(map(len, strings)) >= _MANY_LETTERS
        outlined = [is_quick and self._outlines.covers(string) for string in strings]

        @cache
        def measure(string: str) -> tuple[float, ...]:
            return tuple(renderer.get_text_width_height_descent(string, self.font, False))

        def width(string: str, is_outlined: bool) -> float:
            if is_outlined:
                return self._outlines.of(string)[1] * renderer.points_to_pixels(1)
            return measure(string.translate(_ZEROS))[0]

        widths, height = np.array(list(map(width, strings, outlined, strict=True))), measure("0")[1]
        corners = self.get_transform().transform([entry[:2] for entry in self.entries])
        corners[:, 0] -= self._share * widths
        corners[:, 1] -= height / 2
        return corners, widths, height, outlined

    def get_window_extent(self, renderer: Any = None) -> Bbox:
        if not self.entries:
            return Bbox.null()
        corners, widths, height, _ = self._boxes(renderer or RendererAgg(1, 1, self.figure.dpi))
        left, base = corners.T
        return Bbox.from_extents(left.min(), base.min(), (left + widths).max(), base.max() + height)

    def draw(self, renderer: Any) -> None:
        if not self.get_visible() or not self.entries:
            return
        corners, widths, height, outlined = self._boxes(renderer)
        gc, pad = renderer.new_gc(), renderer.points_to_pixels(1)
        gc.set_linewidth(0)
        if self.get_clip_on():
            gc.set_clip_rectangle(self.get_clip_box())
        for (left, base), width, (*_, string, colour), is_outlined in zip(
            corners, widths, self.entries, outlined, strict=True
        ):
            if self.backed:
                box = Affine2D().scale(width + 2 * pad, height + 2 * pad)
                box.translate(left - pad, base - pad)
                renderer.draw_path(gc, Path.unit_rectangle(), box, (1, 1, 1, 1))
            if is_outlined:
                # A baseline between pixels would blur every letter.
                place = Affine2D().scale(pad).translate(left, round(base))
                gc.set_snap(False)
                renderer.draw_path(gc, self._outlines.of(string)[0], place, to_rgba(colour))
                gc.set_snap(None)
                continue
            if renderer.flipy():
                base = renderer.get_canvas_width_height()[1] - base
            gc.set_foreground(to_rgba(colour), isRGBA=True)
            renderer.draw_text(gc, left, base, string, self.font, 0)
        gc.restore()
        self.stale = False


class _Outlines:
    """Strings as paths in points, put together from letters that are each loaded once."""

    def __init__(self, font: FontProperties) -> None:
        # The font's path is not kept, since a figure that holds one cannot be unpickled.
        self._font, self._scale = font, font.get_size_in_points() / text_to_path.FONT_SCALE
        self._known = frozenset(map(chr, get_font(findfont(font)).get_charmap()))
        self._glyphs: dict[Any, Any] = {}
        self._strings: dict[str, tuple[Path, float]] = {}

    def covers(self, string: str) -> bool:
        """Whether it needs no other font."""
        return bool(string.strip()) and self._known.issuperset(string)

    def of(self, string: str) -> tuple[Path, float]:
        """The path and its width."""
        if string not in self._strings:
            font = get_font(findfont(self._font))
            font.clear()
            font.set_size(text_to_path.FONT_SCALE, text_to_path.DPI)
            placed = text_to_path.get_glyphs_with_font(font, string, self._glyphs)[0]
            shapes = [self._glyphs[name] for name, *_ in placed]
            vertices, codes = map(np.concatenate, zip(*shapes, strict=True))
            vertices += np.repeat([at[1:3] for at in placed], [len(c) for _, c in shapes], axis=0)
            vertices *= self._scale
            self._strings[string] = Path(vertices, codes), vertices[:, 0].max(initial=0)
        return self._strings[string]


_ZEROS = str.maketrans("123456789", "0" * 9)
"""Digits are equally wide, so few strings need measuring."""
