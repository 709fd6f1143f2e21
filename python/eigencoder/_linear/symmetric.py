"""Checks of a matrix that a user says is symmetric, and its largest eigenpairs."""

import math
from functools import partial

import numpy as np

from .._backends import namespace_of, to_host
from .._backends.spec import Backend, Operand
from .._data.inputs import FLOAT32
from .._native import core
from .._types import Array, Matrix
from .krylov import PRODUCT_ERROR, iterated_pairs
from .problem import TOLERANCE
from .scatter import Pairs, largest_pairs

_SAMPLED_ROWS = 64
# How far an entry may be from its mirror image, relative to the size of its row.
_ASYMMETRY = {True: 1e-3, False: 1e-6}
_COMPARED_ROWS = 128


def _length(values: Array) -> float:
    return math.sqrt(np.add.reduce(values * values, axis=None))


def _typical(values: Array) -> float:
    """The lower median of the sizes, which a few huge values do not move."""
    middle = (values.size - 1) // 2
    return float(np.partition(np.abs(values).ravel(), middle)[middle])


def is_symmetric(A: Matrix, gap: float, least_diagonal: float) -> bool:
    """Up to rounding. Each entry is judged by its own rows, so a huge one excuses no others.

    ``gap`` is the largest between an entry and its mirror image.
    """
    if gap == 0:
        return True
    tolerance = _ASYMMETRY[A.dtype == FLOAT32]
    if gap <= tolerance * least_diagonal:
        return True
    step = math.ceil(len(A) / _SAMPLED_ROWS)
    if gap <= tolerance * _typical(to_host(A[::step, ::step])):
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


def _is_resolved(backend: Backend, A: Matrix, pairs: Pairs, norm: float, single: bool) -> bool:
    """Whether the weakest pair holds in float64, relative to its own eigenvalue."""
    weakest = np.abs(pairs.values).argmin()
    value = float(pairs.values[weakest])
    allowed = TOLERANCE[single] * abs(value)
    # The Frobenius norm settles most cases at once.
    if 6 * PRODUCT_ERROR[single] * norm <= allowed:
        return True
    vector = pairs.vectors[weakest, :, None].astype(np.float64)
    return _length(backend.product(Operand(A), vector) - value * vector) <= allowed


def _has_dwarfed_rows(A: Matrix) -> bool:
    sizes = to_host(namespace_of(A).maximum(A.max(axis=1), -A.min(axis=1)))
    return bool(sizes.max() > 1e4 * _typical(sizes))


def _few_pairs(backend: Backend, A: Matrix, count: int, norm: float) -> Pairs:
    """Each attempt gives way to a dearer one if its error drowns a wanted eigenvalue."""
    if A.dtype == FLOAT32:
        pairs = _solve(backend, A, count, True)
        if _is_resolved(backend, A, pairs, norm, True):
            return pairs
    pairs = _solve(backend, A, count, False)
    # In float64, the whole spectrum can do better only where a few rows dwarf the others.
    if _is_resolved(backend, A, pairs, norm, False) or not _has_dwarfed_rows(A):
        return pairs
    values, vectors_of = backend.spectrum(A)
    return Pairs(values[::-1][:count], vectors_of(count)[::-1])


def top_pairs(backend: Backend, A: Matrix, count: int, norm: float) -> tuple[Array, Array]:
    """Like ``backend.eigh``, but as accurate as in the whole spectrum. ``norm`` is Frobenius's."""
    if core.is_bulk(count, len(A)):
        return backend.eigh(A, count)
    values, vectors = _few_pairs(backend, A, count, norm)
    return values[::-1], vectors[::-1]
