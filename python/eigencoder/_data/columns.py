"""Per-column statistics that can be merged between parts of a data set."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy.sparse

from .._backends.spec import Affine, Backend, Table
from .._types import Array, Matrix
from .inputs import FLOAT32, all_finite, take_rows

_SAMPLE_ROWS = 64
# Four times epsilon, for float32 and for other input. A standard deviation this small beside the
# mean is rounding.
CONSTANT_SPREAD = {True: 4 * 2.0**-23, False: 4 * 2.0**-52}


def spread_sample(X: Matrix, weights: Array | None) -> Array:
    """A few rows that count, from all over X."""
    count = max(2, min(_SAMPLE_ROWS, 2**18 // X.shape[1]))
    if weights is None:
        return take_rows(X, slice(None, None, -(-X.shape[0] // count)))
    counted = np.flatnonzero(weights) if weights.any() else np.zeros(1, np.intp)
    return take_rows(X, counted[:: -(-len(counted) // count)])


def _origin(X: Matrix, weights: Array | None) -> Array:
    """A finite value from each column. Sums are taken about it, so an offset cancels nothing."""
    first = take_rows(X, slice(1))[0].astype(np.float64)
    if weights is None and all_finite(first):
        return first
    sample = spread_sample(X, weights).astype(np.float64)
    origin = sample[np.isfinite(sample).argmax(axis=0), np.arange(X.shape[1])]
    return np.where(np.isfinite(origin), origin, 0)


def cycled(values: Array, count: int) -> Array:
    """As numpy.resize does along the last axis, which is slow for many repeats."""
    return np.tile(values, -(-count // values.shape[-1]))[..., :count]


def _per_weight(totals: Array, weight: Array) -> Array:
    """Zero where there is no weight."""
    if np.count_nonzero(weight) == len(weight):
        return totals / weight
    return np.divide(totals, weight, out=np.zeros(len(weight)), where=weight > 0)


class ColumnStats(NamedTuple):
    weight: Array  # of the entries that are not NaN
    mean: Array
    squares: Array  # weighted sum of squared deviations from the mean
    lowest: Array
    highest: Array
    gaps: Array
    single: bool  # some of the entries were float32

    @classmethod
    def of(
        cls, backend: Backend, X: Matrix, weights: Array | None = None, limits: Array | None = None
    ) -> ColumnStats:
        """With ``limits``, of the finite entries clamped between them."""
        cols = X.shape[1]
        if scipy.sparse.issparse(X):
            return cls._of_sparse(X, weights, limits)
        table, origin = Table([X]), _origin(X, weights)
        if limits is not None:
            table = Table([X], Affine(np.zeros(cols), np.ones(cols), limits))
            origin = origin.clip(*limits)
        weight, total, squares, lowest, highest, gaps = backend.column_sums(table, weights, origin)
        with np.errstate(all="ignore"):
            offset = _per_weight(total, weight)
            squares = np.maximum(squares - total * offset, 0.0)
        return cls(weight, origin + offset, squares, lowest, highest, gaps, X.dtype == FLOAT32)

    @classmethod
    def _of_sparse(cls, X: Matrix, weights: Array | None, limits: Array | None) -> ColumnStats:
        """The stored entries' statistics, merged with those of the zeros."""
        rows, cols = X.shape
        column, value = X.indices.astype(np.intp), X.data.astype(np.float64, copy=False)
        zero = nothing = np.zeros(cols)
        if limits is not None:
            value, zero = value.clip(*limits[:, column]), zero.clip(*limits)
        share = None if weights is None else np.repeat(weights, np.diff(X.indptr))
        weight = np.bincount(column, share, cols).astype(np.float64, copy=False)
        if weights is None or share is None:
            zeros = rows - weight
            has_zeros = zeros > 0
        else:
            has_zeros = np.bincount(column[share > 0], minlength=cols) < np.count_nonzero(weights)
            zeros = np.where(has_zeros, weights.sum() - weight, 0)
        missing = np.isnan(value)
        gaps = np.bincount(column[missing], minlength=cols)
        if (left_out := missing if share is None else missing | (share == 0)).any():
            column, value = column[~left_out], value[~left_out]
            share = None if share is None else share[~left_out]
            weight = np.bincount(column, share, cols).astype(np.float64, copy=False)
        lowest, highest = np.where(has_zeros, zero, np.inf), np.where(has_zeros, zero, -np.inf)
        np.minimum.at(lowest, column, value)
        np.maximum.at(highest, column, value)

        def sums(terms: Array) -> Array:
            return np.bincount(column, terms if share is None else share * terms, cols)

        with np.errstate(all="ignore"):
            origin = np.where(np.isfinite(lowest), np.clip(0, lowest, highest), 0)
            total = sums(value - origin.take(column) if origin.any() else value)
            mean = np.where(weight > 0, origin + total / weight, 0)
            squares = sums((value - mean.take(column)) ** 2)
        stored = cls(weight, mean, squares, lowest, highest, gaps, X.dtype == FLOAT32)
        return stored.merge(stored._replace(weight=zeros, mean=zero, squares=nothing, gaps=nothing))

    def merge(self, other: ColumnStats) -> ColumnStats:
        weight = self.weight + other.weight
        with np.errstate(all="ignore"):
            share = _per_weight(other.weight, weight)
            step = other.mean - self.mean
            return ColumnStats(
                weight,
                self.mean + share * step,
                self.squares + other.squares + step * step * share * self.weight,
                np.minimum(self.lowest, other.lowest),
                np.maximum(self.highest, other.highest),
                self.gaps + other.gaps,
                self.single or other.single,
            )

    def pooled(self, channels: int) -> ColumnStats:
        """Of each channel over all its pixels."""
        weight, mean, squares, lowest, highest, gaps = (a.reshape(-1, channels) for a in self[:-1])
        centre = mean[0] + _per_weight((weight * (mean - mean[0])).sum(0), weight.sum(0))
        squares = (squares + weight * (mean - centre) ** 2).sum(0)
        extremes = lowest.min(0), highest.max(0)
        return ColumnStats(weight.sum(0), centre, squares, *extremes, gaps.sum(0), self.single)

    def resized(self, cols: int) -> ColumnStats:
        """Repeated or cut short, as from channels to all columns and back."""
        arrays: dict[str, Any] = {
            name: cycled(getattr(self, name), cols) for name in self._fields[:-1]
        }
        return self._replace(**arrays)

    def is_finite(self, gaps_allowed: bool = False) -> bool:
        return all_finite(self.squares) and (gaps_allowed or not np.count_nonzero(self.gaps))

    def require_finite(self, name: str, columns: Sequence[str] | None, gaps_allowed: bool) -> None:
        if not self.is_finite(gaps_allowed):
            self.refuse(name, columns, gaps_allowed)

    def refuse(self, name: str, columns: Sequence[str] | None, gaps_allowed: bool) -> NoReturn:
        """Says why a pass over these rows did not come out finite."""

        def describe(column: int) -> str:
            return f"column {column}" if columns is None else f"column {columns[column]!r}"

        if not gaps_allowed and self.gaps.any():
            raise ValueError(
                f"Input {name} contains NaN in {describe(int(np.argmax(self.gaps > 0)))}. Fill or "
                "drop the gaps, or fit with missing='ignore'."
            )
        sizes = np.where(self.lowest <= self.highest, np.maximum(-self.lowest, self.highest), 0)
        column = int(sizes.argmax())
        if np.isinf(sizes[column]):
            raise ValueError(f"Input {name} contains infinity in {describe(column)}.")
        raise ValueError(
            f"Input {name} causes overflow or underflow: its largest value, in {describe(column)}, "
            f"is {sizes[column]:.3g}. Rescale the data, or compute in float64."
        )

    def exceeds(self, limits: Array) -> Array:
        """Two rows: whether each column goes below its lower limit, and above its upper one."""
        return np.array([self.lowest < limits[0], self.highest > limits[1]])

    def lies_within(self, limits: Array) -> bool:
        return not np.count_nonzero(self.exceeds(limits))

    @property
    def bounds(self) -> Array:
        return np.array([self.lowest, self.highest])

    @property
    def varies(self) -> Array:
        """By more than rounding."""
        return (self.lowest < self.highest) & (
            self.std > CONSTANT_SPREAD[self.single] * np.abs(self.mean)
        )

    @property
    def in_unit_range(self) -> bool:
        return bool(self.lowest.min() >= 0 and self.highest.max() <= 1)

    @property
    def std(self) -> Array:
        return np.sqrt(_per_weight(self.squares, self.weight))
