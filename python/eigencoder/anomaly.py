"""Outlier detection by reconstruction error."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import OutlierMixin, clone
from sklearn.utils import Tags

from ._backends import beside, namespace_of, to_host
from ._backends.spec import Affine, Table
from ._data.columns import ColumnStats
from ._data.inputs import float_chunks, frame_like, is_dask, result_type, take_rows
from ._data.scaling import choose_space
from ._data.survey import Readings, Survey, sample_size
from ._estimators.base import Estimator, Shapes, column_shapes, row_wise, transaction
from ._estimators.subspace import Subspace
from ._models.groups import find_groups, nearest
from ._native.machine import require_memory
from ._parameters import (
    AUTO,
    NONE,
    RANDOM_STATE,
    Rule,
    draw_seed,
    number,
    one_of,
    parameter,
)
from ._training.dataset import scaled_values
from ._types import Array, Matrix
from .autoencoder import Autoencoder, DenoisingAutoencoder

__all__ = ["AnomalyDetector"]

_MODEL = Rule(
    lambda value: isinstance(value, Autoencoder | Subspace),
    "an Autoencoder, DenoisingAutoencoder, PCA or LinearAutoencoder",
)
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 20_000
# The default model trains briefly: given longer, it starts to learn the outliers too.
_STEPS = 300
_BATCH = 64
_BLOCK_ENTRIES = 2**17
_WEIGHING_ROWS = 2000
_USUAL_ERROR_FLOOR = 0.1  # of the columns' mean, so that no column's weight grows without bound
_TIE = 1e-6  # equal rows' scores are this close, relative to their size
_ROUNDING = 1e-4  # of a score, between precisions and runtimes
LARGEST_INPUT = 1e15  # to a model, in the scaled space: its square still fits float32


def _column_means(errors: Array) -> Array:
    """Over the entries that are present; zero if there are none."""
    present = ~np.isnan(errors)
    return errors.sum(axis=0, where=present) / np.maximum(present.sum(axis=0), 1)


def _threshold_between(scores: Array, share: float) -> float:
    """Flags about that share, from halfway between two scores, so that rounding flips no ties."""
    scores = np.sort(scores)
    flagged = np.flatnonzero(np.diff(scores) > _TIE * np.abs(scores[:-1])) + 1
    if not len(flagged):
        return float(scores[0] * (1 + _ROUNDING))
    count = flagged[np.abs(flagged - share * len(scores)).argmin()]
    return float(scores[count - 1 : count + 1].mean())


@dataclass(eq=False, repr=False)
class AnomalyDetector(OutlierMixin, Estimator):
    """Scores rows by how badly a model of the normal rows reconstructs them.

    Parameters
    ----------
    estimator : Autoencoder, DenoisingAutoencoder, PCA, LinearAutoencoder or None, default=None
        A clone is fitted. None finds the data's large groups and fits a small denoising
        autoencoder to each. On standardised columns, its errors then count for more in the
        columns that it usually gets right.
    false_alarm_rate : float, default=0.05
        The share of normal rows to flag, set on rows held out of training. Outliers among those
        rows make it an upper bound; see :meth:`calibrate`.
    contamination : float, optional
        Flag this share of the training rows instead.
    trim_fraction : float or "auto", default="auto"
        The share of worst rows that training ignores: 0.25 for the default model, and otherwise
        the estimator's own.
    scale : {"feature", "global", "auto", None}, default="feature"
        The space of the model's input and of the scores. "feature" standardises each column.
    missing : {"error", "ignore"}, default="error"
        With "ignore", NaN marks a gap. It costs as much as the row's other columns do on average,
        and at least what its column usually costs.
    random_state, backend, n_threads, verbose
        See the common parameters.

    Attributes
    ----------
    offset_ : float
        Rows that score below it are flagged.
    estimators_ : list
        The fitted model of each group.

    Examples
    --------
    >>> import numpy as np
    >>> from eigencoder import AnomalyDetector
    >>> X = np.random.default_rng(0).normal(size=(500, 4))
    >>> AnomalyDetector(random_state=0).fit(X).predict([[0, 0, 0, 0], [0, 9, 0, 0]])
    array([ 1, -1])
    """

    estimator: Any = parameter(None, NONE | _MODEL, positional=True)
    false_alarm_rate: float = parameter(0.05, number(0, 1, exclusive=True))
    contamination: float | None = parameter(None, NONE | number(0, 1, exclusive=True))
    trim_fraction: float | str = parameter("auto", AUTO | number(0, 1))
    scale: str | None = parameter("feature", one_of("feature", "global", "auto", None))
    missing: str = parameter("error", one_of("error", "ignore"))
    random_state: Any = parameter(None, RANDOM_STATE)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._gaps
        return tags

    @property
    def _gaps(self) -> bool:
        return "ignore" in (self.missing, getattr(self.estimator, "missing", None))

    @transaction(fresh=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what is normal. X may hold some outliers; y is ignored."""
        X = self._first_input(X)
        if is_dask(X):
            from ._data.chunks import row_chunks

            X = row_chunks(float_chunks(X))
        stats = self._column_stats(X)
        stats.require_finite("X", self._column_names(), self._gaps)
        rows, cols = X.shape
        if rows < 3:
            raise ValueError(f"AnomalyDetector needs at least 3 rows; got n_samples={rows}.")
        seed = draw_seed(self.random_state)
        sample = np.random.default_rng([seed, 1]).choice(rows, min(rows, sample_size(cols)), False)
        table = Readings(stats, take_rows(X, np.sort(sample)), rows, partial(self._column_stats, X))
        shift, factor, limits = choose_space(Survey.of(table, self.scale), self.scale).scaling
        ones = np.ones(cols)
        # The limits keep wild cells out of training. A score takes each cell as it is.
        self._scaling_ = Affine(
            0 * ones if shift is None else shift, ones if factor is None else factor, limits
        )

        rng = np.random.default_rng(seed)
        needed = np.ceil(1 / self.false_alarm_rate)
        held = int(min(max(min(_HELD_OUT_SHARE * rows, _MOST_HELD_OUT), needed), rows // 3))
        used = rows if self.estimator is not None else min(rows, held + _STEPS * _BATCH)
        chosen = rng.choice(rows, used, replace=False)
        training = np.sort(chosen[held:])
        self._column_weights_ = ones
        if self.estimator is not None:
            self._fit_estimator(X, training, rng)
        else:
            Z = self._training_rows(X, training)
            self._fit_groups(Z, rng)
            if self.scale == "feature":
                self._weigh_columns(Z[:: -(-len(Z) // _WEIGHING_ROWS)])

        calibration = take_rows(X, np.sort(chosen[:held]))
        if limits is not None:
            # A row with a wild cell is not normal, and would take the threshold with it.
            wild = ((calibration < limits[0]) | (calibration > limits[1]))[:, stats.varies]
            calibration = calibration if wild.any(axis=1).all() else calibration[~wild.any(axis=1)]
        errors = self._errors(self._training_values(calibration))
        self._usual_errors_ = _column_means(errors)
        self._blank_error_ = 2 * float(np.nansum(errors, axis=1).max()) + 1
        self._calibrate(calibration, warn=self.contamination is None)
        if self.contamination is not None:
            scores = np.asarray(to_host(self._lazy_scores(X)), np.float64)
            self.offset_ = _threshold_between(scores, self.contamination)
        return self

    @transaction(fresh=False)
    def calibrate(self, X_normal: Any) -> Self:
        """Set the threshold and the p-values from rows known to be normal and unseen in ``fit``."""
        self._calibrate(self._input(X_normal), warn=True)
        return self

    def _calibrate(self, X: Matrix, warn: bool) -> None:
        scores = np.sort(np.asarray(to_host(self._lazy_scores(X)), np.float64))
        # Slightly lowered, so that rounding cannot flag a row that ties with the threshold.
        self._calibration_ = scores * (1 + _ROUNDING)
        count = len(self._calibration_)
        # A new normal row falls below the k-th lowest of n scores with probability k / (n + 1).
        rank = int(self.false_alarm_rate * (count + 1) + 1e-9)
        if rank == 0 and warn:
            warnings.warn(
                f"{count} calibration rows cannot give a false_alarm_rate of "
                f"{self.false_alarm_rate:g}; the rate will be about {1 / (count + 1):.2g}.",
                stacklevel=4,
            )
        self.offset_ = float(self._calibration_[max(rank, 1) - 1])

    def _column_stats(self, X: Matrix, limits: Array | None = None) -> ColumnStats:
        if not is_dask(X):
            return ColumnStats.of(self._backend(X), X, None, limits)
        from ._data.chunks import column_stats

        return column_stats(self, X if limits is None else X.clip(*limits))

    def _training_values(self, X: Matrix) -> Matrix:
        return scaled_values(Table([X], self._scaling_))

    def _training_rows(self, X: Matrix, rows: Array) -> Array:
        require_memory(24.0 * len(rows) * X.shape[1], "The scaled training rows")
        return self._training_values(np.ascontiguousarray(take_rows(X, rows)))

    def _fit_groups(self, Z: Array, rng: np.random.Generator) -> None:
        self._centres_, self._groups_ = find_groups(Z, rng)
        labels = nearest(Z, self._centres_)
        # The noise is a share of the columns' spread, whatever their scale.
        stats = ColumnStats.of(self._backend(Z), Z)
        spread = float(np.sqrt(stats.squares.sum() / max(stats.weight.sum(), 1))) or 1.0
        cols = Z.shape[1]
        self.estimators_: list[Any] = []
        for group in range(self._groups_.max() + 1):
            own = self._groups_[labels] == group
            own = own if own.any() else ~own
            rows = Z[own] - self._centres_[labels[own]]
            model = DenoisingAutoencoder(
                (32, int(np.clip(cols // 2, 2, 16))),
                activation="tanh",
                code_activation="tanh",
                noise="gaussian",
                noise_level=1.4 * spread,
                init="random",
                learning_rate=6e-3,
                scale=None if self.scale == "feature" else "global",
                batch_size=_BATCH,
                epochs=int(np.clip(round(_STEPS / -(-len(rows) // _BATCH)), 1, 300)),
                trim_fraction=0.25 if self.trim_fraction == "auto" else float(self.trim_fraction),
                missing=self.missing,
                random_state=int(rng.integers(2**31)),
                backend=self.backend,
                n_threads=self.n_threads,
                verbose=self.verbose,
            )
            self.estimators_.append(model.fit(rows))

    def _weigh_columns(self, Z: Array) -> None:
        """From training rows, which leaves the calibration rows as fresh as any others."""
        usual = _column_means(self._errors(Z))
        if usual.any():
            self._column_weights_ = 1 / (usual / usual.mean() + _USUAL_ERROR_FLOOR)

    def _fit_estimator(self, X: Matrix, rows: Array, rng: np.random.Generator) -> None:
        model = clone(self.estimator)
        vars(model).pop("_sklearn_output_config", None)
        for name, unset in (("backend", "auto"), ("n_threads", None)):
            if getattr(model, name) == unset:
                setattr(model, name, getattr(self, name))
        Z = self._training_values(X[rows]) if is_dask(X) else self._training_rows(X, rows)
        trim = None if self.trim_fraction == "auto" else float(self.trim_fraction)
        if isinstance(model, Autoencoder):
            model.missing = "ignore" if self._gaps else "error"
            model.trim_fraction = model.trim_fraction if trim is None else trim
            if model.random_state is None:
                model.random_state = int(rng.integers(2**31))
        elif self._gaps:
            raise ValueError("missing='ignore' needs an autoencoder as the estimator, or None.")
        model.fit(Z)
        for _ in range(3 if trim and isinstance(model, Subspace) else 0):
            errors = np.asarray(model.reconstruction_error(Z))
            model.fit(Z, sample_weight=errors <= np.quantile(errors, 1 - (trim or 0)))
        self._centres_, self._groups_ = np.zeros((1, X.shape[1])), np.zeros(1, np.int32)
        self.estimators_ = [model]

    def _scaled_blocks(self, X: Matrix) -> Iterator[Matrix]:
        xp = namespace_of(X)
        shift, factor = xp.asarray(self._scaling_.shift), xp.asarray(self._scaling_.factor)
        step = max(64, (_BLOCK_ENTRIES if xp is np else 2**24) // X.shape[1])
        for start in range(0, X.shape[0], step):
            block = X[start : start + step]
            block = block.toarray() if scipy.sparse.issparse(block) else block
            Z = block.astype(np.float64, order="C")
            with np.errstate(over="ignore"):
                Z -= shift
                Z *= factor
            if not (Z.min() > -LARGEST_INPUT and Z.max() < LARGEST_INPUT):
                if xp.isinf(block).any() if self._gaps else not xp.isfinite(block).all():
                    self._refuse(X, self._gaps)
                Z = Z.clip(-LARGEST_INPUT, LARGEST_INPUT)
            yield Z

    def _errors(self, Z: Matrix) -> Matrix:
        """Turns Z into each entry's weighted squared error. Gaps stay NaN."""
        centres = beside(Z, self._centres_)
        labels = nearest(Z, centres) if len(centres) > 1 else 0
        Z -= centres[labels]
        if len(self.estimators_) == 1:
            Z -= self._with_own_backend(self.estimators_[0]).reconstruct(Z)
        else:
            groups = beside(Z, self._groups_)[labels]
            for group, model in enumerate(self.estimators_):
                if len(own := Z[groups == group]):
                    Z[groups == group] = own - self._with_own_backend(model).reconstruct(own)
        Z *= Z
        Z *= beside(Z, self._column_weights_)
        return Z

    def _with_own_backend(self, model: Any) -> Any:
        """The detector's settings rule, also when they are changed after ``fit``."""
        if (model.backend, model.n_threads) != (self.backend, self.n_threads):
            model = copy.copy(model)
            model.backend, model.n_threads = self.backend, self.n_threads
        return model

    def _contributions(self, Z: Matrix) -> Matrix:
        errors = self._errors(Z)
        if not self._gaps:
            return errors
        xp = namespace_of(Z)
        gaps = xp.isnan(errors)
        present = (~gaps).sum(axis=1, keepdims=True)
        average = xp.where(gaps, 0, errors).sum(axis=1, keepdims=True) / xp.maximum(present, 1)
        average = xp.where(present > 0, average, self._blank_error_ / Z.shape[1])
        return xp.where(gaps, xp.maximum(average, beside(Z, self._usual_errors_)), errors)

    def _scores(self, X: Matrix) -> Matrix:
        blocks = [-self._contributions(Z).sum(axis=1) for Z in self._scaled_blocks(X)]
        return namespace_of(X).concatenate(blocks).astype(result_type(X), copy=False)

    def _lazy_scores(self, X: Matrix) -> Matrix:
        return self.score_samples(X) if is_dask(X) else self._scores(X)

    def _expected_shapes(self) -> Shapes:
        cols, centres = self.n_features_in_, len(self._groups_)
        shapes = column_shapes("column", cols, self._scaling_)
        shapes["usual errors"] = self._usual_errors_, (cols,)
        shapes["column weights"] = self._column_weights_, (cols,)
        shapes["centres"] = self._centres_, (centres, cols)
        shapes["groups"] = np.unique(self._groups_), (len(self.estimators_),)
        shapes["calibration scores"] = self._calibration_, (self._calibration_.size,)
        return shapes

    @row_wise
    def score_samples(self, X: Any) -> Matrix:
        """Minus each row's sum of weighted squared errors. Higher is more typical."""
        return self._scores(self._input(X))

    @row_wise
    def decision_function(self, X: Any) -> Matrix:
        """The score less ``offset_``. Outliers are negative."""
        return self.score_samples(X) - self.offset_

    @row_wise
    def predict(self, X: Any) -> Matrix:
        """+1 for a normal row, -1 for an outlier."""
        return 1 - 2 * (self.decision_function(X) < 0)

    @row_wise
    def p_values(self, X: Any) -> Matrix:
        """Conformal p-values: the chance that a normal row scores as low or lower."""
        scores = self.score_samples(X)
        calibration = beside(scores, self._calibration_)
        lower = namespace_of(scores).searchsorted(
            calibration, scores.astype(np.float64), side="right"
        )
        return ((lower + 1) / (len(calibration) + 1)).astype(scores.dtype)

    @row_wise
    def explain(self, X: Any) -> Any:
        """Each column's part in each row's error. A row sums to minus its score.

        A DataFrame in gives a DataFrame out.
        """
        matrix = self._input(X)
        blocks = [self._contributions(Z) for Z in self._scaled_blocks(matrix)]
        parts = namespace_of(matrix).concatenate(blocks).astype(result_type(matrix), copy=False)
        return frame_like(X, parts)
