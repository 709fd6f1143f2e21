"""Pictures of fitted models. Each function draws on ``ax``, or on new axes, and returns them."""

from math import isqrt
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from ._backends import to_host
from ._data.inputs import as_matrix, take_rows
from ._estimators.base import column_names
from ._types import Array
from .anomaly import AnomalyDetector
from .pca import PCA

__all__ = [
    "anomaly_scores",
    "biplot",
    "code_map",
    "explanation",
    "filters",
    "reconstructions",
    "scree",
    "training_curves",
]


def _axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    return ax or plt.subplots(figsize=size, layout="constrained")[1]


def _literal(text: Any) -> str:
    """Keeps Matplotlib from reading a user's text as mathematics."""
    return str(text).replace("$", r"\$")


def _column_labels(model: Any) -> list[str]:
    names = column_names(model) or [f"x{i}" for i in range(model.n_features_in_)]
    return [_literal(name) for name in names]


def _array(values: Any) -> Array:
    return np.asarray(to_host(values))


def _image_shape(pixels: int, shape: tuple[int, int] | None) -> tuple[int, int]:
    height, width = shape or (isqrt(pixels), isqrt(pixels))
    if height * width != pixels:
        raise ValueError(f"{pixels} columns are not {height} x {width} pixels. Pass image_shape.")
    return height, width


def _mosaic(images: Array, per_row: int, shape: tuple[int, int]) -> Array:
    """Rows of images, parted by lines of NaN."""
    height, width = shape[0] + 1, shape[1] + 1
    canvas = np.full((-(-len(images) // per_row) * height - 1, per_row * width - 1), np.nan)
    for i, image in enumerate(images):
        top, left = i // per_row * height, i % per_row * width
        canvas[top : top + shape[0], left : left + shape[1]] = image.reshape(shape)
    return canvas


def training_curves(model: Any, *, ax: Axes | None = None) -> Axes:
    """The loss per epoch: each pretraining stage, then the whole network."""
    check_is_fitted(model)
    ax, done = _axes(ax), 0
    stages = [(f"pretraining layer {i}", c) for i, c in enumerate(model.pretrain_curves_, 1)]
    for label, curve in [*stages, ("training", model.loss_curve_)]:
        epochs = done + 1 + np.arange(len(curve))
        if len(curve):
            ax.plot(epochs, curve, label=label, marker="." if len(curve) < 30 else None)
        done += len(curve)
    if model.validation_curve_:
        ax.plot(
            epochs[: len(model.validation_curve_)],
            model.validation_curve_,
            "k--",
            label="validation",
        )
    ax.set(xlabel="epoch", ylabel="loss", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def filters(
    model: Any,
    count: int = 64,
    *,
    image_shape: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The first layer's weights, or a linear model's components, as images."""
    check_is_fitted(model)
    weights = (model.coefs_[0].T if hasattr(model, "coefs_") else model.components_)[:count]
    weights = weights / np.maximum(np.abs(weights).max(axis=1, keepdims=True), 1e-30)
    shape = _image_shape(weights.shape[1], image_shape)
    ax = _axes(ax, (5, 5))
    ax.imshow(_mosaic(weights, isqrt(len(weights) - 1) + 1, shape), cmap="RdBu_r", vmin=-1, vmax=1)
    ax.set_axis_off()
    return ax


def reconstructions(
    model: Any,
    X: Any,
    X_noisy: Any = None,
    *,
    count: int = 10,
    image_shape: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The first rows as images: original, noisy if given, and reconstructed."""
    rows = {"original": X[:count]}
    if X_noisy is not None:
        rows["noisy"] = X_noisy[:count]
    rows["reconstructed"] = model.reconstruct([*rows.values()][-1])
    images = [take_rows(as_matrix(row), slice(None)) for row in rows.values()]
    shape = _image_shape(images[0].shape[1], image_shape)
    ax = _axes(ax, (0.7 * len(images[0]) + 1.4, 0.7 * len(rows) + 0.2))
    colours = plt.get_cmap("gray_r").with_extremes(bad="0.8")
    canvas = _mosaic(np.concatenate(images), len(images[0]), shape)
    ax.imshow(canvas, cmap=colours, vmin=np.nanmin(images[0]), vmax=np.nanmax(images[0]))
    ax.set_xticks([])
    ax.set_yticks((np.arange(len(rows)) + 0.5) * (shape[0] + 1) - 1, list(rows))
    ax.tick_params(length=0)
    return ax


def _scatter(ax: Axes, points: Array, labels: Any) -> None:
    size = float(np.clip(8000 / len(points), 3, 25))
    x, y = points.T
    if labels is None:
        ax.scatter(x, y, s=size, linewidths=0)
        return
    kinds, codes = np.unique(_array(labels), return_inverse=True)
    if len(kinds) > 20 and kinds.dtype.kind in "iuf":
        ax.figure.colorbar(ax.scatter(x, y, c=kinds[codes], s=size, linewidths=0), ax=ax)
        return
    palette = plt.get_cmap("tab10" if len(kinds) <= 10 else "tab20")
    handles = [
        ax.scatter(x[codes == i], y[codes == i], s=size, color=palette(i % 20), linewidths=0)
        for i in range(len(kinds))
    ]
    ax.legend(
        handles,
        [_literal(kind) for kind in kinds],
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        markerscale=(30 / size) ** 0.5,
        frameon=False,
    )


def code_map(model: Any, X: Any, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """The rows' codes in a plane. Longer codes are reduced to two numbers by PCA."""
    codes, name = _array(model.transform(X)), "code"
    if codes.shape[1] < 2:
        raise ValueError("A map needs a code of at least two numbers.")
    if codes.shape[1] > 2:
        codes, name = _array(PCA(2).fit_transform(codes)), "principal component of the codes"
    ax = _axes(ax)
    _scatter(ax, codes, labels)
    ax.set(xlabel=f"{name} 1", ylabel=f"{name} 2")
    return ax


def scree(model: PCA, *, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, and the running total."""
    check_is_fitted(model)
    ax, shares = _axes(ax), 100 * model.explained_variance_ratio_
    numbers = np.arange(1, len(shares) + 1)
    ax.bar(numbers, shares, label="each")
    ax.plot(numbers, shares.cumsum(), "C1", marker="." if len(shares) < 40 else None, label="total")
    ax.set(xlabel="component", ylabel="variance explained (%)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def biplot(
    model: PCA, X: Any, labels: Any = None, *, arrows: int = 10, ax: Axes | None = None
) -> Axes:
    """The rows on the first two components, with an arrow for each of the strongest columns."""
    codes = _array(model.transform(X))[:, :2]
    if codes.shape[1] < 2:
        raise ValueError("A biplot needs at least two components.")
    ax = _axes(ax)
    _scatter(ax, codes, labels)
    loadings = model.components_[:2].T * np.sqrt(model.explained_variance_[:2])
    lengths = np.hypot(*loadings.T)
    loadings = loadings * (0.9 * np.abs(codes).max() / (lengths.max() or 1))
    names = _column_labels(model)
    angles: list[float] = []
    for column in np.argsort(-lengths)[:arrows]:
        x, y = loadings[column]
        angles.append(np.arctan2(y, x))
        # Correlated columns point the same way, so their names are stacked.
        crowd = np.count_nonzero(np.cos(np.array(angles[:-1]) - angles[-1]) > 0.97)
        ax.annotate("", (x, y), (0, 0), arrowprops={"arrowstyle": "->", "color": "0.25"})
        ax.annotate(
            names[column],
            (x, y),
            (0, 12 * int(crowd) * (1 if y > 0 else -1)),
            textcoords="offset points",
            fontsize="small",
            ha="left" if x > 0 else "right",
            va="bottom" if y > 0 else "top",
        )
        ax.update_datalim([(1.5 * x, (1.1 + 0.1 * crowd) * y)])
    ax.autoscale_view()
    first, second = model.explained_variance_ratio_[:2]
    ax.set(xlabel=f"component 1 ({first:.0%})", ylabel=f"component 2 ({second:.0%})")
    return ax


def anomaly_scores(model: AnomalyDetector, X: Any, *, ax: Axes | None = None) -> Axes:
    """Each row's reconstruction error (minus its score), with the threshold."""
    ax, errors = _axes(ax), -_array(model.score_samples(X))
    flagged = errors > -model.offset_
    for rows, label, colour in ((~flagged, "normal", "C0"), (flagged, "flagged", "C3")):
        ax.scatter(
            np.flatnonzero(rows), errors[rows], s=10, color=colour, label=f"{label} ({rows.sum()})"
        )
    ax.axhline(-model.offset_, color="k", linestyle="--", label="threshold")
    ax.set(xlabel="row", ylabel="reconstruction error", yscale="log")
    ax.legend()
    return ax


def explanation(
    model: AnomalyDetector, X: Any, row: int = 0, *, count: int = 10, ax: Axes | None = None
) -> Axes:
    """The columns that add most to the error of the row at position ``row``."""
    parts = _array(model.explain(X[row : row + 1 or None]))[0]
    order, names = np.argsort(parts)[-count:], _column_labels(model)
    ax = _axes(ax)
    ax.barh(range(len(order)), parts[order], tick_label=[names[i] for i in order])
    ax.set(
        xlabel="part of the error",
        title=f"row {row}: error {parts.sum():.3g}, threshold {-model.offset_:.3g}",
    )
    return ax
