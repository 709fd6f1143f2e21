"""Evidence that the rows of a table are pictures."""

import math

import numpy as np

from .._types import Array
from .columns import ColumnStats

_SHORTEST_SIDE = 4
_NEIGHBOURLINESS = 0.12  # 8 × 8 digits have twice this, and tables none


def grid_widths(cols: int) -> list[int]:
    """Those at which a row folds into a picture."""
    sides = [side for side in range(_SHORTEST_SIDE, math.isqrt(cols) + 1) if cols % side == 0]
    return sides + [cols // side for side in sides]


def grid_evidence(sample: Array) -> Array:
    """Positive for each of the ``grid_widths`` where an entry resembles those across and down.

    They are compared with an entry half a line away, which is as alike in a survey whose answers
    all go together, and more alike in a spectrum.
    """
    rows, cols = sample.shape
    widths, values = np.array(grid_widths(cols), np.intp), sample.astype(np.float64)
    missing = np.isnan(values)
    values[missing] = 0
    values -= values.sum(axis=0) / np.maximum(rows - missing.sum(axis=0), 1)
    values[missing] = 0
    power = np.square(np.abs(np.fft.rfft(values))).sum(axis=0)
    if not power.any():
        return np.zeros(len(widths))
    by_lag = np.fft.irfft(power, cols)
    by_lag /= by_lag[0]
    near, far = np.minimum(by_lag[1], by_lag[widths]), np.maximum(by_lag[widths // 2], 0)
    chance = 2 / np.sqrt(rows * cols)
    return np.asarray(near - far - (_NEIGHBOURLINESS * (1 - far) + chance))


def lies_on_a_grid(sample: Array) -> bool:
    return bool((grid_evidence(sample) > 0).any())


def shares_one_range(stats: ColumnStats) -> bool:
    """Most columns rest on one bound and span one range; the others are nearly blank."""
    varying = stats.varies
    low, high = stats.lowest.min(), stats.highest.max()
    lowest, highest, mean = stats.lowest[varying], stats.highest[varying], stats.mean[varying]
    ranges, half = highest - lowest, max(len(mean), 1) / 2
    if (
        np.count_nonzero((lowest == low) | (highest == high)) < half
        or np.count_nonzero(ranges >= 0.75 * (high - low)) < half
    ):
        return False
    narrow = ranges < (high - low) / 4
    blank = np.minimum(mean - low, high - mean) < ranges / 8
    return bool((blank | ~narrow).all())


def looks_like_ink(stats: ColumnStats) -> bool:
    """Whether pixels have much of the variance that they would have if each lay on a bound.

    Evenly spread values have a third of it.
    """
    seen = stats.weight > 0
    mean, low, high = stats.mean[seen], stats.lowest.min(), stats.highest.max()
    return bool(np.sum(stats.std**2) > 0.4 * np.sum((mean - low) * (high - mean)))
