"""What a solver is asked, and what it answers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._backends import to_host
from .._backends.spec import Backend
from .._data.columns import CONSTANT_SPREAD
from .._types import Array, Matrix
from .scatter import EPSILON, SOLVER_ERROR, Pairs, Scatter, leading_pairs, refined_pairs

# The promised relative accuracy of each eigenvalue, for float32 and for other input.
TOLERANCE = {True: 1e-4, False: 1e-8}
# A variance this small beside that of the columns it is made of is only their rounding.
RESOLUTION = {True: 2.3e-13, False: 1e-29}


class NotFinite(ArithmeticError):
    """A pass over the data did not come out finite. The estimator finds the column."""


class Request(NamedTuple):
    # The number of components, or a rule that picks it from leading eigenvalues and their total.
    wanted: int | Callable[[Array, float], int]
    centre: bool
    standardize: bool
    single: bool  # the input is float32
    whole_spectrum: bool = False  # the rule needs every eigenvalue

    @property
    def tolerance(self) -> float:
        return TOLERANCE[self.single]

    def chosen(self, values: Array, total: float) -> int:
        """More than ``len(values)`` if a rule needs more of them."""
        return self.wanted(values, total) if callable(self.wanted) else self.wanted


class Columns(NamedTuple):
    rows: int  # of positive weight
    weight: float
    mean: Array  # zero without centring
    squares: Array  # about the mean

    @property
    def degrees_of_freedom(self) -> float:
        """Weights count as repeats; weights that average less than one, as shares."""
        return self.weight - min(1.0, self.weight / self.rows)

    def constant(self, single: bool) -> Array:
        """Which columns vary by no more than the rounding of their values."""
        return self._deviations() <= CONSTANT_SPREAD[single] * np.abs(self.mean)

    def factor(self, request: Request) -> Array | None:
        """The scaling to solve with. Zero takes a constant column's rounding out."""
        if not request.standardize:
            return None
        constant = self.constant(request.single)
        factor = np.sqrt(self.weight / np.where(constant, self.weight, self.squares))
        return np.where(constant & (self.squares != 0), 0, factor)

    def model_factor(self, request: Request) -> Array | None:
        """The scaling of new rows. A constant keeps its units, unless its rounding would show."""
        factor = self.factor(request)
        if factor is None or factor.all():
            return factor
        negligible = request.tolerance / 100
        return np.where(factor > 0, factor, negligible / np.maximum(self._deviations(), negligible))

    def spread(self, factor: Array | None) -> Array:
        """Each scaled column's sum of squares."""
        return self.squares if factor is None else self.squares * factor * factor

    def _deviations(self) -> Array:
        return np.sqrt(np.maximum(self.squares, 0) / self.weight)


class Spectrum(NamedTuple):
    columns: Columns
    pairs: Pairs  # sums of squares along the chosen axes
    remainder: float  # the sum of squares outside them


class Solution(NamedTuple):
    pairs: Pairs
    remainder: float
    trusted: bool  # the matrix alone was enough


def _is_trusted(
    backend: Backend,
    scatter: Scatter,
    pairs: Pairs,
    checked: int,
    remainder: float,
    tolerance: float,
) -> bool:
    """Whether the first ``checked`` values, and any ``remainder``, are clear of the rounding."""
    diagonal = to_host(scatter.rounded.diagonal())
    values, vectors = pairs.values[:checked], pairs.vectors[:checked]
    # No error exceeds that of the trace, which settles most cases at once.
    if scatter.rounding * np.add.reduce(diagonal) <= tolerance * min(values[-1], remainder):
        return True
    if scatter.rounding * np.hypot.reduce(diagonal) > tolerance * remainder:
        return False
    return bool(
        (scatter.errors(backend, Pairs(values, vectors), tolerance) <= tolerance * values).all()
    )


def _wanted_pairs(backend: Backend, matrix: Matrix, request: Request, total: float) -> Pairs:
    """At least those that the request will choose, as accurate as the matrix allows."""
    size, tolerance = len(matrix), request.tolerance
    if not callable(request.wanted):
        return leading_pairs(backend, matrix, min(request.wanted, size), tolerance)
    if not request.whole_spectrum:
        ascending, vectors_of = backend.spectrum(matrix)
        values = ascending[::-1][: request.wanted(ascending[::-1], total)]
        if values[-1] * tolerance > values[0] * SOLVER_ERROR:
            return Pairs(values, vectors_of(len(values))[::-1])
        del vectors_of  # it holds as much memory as the next solve needs
    return leading_pairs(backend, matrix, size, tolerance)


def _without_rounding(measure: Callable[[Array], Array], squares: Array, basis: Array) -> Array:
    """``measure(basis)``, with zeros for directions along which huge columns cancel.

    They hold only the rounding of the projection, which would mix with real axes of its size.
    """
    projected = measure(basis)
    rounding = (4 * EPSILON) ** 2 * np.einsum("ij,ij,i->j", basis, basis, squares)
    empty = projected.diagonal() <= rounding
    projected[empty] = projected[:, empty] = 0
    return projected


def solve_scatter(
    backend: Backend,
    scatter: Scatter,
    request: Request,
    rank: int,
    measure: Callable[[Array], Array] | None,
) -> Solution | None:
    """The chosen pairs and the remainder; None if they are in doubt and there is no ``measure``.

    Eigenvalues after the first ``rank`` are known to be zero.
    """
    size, tolerance = len(scatter.matrix), request.tolerance
    squares = to_host(scatter.matrix.diagonal())
    total = float(np.add.reduce(squares))
    pairs = _wanted_pairs(backend, scatter.matrix, request, total)
    count = min(request.chosen(pairs.values, total), size)
    remainder = total - float(np.add.reduce(pairs.values[:count])) if count < rank else 0.0
    checked = rank if request.whole_spectrum else min(count, rank)
    trusted = _is_trusted(
        backend, scatter, pairs, checked, remainder if count < rank else np.inf, tolerance
    )
    if not trusted:
        if measure is None:
            return None
        measure = partial(_without_rounding, measure, squares)
        pairs = refined_pairs(backend, scatter, pairs, measure, tolerance)
        count = min(request.chosen(pairs.values, total), size)
        remainder = max(0.0, float(pairs.values[count:rank].sum()))
    values = np.maximum(pairs.values[:count], 0)
    if count > rank:
        values[rank:] = 0
    return Solution(Pairs(values, pairs.vectors[:count]), remainder, trusted)
