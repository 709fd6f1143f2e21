"""Principal component analysis and the linear autoencoder."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray  # np.ndarray is slow to look up, beside the time of one row

from ._backends import beside, namespace_of
from ._backends.spec import UNSCALED, Affine
from ._data.inputs import FLOAT32, result_type
from ._data.units import ErrorUnits
from ._estimators.attributes import per_column
from ._estimators.base import column_names, row_wise
from ._estimators.gaps import SubspaceWithGaps, replaced
from ._estimators.subspace import Subspace, as_layer
from ._linear.conditional import Normal
from ._linear.fitted import Decomposition, FittedSubspace
from ._linear.projection import DECODER, ENCODER
from ._parameters import AUTO, FLAG, RANDOM_STATE, integer, number, one_of, parameter
from ._types import Array, Matrix

__all__ = ["PCA", "LinearAutoencoder"]


@dataclass(eq=False, repr=False)
class _AsFitted:
    """By which a call tells that the public attributes are still those of the fit."""

    axes: Any = None  # components_, if there are any
    scaling: Affine = UNSCALED
    mean: bytes | None = None
    scale: bytes | None = None
    variances: bytes | None = None
    whitening: Any = None  # a column of factors for the axes, if the fit was to whiten


def _has_bytes(public: Any, fitted: bytes | None) -> bool:
    return type(public) is ndarray and public.tobytes() == fitted


def _whitening(deviations: Any) -> Array:
    return 1 / np.where(deviations > 0, deviations, np.inf)[:, None]


def _variances_of(fitted: Decomposition) -> Array:
    return fitted.squares / fitted.columns.degrees_of_freedom


@dataclass(eq=False, repr=False)
class PCA(SubspaceWithGaps):
    """Principal component analysis, accurate on every shape of data.

    A drop-in replacement for scikit-learn's. The solver is chosen by the data's shape, estimates
    its own error, and takes a more accurate route when it has to.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        A count, a fraction of the variance to explain, Minka's estimate, or all.
    whiten : bool, default=False
        Give the codes unit variance. Codes of directions without variance are zero.
    standardize : bool, default=False
        Divide each column by its standard deviation first. A column that is constant up to
        the rounding of its values counts as a constant.
    missing : {"error", "ignore"}, default="error"
        With "ignore", ``fit`` estimates the components of the complete table from the observed
        cells, and the other methods take rows with gaps (NaN, null or masked).
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted as in scikit-learn. They do not change the result, and X is never written.
    backend, n_threads, verbose
        See the common parameters.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features_in_)
        Orthonormal axes, each with its largest entry positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays of (n_components_,)
    loadings_ : array or DataFrame of shape (n_features_in_, n_components_)
        Each axis times the root of its ``explained_variance_``. A pandas frame if the fit had
        column names and pandas is installed.
    mean_ : array of shape (n_features_in_,)
    scale_ : array of shape (n_features_in_,), or None without ``standardize``
    noise_variance_ : float
        The variance left out, divided by ``n_features_in_ - n_components_``.
    n_components_, n_samples_ : int

    Examples
    --------
    >>> from eigencoder import PCA
    >>> PCA(2).fit([[3, 0], [-3, 0], [0, 1], [0, -1]]).explained_variance_.round(3)
    array([6.   , 0.667])
    """

    whiten: bool = parameter(False, FLAG)
    standardize: bool = parameter(False, FLAG)
    copy: bool = parameter(True, FLAG)
    svd_solver: str = parameter(
        "auto", one_of("auto", "full", "covariance_eigh", "arpack", "randomized")
    )
    tol: float = parameter(0.0, number(0))
    iterated_power: int | str = parameter("auto", AUTO | integer(0))
    n_oversamples: int = parameter(10, integer(1))
    power_iteration_normalizer: str = parameter("auto", one_of("auto", "QR", "LU", "none"))
    random_state: Any = parameter(None, RANDOM_STATE)

    _centre: ClassVar[bool] = True
    _solved_names: ClassVar[tuple[str, ...]] = (
        "components_",
        "n_components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "mean_",
        "scale_",
        "noise_variance_",
        "n_samples_",
    )

    _private_solved_names: ClassVar[tuple[str, ...]] = ("_decomposition_", "_as_fitted_")
    _as_fitted_ = _AsFitted()

    def __eigencoder_state__(self) -> FittedSubspace:
        fitted, cols = super().__eigencoder_state__(), self.n_features_in_
        for name, value in fitted.attributes.items():
            if name in ("mean_", "scale_") and value is not None and np.shape(value) != (cols,):
                fitted.attributes[name] = per_column(name, value, cols)
        return fitted

    def _standardizes(self) -> bool:
        return self.standardize

    def _describe(self, fitted: Decomposition, spread: Array, total: float) -> Decomposition:
        (columns, (shift, factor, _), squares, remainder, _), dtype = fitted, self.components_.dtype
        freedom = columns.degrees_of_freedom
        variances = squares / freedom
        self.explained_variance_ = variances.astype(dtype, copy=False)
        self.explained_variance_ratio_ = (squares / (total or 1)).astype(dtype, copy=False)
        self.singular_values_ = np.sqrt(squares).astype(dtype, copy=False)
        self.mean_ = np.array(shift, dtype)
        self.scale_ = None if factor is None else (1 / factor).astype(dtype)
        discarded = self.n_features_in_ - self.n_components_
        self.noise_variance_ = remainder / freedom / discarded if discarded else 0.0
        self.n_samples_ = columns.rows

        deviations = np.sqrt(variances)
        if len(squares) and squares[-1] < 1e-6 * total:
            # Columns that cancel down to the rounding of their stored values, offsets included,
            # leave a real variance that whitening must not blow up.
            shares = np.square(self.components_, dtype=np.float64)
            offsets = columns.weight * (columns.mean * (1 if factor is None else factor)) ** 2
            rounding = (
                float(np.finfo(dtype).eps) ** 2 * (spread + offsets) + 1e-26 * spread
            ) * shares
            deviations[
                squares < np.minimum(rounding.sum(axis=1), 1e-6 * (shares * spread).sum(axis=1))
            ] = 0
        if (constant := columns.constant(dtype == FLOAT32)).any():
            deviations[np.square(self.components_[:, constant]).sum(axis=1) > 0.5] = 0
        return Decomposition(columns, fitted.scaling, squares, remainder, deviations)

    # The public attributes rule, since users assign and edit them. While one has the bytes that the
    # fit gave it, its twin in the decomposition stands in, which has the digits that float32 drops.

    def _keep(self, fitted: Decomposition) -> None:
        dtype, (shift, factor, _) = np.float32 if self._single_ else np.float64, fitted.scaling
        self._as_fitted_ = _AsFitted(
            self._axes() if len(self.components_) else None,
            fitted.scaling,
            np.asarray(shift, dtype).tobytes(),
            None if factor is None else (1 / factor).astype(dtype).tobytes(),
            _variances_of(fitted).astype(dtype, copy=False).tobytes(),
            _whitening(fitted.deviations) if self.whiten else None,
        )
        super()._keep(fitted)

    def _scaling(self) -> Affine:
        mean, scale, fitted = self.mean_, getattr(self, "scale_", None), self._as_fitted_
        same_mean = type(mean) is ndarray and mean.tobytes() == fitted.mean
        same_scale = scale is fitted.scale or _has_bytes(scale, fitted.scale)
        if same_mean and same_scale:
            return fitted.scaling
        shift, factor, _ = fitted.scaling
        if not same_mean:
            shift = per_column("mean_", 0 if mean is None else mean, self.n_features_in_)
        if not same_scale:
            factor = None if scale is None else 1 / per_column("scale_", scale, self.n_features_in_)
        return Affine(shift, factor)

    def _unedited(self) -> Decomposition | None:
        """None if ``explained_variance_`` is not that of the decomposition."""
        same = _has_bytes(self.explained_variance_, self._as_fitted_.variances)
        return self._decomposition_ if same else None

    def _variances(self) -> Array:
        fitted = self._unedited()
        return _variances_of(fitted) if fitted else np.asarray(self.explained_variance_, np.float64)

    def _deviations(self) -> Array:
        """What each code is multiplied by to undo the whitening."""
        fitted = self._unedited()
        if fitted and fitted.deviations is not None:
            return fitted.deviations
        return np.sqrt(self._variances())

    def _code_factors(self) -> Array | None:
        if not (self.whiten and self._n_features_out):
            return None
        kept = self._unedited() and self._as_fitted_.whitening is not None
        return self._as_fitted_.whitening if kept else _whitening(self._deviations())

    def _transform(self, X: Any) -> Matrix:
        X, fitted = self._input(X), self._as_fitted_
        if self.missing != "error":
            X = self._filled(X)[0]
        # The usual case, without the calls that would show in the time of one row.
        if (
            self.components_ is fitted.axes
            and not self.whiten
            and type(mean := self.mean_) is ndarray
            and mean.tobytes() == fitted.mean
            and (self.scale_ is fitted.scaling.factor or _has_bytes(self.scale_, fitted.scale))
        ):
            return self._forward(ENCODER, [fitted.axes], X, fitted.scaling, UNSCALED, None, False)
        factors = self._code_factors()
        return self._codes(X, self._axes() if factors is None else self._axes() * factors)

    def _decoding_axes(self) -> Array:
        return self._axes() * self._deviations()[:, None] if self.whiten else self._axes()

    def _density_variances(self) -> tuple[Array, float]:
        """Along the axes and across them, raised above zero so that a density exists."""
        variances = self._variances()
        floor = max(variances.max(initial=0) * float(np.finfo(self._axes().dtype).eps) ** 2, 1e-290)
        return np.where(variances > 0, variances, floor), float(self.noise_variance_) or floor

    def _normal(self) -> Normal:
        axes, fitted = self._axes().astype(np.float64), self._unedited()
        if fitted:
            # Beside no variance, an entry that is only rounding would pass for a firm relation.
            constant = fitted.columns.constant(self._single_)
            axes[np.outer(np.square(axes[:, constant]).sum(axis=1) < 0.5, constant)] = 0
        along, kept = self._variances() if len(axes) else np.zeros(1), len(axes) / axes.shape[1]
        across = float(self.noise_variance_) if kept < 1 else 0.0
        if fitted and not across and kept < 1 and len(axes) >= fitted.columns.rows - 1:
            # The rows ran out, not the noise. Without any, a new row's fills would be wild.
            across = float(np.median(along)) * kept
        return Normal(as_layer(axes), along, across)

    def _model_matrix(self, along: Array, across: float, units: Array | None) -> Array:
        axes = self._axes()
        dtype, across = axes.dtype, across if len(axes) < self.n_features_in_ else 0.0
        axes = axes if units is None else axes * units
        left = as_layer(axes * (along - across)[:, None]).T.astype(dtype)
        right = as_layer(axes).astype(dtype, order="C")
        program = self._backend(left).compile(DECODER)
        matrix = program.run([right], left, UNSCALED, UNSCALED, dtype == FLOAT32)
        if matrix is None:
            raise ValueError(f"The matrix overflows {dtype}. Rescale the data, or use float64.")
        matrix.reshape(-1)[:: len(matrix) + 1] += across if units is None else across * units**2
        return matrix

    @property
    def loadings_(self) -> Any:
        self._require_fitted()
        axes = self._axes()
        loadings = (axes.T * np.sqrt(self._variances())).astype(axes.dtype, copy=False)
        if (names := column_names(self)) is None or find_spec("pandas") is None:
            return loadings
        import pandas

        return pandas.DataFrame(loadings, index=names, columns=self.get_feature_names_out())

    @row_wise
    def hotelling_t2(self, X: Any) -> Matrix:
        """Each row's squared Mahalanobis distance from the mean, within the kept components.

        Components without variance add nothing.
        """
        X = self._filled(self._input(X))[0]
        codes = self._codes(X, self._axes() * _whitening(self._deviations())).astype(np.float64)
        largest = float(np.finfo(result_type(X)).max)
        return namespace_of(X).minimum((codes * codes).sum(axis=1), largest).astype(result_type(X))

    def get_covariance(self) -> Array:
        """The covariance matrix of the probabilistic PCA model, in the data's units."""
        self._require_fitted()
        return self._model_matrix(
            self._variances(), self.noise_variance_, self._scaling().inverse().factor
        )

    def get_precision(self) -> Array:
        """The inverse of :meth:`get_covariance`, or its pseudo-inverse if it is singular."""
        self._require_fitted()
        along, across = self._density_variances()
        return self._model_matrix(
            np.where(self._variances() > 0, 1 / along, 0),
            1 / across if self.noise_variance_ else 0.0,
            self._scaling().factor,
        )

    @row_wise
    def score_samples(self, X: Any) -> Matrix:
        """Each row's log-density under the probabilistic PCA model; that of its observed cells."""
        X, gaps = self._filled(self._input(X))
        along, across = self._density_variances()
        axes, scaling, single = self._axes(), self._scaling(), X.dtype == FLOAT32
        discarded = self.n_features_in_ - len(axes)
        codes = self._codes(X, axes).astype(np.float64, copy=False)
        distances = (codes * codes * beside(X, 1 / along)).sum(axis=1)
        if discarded:
            errors = self._squared_errors(self._autoencoder(), X, ErrorUnits(scaling), single)
            distances += errors.astype(np.float64) / across
        log_volume = np.log(2 * np.pi * along).sum() + discarded * np.log(2 * np.pi * across)
        if scaling.factor is not None:
            log_volume -= 2 * np.log(scaling.factor).sum()
        lowest = float(np.finfo(np.float32).min) if single else -np.inf
        densities = namespace_of(X).maximum(-0.5 * (distances + float(log_volume)), lowest)
        densities = densities.astype(np.float32) if single else densities
        if gaps is None:
            return densities
        units = np.log(2 * np.pi) - (0 if scaling.factor is None else 2 * np.log(scaling.factor))
        log_volumes = (~np.isnan(gaps.observed) * units).sum(axis=1)
        return replaced(densities, gaps.places, -0.5 * (gaps.solved.deviances + log_volumes))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-density of the rows."""
        return float(self.score_samples(X).mean(dtype=np.float64))


@dataclass(eq=False, repr=False)
class LinearAutoencoder(Subspace):
    """The autoencoder h(x) = W Wᵀ x, with no bias and no centring, solved in closed form.

    Parameters
    ----------
    n_components : int, float or None, default=None
        The code size, a fraction of the sum of squares to keep, or all.
    backend, n_threads, verbose
        See the common parameters.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features_in_)
        Wᵀ: the top eigenvectors of XᵀX.
    eigenvalues_ : array of shape (n_components_,)
        Their eigenvalues. The mean training error is the sum of the others over the rows.

    Examples
    --------
    >>> from eigencoder import LinearAutoencoder
    >>> LinearAutoencoder(1).fit([[3, 0], [-3, 0], [0, 1]]).eigenvalues_
    array([18.])
    """

    _centre: ClassVar[bool] = False
    _solved_names: ClassVar[tuple[str, ...]] = ("components_", "n_components_", "eigenvalues_")

    def _describe(self, fitted: Decomposition, spread: Array, total: float) -> Decomposition:
        if total > float(np.finfo(self.components_.dtype).max):
            raise ValueError("The eigenvalues overflow float32. Convert the data to float64.")
        self.eigenvalues_ = fitted.squares.astype(self.components_.dtype)
        return fitted

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean squared reconstruction error."""
        return -float(self.reconstruction_error(X).mean(dtype=np.float64))
