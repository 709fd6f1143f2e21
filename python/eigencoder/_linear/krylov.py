"""The largest eigenpairs of an operator, by block Lanczos iteration with thick restarts."""

from collections.abc import Callable

import numpy as np

from .._backends import beside
from .._backends.spec import Backend, Operand
from .._types import Array, Matrix
from .bases import orthonormal_columns, unit_of, without
from .scatter import EPSILON, Pairs, largest_pairs

Apply = Callable[[Array], Array]  # a symmetric operator, on the columns of a block
# From Ritz values and residual norms, the factor by which the worst residual is too large.
Shortfall = Callable[[Array, Array], float]
# The error of one product with an operator, relative to its largest eigenvalue.
PRODUCT_ERROR = {True: 1e-7, False: 8 * EPSILON}
_MOST_RESTARTS = 500


def _new_directions(
    backend: Backend, block: Array, basis: Matrix, rng: np.random.Generator
) -> Array:
    """Orthonormal columns that span ``block`` and are orthogonal to ``basis``."""
    block = orthonormal_columns(backend, block)
    while basis.shape[1]:
        block, overlap = without(backend, block, basis)
        lost = np.square(overlap).sum(axis=0)
        if lost.max() < EPSILON:
            break
        # A column inside the basis means an invariant subspace: go on from a random vector.
        spent = lost > 1 - 1e-8
        block[:, spent] = rng.standard_normal((len(block), int(spent.sum())))
        block = orthonormal_columns(backend, block)
        if lost.sum() < 0.5:
            break
    return block


def basis_size(count: int, block: int) -> int:
    return 3 * count + 8 * block


def _is_hopeless(history: list[tuple[int, float]], budget: float) -> bool:
    """Whether even twice the recent rate of convergence would overrun the budget."""
    applied, excess = history[-1]
    earlier = [entry for entry in history if entry[0] <= 0.6 * applied]
    if not earlier or np.isinf(budget):
        return False
    rate = (earlier[-1][1] - excess) / (applied - earlier[-1][0])
    return 2 * rate * (budget - applied) < excess


def _iterate(
    backend: Backend,
    apply: Apply,
    locked: Array,
    count: int,
    width: int,
    shortfall: Shortfall,
    budget: float,
    rng: np.random.Generator,
) -> Pairs | None:
    size, first = locked.shape
    capacity = min(basis_size(count, width), size - first - width)
    if capacity < count + 2 * width:
        return None
    basis = backend.resident(np.empty((size, first + capacity)))
    basis[:, :first] = beside(basis, locked)
    projected = np.zeros((capacity, capacity))
    block = rng.standard_normal((size, width))
    used = applied = restarts = since_check = 0
    history: list[tuple[int, float]] = []
    while applied < budget:
        new = slice(used, used + width)
        block = _new_directions(backend, block, basis[:, : first + used], rng)
        basis[:, first + used : first + new.stop] = beside(basis, block)
        used, applied, since_check = new.stop, applied + width, since_check + width
        block, overlap = without(backend, apply(block), basis[:, : first + used])
        projected[:used, new] = overlap[first:]
        projected[new, :used] = overlap[first:].T

        full = used + width > capacity
        if not full and (used < count + width or 6 * since_check < used):
            continue
        since_check = 0
        kept = (count + used) // 2 - width // 2 if full else count
        ritz = largest_pairs(backend, projected[:used, :used], max(kept, count))
        # All that the operator adds outside the basis is the next block.
        ends = ritz.vectors[:count, new]
        unit = unit_of(block)
        leak = backend.product(Operand(ends), backend.scatter(Operand(block / unit))[0])
        excess = shortfall(ritz.values[:count], unit * np.sqrt(np.abs((leak * ends).sum(axis=1))))
        done = excess <= 1
        history.append((applied, np.log(max(excess, 1))))
        if not done and applied >= 4 * count + 8 * width and _is_hopeless(history, budget):
            return None
        if done or full:
            vectors = ritz.vectors[: count if done else None]
            vectors = backend.product(Operand(basis[:, first : first + used]), vectors.T)
            if done:
                return Pairs(ritz.values[:count], vectors.T)
            restarts += 1
            if restarts > _MOST_RESTARTS:
                raise np.linalg.LinAlgError(
                    f"The block Lanczos iteration did not converge in {applied} products."
                )
            used = len(ritz.values)
            basis[:, first : first + used] = beside(basis, vectors)
            projected[:used, :used] = np.diag(ritz.values)
    return None


def iterated_pairs(
    backend: Backend,
    apply: Apply,
    size: int,
    count: int,
    width: int,
    shortfall: Shortfall,
    budget: float,
    locked: Array | None = None,
) -> Pairs | None:
    """The largest pairs orthogonal to the rows of ``locked``.

    Stops when the shortfall is down to one. Returns None if that would take more than
    ``budget`` products with a vector, or if the space is too small to iterate in.
    """
    # The answer does not depend on the start beyond the tolerance, so one fixed seed serves.
    rng = np.random.default_rng(0)
    columns = np.empty((size, 0)) if locked is None else locked.T
    pairs = _iterate(backend, apply, columns, count, width, shortfall, budget, rng)
    if pairs is None or width >= count:
        return pairs
    # A block finds only as many copies of a repeated eigenvalue as it has columns.
    spans = pairs.values[: count - width] - pairs.values[width - 1 : -1]
    if (spans > 1e-3 * np.abs(pairs.values[: count - width])).all():
        return pairs
    return _iterate(backend, apply, columns, count, count, shortfall, budget, rng)
