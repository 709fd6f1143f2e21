"""What all pictures need: axes, and users' data as arrays."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse
from matplotlib.axes import Axes

from .._backends import to_host
from .._data.labels import as_labels
from .._estimators.base import column_names
from .._types import Array


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    return ax or plt.subplots(figsize=size, layout="constrained")[1]


def size_in_points(ax: Axes) -> Array:
    return np.asarray(ax.bbox.size) * (72 / ax.figure.dpi)


def give_room(ax: Axes, left: float, right: float) -> None:
    """Narrows the axes by these pixels, as a colour bar does, unless the figure has a layout."""
    if ax.figure.figure.get_layout_engine() is None:
        x, y, width, height = ax.get_position(original=True).bounds
        left, right = np.minimum(np.divide((left, right), ax.figure.bbox.width), 0.6 * width)
        ax.set_position((x + left, y, width - left - right, height))
        ax.set_in_layout(True)


def host_array(values: Any) -> Array:
    return np.asarray(to_host(values))


def some_rows(X: Any, rows: slice) -> Any:
    """By position, in a container that a model takes as it takes X."""
    return (X.tocsr() if scipy.sparse.issparse(X) else getattr(X, "iloc", X))[rows]


def column_titles(model: Any) -> list[str]:
    return list(column_names(model) or (f"x{i}" for i in range(model.n_features_in_)))


def one_per_row(name: str, values: Any, rows: int) -> Array | None:
    """With NaN for each missing value."""
    if values is None:
        return None
    values = as_labels(values)
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"{name} needs one entry for each of the {rows} rows; got shape {values.shape}."
        )
    return np.ravel(values)
