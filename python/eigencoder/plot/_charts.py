"""Charts of a fit: its losses, its variances and a detector's errors."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from .._data.frames import Frame, library_of
from ..anomaly import AnomalyDetector
from ..pca import PCA
from ._common import axes, column_titles, host_array, some_rows
from ._text import name_bars

_MOST_NAMED_LAYERS = 4


def training_curves(model: Any, *, ax: Axes | None = None) -> Axes:
    """The loss per epoch: each pretraining stage, then the whole network."""
    check_is_fitted(model)
    ax, done = axes(ax), 0
    layers, held_out = (
        getattr(model, name, []) for name in ("pretrain_curves_", "validation_curve_")
    )
    stages = [(f"pretraining layer {i}", c) for i, c in enumerate(layers, 1)]
    if len(stages) > _MOST_NAMED_LAYERS:
        stages = [("pretraining", np.concatenate(layers))]
    for label, curve in [*stages, ("training", model.loss_curve_)]:
        epochs = done + 1 + np.arange(len(curve))
        if len(curve):
            ax.plot(epochs, curve, label=label, marker="." if len(curve) < 30 else None)
        done += len(curve)
    if held_out:
        ax.plot(epochs[: len(held_out)], held_out, "k--", label="validation")
    ax.set(xlabel="epoch", ylabel="loss", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def scree(model: PCA, *, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, and the running total."""
    check_is_fitted(model)
    ax, shares = axes(ax), 100 * model.explained_variance_ratio_
    numbers = np.arange(1, len(shares) + 1)
    ax.bar(numbers, shares, label="each")
    ax.plot(numbers, shares.cumsum(), "C1", marker="." if len(shares) < 40 else None, label="total")
    ax.set(xlabel="component", ylabel="variance explained (%)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def anomaly_scores(model: AnomalyDetector, X: Any, *, ax: Axes | None = None) -> Axes:
    """Each row's reconstruction error (minus its score), with the threshold."""
    ax, errors = axes(ax), -host_array(model.score_samples(X))
    flagged = errors > -model.offset_
    for rows, label, colour in ((~flagged, "normal", "C0"), (flagged, "flagged", "C3")):
        ax.scatter(
            np.flatnonzero(rows), errors[rows], s=10, color=colour, label=f"{label} ({rows.sum()})"
        )
    ax.axhline(-model.offset_, color="k", linestyle="--", label="threshold")
    ax.set(xlabel="row", ylabel="reconstruction error", yscale="log")
    ax.legend()
    return ax


def _cells(rows: Any) -> Sequence[Any]:
    """Of the first row."""
    if library_of(rows):
        return [column[0] for column in Frame.of(rows).columns()]
    return host_array(rows.toarray() if scipy.sparse.issparse(rows) else rows)[0].tolist()


def _brief(value: Any) -> str:
    value = value.as_py() if hasattr(value, "as_py") else value
    if str(value) in ("None", "nan", "<NA>", "NaT") and not isinstance(value, str):
        return "a gap"
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1000 <= abs(float(value)) < 1e9 else f"{value:.4g}"
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)


def explanation(
    model: AnomalyDetector, X: Any, row: int = 0, *, count: int = 10, ax: Axes | None = None
) -> Axes:
    """The columns that add most to the error of the row at position ``row``.

    Beside each name stand the observed value and the expected one.
    """
    rows = some_rows(X, slice(row, row + 1 or None))
    parts, titles = host_array(model.explain(rows))[0], column_titles(model)
    order, observed, expected = (
        np.argsort(parts)[-count:],
        _cells(rows),
        _cells(model.reconstruct(rows)),
    )
    ax = axes(ax)
    ax.barh(range(len(order)), parts[order], color="lightskyblue")
    name_bars(
        ax, [f"{titles[i]}: {_brief(observed[i])}, expected {_brief(expected[i])}" for i in order]
    )
    ax.set_xlabel("part of the error")
    title = f"row {row}: error {parts.sum():.3g}, threshold {-model.offset_:.3g}"
    ax.set_title(title, fontsize="medium")
    return ax
