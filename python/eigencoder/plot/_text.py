"""Users' text, shown as it is and cut to the room there is."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Formatter, MaxNLocator

from ._common import size_in_points

FONT_SIZE = "small"
_HINTING = 1.1  # by which drawn text may be wider than its outline
_INSET = 5  # points between the edge of the axes and a name inside them
_EVERY_NAME = 12  # columns, up to which each gets a tick
_FEWEST_LETTERS, _LETTER_WIDTH = 7, 0.6  # of a column's name; in font sizes


def font_points() -> float:
    return FontProperties(size=FONT_SIZE).get_size_in_points()


def literal(value: Any, room: float) -> str:
    """On one line of at most ``room`` points, less its middle if need be, and never mathematics."""
    whole = text = " ".join(str(value).splitlines())
    font, kept = FontProperties(size=FONT_SIZE), len(whole)
    # No letter is twice as wide as the font's size, and measuring takes long.
    while 2 * font_points() * len(text) > max(room, 0):
        width = _HINTING * text_to_path.get_text_width_height_descent(text, font, False)[0]
        if width <= room:
            break
        kept = min(kept - 1, ceil(kept * room / width))
        text = f"{whole[: kept - kept // 2]}…{whole[len(whole) - kept // 2 :]}" if kept > 0 else ""
    return text.replace("$", r"\$")


class _Names(Formatter):
    """Matplotlib asks it anew at each layout and drawing, so it follows the size of the axes."""

    def __init__(self, ax: Axes, names: Sequence[str]) -> None:
        self._ax, self._names = ax, names

    def __call__(self, x: float, pos: int | None = None) -> str:
        known = x == round(x) and 0 <= x < len(self._names)
        return literal(self._names[round(x)], self._room(round(x))) if known else ""

    def _room(self, place: int) -> float:
        raise NotImplementedError


class _ColumnNames(_Names):
    def _room(self, place: int) -> float:
        step = np.diff(self._ax.get_xticks()).min(initial=len(self._names))
        room = float(size_in_points(self._ax)[0] * step / np.ptp(self._ax.get_xlim()))
        # Stumps of all the names tell less than some of them in full.
        letters = min(max(map(len, self._names)), _FEWEST_LETTERS)
        every = max(1, ceil(_LETTER_WIDTH * font_points() * letters / room))
        return 0 if round(place / step) % every else room * every


class _BarNames(_Names):
    def _room(self, place: int) -> float:
        width, height = size_in_points(self._ax)
        every = ceil(1.1 * font_points() * np.ptp(self._ax.get_ylim()) / height)
        return 0 if (len(self._names) - 1 - place) % every else float(width - 2 * _INSET)


def name_columns(ax: Axes, names: Sequence[str]) -> None:
    """Along the x axis."""
    if len(names) <= _EVERY_NAME:
        ax.set_xticks(range(len(names)))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter(_ColumnNames(ax, names))
    ax.tick_params("x", labelsize=FONT_SIZE)


def name_bars(ax: Axes, names: Sequence[str]) -> None:
    """On the bars, where long names fit under any layout. The last is the most important."""
    ax.set_yticks(range(len(names)), names, horizontalalignment="left")
    ax.yaxis.set_major_formatter(_BarNames(ax, names))
    ax.tick_params("y", labelsize=FONT_SIZE, length=0, pad=-_INSET)
    ax.set_axisbelow(False)
