"""Rows as points in a plane."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from .._types import Array
from ..pca import PCA
from ._colours import are_names, scatter
from ._common import axes, column_titles, host_array, one_per_row
from ._labels import Labels

_MOST_NAMES = 500  # more than a page has room for
_ARROW_COLOUR = "darkred"


def _map(
    ax: Axes | None, points: Array, labels: Any, names: Any, tips: Array, titles: list[str]
) -> Axes:
    """With an arrow to each of the ``tips``."""
    labels, names = (
        one_per_row("labels", labels, len(points)),
        one_per_row("names", names, len(points)),
    )
    if labels is not None and are_names(labels):
        labels, names = None, labels if names is None else names
    ax = axes(ax, (6.4, 4.2) if names is None else (8, 6))
    scatter(ax, points, labels)
    if names is None and not titles:
        return ax
    arrow = {"arrowstyle": "->", "color": _ARROW_COLOUR, "shrinkA": 0, "shrinkB": 0}
    for tip in tips:
        ax.annotate("", tuple(tip), (0, 0), arrowprops=arrow, in_layout=False, zorder=2)
    ax.update_datalim([*tips, *tips * 0])
    ax.margins(0.1)
    texts = Labels(ax, points)
    texts.name_arrows(tips, titles, _ARROW_COLOUR)
    if names is not None:
        standard = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-30)
        order = np.argsort(-np.hypot(*standard.T), kind="stable")
        order = order[((names == names) & (names.astype(str) != ""))[order]][:_MOST_NAMES]
        texts.name_points(points[order], names[order])
    return ax


def code_map(
    model: Any, X: Any, labels: Any = None, *, names: Any = None, ax: Axes | None = None
) -> Axes:
    """The rows' codes in a plane. Longer codes are reduced to two numbers by PCA.

    ``labels`` and ``names`` are as in :func:`biplot`.
    """
    codes, title = host_array(model.transform(X)), "code"
    if codes.shape[1] < 2:
        raise ValueError("A map needs a code of at least two numbers.")
    if codes.shape[1] > 2:
        codes, title = host_array(PCA(2).fit_transform(codes)), "codes' component"
    ax = _map(ax, codes, labels, names, np.empty((0, 2)), [])
    ax.set(xlabel=f"{title} 1", ylabel=f"{title} 2")
    return ax


def _two_components(components: Any, count: int) -> list[int]:
    if count < 2:
        raise ValueError("A biplot needs at least two components.")
    pair = list(components) if np.iterable(components) else []
    valid = all(np.issubdtype(type(i), np.integer) and 0 <= i < count for i in pair)
    if not (valid and len(pair) == len(set(pair)) == 2):
        raise ValueError(
            f"components must be two different numbers from 0 to {count - 1}; got {components!r}."
        )
    return pair


def biplot(
    model: PCA,
    X: Any,
    labels: Any = None,
    *,
    components: tuple[int, int] = (0, 1),
    names: Any = None,
    arrows: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """The rows on two ``components``, counted from 0, with arrows for the strongest columns.

    ``labels`` colour the points, and ``names`` are written beside them; None leaves one out. Where
    room is short, the longer arrows and then the outer points keep their names.
    """
    check_is_fitted(model)
    if not hasattr(model, "explained_variance_"):
        raise TypeError(f"A biplot needs a PCA; got {type(model).__name__}. Use code_map.")
    pair = _two_components(components, len(model.components_))
    codes = host_array(model.transform(X))[:, pair]
    loadings = model.components_[pair].T * np.sqrt(model.explained_variance_[pair])
    strongest = np.argsort(-np.hypot(*loadings.T), kind="stable")[:arrows]
    # One factor for both axes keeps the directions. No arrow reaches past the points.
    reach, extent = np.abs(loadings).max(axis=0), np.abs(codes).max(axis=0)
    factor = 0.9 / (np.max(reach[extent > 0] / extent[extent > 0], initial=0) or 1)
    titles = column_titles(model)
    ax = _map(
        ax, codes, labels, names, factor * loadings[strongest], [titles[i] for i in strongest]
    )
    x, y = (f"component {i + 1} ({model.explained_variance_ratio_[i]:.0%})" for i in pair)
    ax.set(xlabel=x, ylabel=y)
    return ax
