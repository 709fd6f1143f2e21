"""The map from the user's units to the space in which a network learns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.spec import Affine
from .._types import Array
from .columns import ColumnStats
from .fields import Field
from .survey import Survey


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
    def of(cls, stats: ColumnStats, scaling: Affine, pixels: bool = False) -> Space:
        (shift, factor, _), spread = scaling, stats.std
        values = np.array([stats.mean, stats.lowest, stats.highest])
        if shift is not None:
            values -= shift
        if factor is not None:
            values *= factor
            spread *= factor
        if np.count_nonzero(stats.weight) < len(spread):
            values[1:, stats.weight == 0] = 0
        return cls(scaling, values[0], spread, values[1], values[2], pixels)

    def with_codes(self, fields: Sequence[Field]) -> Space:
        """Leaves as they are the columns that have room for the codes of levels."""
        rooms = np.array([max(field.room, field.kind == "levels") for field in fields])
        coded, (shift, factor, limits) = rooms > 0, self.scaling
        assert shift is not None and factor is not None and limits is not None
        limits = np.where(coded, [np.full(len(rooms), -1), rooms], limits)
        return self._replace(
            scaling=Affine(np.where(coded, 0, shift), np.where(coded, 1, factor), limits)
        )

    def require_probabilities(self, given: ColumnStats) -> None:
        if self.lowest.min() < -1e-9 or self.highest.max() > 1 + 1e-9:
            raise ValueError(
                "loss='cross_entropy' needs values in the range [0, 1], but the data ranges from "
                f"{given.lowest.min():.6g} to {given.highest.max():.6g}. Use loss='squared_error', "
                "or set scale to 'global' or 'feature' to map the range onto [0, 1]."
            )


def choose_space(
    survey: Survey, scale: str | None, bounded: bool = False, clamped: bool = False
) -> Space:
    """``bounded`` maps values onto [0, 1], for a sigmoid. Scaled values are always ``clamped``."""
    stats, pixels = survey.stats, survey.pixels
    cols = len(stats.mean)
    if scale is None:
        scaling = Affine(np.zeros(cols), np.ones(cols), survey.limits) if clamped else Affine()
        return Space.of(stats, scaling, pixels and stats.in_unit_range)
    if pixels or (bounded and scale == "global"):
        low, high = float(stats.lowest.min()), float(stats.highest.max())
        scaling = Affine(np.full(cols, low), np.full(cols, 1 / (high - low or 1)), survey.limits)
        return Space.of(stats, scaling, pixels)
    varies = stats.varies
    # Nothing can be learned about a constant, so a later change in it must have no effect.
    limits = np.where(varies, survey.limits, stats.mean)
    if bounded:
        ranges = np.where(varies, stats.highest - stats.lowest, 1)
        lowest = np.where(stats.weight > 0, stats.lowest, 0)
        return Space.of(stats, Affine(lowest, 1 / ranges, limits))
    if scale == "global":
        spread = np.full(cols, np.sqrt(np.mean(np.where(varies, stats.std, 0) ** 2)) or 1.0)
    else:
        spread = np.where(varies, stats.std, 1.0)
    return Space.of(stats, Affine(stats.mean, 1.0 / spread, limits))


def require_same_scale(reference: ColumnStats, other: ColumnStats, name: str) -> None:
    """Catches data that missed a preprocessing step that X went through."""
    comparable = reference.varies & other.varies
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
