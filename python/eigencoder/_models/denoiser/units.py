"""Between a picture and what the network reads and writes.

It reads each channel as a local mean and the detail around that, each in its own spread, so that
faint noise shows beside a strong background. It writes a correction, in units of the noise.
"""

from typing import NamedTuple

import numpy as np

from ..._types import Array

_WILD_SHARE = 0.001


def wild_limits(patches: Array) -> tuple[Array, Array]:
    """For each channel. They keep out a few values that lie far beyond the range of the rest."""
    shares = _WILD_SHARE, 1 - _WILD_SHARE
    low, high = np.quantile(patches.astype(np.float64), shares, axis=(0, 1, 2))
    span = np.where(high > low, 2 * (high - low), np.inf)
    return low - span, high + span


def tamed(patches: Array) -> Array:
    return patches.clip(*wild_limits(patches))


def blur_size(ndim: int) -> tuple[int, int]:
    return (9, 9) if ndim == 2 else (1, 27)


def box_mean(stack: Array, size: tuple[int, int]) -> Array:
    """Over a box whose sides are powers of three. The edge's pixels repeat beyond it."""
    total = np.pad(stack, [(0, 0), *[(side // 2, side // 2) for side in size], (0, 0)], "edge")
    for side in size:
        step = 1
        while step < side:
            three = total[:, : -2 * step] + total[:, step:-step]
            three += total[:, 2 * step :]
            total, step = three, 3 * step
        total = total.swapaxes(1, 2)
    return total * total.dtype.type(1 / (size[0] * size[1]))


def _spread(values: Array) -> Array:
    """The root of each channel's mean square, or one."""
    largest = np.abs(values).max(axis=(0, 1, 2)).astype(np.float64)
    root = np.sqrt(np.mean((values / np.where(largest > 0, largest, 1)) ** 2, axis=(0, 1, 2)))
    return np.where(largest > 0, root * largest, 1)


class Units(NamedTuple):
    """Each has an entry per channel."""

    # The network reads a value beyond these as the limit, so a hot pixel spoils nothing around it.
    lowest: Array
    highest: Array
    centre: Array
    spread: Array
    detail: Array
    # A clean value is gain * (the noisy one - centre) + offset + correction * the network's output.
    gain: Array
    offset: Array
    correction: Array

    @classmethod
    def of(cls, noisy: Array, clean: Array, limits: Array, ndim: int, paired: bool) -> Units:
        """From sample patches. Only real pairs can differ in their units."""
        noisy, clean, pixels = noisy.astype(np.float64), clean.astype(np.float64), (0, 1, 2)
        centre = noisy.mean(axis=pixels)
        noisy -= centre
        level, gain, offset = box_mean(noisy, blur_size(ndim)), np.ones(len(centre)), centre
        if paired:
            offset, unit = clean.mean(axis=pixels), _spread(level)
            gain = (level / unit * box_mean(clean - offset, blur_size(ndim))).mean(
                axis=pixels
            ) / unit
        errors = clean - offset - gain * noisy
        # A channel without noise stays as it is.
        correction = _spread(errors) * errors.any(axis=pixels)
        lowest, highest = limits.astype(np.float64)
        return cls(
            lowest,
            highest,
            centre,
            _spread(noisy),
            _spread(noisy - level),
            gain,
            offset,
            correction,
        )

    def _centred(self, stack: Array) -> Array:
        return stack - self.centre.astype(np.result_type(np.float32, stack.dtype))

    def features(self, noisy: Array, ndim: int) -> Array:
        """A row for each picture. A pixel has the details of its channels, and then their means."""
        centred = self._centred(noisy)
        limits = (np.array([self.lowest, self.highest]) - self.centre).astype(centred.dtype)
        centred.clip(limits[0], limits[1], out=centred)
        level = box_mean(centred, blur_size(ndim))
        rows = np.empty((*noisy.shape[:3], 2, noisy.shape[3]), np.float32)
        np.divide(centred - level, self.detail.astype(level.dtype), out=rows[..., 0, :])
        np.divide(level, self.spread.astype(level.dtype), out=rows[..., 1, :])
        return rows.reshape(len(rows), -1)

    def _uncorrected(self, noisy: Array) -> Array:
        centred = self._centred(noisy)
        return (
            noisy
            + (self.gain - 1).astype(centred.dtype) * centred
            + (self.offset - self.centre).astype(centred.dtype)
        )

    def targets(self, noisy: Array, clean: Array) -> Array:
        errors = clean - self._uncorrected(noisy)
        errors /= np.where(self.correction > 0, self.correction, np.inf).astype(errors.dtype)
        return errors.reshape(len(errors), -1)

    def cleaned(self, noisy: Array, outputs: Array, ranges: Array) -> Array:
        """No noise is larger than its picture's range, so a constant picture stays constant."""
        result = self._uncorrected(noisy)
        most = (ranges * np.abs(self.gain)).astype(result.dtype)
        result += (outputs * self.correction.astype(result.dtype)).clip(-most, most)
        return result
