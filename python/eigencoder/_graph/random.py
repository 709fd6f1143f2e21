"""The counter-based random field of cpp/kernels/random.hpp: a value depends on key and position."""

from typing import Any

import numpy as np

from .._types import Matrix

_WORD, _HALF_WORD = 2**64, 2**32
# (quantile / v)^2 as a polynomial in log2(1 - v^2), where v = 2u - 1; the highest degree first.
_SQUARED_RATIO = (
    -2.34551e-08,
    -1.772601e-06,
    -4.995472e-05,
    -0.0005713982,
    0.0003322064,
    0.07524402,
    -0.5666561,
    1.57121,
)


def split(key: int, label: int) -> int:
    """The key of an independent field for each label (the SplitMix64 finaliser)."""
    z = (key + 0x9E3779B97F4A7C15 * (label + 1)) % _WORD
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9 % _WORD
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB % _WORD
    return z ^ (z >> 31)


def key_halves(key: int, first_position: int) -> tuple[np.uint32, np.uint32]:
    return np.uint32((key + first_position) % _HALF_WORD), np.uint32(key // _HALF_WORD)


def uniform(xp: Any, dtype: Any, positions: Matrix, first: np.uint32, second: np.uint32) -> Matrix:
    """Values in (0, 1), by Wellons's "lowbias32" hash, with half of the key at each round."""
    word = np.uint32
    x = positions + first
    x ^= x >> word(16)
    x *= word(0x7FEB352D)
    x += second
    x ^= x >> word(15)
    x *= word(0x846CA68B)
    x ^= x >> word(16)
    x >>= word(8)
    x |= word(1)
    return x.astype(dtype) * dtype(2.0**-24)


def normal_quantile(xp: Any, u: Matrix) -> Matrix:
    """To within 0.02%."""
    v = 2 * u - 1
    logarithm = xp.log2((1 - v) * (1 + v))
    ratio = logarithm * _SQUARED_RATIO[0]
    for term in _SQUARED_RATIO[1:-1]:
        ratio += term
        ratio *= logarithm
    return v * xp.sqrt(ratio + _SQUARED_RATIO[-1])
