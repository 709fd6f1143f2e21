"""Independent answers for the ops on pictures, and made-up pictures to learn from."""

import numpy as np
import scipy.ndimage
import scipy.signal


def convolved(pictures, weights, kernel, stride=1):
    """``pictures`` is (rows, height, width, channels)."""
    before = [min((side - 1) // 2, max(side - stride, 0)) for side in kernel]
    margins = [(own, side - 1 - own) for own, side in zip(before, kernel, strict=True)]
    padded = np.pad(np.float64(pictures), [(0, 0), *margins, (0, 0)])
    filters = np.float64(weights).T.reshape(-1, 1, *kernel, pictures.shape[3])
    maps = [scipy.signal.correlate(padded, own, "valid", "direct") for own in filters]
    return np.concatenate(maps, axis=3)[:, ::stride, ::stride]


def transposed(rows, weights, shape, kernel, stride):
    """By the matrix of the convolution on pictures of this shape."""
    size = np.prod(shape)
    matrix = convolved(np.eye(size).reshape(size, *shape), weights, kernel, stride)
    return rows @ matrix.reshape(size, -1).T


def pooled(pictures, size):
    rows, height, width, channels = pictures.shape
    margins = [(0, 0), (0, -height % size), (0, -width % size), (0, 0)]
    padded = np.pad(pictures, margins, constant_values=-np.inf)
    return padded.reshape(rows, -1, size, padded.shape[2] // size, size, channels).max(axis=(2, 4))


def blobs(shape, seed=0, smoothness=3):
    """Flat areas with sharp edges, from 0 to 1. The first axis counts them."""
    noise = np.random.default_rng(seed).normal(size=shape)
    field = scipy.ndimage.gaussian_filter(noise, [0, *[smoothness] * (len(shape) - 1)])
    return np.rint(field / field.std()).clip(-2, 2) / 4 + 0.5


def with_noise(clean, level, seed=1):
    return clean + level * np.random.default_rng(seed).normal(size=clean.shape)


def error(found, clean):
    return np.sqrt(np.mean((np.float64(found) - clean) ** 2))
