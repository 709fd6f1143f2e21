"""A description of the columns that wild cells cannot move, and its upkeep in a stream."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._types import Array
from .columns import ColumnStats
from .limits import Vouch, find_limits, scattered
from .pictures import lies_on_a_grid, shares_one_range

_GLANCE_ENTRIES = 2**13
_RECENT_ROWS = 256
_RUNAWAY = 2
_LASTING_SHARE = 0.25  # of recent rows beyond the limits: the stream has moved there


def sample_size(cols: int) -> int:
    """Rows enough to show a column's tail, in a small part of the time of an epoch."""
    return max(64, min(512, 2**22 // cols), min(8192, 2**17 // cols))


class Readings(NamedTuple):
    """What a survey needs of a table, wherever that lies."""

    stats: ColumnStats
    sample: Array
    rows: int
    measure: Callable[[Array], ColumnStats]  # the statistics of the cells, clamped between limits
    tolerance: float = 1.0  # of gaps in a tail, beside the usual

    def within(self, limits: Array) -> ColumnStats:
        return self.measure(limits) if self.stats.exceeds(limits).any() else self.stats


class Survey(NamedTuple):
    stats: ColumnStats  # of the cells, clamped between the limits
    limits: Array
    pixels: bool
    strays: Array  # each column's share of recent cells beyond the limits
    first_spread: Array  # when each column was first seen to vary

    @classmethod
    def of(cls, table: Readings, scale: str | None, vouch: Vouch | None = None) -> "Survey":
        stats, sample = table.stats, table.sample
        if scale != "feature":
            glance = scattered(sample, max(16, _GLANCE_ENTRIES // sample.shape[1]))
            limits = _shared_limits(glance, stats, table.rows)
            if lies_on_a_grid(glance.clip(*limits)):
                limited = table.within(limits)
                if shares_one_range(limited):
                    return cls._first(limited if scale else stats, limits, True)
        if scale is None:
            return cls._first(stats, np.stack([stats.lowest, stats.highest]), False)
        limits = find_limits(
            sample, stats.lowest, stats.highest, table.rows, vouch, table.tolerance
        )
        return cls._first(table.within(limits), limits, False)

    @classmethod
    def _first(cls, stats: ColumnStats, limits: Array, pixels: bool) -> "Survey":
        return cls(stats, limits, pixels, np.zeros(len(stats.mean)), stats.std * stats.varies)

    @property
    def runs_away(self) -> Array:
        """Which columns of a stream have spread far beyond their first rows, as time does."""
        return (self.stats.std > _RUNAWAY * self.first_spread) & (not self.pixels)

    def extended(self, batch: Readings, vouch: Vouch | None = None) -> "Survey":
        """With a stream's next rows, which are judged beside those that came before."""
        seen, stats = self.stats, batch.stats
        merged = seen.merge(stats)
        kept = np.exp(-batch.rows / _RECENT_ROWS)
        first = np.where(self.first_spread > 0, self.first_spread, seen.std * seen.varies)
        known = np.stack([seen.lowest, seen.highest])
        if not stats.exceeds(known).any():
            return self._replace(stats=merged, strays=kept * self.strays, first_spread=first)
        sample = np.vstack([_stand_ins(seen), batch.sample])
        rows = len(sample) - len(batch.sample) + batch.rows
        if self.pixels:
            limits = _shared_limits(sample, merged, rows)
        else:
            limits = find_limits(
                sample, merged.lowest, merged.highest, rows, vouch, batch.tolerance
            )
        outside = ((batch.sample < limits[0]) | (batch.sample > limits[1])).mean(axis=0)
        strays = kept * self.strays + (1 - kept) * outside
        # What an earlier batch was allowed stays allowed.
        allowed = np.where(strays > _LASTING_SHARE, [merged.lowest, merged.highest], known)
        limits = np.stack([np.minimum(limits[0], allowed[0]), np.maximum(limits[1], allowed[1])])
        merged = seen.merge(batch.within(limits))
        # A clamped cell must not widen the range, or each one would push the limit on.
        lowest, highest = np.where(stats.exceeds(limits), known, [merged.lowest, merged.highest])
        return Survey(
            merged._replace(lowest=lowest, highest=highest), limits, self.pixels, strays, first
        )


def _shared_limits(sample: Array, stats: ColumnStats, rows: int) -> Array:
    """For columns of one unit, which are judged as one."""
    cols = sample.shape[1]
    lowest, highest = stats.lowest.min(keepdims=True), stats.highest.max(keepdims=True)
    limits = find_limits(sample.reshape(-1, 1), lowest, highest, rows * cols)
    # The range is the scale here, so a wild cell is brought right back into it.
    tame = sample[(sample >= limits[0]) & (sample <= limits[1])]
    if len(tame):
        limits = np.where(
            stats.exceeds(limits).any(1, keepdims=True), [[tame.min()], [tame.max()]], limits
        )
    return limits.repeat(cols, axis=1)


def _stand_ins(seen: ColumnStats) -> Array:
    """Rows with about the spread and the range of the earlier ones, which are not kept."""
    from scipy.special import ndtri

    count = int(np.clip(seen.weight.max(), 1, _RECENT_ROWS))
    rows = seen.mean + seen.std * ndtri((np.arange(count) + 0.5) / count)[:, None]
    rows[0], rows[-1] = seen.lowest, seen.highest
    return np.where(seen.weight > 0, rows.clip(seen.lowest, seen.highest), np.nan)
