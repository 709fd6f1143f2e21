"""Turns noise settings into the table that a backend reads."""

from typing import Any

import numpy as np

from .._data.scaling import Space
from .._parameters import per_item
from .._types import Array


def relative_level(noise: str | None, pixels: bool) -> float:
    """The default: a probability, or for Gaussian noise a share of the spread."""
    if noise == "gaussian":
        return 1.0 if pixels else 0.3
    if noise == "masking":
        return 0.4 if pixels else 0.15
    return 0.2 if pixels else 0.05


def noise_table(noise: str | None, level: Any, space: Space, relative: bool) -> Array | None:
    """``level`` is "auto", one value or one per column: in the data's units, or ``relative``."""
    if noise is None:
        return None
    if isinstance(level, str):
        level, relative = relative_level(noise, space.pixels), True
    levels = np.array(per_item("noise_level", level, len(space.spread), "columns"), np.float64)
    lowest, highest = space.lowest, space.highest
    if space.pixels:
        lowest, highest = np.full_like(lowest, lowest.min()), np.full_like(highest, highest.max())
    if noise != "gaussian":
        if levels.max() >= 1:
            raise ValueError(f"The noise_level of {noise} noise must be below 1; got {level!r}.")
    elif relative:
        levels *= np.sqrt(np.mean(space.spread**2)) if space.pixels else space.spread
    elif space.scaling.factor is not None:
        levels *= space.scaling.factor
    return np.stack([levels, lowest, highest])
