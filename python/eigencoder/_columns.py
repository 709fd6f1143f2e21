"""Per-column statistics that can be merged between parts of a data set."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np
import scipy.sparse

from ._backends.spec import Array, Backend, Matrix, Table
from ._inputs import take_rows

_SAMPLE_ROWS = 64


def spread_sample(X: Matrix, weights: Array | None) -> Array:
    """A few rows that count, from all over X."""
    count = max(2, min(_SAMPLE_ROWS, 2**18 // X.shape[1]))
    if weights is None:
        return take_rows(X, slice(None, None, -(-X.shape[0] // count)))
    counted = np.flatnonzero(weights) if weights.any() else np.zeros(1, np.intp)
    return take_rows(X, counted[:: -(-len(counted) // count)])


class ColumnStats(NamedTuple):
    weight: Array  # of the entries that are not NaN
    mean: Array
    squares: Array  # weighted sum of squared deviations from the mean
    lowest: Array
    highest: Array
    gaps: Array

    @classmethod
    def of(cls, backend: Backend, X: Matrix, weights: Array | None = None) -> "ColumnStats":
        if scipy.sparse.issparse(X):
            return cls._of_sparse(X, np.ones(X.shape[0]) if weights is None else weights)
        # Sums are taken about a value from the data, so that an offset cancels nothing.
        sample = spread_sample(X, weights).astype(np.float64)
        origin = sample[np.isfinite(sample).argmax(axis=0), np.arange(X.shape[1])]
        origin[~np.isfinite(origin)] = 0
        weight, total, squares, *rest = backend.column_sums(Table([X]), weights, origin)
        with np.errstate(all="ignore"):
            offset = np.where(weight > 0, total / weight, 0)
            return cls(weight, origin + offset, np.maximum(squares - total * offset, 0), *rest)

    @classmethod
    def _of_sparse(cls, X: Matrix, weights: Array) -> "ColumnStats":
        """The stored entries' statistics, merged with those of the zeros."""
        cols = X.shape[1]
        column, value = X.indices.astype(np.intp), X.data.astype(np.float64, copy=False)
        share = np.repeat(weights, np.diff(X.indptr))
        has_zeros = np.bincount(column[share > 0], minlength=cols) < np.count_nonzero(weights)
        zeros = np.where(has_zeros, weights.sum() - np.bincount(column, share, cols), 0)
        missing = np.isnan(value)
        gaps = np.bincount(column[missing], minlength=cols)
        counted = ~missing & (share > 0)
        if not counted.all():
            column, value, share = column[counted], value[counted], share[counted]
        lowest, highest = np.where(has_zeros, 0, np.inf), np.where(has_zeros, 0, -np.inf)
        np.minimum.at(lowest, column, value)
        np.maximum.at(highest, column, value)
        weight = np.bincount(column, share, cols)
        with np.errstate(all="ignore"):
            mean = np.where(weight > 0, np.bincount(column, share * value, cols) / weight, 0)
            mean = np.where(lowest == highest, lowest, mean)
            squares = np.bincount(column, share * (value - mean[column]) ** 2, cols)
        nothing = np.zeros(cols)
        stored = cls(weight, mean, squares, lowest, highest, gaps)
        return stored.merge(cls(zeros, nothing, nothing, lowest, highest, nothing))

    def merge(self, other: "ColumnStats") -> "ColumnStats":
        weight = self.weight + other.weight
        with np.errstate(all="ignore"):
            share = np.where(weight > 0, other.weight / weight, 0)
            step = other.mean - self.mean
            return ColumnStats(
                weight,
                self.mean + share * step,
                self.squares + other.squares + step * step * share * self.weight,
                np.minimum(self.lowest, other.lowest),
                np.maximum(self.highest, other.highest),
                self.gaps + other.gaps,
            )

    def is_finite(self, gaps_allowed: bool = False) -> bool:
        return bool(np.isfinite(self.squares).all() and (gaps_allowed or not self.gaps.any()))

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
                "drop the gaps; autoencoders and AnomalyDetector can also take missing='ignore'."
            )
        sizes = np.where(self.lowest <= self.highest, np.maximum(-self.lowest, self.highest), 0)
        column = int(sizes.argmax())
        if np.isinf(sizes[column]):
            raise ValueError(f"Input {name} contains infinity in {describe(column)}.")
        raise ValueError(
            f"Input {name} causes overflow or underflow: its largest value, in {describe(column)}, "
            f"is {sizes[column]:.3g}. Rescale the data, or compute in float64."
        )

    @property
    def std(self) -> Array:
        return np.sqrt(self.squares / np.where(self.weight > 0, self.weight, 1))
