"""The leading eigenpairs of a scatter matrix on a GPU, by Chebyshev-filtered subspace iteration.

Products with a block of vectors cost a GPU next to nothing, while a direct solver waits for each
column in turn. So this spends products, to save steps that need the host.
"""

import math

import numpy as np
import scipy.linalg

from .._backends import beside, to_host
from .._backends.spec import Backend
from .._types import Array, Matrix

_FEWEST_SPARE_VECTORS = 16
# How far a filter may raise the first eigenvalue above the damped ones: for vectors that hold as
# much of its axis as of any other, and for Ritz vectors, which hold next to none.
_GAINS = 1e6, 1e12
_COLUMNS_PER_PRODUCT = 8  # a direct solver gets through about this many in a product's time


def _orthonormal(backend: Backend, block: Matrix) -> Matrix | None:
    """Of rows, in order. None if they are too close to dependent."""
    for _ in range(3):
        gram = to_host(block @ block.T)
        norms = np.sqrt(gram.diagonal())
        factor = backend.cholesky(gram / norms / norms[:, None]) if norms.min() > 0 else None
        if factor is None:
            break
        inverse = scipy.linalg.lapack.dtrtri(factor)[0]
        block = beside(block, inverse.T / norms) @ block
        if np.abs(inverse).max() < 10:
            return block
    return None


def _filtered(block: Matrix, doubled: Matrix, degree: int) -> Matrix:
    """Times the Chebyshev polynomial of half the matrix ``doubled``."""
    earlier, block = block, block @ doubled
    block *= 0.5
    for _ in range(degree - 1):
        following = block @ doubled
        following -= earlier
        earlier, block = block, following
    return block


def filtered_pairs(
    backend: Backend, matrix: Matrix, count: int, tolerance: float
) -> tuple[Array, Array] | None:
    """Descending, each with a residual within ``tolerance`` of its value.

    None if a direct solver is the better way.
    """
    size, width = len(matrix), count + max(_FEWEST_SPARE_VECTORS, count // 2)
    if 3 * width > size or not (unit := float(matrix.diagonal().max())) > 0:
        return None
    matrix, budget = matrix / unit, size // _COLUMNS_PER_PRODUCT
    start = beside(matrix, np.random.default_rng(0).random((width, size), np.float32) - 0.5)
    block = _orthonormal(backend, start @ matrix)
    block = None if block is None else _orthonormal(backend, block @ matrix)
    gain = _GAINS[0]
    while block is not None:
        image = block @ matrix
        values, rotation = backend.eigh(to_host(image @ block.T), width)
        values, rotation = values[::-1], beside(matrix, rotation[::-1].copy())
        block = rotation @ block
        residuals = rotation[:count] @ image - beside(matrix, values[:count, None]) * block[:count]
        if not values[count - 1] > values[-1] > 0:
            break
        lengths = np.sqrt(to_host((residuals * residuals).sum(axis=1)))
        shortfall = (lengths / values[:count]).max() / tolerance
        if shortfall <= 1:
            return values[:count] * unit, to_host(block[:count])
        # The polynomial stays small up to the block's last value, and grows at these rates beyond.
        fastest, slowest = np.arccosh(2 * values[[0, count - 1]] / values[-1] - 1)
        degree = math.ceil(math.log(10 * shortfall) / slowest)
        if (budget := budget - degree - 8) < 0:
            break
        doubled = matrix * (4 / values[-1])
        doubled.reshape(-1)[:: size + 1] -= 2
        while degree > 0 and block is not None:
            own = min(degree, max(1, int(math.log(gain) / fastest)))
            block = _orthonormal(backend, _filtered(block, doubled, own))
            degree, gain = degree - own, _GAINS[1]
    return None
