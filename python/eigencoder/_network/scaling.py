"""The map from the user's units to the space in which a network learns."""

from typing import NamedTuple

import numpy as np

from .._backends.spec import Affine, Array
from .._columns import ColumnStats

_FEWEST_PIXELS = 32


class Space(NamedTuple):
    scaling: Affine
    # Each column's mean, spread and range, once scaled.
    mean: Array
    spread: Array
    lowest: Array
    highest: Array
    # The columns share one unit, and zero is the background.
    pixels: bool

    @classmethod
    def of(cls, stats: ColumnStats, scaling: Affine, pixels: bool = False) -> "Space":
        shift = 0.0 if scaling.shift is None else scaling.shift
        factor = 1.0 if scaling.factor is None else scaling.factor
        lowest, highest = (
            np.where(stats.weight > 0, (bound - shift) * factor, 0)
            for bound in (stats.lowest, stats.highest)
        )
        return cls(
            scaling, (stats.mean - shift) * factor, stats.std * factor, lowest, highest, pixels
        )

    def require_probabilities(self, stats: ColumnStats, slack: float = 1e-9) -> None:
        scaled = Space.of(stats, self.scaling)
        if scaled.lowest.min() < -slack or scaled.highest.max() > 1 + slack:
            raise ValueError(
                "loss='cross_entropy' needs values in the range [0, 1], but the data ranges from "
                f"{stats.lowest.min():.6g} to {stats.highest.max():.6g}. Use loss='squared_error', "
                "or set scale to 'global' or 'feature' to map the range onto [0, 1]."
            )


def _looks_like_pixels(stats: ColumnStats) -> bool:
    """Many columns that rest on one bound and span one range; the others are nearly blank."""
    varying = stats.lowest < stats.highest
    if len(varying) < _FEWEST_PIXELS or not varying.any():
        return False
    low, high = stats.lowest.min(), stats.highest.max()
    lowest, highest, mean = stats.lowest[varying], stats.highest[varying], stats.mean[varying]
    ranges = highest - lowest
    narrow = ranges < (high - low) / 4
    blank = np.minimum(mean - low, high - mean) < ranges / 8
    return bool(
        np.mean((lowest == low) | (highest == high)) >= 0.5
        and np.mean(ranges >= 0.75 * (high - low)) >= 0.5
        and (blank | ~narrow).all()
    )


def looks_like_ink(stats: ColumnStats) -> bool:
    """Pixels with much of the variance that they would have if each lay on a bound.

    Evenly spread values have a third of it, and a table scaled onto one range has less.
    """
    if not _looks_like_pixels(stats):
        return False
    seen = stats.weight > 0
    mean, low, high = stats.mean[seen], stats.lowest.min(), stats.highest.max()
    return bool(np.sum(stats.std**2) > 0.4 * np.sum((mean - low) * (high - mean)))


def choose_space(
    stats: ColumnStats, scale: str | None, probabilities: bool = False, loss: str = "squared_error"
) -> Space:
    """With ``probabilities`` the output is a sigmoid, so values are mapped onto [0, 1]."""
    cols = len(stats.mean)
    low, high = float(stats.lowest.min()), float(stats.highest.max())
    pixels = _looks_like_pixels(stats)
    in_unit_range = low >= 0 and high <= 1
    if scale is None or (probabilities and scale == "auto" and in_unit_range):
        space = Space.of(stats, Affine(), pixels and in_unit_range)
    elif scale != "feature" and (pixels or (probabilities and scale == "global")):
        scaling = Affine(np.full(cols, low), np.full(cols, 1 / (high - low or 1)))
        space = Space.of(stats, scaling, pixels)
    elif probabilities and (scale == "feature" or loss != "cross_entropy"):
        ranges = np.where(stats.lowest < stats.highest, stats.highest - stats.lowest, 1)
        space = Space.of(stats, Affine(np.where(stats.weight > 0, stats.lowest, 0), 1 / ranges))
    else:
        spread = np.where(stats.lowest < stats.highest, stats.std, 0)
        if scale == "global":
            spread = np.full(cols, np.sqrt(np.mean(spread**2)))
        space = Space.of(stats, Affine(stats.mean, 1 / np.where(spread > 0, spread, 1)))
    if loss == "cross_entropy":
        space.require_probabilities(stats)
    return space


def require_same_scale(reference: ColumnStats, other: ColumnStats, name: str) -> None:
    """Catches data that missed a preprocessing step that X went through."""
    comparable = (reference.lowest < reference.highest) & (other.lowest < other.highest)
    if not comparable.any():
        return
    spread, other_spread = reference.std[comparable], other.std[comparable]
    distance = np.abs(other.mean - reference.mean)[comparable]
    # A handful of rows says little about a spread.
    slack = 1 if min(reference.weight.max(), other.weight.max()) >= 10 else 20
    wide, narrow = np.maximum(spread, other_spread), np.minimum(spread, other_spread)
    if np.mean((wide > 20 * slack * narrow) | (distance > 2 * slack * wide)) >= 0.5:
        raise ValueError(
            f"{name} is on a very different scale from X: it ranges from {other.lowest.min():.4g} "
            f"to {other.highest.max():.4g}, and X from {reference.lowest.min():.4g} to "
            f"{reference.highest.max():.4g}. A Pipeline transforms only X unless you set "
            f"transform_input=[{name!r}]."
        )
