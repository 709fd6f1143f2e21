"""What PCA and the linear autoencoder share: fitting a subspace, and projecting on it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from .._backends import namespace_of, on_device
from .._backends.spec import DECODE, ENCODE, UNSCALED, Affine, Network, NetworkFields
from .._data.inputs import FLOAT32, as_weights, is_dask, result_type
from .._linear import routes
from .._linear.problem import RESOLUTION, Columns, NotFinite, Request, Spectrum
from .._linear.selection import by_evidence, by_variance_fraction
from .._linear.summary import Summary, merge, summarize
from .._parameters import ANYTHING, is_integer, number, parameter
from .._types import Array, Matrix
from .base import Encoder, Shapes, row_wise, transaction
from .fitted import ColumnsOfAxes, CurrentScaling, SolvedOnUse

_FLOATS = frozenset((FLOAT32, np.dtype(np.float64)))
_FRACTION = number(0, 1, exclusive=True)


def _with_fixed_signs(axes: Array, tolerance: float) -> Array:
    """Makes each axis's largest entry positive. Near-ties go to the lowest index."""
    sizes = np.abs(axes)
    leaders = (sizes >= np.maximum.reduce(sizes, 1, keepdims=True) * (1 - tolerance)).argmax(1)
    return np.multiply(axes, np.sign(axes[np.arange(len(axes)), leaders, None]), order="C")


def as_layer(axes: Array) -> Array:
    """A layer cannot be empty. An axis of zeros adds nothing, and still shows bad input."""
    return axes if len(axes) else np.zeros((1, axes.shape[1]), axes.dtype)


@dataclass(eq=False, repr=False)
class Subspace(Encoder):
    n_components: int | float | str | None = parameter(None, ANYTHING, positional=True)

    _centre: ClassVar[bool]
    # Set by _describe. partial_fit drops them, and the next use solves for them again.
    _solved_names: ClassVar[tuple[str, ...]] = (
        "components_",
        "n_components_",
        "_columns_",
        "_remainder_",
        "_squares_",
    )
    _scaling_ = CurrentScaling()
    n_features_in_ = ColumnsOfAxes()

    @transaction(fresh=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the axes.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or Dask array of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            A weight of 3 counts a row three times.
        """
        X = self._first_input(X)
        self._single_ = X.dtype == FLOAT32
        if is_dask(X):
            self._absorb(X, sample_weight)
            self._adopt_summary()
            return self
        weights = as_weights(sample_weight, X.shape[0])
        if weights is None:
            request = self._request(X.shape[0], X.shape[0])
        else:
            request = self._request(int(np.count_nonzero(weights)), weights.sum())
        try:
            spectrum, self._summary_ = routes.solve(self._backend(X), X, weights, request)
        except NotFinite:
            self._refuse(X)
        self._adopt(spectrum, request)
        return self

    @transaction(fresh=False)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result equals one ``fit`` on all rows so far.

        The axes are solved for when they are next used, not once per batch.
        """
        if self.__sklearn_is_fitted__():
            X = self._input(X)
            self._summary_ = self.__dict__.get("_summary_") or self._summary_of_axes()
            self._single_ = self._single_ and X.dtype == FLOAT32
        else:
            X = self._first_input(X)
            self._single_ = X.dtype == FLOAT32
        self._absorb(X, sample_weight)
        for name in (*self._solved_names, "_scaling_"):
            self.__dict__.pop(name, None)
        return self

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in cls._solved_names:
            setattr(cls, name, SolvedOnUse(name))

    def __sklearn_is_fitted__(self) -> bool:
        # As in scikit-learn, assigning the fitted attributes makes a model.
        return "n_features_in_" in self.__dict__ or "components_" in self.__dict__

    def _request(self, rows: int | None, weight: float = 0) -> Request:
        """``rows`` is None while more may come."""
        cols, wanted = self.n_features_in_, self.n_components
        most = cols if rows is None else min(rows, cols)
        if self._centre and rows == 1:
            raise ValueError("Variances need at least 2 rows; got 1 sample (n_samples=1).")
        count: int | Callable[[Array, float], int]
        if wanted is None:
            count = most
        elif is_integer(wanted) and 0 <= int(wanted) <= most:
            count = max(1, int(wanted))  # for none, _adopt drops the axis
        elif _FRACTION.accepts(wanted):
            count = partial(by_variance_fraction, float(wanted), most)
        elif isinstance(wanted, str) and wanted == "mle" and most == cols:
            count = partial(by_evidence, weight)
        else:
            raise ValueError(
                f"n_components={wanted!r} must be an integer between 1 and "
                f"min(n_samples, n_features)={most}, 0, a fraction between 0 and 1, None, or 'mle' "
                f"(which needs n_samples >= n_features); n_samples={rows}, n_features={cols}."
            )
        standardize = self.__dict__.get("standardize", False)
        return Request(count, self._centre, standardize, self._single_, wanted == "mle")

    def _absorb(self, X: Matrix, sample_weight: Any) -> None:
        request, backend = self._request(None), self._backend(X)
        if is_dask(X):
            from .._linear.cluster import summarize_chunks

            summary = summarize_chunks(self, X, sample_weight, request)
        else:
            summary = self._summarize(X, as_weights(sample_weight, X.shape[0]), request)
        earlier = self.__dict__.get("_summary_")
        self._summary_ = summary if earlier is None else merge(backend, earlier, summary, request)

    def _summarize(self, X: Matrix, weights: Array | None, request: Request) -> Summary:
        try:
            return summarize(self._backend(X), X, weights, request)
        except NotFinite:
            self._refuse(X)

    def _solve_summary(self) -> None:
        """Solves on a draft, so that Ctrl-C leaves no half, and keeps what the user assigned."""
        draft = copy.copy(self)
        draft._adopt_summary()
        self.__dict__.update(draft.__dict__ | self.__dict__)

    def _adopt_summary(self) -> None:
        summary = self._summary_
        assert summary is not None
        try:
            request = self._request(summary.rows, summary.weight)
        except ValueError as error:
            raise NotFittedError(f"Too few rows so far. {error}") from None
        try:
            spectrum = routes.solve_summary(self._backend(summary.origin), summary, request)
        except NotFinite:
            raise ValueError("The variances overflow or underflow. Rescale the data.") from None
        self._adopt(spectrum, request)

    def _summary_of_axes(self) -> Summary:
        """Axes that leave nothing out are a summary themselves."""
        if self.__dict__.get("_remainder_") != 0 or len(self.components_) != len(self._squares_):
            raise ValueError(
                "partial_fit cannot go on from this model, which has only its leading components. "
                "Start from a new estimator and pass every batch to partial_fit."
            )
        rows, weight, mean, _ = self._columns_
        block = self.components_ * np.sqrt(self._squares_)[:, None]
        factor = self.__dict__["_scaling_"].factor
        if factor is not None:
            block /= factor
        return Summary(rows, weight, mean, np.zeros_like(mean), None, (block,))

    def _adopt(self, spectrum: Spectrum, request: Request) -> None:
        columns, (squares, axes), remainder = spectrum
        spread = columns.spread(columns.factor(request))
        total = float(np.add.reduce(spread))
        if request.single and total > 1e38 * columns.weight:
            raise ValueError(
                "The variances overflow float32. Rescale the data, or convert it to float64."
            )
        resolution = RESOLUTION[request.single]
        if squares[-1] <= resolution * total:
            squares = np.where(
                squares > resolution * (axes * axes * spread).sum(axis=1), squares, 0
            )
            order = np.argsort(-squares, kind="stable")
            squares, axes = squares[order], axes[order]
        if self.n_components == 0:
            squares, axes, remainder = squares[:0], axes[:0], total
        dtype = np.float32 if request.single else np.float64
        self.components_: Any = _with_fixed_signs(axes, request.tolerance).astype(dtype, copy=False)
        self.n_components_ = len(axes)
        # A copy, since users may edit it as mean_.
        shift = columns.mean.copy() if request.centre else None
        scaling = Affine(shift, columns.model_factor(request))
        self._scaling_ = scaling
        self._columns_: Columns = columns
        self._squares_ = squares
        self._remainder_ = remainder
        self._describe(scaling, spread, total)

    def _describe(self, scaling: Affine, spread: Array, total: float) -> None:
        """Sets the public attributes. ``spread`` is each scaled column's sum of squares."""
        raise NotImplementedError

    def _current_scaling(self) -> Affine:
        return UNSCALED

    def _expected_shapes(self) -> Shapes:
        state = self.__dict__
        cols, summary = self.n_features_in_, state.get("_summary_")
        shapes: Shapes = {}
        if summary is not None:
            shapes |= {"origin": (summary.origin, (cols,)), "offset": (summary.offset, (cols,))}
            shapes["scatter"] = summary.scatter, (cols, cols)
            shapes |= {f"block {i}": (b, (len(b), cols)) for i, b in enumerate(summary.blocks)}
        if summary is None or "components_" in state:
            count = state.get("n_components_", len(self.components_))
            shapes["components_"] = np.asarray(self.components_), (count, cols)
        if "_squares_" in state:
            scaling, columns = state["_scaling_"], self._columns_
            shapes["squares"] = self._squares_, (self._squares_.size,)
            per_column = scaling.shift, scaling.factor, columns.mean, columns.squares
            shapes |= {f"column statistic {i}": (a, (cols,)) for i, a in enumerate(per_column)}
        return shapes

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _axes(self) -> Array:
        """``components_``, which may have been assigned."""
        axes = self.components_
        if type(axes) is np.ndarray and axes.dtype in _FLOATS:
            return axes
        return np.asarray(axes, np.float64)

    def _encoding_axes(self) -> Array:
        return self._axes()

    def _decoding_axes(self) -> Array:
        return self._axes()

    def _transform(self, X: Any) -> Matrix:
        return self._codes(self._input(X), self._encoding_axes())

    def _codes(self, X: Matrix, axes: Array) -> Matrix:
        if not len(axes):
            return self._codes(X, as_layer(axes))[:, :0]
        network: NetworkFields = [axes], [], ENCODE
        return self._forward(network, X, self._current_scaling(), X.dtype == FLOAT32, False)

    @row_wise
    def inverse_transform(self, X: Any) -> Matrix:
        """Map codes back to the data's columns and units. One code may be a 1-D array."""
        self._require_fitted()
        axes, shape = self._decoding_axes(), X.shape if hasattr(X, "shape") else np.shape(X)
        if len(shape) == 1:
            row = X if hasattr(X, "reshape") else np.asarray(X)
            return self.inverse_transform(row.reshape(1, shape[0]))[0]
        if not len(axes) and shape[1:] == (0,):
            X = X if on_device(X) else np.asarray(X)
            codes = namespace_of(X).zeros((len(X), 1), result_type(X))
        else:
            codes = self._codes_input(X, len(axes))
        network = Network([as_layer(axes)], [], DECODE)
        undo = self._current_scaling().inverse()
        return self._forward(network, codes, UNSCALED, codes.dtype == FLOAT32, False, undo)

    @row_wise
    def reconstruct(self, X: Any) -> Matrix:
        """The nearest point in the subspace to each row, in the data's units."""
        X, scaling = self._input(X), self._current_scaling()
        return self._forward(
            self._autoencoder(), X, scaling, X.dtype == FLOAT32, False, scaling.inverse()
        )

    @row_wise
    def reconstruction_error(self, X: Any) -> Matrix:
        """Each row's sum of squared differences from its reconstruction, in the data's units."""
        X, scaling = self._input(X), self._current_scaling()
        units = scaling.inverse().factor
        return self._squared_errors(
            self._autoencoder(), X, scaling, X.dtype == FLOAT32, False, units
        )

    def _autoencoder(self) -> Network:
        return Network([as_layer(self._axes())], [], ENCODE + DECODE)
