"""Text beside points, inside the axes and apart."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation
from matplotlib.transforms import IdentityTransform

from .._types import Array
from ._text import FONT_SIZE, literal

# Lengths are in points.
_GAPS = np.array([2.5, 7, 13, 21, 32, 46, 64])  # between a point and its text
_FARTHEST_NAME = 33  # an arrow's may lie further off
_NEEDS_A_LINE = 6
_PADDING = np.array([1.5, 0.5])
_WIDEST = 150  # but in large axes, a third of them
_COST_OF_HIDING = 8  # a point, as a distance
_COST_OF_TURNING = 4  # from an arrow's direction by a right angle
_MOST_OBSTACLES = 1000
_SHAFT = np.linspace(0.1, 1, 19)
_ANGLES = np.arange(16) * np.pi / 8
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def _meets(centres: Array, half: Array, others: Array, other_halves: Any) -> Array:
    """Which boxes around ``centres`` overlap which of the others."""
    distances = np.abs(centres.T[:, :, None] - others.T[:, None])
    reach = (half + other_halves).T
    return np.asarray((distances[0] < reach[0]) & (distances[1] < reach[1]))


def _places_around(anchor: Array, half: Array, corners: Array) -> tuple[Array, Array]:
    """The centres of boxes around a point, within the corners, and where each is nearest to it."""
    sides = half * (2 * _DIRECTIONS).clip(-1, 1)
    centres = (anchor + sides + _GAPS[:, None, None] * _DIRECTIONS).reshape(-1, 2)
    centres = centres.clip(corners[0] + half, corners[1] - half)
    return centres, anchor.clip(centres - half, centres + half)


class Labels(Artist):
    """Places its texts at each drawing, when the size of the axes is known at last.

    Those added first choose first. One that finds no room is hidden until the next drawing.
    """

    zorder = 2.5  # before the texts, which the axes draw

    def __init__(self, ax: Axes, points: Array) -> None:
        super().__init__()
        self._ax, self._obstacles = ax, points[:: len(points) // _MOST_OBSTACLES + 1]
        self._texts: list[tuple[Annotation, Any, bool]] = []
        self.set_in_layout(False)
        ax.add_artist(self)

    def name_arrows(self, tips: Array, names: Iterable[Any], colour: str) -> None:
        shafts = (_SHAFT[:, None, None] * tips).reshape(-1, 2)
        self._obstacles = np.concatenate([self._obstacles, shafts])
        for tip, name in zip(tips, names, strict=True):
            self._add(tip, name, True, color=colour, fontsize=FONT_SIZE)

    def name_points(self, points: Array, names: Iterable[Any]) -> None:
        for point, name in zip(points, names, strict=True):
            self._add(point, name, False, fontsize="x-small")

    def _add(self, point: Array, name: Any, is_arrow: bool, **style: Any) -> None:
        style |= {"ha": "center", "va": "center", "in_layout": False, "usetex": False}
        style["bbox"] = {"facecolor": self._ax.get_facecolor(), "alpha": 0.6, "lw": 0, "pad": 0}
        text = self._ax.annotate(
            literal(name, np.inf),
            tuple(point),
            (0, 0),
            textcoords="offset points",
            annotation_clip=False,
            **style,
        )
        self._texts.append((text, name, is_arrow))

    def draw(self, renderer: RendererBase) -> None:
        unit, to_pixels = self._ax.figure.dpi / 72, self._ax.transData.transform
        corners = self._ax.bbox.get_points() / unit + [[1], [-1]]
        obstacles, origin = to_pixels(self._obstacles) / unit, to_pixels((0, 0)) / unit
        taken, halves, lines, colours = np.empty((0, 2)), np.empty((0, 2)), [], []
        width = corners[1, 0] - corners[0, 0]
        room = min(max(_WIDEST, width / 3), 0.8 * width)
        for text, name, is_arrow in self._texts:
            if text.axes is None:
                continue  # removed by the user
            text.set(visible=True, text=literal(name, room))
            anchor = to_pixels(text.xy) / unit
            half = np.asarray(text.get_window_extent(renderer).size) / unit / 2 + _PADDING
            centres, nearest = _places_around(anchor, half, corners)
            gaps = np.hypot(*(nearest - anchor).T)
            free = (gaps > 1) & (is_arrow | (gaps < _FARTHEST_NAME))
            free &= ~_meets(centres, half, taken, halves).any(axis=1)
            in_view = (np.abs(anchor - anchor.clip(*corners)) <= 1).all()
            if not (in_view and free.any() and (2 * half <= corners[1] - corners[0]).all()):
                text.set_visible(False)
                continue
            # A crowd costs little more than a few points, or it would drive a text far off.
            costs = gaps + _COST_OF_HIDING * np.sqrt(
                _meets(centres, half, obstacles, 1).sum(axis=1)
            )
            if is_arrow:
                turns = np.arctan2(*(centres - anchor).T) - np.arctan2(*(anchor - origin))
                costs -= _COST_OF_TURNING * np.cos(turns)
            best = np.where(free, costs, np.inf).argmin()
            text.xyann = tuple(centres[best] - anchor)
            taken, halves = np.vstack([taken, centres[best]]), np.vstack([halves, half])
            if gaps[best] > _NEEDS_A_LINE:
                lines.append(unit * np.array([anchor, nearest[best]]))
                colours.append(text.get_color())
        leaders = LineCollection(
            lines, colors=colours, linewidths=0.5, alpha=0.5, transform=IdentityTransform()
        )
        leaders.set_figure(self._ax.figure)
        leaders.draw(renderer)
