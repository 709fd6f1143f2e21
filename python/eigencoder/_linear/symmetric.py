"""Checks of a matrix that a user says is symmetric, and its largest eigenpairs."""

import math
from functools import partial

import numpy as np

from .._backends import to_host
from .._backends.cpp import LARGEST_SMALL_SPECTRUM
from .._backends.spec import Backend, Operand
from .._data.inputs import FLOAT32
from .._types import Array, Matrix
from .krylov import PRODUCT_ERROR, iterated_pairs
from .problem import TOLERANCE
from .scatter import Pairs, largest_pairs

_LARGEST_COMPARED = 64
# How far an entry may be from its mirror image, relative to the size of its row.
_ASYMMETRY = {True: 1e-3, False: 1e-6}
_COMPARED_ROWS = 128


def mirrored_samples(backend: Backend, A: Matrix) -> tuple[Array, Array]:
    """A and A.T. For a large A, their products with one vector: far cheaper than a transpose."""
    if len(A) <= _LARGEST_COMPARED:
        A = to_host(A)
        return A, A.T
    m = Operand(A, single=A.dtype == FLOAT32)
    probe = np.cos(np.arange(len(A), dtype=np.float64) ** 2 + 0.5)[:, None]
    probe += np.sign(probe)  # so that no column goes unseen
    return backend.product(m, probe), backend.transposed_product(m, probe)


def _length(values: Array) -> float:
    return math.sqrt(np.add.reduce(values * values, axis=None))


def _typical(values: Array) -> float:
    """The lower median of the sizes, which a few huge values do not move."""
    middle = (values.size - 1) // 2
    return float(np.partition(np.abs(values).ravel(), middle)[middle])


def is_symmetric(A: Matrix, forward: Array, backward: Array) -> bool:
    """Up to rounding. Each entry is judged by its own rows, so a huge one excuses no others."""
    tolerance = _ASYMMETRY[A.dtype == FLOAT32]
    largest_gap = float(np.abs(forward - backward).max())
    if largest_gap == 0 or largest_gap <= tolerance * _typical(forward):
        return True
    A = to_host(A)
    sizes = np.maximum(A.max(axis=1), -A.min(axis=1))
    # A product of two columns is rounded relative to both, and a row may be all rounding.
    rounding = 64 * np.finfo(A.dtype).eps
    roots, floor = np.sqrt(sizes), rounding * _typical(sizes)
    for first in range(0, len(A), _COMPARED_ROWS):
        rows, cols = slice(first, first + _COMPARED_ROWS), slice(first, None)
        allowed = tolerance * np.minimum.outer(sizes[rows], sizes[cols]) + floor
        allowed += np.outer(rounding * roots[rows], roots[cols])
        if (np.abs(A[rows, cols] - A[cols, rows].T) > allowed).any():
            return False
    return True


def _iterate(backend: Backend, A: Matrix, count: int, single: bool) -> Pairs | None:
    """Gives up after about the time that a direct solution would take."""
    width, budget = 8, len(A) / 3
    if budget < 10 * count + 36 * width:
        return None
    of_largest = 1e-6 if single else 1e-12

    def shortfall(values: Array, residuals: Array) -> float:
        sizes = np.abs(values)
        relative = np.clip(
            TOLERANCE[single] / 2 * sizes / (sizes.max() or 1), PRODUCT_ERROR[single], of_largest
        )
        return float((residuals / relative).max() / (sizes.max() or np.inf))

    apply = partial(backend.product, Operand(backend.resident(A), single=single))
    return iterated_pairs(backend, apply, len(A), count, width, shortfall, budget)


def _solve(backend: Backend, A: Matrix, count: int, single: bool) -> Pairs:
    return _iterate(backend, A, count, single) or largest_pairs(
        backend, A if single else A.astype(np.float64, copy=False), count
    )


def _is_resolved(backend: Backend, A: Matrix, pairs: Pairs, sample: Array, single: bool) -> bool:
    """Whether the weakest pair holds in float64, relative to its own eigenvalue."""
    weakest = np.abs(pairs.values).argmin()
    value = float(pairs.values[weakest])
    allowed = TOLERANCE[single] * abs(value)
    # The sample's length is about the matrix's Frobenius norm, which settles most cases at once.
    if 4 * PRODUCT_ERROR[single] * _length(sample) <= allowed:
        return True
    vector = pairs.vectors[weakest, :, None].astype(np.float64)
    return _length(backend.product(Operand(A), vector) - value * vector) <= allowed


def top_pairs(backend: Backend, A: Matrix, count: int, sample: Array) -> Pairs:
    """As accurate as in the whole spectrum. ``sample`` is the first of the mirrored samples.

    A solver's error is relative to the matrix's norm, so each attempt gives way to a dearer one
    if that error drowns a wanted eigenvalue.
    """
    if 3 * count > len(A) or len(A) <= LARGEST_SMALL_SPECTRUM:
        return largest_pairs(backend, A, count)  # a part of the whole spectrum
    if A.dtype == FLOAT32:
        pairs = _solve(backend, A, count, True)
        if _is_resolved(backend, A, pairs, sample, True):
            return pairs
    pairs = _solve(backend, A, count, False)
    if _is_resolved(backend, A, pairs, sample, False):
        return pairs
    # In float64, the whole spectrum can do better only where a few rows dwarf the others.
    if np.abs(sample).max() <= 1e4 * _typical(sample):
        return pairs
    values, vectors = largest_pairs(backend, A, len(A))
    return Pairs(values[:count], vectors[:count])
