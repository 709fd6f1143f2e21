"""A description of the columns that wild cells cannot move, and its upkeep in a stream."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._types import Array
from .columns import ColumnStats, cycled
from .limits import Vouch, find_limits, scattered
from .pictures import grid_widths, lies_on_a_grid, shares_one_range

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
    channels: int = 0  # if set, all pixels of a channel must be scaled alike

    def within(self, limits: Array) -> ColumnStats:
        return self.stats if self.stats.lies_within(limits) else self.measure(limits)

    def by_channel(self) -> Readings:
        """As a table with a row for each pixel."""
        channels, cols = self.channels, self.sample.shape[1]
        return Readings(
            self.stats.pooled(channels),
            scattered(self.sample.reshape(-1, channels), sample_size(channels)),
            self.rows * cols // channels,
            lambda limits: self.measure(np.tile(limits, cols // channels)).pooled(channels),
        )


class Survey(NamedTuple):
    stats: ColumnStats  # of the cells, clamped between the limits
    limits: Array
    pixels: bool
    strays: Array  # each column's share of recent cells beyond the limits
    first_spread: Array  # when each column was first seen to vary

    @classmethod
    def of(cls, table: Readings, scale: str | None, vouch: Vouch | None = None) -> Survey:
        stats, sample = table.stats, table.sample
        # Unscaled values are treated as pixels only if they lie in the unit range already.
        if scale != "feature" and grid_widths(sample.shape[1]) and (scale or stats.in_unit_range):
            glance = scattered(sample, max(16, _GLANCE_ENTRIES // sample.shape[1]))
            limits = _shared_limits(glance, stats, table.rows)
            if lies_on_a_grid(glance.clip(*limits)):
                limited = table.within(limits)
                if shares_one_range(limited):
                    return cls._first(limited if scale else stats, limits, True)
        if table.channels:
            own = cls.of(table.by_channel(), scale and "feature")._replace(pixels=False)
            return own.resized(sample.shape[1])
        if scale is None:
            nothing = np.zeros(len(stats.mean))  # no stream follows a survey that scales nothing
            return cls(stats, stats.bounds, False, nothing, nothing)
        limits = find_limits(
            sample, stats.lowest, stats.highest, table.rows, vouch, table.tolerance
        )
        return cls._first(table.within(limits), limits, False)

    @classmethod
    def _first(cls, stats: ColumnStats, limits: Array, pixels: bool) -> Survey:
        return cls(stats, limits, pixels, np.zeros(len(stats.mean)), stats.std * stats.varies)

    def resized(self, cols: int) -> Survey:
        limits, strays, first = (
            cycled(a, cols) for a in (self.limits, self.strays, self.first_spread)
        )
        return Survey(self.stats.resized(cols), limits, self.pixels, strays, first)

    @property
    def runs_away(self) -> Array:
        """Which columns of a stream have spread far beyond their first rows, as time does."""
        return (self.stats.std > _RUNAWAY * self.first_spread) & (not self.pixels)

    def extended(self, batch: Readings, vouch: Vouch | None = None) -> Survey:
        """With a stream's next rows, which are judged beside those that came before."""
        if batch.channels and not self.pixels:
            own = self.resized(batch.channels).extended(batch.by_channel())
            return own.resized(batch.sample.shape[1])
        seen, stats = self.stats, batch.stats
        merged = seen.merge(stats)
        kept = np.exp(-batch.rows / _RECENT_ROWS)
        first, known = self.first_spread, seen.bounds
        if not first.all():
            first = np.where(first > 0, first, seen.std * seen.varies)
        if stats.lies_within(known):
            return Survey(merged, self.limits, self.pixels, kept * self.strays, first)
        sample = _with_stand_ins(seen, batch.sample)
        rows = len(sample) - len(batch.sample) + batch.rows
        if self.pixels:
            limits = _shared_limits(sample, merged, rows)
        else:
            limits = find_limits(
                sample, merged.lowest, merged.highest, rows, vouch, batch.tolerance
            )
        outside = ((batch.sample < limits[0]) | (batch.sample > limits[1])).sum(axis=0)
        strays = kept * self.strays + (1 - kept) * (outside / len(batch.sample))
        # What an earlier batch was allowed stays allowed.
        allowed = np.where(strays > _LASTING_SHARE, merged.bounds, known)
        limits = np.array([np.minimum(limits[0], allowed[0]), np.maximum(limits[1], allowed[1])])
        if not stats.lies_within(limits):
            merged = seen.merge(batch.measure(limits))
            # A clamped cell must not widen the range, or each one would push the limit on.
            lowest, highest = np.where(
                stats.exceeds(limits) & (seen.weight > 0), known, merged.bounds
            )
            merged = merged._replace(lowest=lowest, highest=highest)
        return Survey(merged, limits, self.pixels, strays, first)


def _shared_limits(sample: Array, stats: ColumnStats, rows: int) -> Array:
    """For columns of one unit, which are judged as one."""
    cols = sample.shape[1]
    lowest, highest = stats.lowest.min(keepdims=True), stats.highest.max(keepdims=True)
    limits = find_limits(sample.reshape(-1, 1), lowest, highest, rows * cols)
    wild = lowest < limits[0], highest > limits[1]
    # The range is the scale here, so a wild cell is brought right back into it.
    if any(wild) and len(tame := sample[(sample >= limits[0]) & (sample <= limits[1])]):
        limits = np.where(wild, [[tame.min()], [tame.max()]], limits)
    return limits.repeat(cols, axis=1)


def _with_stand_ins(seen: ColumnStats, batch: Array) -> Array:
    """Behind rows with about the spread and the range of the earlier ones, which are not kept."""
    count = int(min(max(seen.weight.max(), 1), _RECENT_ROWS))
    sample = np.empty((count + len(batch), batch.shape[1]))
    rows, sample[count:] = sample[:count], batch
    np.multiply(_normal_quantiles(count), np.where(seen.weight > 0, seen.std, np.nan), out=rows)
    rows += seen.mean
    np.maximum(rows, seen.lowest, out=rows)
    np.minimum(rows, seen.highest, out=rows)
    rows[0], rows[-1] = np.where(seen.weight > 0, seen.bounds, np.nan)
    return sample


@lru_cache(maxsize=1)
def _normal_quantiles(count: int) -> Array:
    from scipy.special import ndtri

    return ndtri((np.arange(count) + 0.5) / count)[:, None]
