"""The noise that a user names, and the noise that noisy pictures show."""

from typing import NamedTuple

import numpy as np
import scipy.fft

from ..._types import Array
from .units import Units, box_mean

_ADDED = 0.7  # times the noise that is there
_BLOCK, _BINS, _ROUNDS = 64, 16, 8  # pixels in a block; intensities told apart
_PRIOR_BLOCKS = 8  # a picture or a bin with so few flat blocks lies halfway to the others


def damaged(
    clean: Array, noise: str, levels: tuple[float, float], bounds: Array, rng: np.random.Generator
) -> Array:
    """Each patch at its own level between the two. ``bounds`` are the pepper and the salt."""
    level = rng.uniform(*levels, (len(clean), 1, 1, 1)).astype(clean.dtype)
    if noise == "gaussian":
        return clean + level * rng.standard_normal(clean.shape, np.float32)
    if noise == "poisson":
        return rng.poisson(clean / level).astype(clean.dtype) * level
    draws, (pepper, salt) = rng.random(clean.shape, np.float32), bounds.astype(clean.dtype)
    return np.where(draws < level, np.where(2 * draws < level, pepper, salt), clean)


def _block_spectra(patches: Array) -> tuple[Array, Array, Array]:
    """Of small blocks: each channel's mean, its slow waves and its fast waves."""
    count, height, length, channels = patches.shape
    tall = min(height, 8)
    wide = min(length, _BLOCK // tall if tall > 1 else _BLOCK // 2)
    cut = patches[:, : height // tall * tall, : length // wide * wide].astype(np.float64)
    blocks = cut.reshape(count, -1, tall, length // wide, wide, channels).swapaxes(2, 3)
    means = blocks.mean(axis=(3, 4), keepdims=True)
    waves = scipy.fft.dctn(blocks - means, axes=(3, 4), norm="ortho")
    speeds = np.add.outer(np.arange(tall) / tall, np.arange(wide) / wide).ravel()
    waves = waves.reshape(count, -1, tall * wide, channels)[:, :, speeds.argsort(kind="stable")]
    # The slowest few are shading, which says little of the fast ones.
    shading, half = 1 + tall * wide // 16, tall * wide // 2
    return means.reshape(count, -1, channels), waves[:, :, shading:half], waves[:, :, half:]


def _shrunk_means(groups: Array, count: int, values: Array, weights: Array, usual: float) -> Array:
    totals = np.bincount(groups, weights * values, count) + _PRIOR_BLOCKS * usual
    return totals / (np.bincount(groups, weights, count) + _PRIOR_BLOCKS)


class FoundNoise(NamedTuple):
    """A pixel's variance is its picture's factor times a curve over the intensity.

    It is measured in the fast waves of blocks whose slow waves are no stronger than noise. Those
    two are independent, so the choice of blocks does not lower the result (Ponomarenko's idea).
    """

    intensities: Array  # a row for each channel
    variances: Array  # in the square of the unit
    unit: float
    factors: Array  # a row for each picture
    mixing: Array  # gives independent draws the channels' correlation
    typical: Array  # each channel's standard deviation

    @classmethod
    def of(cls, patches: Array, pictures: Array, count: int) -> FoundNoise:
        """From sample patches, each of one of ``count`` pictures."""
        means, *halves = _block_spectra(patches)
        unit = float(np.abs(halves[1]).max()) or 1.0  # so that no square overflows
        slow, fast = (half / unit for half in halves)
        owners, channels = pictures.repeat(means.shape[1]), patches.shape[3]
        curves, standard = [], []
        for channel in range(channels):
            powers = [
                np.square(a[..., channel]).sum(2).ravel() / max(a.shape[2], 1) for a in (slow, fast)
            ]
            *curve, weights = _fit_curve(means[..., channel].ravel(), powers, owners, count)
            curves.append(curve)
            standard.append(fast[..., channel].reshape(len(owners), -1) * weights[:, None])
        intensities, variances, factors, typical = map(np.array, zip(*curves, strict=True))
        waves = np.reshape(standard, (channels, -1))
        waves /= np.maximum(np.linalg.norm(waves, axis=1, keepdims=True), np.finfo(float).tiny)
        values, vectors = np.linalg.eigh(waves @ waves.T)
        mixing = (vectors * values.clip(0) ** 0.5).T
        return cls(intensities, variances, unit, factors.T, mixing, unit * typical)

    @staticmethod
    def for_own_noise(units: Units) -> Units:
        """The network knows stronger noise than the data's, so the detail is magnified to match."""
        ratio = (1 + _ADDED**2) ** 0.5
        return units._replace(detail=units.detail / ratio, correction=units.correction / ratio)

    def pair(self, noisy: Array, pictures: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A noisier input, and a target with independent noise (Pang and others, 2021)."""
        smooth = box_mean(noisy, (3, 3) if noisy.shape[1] > 1 else (1, 9))
        extra = rng.standard_normal(noisy.shape, np.float32)
        if noisy.shape[3] > 1:
            extra = np.einsum("...i,ij->...j", extra, self.mixing.astype(np.float32))
        extra = extra.astype(noisy.dtype, copy=False)
        for channel, curve in enumerate(zip(self.intensities, self.variances, strict=True)):
            factors = self.factors[pictures, channel, None, None]
            variances = factors * np.interp(smooth[..., channel], *curve)
            extra[..., channel] *= self.unit * np.sqrt(variances)
        return noisy + _ADDED * extra, noisy - extra / _ADDED


def _fit_curve(
    means: Array, powers: list[Array], owners: Array, count: int
) -> tuple[Array, Array, Array, float, Array]:
    """One channel's intensities, variances, factors and typical level, and the blocks' weights."""
    slow, fast = powers
    # Masks, frames and burnt-out areas have no noise to show.
    live = fast > 1e-12 * fast.mean()
    if not live.any():
        return np.arange(_BINS), np.zeros(_BINS), np.ones(count), 0.0, np.zeros(len(fast))
    ranks = np.sort(means[live]).searchsorted(means).clip(max=live.sum() - 1)
    bins = ranks * _BINS // live.sum()
    sizes = np.bincount(bins, live, _BINS)
    centres = np.bincount(bins, means * live, _BINS)[sizes > 0] / sizes[sizes > 0]
    centres = np.interp(np.arange(_BINS), np.flatnonzero(sizes), centres)
    variances, factors = np.full(_BINS, fast[live].mean()), np.ones(count)
    for _ in range(_ROUNDS):
        expected = variances[bins] * factors[owners]
        weights = live / (1 + np.minimum(slow / expected, 1e30) ** 8)
        for groups, estimates in (bins, variances), (owners, factors):
            ratios = fast / (variances[bins] * factors[owners])
            usual = float(np.average(ratios, weights=weights))
            estimates *= _shrunk_means(groups, len(estimates), ratios, weights, usual)
    typical = np.sqrt(np.mean((variances[bins] * factors[owners])[live]))
    return centres, variances, factors, float(typical), np.sqrt(weights / expected)
