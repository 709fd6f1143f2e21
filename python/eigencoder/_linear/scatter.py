"""Eigenpairs of a scatter matrix, each accurate relative to its own size.

Forming a scatter matrix squares the condition number, and an eigensolver's error is relative to the
largest eigenvalue. Both errors are estimated here, and the directions they put in doubt are solved
again on their own.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends import beside, on_device, to_host
from .._backends.spec import Backend, Operand
from .._types import Array, Matrix
from .bases import echelon_form, orthonormal_columns, unit_vectors
from .filtering import filtered_pairs

EPSILON = float(np.finfo(np.float64).eps)
# An entry's relative error after a sum of 256 rounded products, with room for data of a few
# distinct values, whose rounding errors all lean one way.
ROUNDING = {True: 4e-6, False: 1e-14}
# Errors that lean one way only scale an eigenvalue, unless a correction of the mean was to cancel
# them. Both of its factors have such errors.
LEANING = 2
SOLVER_ERROR = 32 * EPSILON
# Directions this much weaker than the rest are solved again as a group.
SEPARATION = 1e-4


class Pairs(NamedTuple):
    values: Array  # descending
    vectors: Array  # as rows


class Scatter(NamedTuple):
    """Its two matrices may be on a device."""

    matrix: Matrix
    # The products that were rounded to make it: the same matrix before any correction of the mean.
    rounded: Matrix
    rounding: float
    correction: Array | None = None  # the matrix is ``rounded`` less this vector's outer product

    def scaled(self, factor: Array | None) -> Scatter:
        if factor is None:
            return self
        resident = beside(self.matrix, factor)
        both = resident[:, None] * resident
        correction = None if self.correction is None else self.correction * factor
        return Scatter(self.matrix * both, self.rounded * both, self.rounding, correction)

    def errors(self, backend: Backend, pairs: Pairs, tolerance: float) -> Array:
        """How far rounding may have moved each eigenvalue; loosely, if within the tolerance."""
        vectors, diagonal = pairs.vectors, to_host(self.rounded.diagonal())
        leaning = 0.0
        if self.correction is not None:
            leaning = LEANING * np.einsum("ij,j", vectors, self.correction) ** 2
        scattered = np.einsum("ij,ij,j->i", vectors, vectors, diagonal)
        doubtful = (scattered + leaning) * self.rounding > tolerance * pairs.values
        if doubtful.any() and (size := diagonal.max()):
            # The bound above has all entries err together. Independent errors add in quadrature.
            shares = np.square(vectors[doubtful])
            spread = backend.product(Operand((self.rounded / size) ** 2), shares.T)
            scattered[doubtful] = np.sqrt(np.einsum("ji,ij->i", spread, shares)) * size
        return (scattered + leaning) * self.rounding

    def exceeds(self, backend: Backend, tolerance: float, columns: Array, floor: Array) -> bool:
        """Whether these columns' matrix stands above a diagonal one, and its leaning errors."""
        margin = to_host(self.matrix)[np.ix_(columns, columns)]
        margin[np.diag_indices(len(columns))] -= floor
        if self.correction is not None:
            part = self.correction[columns]
            margin -= part[:, None] * (part * (LEANING * self.rounding / tolerance))
        return backend.cholesky(margin) is not None


def squares_fit(squares: Array, weight: float, single: bool, sums: Array) -> bool:
    """Whether the columns' sums of squares neither overflowed nor lost digits to underflow.

    A column may be all zeros, and then its ``sums`` are too.
    """
    limit = 1e28 if single else 1e280
    if not np.maximum.reduce(squares) < limit * weight:
        return False
    lowest = weight / limit
    if np.minimum.reduce(squares) > lowest:
        return True
    small = squares <= lowest
    return not (squares[small].any() or sums[small].any())


def largest_pairs(backend: Backend, matrix: Matrix, count: int) -> Pairs:
    values, vectors = backend.eigh(matrix, count)
    return Pairs(values[::-1], vectors[::-1])


def _symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


def _split_by_columns(backend: Backend, matrix: Array, strong: Array) -> Array:
    """The strong axes, then a basis of the rest that mixes no column into a smaller one.

    A solver's own weak vectors are arbitrary mixtures below the rounding of the strongest.
    """
    # After a product, each entry is accurate relative to its column.
    axes = orthonormal_columns(backend, backend.product(Operand(matrix), strong.T)).T
    pivots, combinations = echelon_form(axes)
    ascending = np.argsort(matrix.diagonal())
    others = ascending[~np.isin(ascending, pivots)]
    rest = unit_vectors(len(matrix), others)
    rest[pivots] = -combinations[:, others]
    return np.concatenate([axes, orthonormal_columns(backend, rest).T])


def graded_pairs(backend: Backend, matrix: Matrix, tolerance: float) -> Pairs:
    """All eigenpairs, without letting columns in large units swamp the small eigenvalues."""
    size, matrix = len(matrix), to_host(matrix)
    varying = matrix.any(axis=1)
    if not varying.all():
        # Constant columns have exact answers, which a solver would blur.
        count = int(varying.sum())
        pairs = Pairs(np.zeros(size), np.zeros((size, size)))
        pairs.vectors[np.arange(count, size), np.flatnonzero(~varying)] = 1
        if count:
            inner = graded_pairs(backend, matrix[np.ix_(varying, varying)], tolerance)
            pairs.values[:count], pairs.vectors[:count, varying] = inner
        return pairs
    pairs = largest_pairs(backend, matrix, size)
    top = pairs.values[0]
    if pairs.values[-1] * tolerance >= top * SOLVER_ERROR:
        return pairs
    if pairs.values[-1] <= -top * SEPARATION:
        return pairs  # a negative variance this large shows that only rounding is left
    first = int(np.count_nonzero(pairs.values > top * SEPARATION))
    strong, weak = pairs.vectors[:first], pairs.vectors[first:]
    if np.abs(matrix.diagonal()).min() < EPSILON * top:
        vectors = _split_by_columns(backend, matrix, strong)
        pairs, weak = Pairs(pairs.values, vectors), vectors[first:]
    else:
        # One Newton step takes the strong directions' last traces out of the weak ones.
        coupling = backend.product(Operand(backend.product(Operand(weak), matrix)), strong.T)
        weak = weak - backend.product(Operand(coupling / pairs.values[:first]), strong)
    projected = backend.product(Operand(backend.product(Operand(weak), matrix)), weak.T)
    tail = graded_pairs(backend, _symmetric(projected), tolerance)
    return Pairs(
        np.concatenate([pairs.values[:first], tail.values]),
        np.concatenate([pairs.vectors[:first], backend.product(Operand(tail.vectors), weak)]),
    )


def leading_pairs(backend: Backend, matrix: Matrix, count: int, tolerance: float) -> Pairs:
    """At least ``count`` eigenpairs, as accurate as the matrix allows."""
    if count < len(matrix):
        found = filtered_pairs(backend, matrix, count, tolerance) if on_device(matrix) else None
        pairs = Pairs(*found) if found else largest_pairs(backend, matrix, count)
        if pairs.values[-1] * tolerance > pairs.values[0] * SOLVER_ERROR:
            return pairs
    return graded_pairs(backend, matrix, tolerance)


def refined_pairs(
    backend: Backend,
    scatter: Scatter,
    pairs: Pairs,
    measure: Callable[[Array], Array],
    tolerance: float,
) -> Pairs:
    """All eigenpairs, with the doubtful ones measured against the data again.

    ``measure(V)`` is the scatter matrix of the data projected on the columns of V. In that basis
    the weak directions no longer share columns with the strong ones, so nothing cancels.
    """
    if len(pairs.values) < len(scatter.matrix):
        pairs = graded_pairs(backend, scatter.matrix, tolerance)
    # Their neighbours go along, since a doubtful vector's error lies mostly in those.
    errors = scatter.errors(backend, pairs, 1e-3 * tolerance)
    if (errors <= tolerance * pairs.values).all():
        return pairs
    first = max(1, int(np.argmax(errors > 1e-3 * tolerance * pairs.values)))
    # The axis of a constant column is exact.
    again = first + np.flatnonzero((errors[first:] != 0) | (pairs.values[first:] != 0))
    if not len(again):
        return pairs
    weak = pairs.vectors[again]
    projected = _symmetric(measure(weak.T))
    tail = graded_pairs(backend, projected, tolerance)
    # Below this, projecting the data is itself all rounding.
    if tail.values[0] > 1e4 * EPSILON * errors[first:].max():
        tail = refined_pairs(
            backend,
            Scatter(projected, projected, ROUNDING[False]),
            tail,
            lambda basis: measure(backend.product(Operand(weak.T), basis)),
            tolerance,
        )
    values, vectors = pairs.values.copy(), pairs.vectors.copy()
    values[again], vectors[again] = tail.values, backend.product(Operand(tail.vectors), weak)
    order = np.argsort(-values, kind="stable")
    return Pairs(values[order], vectors[order])
