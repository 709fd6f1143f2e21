"""A subspace that can be fitted to rows with gaps, and that fills such rows to project them."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import scipy.sparse
from sklearn.utils import Tags

from .._backends import beside, choose_backend, namespace_of, to_host
from .._backends.spec import Operand
from .._data.columns import ColumnStats
from .._data.inputs import all_finite, is_dask, result_type, take_rows
from .._data.possible import Possible
from .._graph.graph import Export
from .._linear.conditional import Conditional, Normal, conditional
from .._linear.factors import LEAST_NOISE
from .._linear.fitted import FittedSubspace
from .._linear.gaps import solve_with_gaps
from .._linear.problem import NotFinite
from .._linear.projection import AUTOENCODER
from .._native.machine import default_threads, require_memory
from .._parameters import one_of, parameter
from .._types import Array, Matrix
from .base import column_names, row_wise
from .subspace import Subspace, as_layer

_SAMPLE_ENTRIES = 2**18  # that say which columns hold whole numbers
_ROUNDING = 1e-5  # of an exact fill, beside the range of its column
_UNRESOLVED = 10 * LEAST_NOISE  # a variance this small beside its columns' is the fills' own error


class Gaps(NamedTuple):
    """The rows of X that have any."""

    places: Array
    observed: Array  # on the host, as they came
    solved: Conditional  # in the model's scaling


def _dense(X: Matrix) -> Array:
    if scipy.sparse.issparse(X):
        require_memory(8.0 * X.shape[0] * X.shape[1], "Filling the gaps of a sparse matrix")
    return take_rows(X, slice(None))


def _rows_with_gaps(X: Matrix) -> Array:
    if scipy.sparse.issparse(X):
        return np.unique(X.indptr.searchsorted(np.flatnonzero(np.isnan(X.data)), "right") - 1)
    return np.flatnonzero(to_host(namespace_of(X).isnan(X).any(axis=1)))


def replaced(results: Matrix, places: Array, values: Array) -> Matrix:
    """Writes into ``results``, which may be on a device."""
    largest = float(np.finfo(results.dtype).max)
    values = values.clip(-largest, largest).astype(results.dtype)
    results[beside(results, places)] = beside(results, values)
    return results


@dataclass(eq=False, repr=False, init=False)
class SubspaceWithGaps(Subspace):
    missing: str = parameter("error", one_of("error", "ignore"))

    _solved_names: ClassVar[tuple[str, ...]] = ()
    _possible_ = cast(Possible | None, None)  # None unless all rows came with missing="ignore"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "ignore"
        return tags

    def __eigencoder_state__(self) -> FittedSubspace:
        return super().__eigencoder_state__()._replace(possible=self._possible_)

    def __eigencoder_adopt__(self, fitted: FittedSubspace) -> None:
        super().__eigencoder_adopt__(fitted)
        self._possible_ = fitted.possible

    def __eigencoder_graph__(self) -> Export:
        if self.missing == "ignore":
            raise ValueError(
                "An ONNX graph cannot project rows with gaps. To export this model for complete "
                "rows, call set_params(missing='error') first; it needs no new fit."
            )
        return super().__eigencoder_graph__()

    def _normal(self) -> Normal:
        raise NotImplementedError

    def _survey(self, X: Matrix, weights: Array | None) -> tuple[ColumnStats, Possible]:
        count = max(64, _SAMPLE_ENTRIES // X.shape[1])
        if is_dask(X):
            from .._data.chunks import column_stats, row_chunks

            X = row_chunks(X)
            stats, rows = column_stats(self.backend, X), slice(count)
        else:
            stats = ColumnStats.of(self._backend(X), X, weights)
            rows = slice(None, None, -(-X.shape[0] // count))
        stats.require_finite("X", column_names(self), True)
        # Unless some column's extremes are whole numbers, a sample has nothing to add.
        possible = Possible.of(stats, np.empty((0, X.shape[1])))
        return stats, Possible.of(stats, take_rows(X, rows)) if possible.whole.any() else possible

    def _solve(self, X: Matrix, weights: Array | None) -> None:
        if self.missing == "error":
            self._possible_ = None
            return super()._solve(X, weights)
        stats, self._possible_ = self._survey(X, weights)
        if not stats.gaps.any():
            return super()._solve(X, weights)
        # Once, since counting the usable cores takes as long as one of the many small products.
        backend, X = choose_backend(self.backend, self.n_threads or default_threads(), X), _dense(X)
        counted = ~np.isnan(X).all(axis=1) & (weights is None or weights > 0)
        if not counted.any():
            raise ValueError("X has no observed cell, or none in a row of positive weight.")
        if not counted.all():
            return self._solve(X[counted], None if weights is None else weights[counted])
        request = self._request(len(X), len(X) if weights is None else weights.sum())
        try:
            spectrum, self._summary_ = solve_with_gaps(backend, X, weights, stats, request)
        except NotFinite:
            self._refuse(X, gaps=True)
        return self._adopt(spectrum, request, _UNRESOLVED)

    def _absorb(self, X: Matrix, sample_weight: Any) -> None:
        possible = None
        if self.missing == "ignore":
            stats, possible = self._survey(X, None)
            if stats.gaps.any():
                column = (column_names(self) or range(X.shape[1]))[int(np.argmax(stats.gaps > 0))]
                raise ValueError(
                    f"Input X contains NaN in column {column!r}. Fitting to gaps takes many "
                    "passes, so partial_fit and Dask arrays cannot do it. Call fit on rows in "
                    "memory; that model can fill or transform the rest."
                )
            if self._summary_ is not None:
                possible = self._possible_ and self._possible_.merge(possible)
        super()._absorb(X, sample_weight)
        self._possible_ = possible

    def _filled(self, X: Matrix) -> tuple[Matrix, Gaps | None]:
        """Checked input with the expected value in each gap; a copy if it has any."""
        if self.missing == "error" or not len(places := _rows_with_gaps(X)):
            return X, None
        filled = (_dense(X) if scipy.sparse.issparse(X) else X).astype(result_type(X))
        observed, scaling = take_rows(filled, places).astype(np.float64), self._scaling()
        shift = 0 if scaling.shift is None else scaling.shift
        factor = 1 if scaling.factor is None else scaling.factor
        with np.errstate(all="ignore"):
            solved = conditional(self._backend(X), self._normal(), (observed - shift) * factor)
            rows = np.where(np.isnan(observed), solved.rows / factor + shift, observed)
        if not all_finite(rows):
            self._refuse(X, gaps=True)
        return replaced(filled, places, rows), Gaps(places, observed, solved)

    @row_wise
    def reconstruct(self, X: Any) -> Matrix:
        """The nearest point in the subspace to each row, in the data's units.

        With ``missing="ignore"``, a row's gaps first take their expected values.
        """
        # Not through the base class: another call would show in the time of one row.
        X, scaling, axes = self._input(X), self._scaling(), as_layer(self._axes())
        X = X if self.missing == "error" else self._filled(X)[0]
        return self._forward(AUTOENCODER, [axes], X, scaling, scaling.inverse())

    @row_wise
    def reconstruction_error(self, X: Any) -> Matrix:
        """Each row's sum of squared differences from its reconstruction, in the data's units.

        Gaps add nothing.
        """
        X, gaps = self._filled(self._input(X))
        errors = self._errors(X)
        if gaps is None:
            return errors
        product, rows, axes = self._backend(X).product, gaps.solved.rows, as_layer(self._axes())
        differences = rows - product(Operand(product(Operand(rows), axes.T)), axes)
        if (factor := self._scaling().factor) is not None:
            differences /= factor
        differences[np.isnan(gaps.observed)] = 0
        return replaced(errors, gaps.places, np.square(differences).sum(axis=1))

    @row_wise
    def impute(self, X: Any) -> Any:
        """A copy of X with each NaN replaced by its expected value. Needs ``missing="ignore"``.

        A fill is a whole number in a column of whole numbers, and not negative in a column that
        never was, unless the table has so low a rank that the row's other cells fix it.
        The result follows ``set_output``.
        """
        if self.missing != "ignore":
            raise ValueError("impute needs a model with missing='ignore'.")
        return self._imputed(self._with_possible_fills(self._input(X)), X)

    def _with_possible_fills(self, X: Matrix) -> Matrix:
        filled, gaps = self._filled(_dense(X) if scipy.sparse.issparse(X) else X)
        if bool(namespace_of(filled).isinf(filled).any()):
            self._refuse(X, gaps=True)
        if gaps is None:
            return filled.astype(result_type(X))
        if (possible := self._possible_) is None:
            return filled
        empty, expected = np.isnan(gaps.observed), take_rows(filled, gaps.places)
        fills = possible.nearest(expected)
        # A fill that the row's other cells fix is right, even beyond the values that were seen.
        spread = np.where(possible.lowest < possible.highest, possible.highest - possible.lowest, 0)
        fixed = self._fixed_by(np.count_nonzero(~empty, axis=1))[:, None] & (spread > 0)
        fixed &= np.abs(fills - expected) > _ROUNDING * spread
        fills = np.where(fixed, np.where(possible.whole, np.rint(expected), expected), fills)
        return replaced(filled, gaps.places, np.where(empty, fills, gaps.observed))

    def _fixed_by(self, observed: Array) -> Array:
        """Whether so many observed cells leave no doubt, as in a table of low rank."""
        model = self._normal()
        variances = model.column_variances()
        least = _UNRESOLVED * np.median(variances)
        rank = np.count_nonzero(model.along > least)
        # A few dependent columns, or too few rows, say nothing about the rest.
        low = 2 * rank <= min(len(variances), getattr(self, "n_samples_", 0))
        return (observed > rank) & (low and model.across <= least)
