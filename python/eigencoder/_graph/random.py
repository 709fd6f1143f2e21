"""The counter-based random field of cpp/kernels/random.hpp: a value depends on key and position."""

from typing import Any

import numpy as np

from .._types import Matrix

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


def key_of(seed: int) -> np.uint64:
    return np.uint64(seed % 2**64)


@np.errstate(over="ignore")
def split(key: Any, label: Any) -> Any:
    """The key of an independent field for each label (the SplitMix64 finaliser), in uint64."""
    z = key + (np.uint64(label) + 1) * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def key_halves(key: Any) -> tuple[Any, Any]:
    return key.astype(np.uint32), (key >> 32).astype(np.uint32)


def uniform(
    xp: Any, dtype: Any, starts: Matrix, columns: Matrix, first: Any, second: Any
) -> Matrix:
    """Values in (0, 1), by Wellons's "lowbias32" hash, with half of the key at each round.

    A position is its row's start plus its column.
    """
    word = np.uint32
    x = starts + first + columns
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
