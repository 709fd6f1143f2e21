"""The leading eigenpairs of M.T @ M from products with M alone."""

from functools import partial

import numpy as np
import scipy.sparse

from .._backends.centred_sparse import CentredSparse
from .._backends.spec import Backend, Operand
from .._native.machine import require_memory
from .._types import Array, Matrix
from .krylov import PRODUCT_ERROR, Apply, basis_size, iterated_pairs
from .problem import RESOLUTION, Request
from .scatter import Pairs

FIRST_GUESS = 32  # components, when a rule picks their number
_STEP_COST = 12e6  # the interpreter's share of a step, in float32 multiply-adds


def block_width(X: Matrix, count: int) -> int:
    """Narrow blocks need the fewest products; wide ones read dense data the fewest times."""
    if scipy.sparse.issparse(X):
        return 8  # a narrower one can stop at the wrong member of a close group
    return 16 if count <= 16 else 32


def product_cost(X: Matrix, count: int, single: bool) -> float:
    """Of one vector through the operator and into the basis, in float32 multiply-adds."""
    width = block_width(X, count)
    if scipy.sparse.issparse(X):
        product = 24.0 * X.nnz + 100.0 * max(X.shape) + _STEP_COST / width
    else:
        product = (2.5 if single else 5.0) * X.size
    return product + 16.0 * min(X.shape) * basis_size(count, width)


def sides(backend: Backend, m: Operand) -> tuple[Apply, Apply]:
    """The functions M @ V and M.T @ U."""
    if not scipy.sparse.issparse(m.matrix):
        return partial(backend.product, m), partial(backend.transposed_product, m)
    sparse = CentredSparse(backend, m)
    both = sparse.times, sparse.transposed_times
    return both[::-1] if m.transposed else both


def products(backend: Backend, m: Operand) -> tuple[Apply, Apply]:
    """The functions M @ V and M.T @ M @ V."""
    forward, backward = sides(backend, m)
    if not scipy.sparse.issparse(m.matrix):
        return forward, partial(backend.normal_product, m)
    return forward, lambda vectors: backward(forward(vectors))


def _leading(
    backend: Backend, m: Operand, apply: Apply, count: int, tolerance: float, budget: float
) -> Pairs | None:
    """Finds the pairs in bands: what a band's largest value drowns is found after locking it."""
    size = min(m.matrix.shape)
    noise = PRODUCT_ERROR[m.single]
    width = block_width(m.matrix, count)
    require_memory(8.0 * size * basis_size(count, width), f"Iterating for {count:,} components")

    negligible = 0.0

    def is_drowned(values: Array) -> bool:
        return bool(values[-1] * tolerance < noise * values[0])

    def shortfall(values: Array, residuals: Array) -> float:
        if values[0] <= negligible or (is_drowned(values) and m.single):
            return 0.0
        if is_drowned(values):
            # Locked vectors must be exact, or their error would show in the next band.
            return float(residuals[values > 1e-4 * values[0]].max() / (noise * values[0]))
        return float((residuals / values).max() / tolerance)

    found = Pairs(np.empty(0), np.empty((0, size)))
    while len(found.values) < count:
        missing = count - len(found.values)
        band = iterated_pairs(
            backend, apply, size, missing, width, shortfall, budget, found.vectors
        )
        if band is None:
            return None
        kept = missing
        if is_drowned(band.values) and band.values[0] > negligible:
            if m.single:
                exact = m._replace(single=False)
                return _leading(
                    backend, exact, products(backend, exact)[1], count, tolerance, budget / 2
                )
            kept = int(np.count_nonzero(band.values > 1e-4 * band.values[0]))
        found = Pairs(*(np.concatenate([a, b[:kept]]) for a, b in zip(found, band, strict=True)))
        negligible = RESOLUTION[False] * found.values[0]
    return Pairs(np.maximum(found.values, 0), found.vectors)


def solve_iteratively(
    backend: Backend, m: Operand, apply: Apply, request: Request, total: float, budget: float
) -> Pairs | None:
    """None if it would take more than ``budget`` products with a vector."""
    count = FIRST_GUESS if callable(request.wanted) else request.wanted
    while 4 * count < budget:
        pairs = _leading(backend, m, apply, count, request.tolerance, budget)
        if pairs is None:
            break
        chosen = request.chosen(pairs.values, total)
        if chosen <= count:
            return Pairs(pairs.values[:chosen], pairs.vectors[:chosen])
        count *= 3
    return None
