"""What PCA and the linear autoencoder share: fitting a subspace, and projecting on it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.exceptions import NotFittedError

from .._backends import namespace_of, on_device
from .._backends.spec import UNSCALED, Affine
from .._data.inputs import FLOAT32, as_weights, is_dask, result_type
from .._data.units import ErrorUnits
from .._graph.graph import Export, Network, Output
from .._linear import routes
from .._linear.bases import with_fixed_signs
from .._linear.fitted import Decomposition, FittedSubspace
from .._linear.problem import RESOLUTION, NotFinite, Request, Spectrum
from .._linear.projection import AUTOENCODER, CODES, DECODER, ENCODER
from .._linear.selection import by_evidence, by_variance_fraction
from .._linear.summary import Summarizer, Summary, merge
from .._models.export import RESULT, WHITENED, in_user_units
from .._parameters import ANYTHING, is_integer, number, parameter
from .._types import Array, Matrix
from .attributes import ColumnsOfAxes, SolvedOnUse
from .base import Encoder, column_names, row_wise, transaction

_FLOATS = frozenset((FLOAT32, np.dtype(np.float64)))
_FRACTION = number(0, 1, exclusive=True)


def as_layer(axes: Array) -> Array:
    """A layer cannot be empty. An axis of zeros adds nothing, and still shows bad input."""
    return axes if len(axes) else np.zeros((1, axes.shape[1]), axes.dtype)


@dataclass(eq=False, repr=False, init=False)
class Subspace(Encoder):
    """A model of orthogonal axes."""

    n_components: int | float | str | None = parameter(None, ANYTHING, positional=True)

    _centre: ClassVar[bool]
    # The public attributes. partial_fit drops them, and the next use solves for them again.
    _solved_names: ClassVar[tuple[str, ...]]
    _private_solved_names: ClassVar[tuple[str, ...]] = ("_decomposition_",)
    n_features_in_ = ColumnsOfAxes()
    # As they are in a model that was made by assigning its attributes, as scikit-learn allows.
    _single_ = False
    _summary_ = cast(Summary | None, None)
    _decomposition_ = cast(Decomposition | None, None)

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
        else:
            self._solve(X, as_weights(sample_weight, X.shape[0]))
        return self

    @transaction(fresh=False)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result equals one ``fit`` on all rows so far.

        The axes are solved for when they are next used, not once per batch.
        """
        if self.__sklearn_is_fitted__():
            X = self._input(X)
            self._summary_ = self._summary_ or self._summary_of_axes()
            self._single_ = self._single_ and X.dtype == FLOAT32
        else:
            X = self._first_input(X)
            self._single_ = X.dtype == FLOAT32
        self._absorb(X, sample_weight)
        for name in (*self._solved_names, *self._private_solved_names):
            self.__dict__.pop(name, None)
        return self

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in cls._solved_names:
            setattr(cls, name, SolvedOnUse(name, cls._solve_summary))

    def __eigencoder_state__(self) -> FittedSubspace:
        # Read past the descriptors, which would solve for what is not there.
        present = {name: value for name, value in vars(self).items() if name in self._solved_names}
        if "components_" in present:
            present["components_"] = self._axes()
        return FittedSubspace(self._single_, self._summary_, self._decomposition_, present)

    def __eigencoder_adopt__(self, fitted: FittedSubspace) -> None:
        self._single_, self._summary_ = fitted.single, fitted.summary
        for name, value in fitted.attributes.items():
            setattr(self, name, value)
        if fitted.decomposition:
            self._keep(fitted.decomposition)

    def __eigencoder_graph__(self) -> Export:
        scaling, factors = self._scaling(), self._code_factors()
        whitening = None if factors is None else factors[:, 0]
        network = in_user_units(self._autoencoder(), scaling, scaling, whitening)
        codes = Output("transform", CODES if whitening is None else WHITENED)
        return Export(network, (codes, Output("reconstruct", RESULT)), None)

    def _standardizes(self) -> bool:
        return False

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
        return Request(count, self._centre, self._standardizes(), self._single_, wanted == "mle")

    def _solve(self, X: Matrix, weights: Array | None) -> None:
        if weights is None:
            request = self._request(X.shape[0], X.shape[0])
        else:
            request = self._request(int(np.count_nonzero(weights)), weights.sum())
        try:
            spectrum, self._summary_ = routes.solve(self._backend(X), X, weights, request)
        except NotFinite:
            self._refuse(X)
        self._adopt(spectrum, request)

    def _absorb(self, X: Matrix, sample_weight: Any) -> None:
        summarizer = Summarizer(
            self._request(None), self.backend, self.n_threads, column_names(self)
        )
        if is_dask(X):
            from .._linear.cluster import summarize_chunks

            summary = summarize_chunks(summarizer, X, sample_weight)
        else:
            summary = summarizer.summarize(X, as_weights(sample_weight, X.shape[0]))
        earlier = self._summary_
        self._summary_ = (
            summary
            if earlier is None
            else merge(self._backend(X), earlier, summary, summarizer.request)
        )

    def _solve_summary(self) -> None:
        """Solves on a draft, so that Ctrl-C leaves no half, and keeps what the user assigned."""
        if self._summary_ is not None and self._decomposition_ is None:
            draft = copy.copy(self)
            Subspace._adopt_summary(draft)
            self.__dict__.update(vars(draft) | vars(self))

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
        fitted = self._decomposition_
        if not fitted or fitted.remainder != 0 or len(self.components_) != len(fitted.squares):
            raise ValueError(
                "partial_fit cannot go on from this model, which has only its leading components. "
                "Start from a new estimator and pass every batch to partial_fit."
            )
        rows, weight, mean, _ = fitted.columns
        block = self.components_ * np.sqrt(fitted.squares)[:, None]
        factor = fitted.scaling.factor
        if factor is not None:
            block /= factor
        return Summary(rows, weight, mean, np.zeros_like(mean), None, (block,))

    def _adopt(self, spectrum: Spectrum, request: Request, unresolved: float = 0) -> None:
        """A variance below ``unresolved`` times that of its columns counts as none."""
        columns, (squares, axes), remainder = spectrum
        spread = columns.spread(columns.factor(request))
        total = float(np.add.reduce(spread))
        if request.single and total > 1e38 * columns.weight:
            raise ValueError(
                "The variances overflow float32. Rescale the data, or convert it to float64."
            )
        resolution = max(RESOLUTION[request.single], unresolved)
        if squares[-1] <= resolution * total:
            squares = np.where(
                squares > resolution * (axes * axes * spread).sum(axis=1), squares, 0
            )
            order = np.argsort(-squares, kind="stable")
            squares, axes = squares[order], axes[order]
        if self.n_components == 0:
            squares, axes, remainder = squares[:0], axes[:0], total
        dtype = np.float32 if request.single else np.float64
        self.components_: Any = with_fixed_signs(axes, request.tolerance).astype(dtype, copy=False)
        self.n_components_ = len(axes)
        shift = columns.mean if request.centre else None
        scaling = Affine(shift, columns.model_factor(request))
        self._keep(
            self._describe(Decomposition(columns, scaling, squares, remainder), spread, total)
        )

    def _describe(self, fitted: Decomposition, spread: Array, total: float) -> Decomposition:
        """Sets the public attributes. ``spread`` is each scaled column's sum of squares."""
        raise NotImplementedError

    def _keep(self, fitted: Decomposition) -> None:
        self._decomposition_ = fitted

    def _scaling(self) -> Affine:
        return UNSCALED

    def _code_factors(self) -> Array | None:
        """A column of what each axis is multiplied by to encode."""
        return None

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _axes(self) -> Array:
        """``components_``, which may have been assigned."""
        axes = self.components_
        if type(axes) is np.ndarray and axes.dtype in _FLOATS:
            return axes
        return np.asarray(axes, np.float64)

    def _decoding_axes(self) -> Array:
        return self._axes()

    def _transform(self, X: Any) -> Matrix:
        return self._codes(self._input(X), self._axes())

    def _codes(self, X: Matrix, axes: Array) -> Matrix:
        codes = self._forward(ENCODER, [as_layer(axes)], X, self._scaling())
        return codes if len(axes) else codes[:, :0]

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
        return self._forward(DECODER, [as_layer(axes)], codes, UNSCALED, self._scaling().inverse())

    @row_wise
    def reconstruct(self, X: Any) -> Matrix:
        """The nearest point in the subspace to each row, in the data's units."""
        X, scaling, axes = self._input(X), self._scaling(), as_layer(self._axes())
        return self._forward(AUTOENCODER, [axes], X, scaling, scaling.inverse())

    @row_wise
    def reconstruction_error(self, X: Any) -> Matrix:
        """Each row's sum of squared differences from its reconstruction, in the data's units."""
        return self._errors(self._input(X))

    def _errors(self, X: Matrix) -> Matrix:
        units = ErrorUnits.of_data(self._scaling())
        return self._squared_errors(self._autoencoder(), X, units, X.dtype == FLOAT32)

    def _autoencoder(self) -> Network:
        return Network(AUTOENCODER, [as_layer(self._axes())])
