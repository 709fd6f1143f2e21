"""Rows and weights, as images if they are pictures and else as curves."""

from collections.abc import Iterator
from math import isqrt, prod
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator
from sklearn.utils.validation import check_is_fitted

from .._data.inputs import as_matrix, take_rows
from .._data.pictures import grid_evidence, grid_widths
from .._data.shapes import flat_rows, row_shape
from .._estimators.base import column_names
from .._types import Array
from ._common import axes, give_room, some_rows
from ._pictures import denoising
from ._text import FONT_SIZE, name_columns

_ENOUGH_ROWS, _SAMPLE_ROWS = 30, 256  # to tell pictures by, without the model's weights
_LONGEST_ASPECT = 2  # of a picture whose shape is guessed
_UNLIKE_SIZES = 20  # the ratio of two columns' sizes from which they cannot share an axis
_CURVES: dict[str, dict[str, Any]] = {
    "original": {"color": "0.2", "linewidth": 1.2},
    "noisy": {"color": "C0", "linewidth": 0.6, "alpha": 0.6, "zorder": 1.9},
    "reconstructed": {"color": "C1", "linewidth": 1.2, "linestyle": "--"},
}


def _weights(model: Any) -> Array:
    """A row for each unit of the first layer, or for each component."""
    if hasattr(model, "coefs_"):
        return np.asarray(model.coefs_[0].T)
    return np.asarray(getattr(model, "components_", np.empty((0, 0))))


def _window(model: Any) -> Any:
    """Of the first layer, if that is a convolution."""
    return model.__eigencoder_state__().stack.layers[0].window if hasattr(model, "coefs_") else None


def _known_grid(model: Any) -> tuple[int, int, int] | None:
    """Height, width and channels, if the fit was told them."""
    if window := _window(model):
        return window.fine
    shape = model.__eigencoder_state__().row_shape if hasattr(model, "coefs_") else None
    return (shape[0], shape[1], prod(shape[2:])) if shape else None


def _one_channel(rows: Array, channels: int) -> Array:
    return rows.reshape(len(rows), -1, channels).mean(axis=2)


def _patterns(model: Any) -> Iterator[Array]:
    """Rows that a model keeps, and that have the layout of its data."""
    weights, mean = _weights(model), getattr(model, "mean_", None)
    if hasattr(model, "coefs_"):
        mean = model.__eigencoder_state__().space.scaling.shift
    elif hasattr(model, "explained_variance_"):
        weights = weights * np.sqrt(model.explained_variance_)[:, None]
    if weights.shape[1] != model.n_features_in_:
        return
    yield weights[:_SAMPLE_ROWS]
    if hasattr(model, "coefs_") and model.coefs_[-1].shape[1] == model.n_features_in_:
        yield model.coefs_[-1][:_SAMPLE_ROWS]
    if mean is not None:
        yield mean[None]


def _shape(
    model: Any, given: tuple[int, ...] | None, sample: Array | None = None
) -> tuple[int, ...]:
    """Of one row: (height, width) for a picture, or (length,) for a curve."""
    cols = model.n_features_in_
    if given is not None:
        if np.shape(given) not in ((1,), (2,)) or prod(given) != cols or min(given) < 1:
            raise ValueError(
                f"image_shape={given} does not fit {cols} columns. Pass (height, width) for "
                f"images, or ({cols},) for curves."
            )
        return tuple(given)
    widths = np.array(grid_widths(cols), int)
    usual = np.maximum(widths**2, (cols // widths) ** 2) <= _LONGEST_ASPECT * cols
    if not usual.any():
        return (cols,)
    # With their mirror images, rows keep their pattern when the columns are centred.
    patterns = (rows - rows.mean(axis=1, keepdims=True) for rows in _patterns(model))
    mirrored = (np.concatenate([rows, -rows]) for rows in patterns)
    witnesses = [sample] if sample is not None and len(sample) >= _ENOUGH_ROWS else mirrored
    evidence = np.max([np.full(len(widths), -1), *map(grid_evidence, witnesses)], axis=0)[usual]
    pixels = hasattr(model, "coefs_") and model.__eigencoder_state__().space.pixels
    width = int(widths[usual][evidence.argmax()])
    return (cols // width, width) if pixels or evidence.max() > 0 else (cols,)


def _mosaic(images: Array, per_row: int, shape: tuple[int, ...]) -> Array:
    """Rows of images, parted by lines of NaN."""
    height, width = shape[0] + 1, shape[1] + 1
    canvas = np.full((-(-len(images) // per_row) * height - 1, per_row * width - 1), np.nan)
    for i, image in enumerate(images):
        top, left = i // per_row * height, i % per_row * width
        canvas[top : top + shape[0], left : left + shape[1]] = image.reshape(shape)
    return canvas


def _curve_axes(ax: Axes | None, model: Any, length: int) -> tuple[Axes, str]:
    """With the columns along x, and the marker for a curve on them."""
    ax = axes(ax)
    ax.set(xlabel="column", xlim=(-0.5, length - 0.5))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if (names := column_names(model)) and len(names) == length:
        name_columns(ax, names)
    return ax, "." if length < 30 else ""


def _unsigned(number: float, _: int) -> str:
    return f"{abs(number):.0f}"


def filters(
    model: Any,
    count: int | None = None,
    *,
    image_shape: tuple[int, ...] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The first layer's weights, or a linear model's components: 64 images, or 8 curves.

    They are images if the model's data were pictures. ``image_shape`` overrides that:
    ``(height, width)`` for images, or ``(length,)`` for curves. Several channels are averaged.
    """
    check_is_fitted(model)
    if not (weights := _weights(model)).size:
        raise TypeError(f"filters needs a network or a linear model; got {type(model).__name__}.")
    window, grid = _window(model), None if image_shape else _known_grid(model)
    if not window and weights.shape[1] != model.n_features_in_:
        raise ValueError(
            "filters needs a model with one input per column, but this one encodes text, "
            "categories, dates or gaps as further inputs. Use code_map."
        )
    if grid := (window.kernel_height, window.kernel_length, window.channels) if window else grid:
        weights, shape = _one_channel(weights, grid[2]), grid[grid[0] == 1 : 2]
    else:
        shape = _shape(model, image_shape)
    weights = weights[: count or (64 if len(shape) == 2 else 8)]
    weights = weights / np.maximum(np.abs(weights).max(axis=1, keepdims=True), 1e-30)
    if len(shape) == 2:
        ax, canvas = axes(ax, (5, 5)), _mosaic(weights, isqrt(len(weights) - 1) + 1, shape)
        ax.imshow(canvas, cmap="RdBu_r", vmin=-1, vmax=1)
        ax.set_axis_off()
        return ax
    (ax, marker), levels = _curve_axes(ax, model, shape[0]), -1 - np.arange(len(weights))
    ax.hlines(levels, *ax.get_xlim(), color="0.85", linewidth=0.8, zorder=1)
    ax.plot(0.45 * weights.T + levels, color="C0", marker=marker)
    ax.set(
        ylabel="unit" if hasattr(model, "coefs_") else "component", ylim=(levels[-1] - 0.6, -0.4)
    )
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(FuncFormatter(_unsigned))
    return ax


def _numbers(rows: Any) -> Array:
    try:
        return take_rows(as_matrix(flat_rows(rows, "X") if row_shape(rows) else rows), slice(None))
    except ValueError as error:
        raise ValueError(
            f"Only rows of numbers can be drawn as images or curves. {error}"
        ) from None


def _draw_images(ax: Axes | None, rows: dict[str, Array], shape: tuple[int, ...]) -> Axes:
    first = rows["original"]
    ax = axes(ax, (0.7 * len(first) + 1.4, 0.7 * len(rows) + 0.2))
    colours = plt.get_cmap("gray_r").with_extremes(bad="0.8")
    canvas = _mosaic(np.concatenate([*rows.values()]), len(first), shape)
    ax.imshow(canvas, cmap=colours, vmin=np.nanmin(first), vmax=np.nanmax(first))
    ax.set_xticks([])
    ax.set_yticks((np.arange(len(rows)) + 0.5) * (shape[0] + 1) - 1, list(rows))
    ax.tick_params(length=0, labelsize=FONT_SIZE)
    give_room(ax, ax.get_yticklabels()[-1].get_window_extent().width, 0)
    return ax


def _draw_curves(ax: Axes | None, rows: dict[str, Array], model: Any, sample: Array) -> Axes:
    ax, marker = _curve_axes(ax, model, sample.shape[1])
    known = np.ma.masked_invalid(sample.astype(float))
    sizes = np.abs(known).max(axis=0).filled(0)
    # A spectrum's peaks rise from its baseline gradually, while a table's units jump.
    jumps = np.abs(np.diff(sizes)) > (1 - 1 / _UNLIKE_SIZES) * np.maximum(sizes[1:], sizes[:-1])
    mean, spread, title = 0, np.ones(1), "value"
    if len(sample) > 2 and np.count_nonzero(jumps) > 0.05 * len(sizes):
        mean, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
        spread, title = np.where(spread > 0, spread, 1), "standardised value"
    for name, values in rows.items():
        lines = ax.plot(((values - mean) / spread).T, marker=marker, **_CURVES[name])
        lines[0].set_label(name)
    ax.set_ylabel(title)
    ax.legend(loc="best", fontsize=FONT_SIZE)
    return ax


def reconstructions(
    model: Any,
    X: Any,
    X_noisy: Any = None,
    *,
    count: int | None = None,
    image_shape: tuple[int, ...] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The first rows, as 10 images or 3 curves: original, noisy if given, and reconstructed.

    ``image_shape`` is as in :func:`filters`. Curves over columns of unlike units are standardised.
    A ``ConvDenoiser`` is drawn by :func:`denoising`.
    """
    check_is_fitted(model)
    if hasattr(model, "noise_level_"):
        return denoising(model, *([X] if X_noisy is None else [X_noisy, X]), ax=ax)
    sample = _numbers(some_rows(X, slice(_SAMPLE_ROWS)))
    if sample.shape[1] != model.n_features_in_:
        raise ValueError(f"X has {sample.shape[1]} columns, but the model {model.n_features_in_}.")
    grid = None if image_shape else _known_grid(model)
    shape = grid[grid[0] == 1 : 2] if grid else _shape(model, image_shape, sample)
    first = slice(count or (10 if len(shape) == 2 else 3))
    given = {"original": some_rows(X, first)}
    if X_noisy is not None:
        given["noisy"] = some_rows(X_noisy, first)
    given["reconstructed"] = model.reconstruct([*given.values()][-1])
    rows = {name: _numbers(values) for name, values in given.items()}
    if grid:
        rows = {name: _one_channel(values, grid[2]) for name, values in rows.items()}
        sample = _one_channel(sample, grid[2])
    return (
        _draw_images(ax, rows, shape) if len(shape) == 2 else _draw_curves(ax, rows, model, sample)
    )
