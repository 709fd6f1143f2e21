"""Takes the components of a few huge columns out of a matrix, with no loss to the others.

Projecting a component out leaves the rounding of its huge column behind, which can exceed all
other columns. But what remains of that column follows from the others, so it need not be read.
"""

import numpy as np

from .._backends.spec import Affine, Backend, Operand
from .._types import Array
from .bases import echelon_form, orthonormal_columns, unit_vectors, without
from .iterative import sides
from .problem import RESOLUTION, Request
from .scatter import SEPARATION, Pairs, largest_pairs

# Each step shrinks the error of a vector that is kept by SEPARATION.
_POWER_STEPS = 4
# Columns that repeat each other share a component, so there may be more of them than components.
_SPARE_COLUMNS = 16


def huge_columns(squares: Array, components: int) -> Array:
    """The fewest columns beside which all others are negligible, if they are few."""
    most, negligible = components + _SPARE_COLUMNS, SEPARATION**2 * squares.sum()
    if np.count_nonzero(squares > negligible) > most:
        return np.empty(0, np.intp)
    order = np.argsort(squares)
    first = int(np.searchsorted(np.cumsum(squares[order]), negligible))
    if first == 0:
        return np.empty(0, np.intp)
    if squares[order[first - 1]] == 0:
        most = _SPARE_COLUMNS  # beside mere constants, many columns are ordinary data
    return order[first:][::-1] if len(squares) - first <= most else np.empty(0, np.intp)


class Deflated:
    """The matrix M' = M - U @ diag(s) @ V.T, where (U, s, V) are singular triples of M.

    Each triple has a pivot column. As M' @ V = 0, the pivot columns of M' are combinations of its
    other columns. The ``spent`` columns of M' hold only rounding, and count as zero.
    """

    def __init__(
        self, backend: Backend, m: Operand, pairs: Pairs, left: Array, spent: Array
    ) -> None:
        self.pairs, self.left, self._backend = pairs, left, backend
        shift, factor = m.scaling.shift, m.scaling.factor
        self.pivots, self._combinations = np.empty(0, np.intp), pairs.vectors
        self.others = np.where(spent, 0.0, 1.0)
        if len(pairs.values):
            self.pivots, self._combinations = echelon_form(pairs.vectors)
            self.others[self.pivots] = 0
        scaling = Affine(shift, self.others if factor is None else self.others * factor)
        self._masked = Operand(m.matrix, scaling, m.weights)
        self._forward, self._backward = sides(backend, self._masked)

    def times(self, vectors: Array) -> Array:
        if not len(self.pivots):
            return self._forward(vectors)
        moved = self._backend.product(Operand(self._combinations.T), vectors[self.pivots])
        return without(self._backend, self._forward(vectors - moved), self.left)[0]

    def transposed_times(self, vectors: Array) -> Array:
        if not len(self.pivots):
            return self._backward(vectors)
        return self.completed(self._backward(without(self._backend, vectors, self.left)[0]))

    def row_scatter(self, basis: Array) -> Array:
        """Y.T @ Y for Y = M'.T @ basis, which is never held."""
        backend, basis = self._backend, without(self._backend, basis, self.left)[0]
        pivot_columns = self.times(unit_vectors(len(self.others), self.pivots))
        pivot_rows = backend.transposed_product(Operand(pivot_columns), basis)
        of_others, _ = backend.scatter(self._masked._replace(transposed=True), basis)
        return of_others + backend.scatter(Operand(pivot_rows))[0]

    def completed(self, vectors: Array) -> Array:
        """Sets the pivot entries, however tiny, that make the columns orthogonal to V."""
        vectors = vectors.copy()
        vectors[self.pivots] = 0
        vectors[self.pivots] = -self._backend.product(Operand(self._combinations), vectors)
        return vectors

    def pivot_remainder(self, axes: Array) -> float:
        """The sum of squares that ``axes``, which include V, leave in the pivot columns."""
        units = unit_vectors(len(self.others), self.pivots)
        return float(np.square(self.times(without(self._backend, units, axes.T)[0])).sum())


def _strongest(backend: Backend, rest: Deflated, huge: Array, tail: float) -> tuple[Pairs, Array]:
    """The triples that stand clear of ``tail``, the other columns' sum of squares.

    They come from products alone, so each entry of an axis is accurate relative to its column.
    """
    right = unit_vectors(len(rest.others), huge)
    for _ in range(_POWER_STEPS + 1):
        left = orthonormal_columns(backend, rest.times(right))
        right = rest.transposed_times(left)
    values, rotation = largest_pairs(backend, backend.scatter(Operand(right))[0], right.shape[1])
    kept = (values > SEPARATION * values[0]) & (SEPARATION * values > tail)
    values, rotation = values[kept], rotation[kept].T
    if not len(values):
        return Pairs(values, right.T[:0]), left[:, :0]
    axes = backend.product(Operand(right), rotation / np.sqrt(values))
    return Pairs(values, axes.T), backend.product(Operand(left), rotation)


def deflate(backend: Backend, m: Operand, squares: Array, most: int, request: Request) -> Deflated:
    """Takes out up to ``most`` components, until no few columns dwarf the others."""
    rows, cols = m.matrix.shape
    spent = np.zeros(cols, bool)
    rest = Deflated(backend, m, Pairs(np.empty(0), np.empty((0, cols))), np.empty((rows, 0)), spent)
    while len(huge := huge_columns(squares * rest.others, most - len(rest.pivots))):
        remains = np.square(rest.times(unit_vectors(cols, huge))).sum(axis=0)
        spent[huge] = remains <= RESOLUTION[False] * squares[huge]
        if spent[huge].any():
            rest = Deflated(backend, m, rest.pairs, rest.left, spent)
            continue
        if len(rest.pivots) == most:
            break
        tail = float(np.delete(squares * rest.others, huge).sum())
        band, left = _strongest(backend, rest, huge, tail)
        if not len(band.values):
            break
        values, axes = (np.concatenate(parts) for parts in zip(rest.pairs, band, strict=True))
        if (chosen := request.chosen(values, squares.sum())) <= len(values):
            most = chosen
        axes = orthonormal_columns(backend, axes[:most].T).T
        left = orthonormal_columns(backend, np.hstack([rest.left, left])[:, :most])
        rest = Deflated(backend, m, Pairs(values[:most], axes), left, spent)
    return rest
