"""A denoiser's work, before and after."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._data.albums import Album
from .._types import Array
from ._common import axes
from ._text import FONT_SIZE

_CURVES: dict[str, dict[str, Any]] = {
    "noisy": {"color": "C0", "linewidth": 0.6, "alpha": 0.6},
    "denoised": {"color": "C1", "linewidth": 1.4},
    "clean": {"color": "0.2", "linewidth": 1, "linestyle": "--"},
}
_PANEL_INCHES, _TAIL = 4, 0.002


def _first(model: Any, X: Any) -> tuple[Album, Array]:
    fitted = model.__eigencoder_state__()
    album = Album.of(X, fitted.design.ndim, fitted.channel_axis)
    array = album.given[0]
    stacked = array.ndim > album.ndim + (album.channel_axis is not None)
    return album, array[0] if stacked else array


def denoising(model: Any, X: Any, X_clean: Any = None, *, ax: Axes | None = None) -> Axes:
    """The first picture or signal of noisy X, beside what a ``ConvDenoiser`` makes of it.

    Three channels are drawn as colours. Of any other number, the first one is drawn.
    """
    if not hasattr(model, "noise_level_"):
        raise TypeError(f"denoising needs a fitted ConvDenoiser; got {model!r}.")
    album, noisy = _first(model, X)
    given = {"noisy": noisy, "denoised": model.denoise(noisy)}
    if X_clean is not None:
        given["clean"] = _first(model, X_clean)[1]
    pictures = {name: album.as_stack(own)[0].astype(np.float64) for name, own in given.items()}
    if album.ndim == 1:
        ax = axes(ax)
        for name, signal in pictures.items():
            ax.plot(signal[0, :, 0], label=name, **_CURVES[name])
        ax.set(xlabel="sample", ylabel="value")
        ax.legend(fontsize=FONT_SIZE)
        return ax
    height, width, channels = pictures["noisy"].shape
    shown = slice(3) if channels == 3 else 0
    low, high = np.quantile(pictures["denoised"][..., shown], [_TAIL, 1 - _TAIL])
    gap = np.full((height, width // 50 + 1, channels), np.inf)
    canvas = np.hstack([part for own in pictures.values() for part in (gap, own)][1:])[..., shown]
    tall = _PANEL_INCHES * min(max(height / width, 0.25), 2) + 0.4
    ax = axes(ax, (_PANEL_INCHES * len(pictures), tall))
    ax.imshow(((canvas - low) / (high - low or 1)).clip(0, 1), cmap="gray", vmin=0, vmax=1)
    ax.set_xticks(np.arange(len(pictures)) * (width + gap.shape[1]) + width / 2, list(pictures))
    ax.set(yticks=[], frame_on=False)
    ax.tick_params(length=0, labelsize=FONT_SIZE)
    return ax
