"""A scatter plot coloured by labels, with a key that stays short."""

from collections import Counter
from typing import Any

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .._types import Array
from ._common import give_room, size_in_points
from ._text import FONT_SIZE, font_points, literal

_FEW, _MOST_ENTRIES = 10, 20
_LINE = 1.3  # of a legend, in font sizes
_GREY = "0.75"


def _capacity(ax: Axes) -> int:
    """Of a legend that is no taller than the axes."""
    return int(np.clip(size_in_points(ax)[1] / (_LINE * font_points()), _FEW, _MOST_ENTRIES))


def _is_number(label: Any) -> bool:
    return isinstance(label, int | float | np.number)


def are_names(labels: Array) -> bool:
    """Whether these are many texts that tell rows apart, where colours would group nothing."""
    kinds = set(labels[labels == labels])
    many = len(kinds) > max(_MOST_ENTRIES, len(labels) / 2)
    return many and all(isinstance(kind, str) for kind in kinds)


def _colour_bar(ax: Axes, points: Array, values: Array, style: dict[str, Any]) -> None:
    dates = values.dtype.kind == "M"
    numbers = matplotlib.dates.date2num(values) if dates else values.astype(float)
    colours = plt.get_cmap().with_extremes(bad=_GREY)
    dots = ax.scatter(
        points[:, 0], points[:, 1], c=numbers, cmap=colours, plotnonfinite=True, **style
    )
    bar = ax.figure.colorbar(dots, ax=ax)
    if dates:
        bar.locator = matplotlib.dates.AutoDateLocator()
        bar.formatter = matplotlib.dates.ConciseDateFormatter(bar.locator)


def _legend(ax: Axes, handles: list[Any], titles: list[Any], size: float) -> None:
    legend = ax.legend(
        handles,
        ["entry"] * len(handles),  # Matplotlib may leave out one that starts with "_"
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        markerscale=(30 / size) ** 0.5,
        frameon=False,
        fontsize=FONT_SIZE,
        labelspacing=0.3,
        handlelength=1,
        handletextpad=0.3,
        borderaxespad=0,
    )
    for text, title in zip(legend.texts, titles, strict=True):
        text.set(text=literal(title, max(60, size_in_points(ax)[0] / 3)), usetex=False)
    give_room(ax, 0, legend.get_window_extent().width)


def scatter(ax: Axes, points: Array, labels: Array | None) -> None:
    """Many numbers or dates get a colour bar. Of many other labels, the rarer share one grey."""
    size = float(np.clip(size_in_points(ax).prod() / 12 / max(len(points), 150), 3, 25))
    style: dict[str, Any] = {"s": size, "linewidths": 0}
    if labels is None:
        ax.scatter(*points.T, **style)
        return
    known = labels == labels
    counts, room = Counter(labels[known]), _capacity(ax) - (not known.all())
    numeric = all(map(_is_number, counts))
    fractions = numeric and labels.dtype.kind == "f" and any(kind % 1 for kind in counts)
    if (numeric or labels.dtype.kind == "M") and len(counts) > (_FEW if fractions else room):
        _colour_bar(ax, points, labels, style)
        return
    shown = [kind for kind, _ in counts.most_common(room if len(counts) <= room else _FEW - 1)]
    shown.sort(key=None if numeric else str)
    palette = plt.get_cmap("tab10" if len(shown) <= _FEW else "tab20")
    # Grey is kept for the rest, as long as other colours last.
    colours = sorted(map(palette, range(palette.N)), key=lambda c: c[0] == c[1] == c[2])
    handles, titles, rest = [], list(shown), known.copy()
    for kind, colour in zip(shown, colours, strict=False):
        rest &= ~(own := labels == kind)
        handles.append(ax.scatter(*points[own].T, color=colour, **style))
    others = f"{len(counts) - len(shown)} others"
    for rows, title, marker in ((rest, others, "o"), (~known, "missing", "X")):
        if rows.any():
            handles.append(
                ax.scatter(*points[rows].T, color=_GREY, marker=marker, zorder=0.9, **style)
            )
            titles.append(title)
    _legend(ax, handles, titles, size)
