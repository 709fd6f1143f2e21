"""Outlier detection by reconstruction error."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin, clone
from sklearn.utils import Tags

from ._backends import beside, namespace_of, on_device, to_host
from ._backends.spec import UNSCALED, Affine, Table
from ._data.columns import ColumnStats
from ._data.frames import frame_like
from ._data.inputs import float_chunks, is_dask, take_rows
from ._data.scaling import choose_space
from ._data.schema import declares_levels
from ._data.survey import Readings, Survey, sample_size
from ._estimators.base import Estimator, column_names, row_wise, transaction
from ._estimators.subspace import Subspace
from ._graph.graph import Export, Network, Output
from ._models.export import in_user_units
from ._models.fitted import FittedDetector, Grouping
from ._models.groups import find_groups, nearest
from ._models.parameters import MISSING
from ._models.recipe import for_detector
from ._models.scoring import ERRORS, SCORE, VERDICT, VERDICTS, for_scoring, scoring_network
from ._native.machine import require_memory
from ._parameters import AUTO, NONE, RANDOM_STATE, Rule, draw_seed, number, one_of, parameter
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
_WEIGHING_ROWS = 2000
_USUAL_ERROR_FLOOR = 0.1  # of the columns' mean, so that no column's weight grows without bound
_TIE = 1e-6  # equal rows' scores are this close, relative to their size
_ROUNDING = 1e-4  # of a score, between precisions and runtimes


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
    missing : {"auto", "error", "ignore"}, default="auto"
        With "ignore", NaN marks a gap. It costs as much as the row's other columns do on average,
        and at least what its column usually costs. "auto" is "ignore" if X has gaps in ``fit``.
    random_state, backend, n_threads, verbose
        See the common parameters.

    Attributes
    ----------
    offset_ : float
        Rows that score below it are flagged.
    estimators_ : list
        The fitted model of each group.
    recipe_ : read-only mapping
        Each parameter that was "auto", with the value that the fit used.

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
    missing: str = parameter("auto", MISSING)
    random_state: Any = parameter(None, RANDOM_STATE)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        could = self.missing == "auto" and not isinstance(self.estimator, Subspace)
        tags.input_tags.allow_nan = could or self._gaps
        return tags

    @property
    def _gaps(self) -> bool:
        if self.missing == "auto" and getattr(self, "_met_gaps_", False):
            return True
        return "ignore" in (self.missing, getattr(self.estimator, "missing", None))

    @property
    def recipe_(self) -> Mapping[str, Any]:
        """Each parameter that was "auto", with the value that the fit used."""
        self._require_fitted()
        return MappingProxyType(self._fitted_.chosen)

    def __eigencoder_state__(self) -> FittedDetector:
        return self._fitted_._replace(estimators=self.estimators_, offset=float(self.offset_))

    def __eigencoder_adopt__(self, fitted: FittedDetector) -> None:
        self._fitted_, self.estimators_, self.offset_ = fitted, fitted.estimators, fitted.offset
        self._met_gaps_ = fitted.chosen.get("missing") == "ignore"
        self._scoring_scale_ = for_scoring(fitted.grouping.scaling)

    def __eigencoder_graph__(self) -> Export:
        fitted = self._fitted_
        core, single = self._scorer(
            fitted.grouping, self.estimators_, fitted.gap_costs, self.offset_
        )
        outputs = Output("predict", VERDICT, labels=VERDICTS), Output("score_samples", SCORE, True)
        return Export(in_user_units(core, self._scoring_scale_), outputs, single)

    @transaction(fresh=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what is normal. X may hold some outliers; y is ignored."""
        X = self._first_input(X)
        if is_dask(X):
            X = float_chunks(X)
        stats = self._column_stats(X)
        self._met_gaps_ = bool(stats.gaps.any()) and not isinstance(self.estimator, Subspace)
        stats.require_finite("X", column_names(self), self._gaps)
        rows, cols = X.shape
        if rows < 3:
            raise ValueError(f"AnomalyDetector needs at least 3 rows; got n_samples={rows}.")
        seed = draw_seed(self.random_state)
        sample = np.random.default_rng([seed, 1]).choice(rows, min(rows, sample_size(cols)), False)
        table = Readings(stats, take_rows(X, np.sort(sample)), rows, partial(self._column_stats, X))
        survey = Survey.of(table, self.scale)
        recipe, scale, trim = for_detector(self, self.estimator, survey, on_device(X), self._gaps)
        shift, factor, limits = choose_space(survey, scale).scaling
        ones = np.ones(cols)
        scaling = Affine(
            0 * ones if shift is None else shift, ones if factor is None else factor, limits
        )

        rng = np.random.default_rng(seed)
        needed = np.ceil(1 / self.false_alarm_rate)
        held = int(min(max(min(_HELD_OUT_SHARE * rows, _MOST_HELD_OUT), needed), rows // 3))
        used = rows if self.estimator is not None else min(rows, held + _STEPS * _BATCH)
        chosen = rng.choice(rows, used, replace=False)
        Z = self._scaled_rows(X, np.sort(chosen[held:]), scaling)
        if self.estimator is not None:
            grouping = Grouping(scaling, np.zeros((1, cols)), np.zeros(1, np.int32), ones)
            models = [self._fit_estimator(Z, trim, rng)]
        else:
            grouping = Grouping(scaling, *find_groups(Z, rng), ones)
            models = self._fit_groups(Z, grouping, scale, trim, rng)
            if scale == "feature":
                grouping = self._weighed(Z[:: -(-len(Z) // _WEIGHING_ROWS)], grouping, models)

        calibration = take_rows(X, np.sort(chosen[:held]))
        if limits is not None:
            # A row with a wild cell is not normal, and would take the threshold with it.
            wild = ((calibration < limits[0]) | (calibration > limits[1]))[:, stats.varies]
            calibration = calibration if wild.any(axis=1).all() else calibration[~wild.any(axis=1)]
        errors = self._raw_errors(scaled_values(Table([calibration], scaling)), grouping, models)
        blank = (2 * float(np.nansum(errors, axis=1).max()) + 1) / cols
        gap_costs = np.stack([_column_means(errors), blank * ones])
        self.__eigencoder_adopt__(FittedDetector(grouping, models, gap_costs, ones[:0], 0, recipe))
        self._calibrate(calibration, warn=self.contamination is None)
        if self.contamination is not None:
            self.offset_ = _threshold_between(self._host_scores(X), self.contamination)
        return self

    @transaction(fresh=False)
    def calibrate(self, X_normal: Any) -> Self:
        """Set the threshold and the p-values from rows known to be normal and unseen in ``fit``."""
        self._calibrate(self._input(X_normal), warn=True)
        return self

    def _calibrate(self, X: Matrix, warn: bool) -> None:
        # Slightly lowered, so that rounding cannot flag a row that ties with the threshold.
        scores = np.sort(self._host_scores(X)) * (1 + _ROUNDING)
        # A new normal row falls below the k-th lowest of n scores with probability k / (n + 1).
        rank = int(self.false_alarm_rate * (len(scores) + 1) + 1e-9)
        if rank == 0 and warn:
            warnings.warn(
                f"{len(scores)} calibration rows cannot give a false_alarm_rate of "
                f"{self.false_alarm_rate:g}; the rate will be about {1 / (len(scores) + 1):.2g}.",
                stacklevel=4,
            )
        self._fitted_ = self._fitted_._replace(calibration=scores)
        self.offset_ = float(scores[max(rank, 1) - 1])

    def _column_stats(self, X: Matrix, limits: Array | None = None) -> ColumnStats:
        if not is_dask(X):
            return ColumnStats.of(self._backend(X), X, None, limits)
        from ._data.chunks import column_stats

        return column_stats(self.backend, X if limits is None else X.clip(*limits))

    def _scaled_rows(self, X: Matrix, rows: Array, scaling: Affine) -> Matrix:
        if is_dask(X) and self.estimator is not None:
            return scaled_values(Table([X[rows]], scaling))
        require_memory(24.0 * len(rows) * X.shape[1], "The scaled training rows")
        return scaled_values(Table([np.ascontiguousarray(take_rows(X, rows))], scaling))

    def _fit_groups(
        self, Z: Array, grouping: Grouping, scale: str | None, trim: float, rng: np.random.Generator
    ) -> list[Any]:
        labels = nearest(Z, grouping.centres)
        # The noise is a share of the columns' spread, whatever their scale.
        stats = ColumnStats.of(self._backend(Z), Z)
        spread = float(np.sqrt(stats.squares.sum() / max(stats.weight.sum(), 1))) or 1.0
        models = []
        for group in range(grouping.groups.max() + 1):
            own = grouping.groups[labels] == group
            own = own if own.any() else ~own
            rows = Z[own] - grouping.centres[labels[own]]
            model = DenoisingAutoencoder(
                (32, int(np.clip(Z.shape[1] // 2, 2, 16))),
                activation="tanh",
                code_activation="tanh",
                noise="gaussian",
                noise_level=1.4 * spread,
                init="random",
                learning_rate=6e-3,
                scale=None if scale == "feature" else "global",
                batch_size=_BATCH,
                epochs=int(np.clip(round(_STEPS / -(-len(rows) // _BATCH)), 1, 300)),
                trim_fraction=trim,
                missing="ignore" if self._gaps else "error",
                random_state=int(rng.integers(2**31)),
                backend=self.backend,
                n_threads=self.n_threads,
                verbose=self.verbose,
            )
            models.append(model.fit(rows))
        return models

    def _weighed(self, Z: Array, grouping: Grouping, models: list[Any]) -> Grouping:
        """From training rows, which leaves the calibration rows as fresh as any others."""
        usual = _column_means(self._raw_errors(Z, grouping, models))
        if not usual.any():
            return grouping
        return grouping._replace(column_weights=1 / (usual / usual.mean() + _USUAL_ERROR_FLOOR))

    def _fit_estimator(self, Z: Matrix, trim: float, rng: np.random.Generator) -> Any:
        model = clone(self.estimator)
        for name, unset in (("backend", "auto"), ("n_threads", None)):
            if getattr(model, name) == unset:
                setattr(model, name, getattr(self, name))
        if isinstance(model, Autoencoder):
            if declares_levels(model.categorical_features):
                raise ValueError("The detector takes numbers only, not categorical_features.")
            model.missing, model.trim_fraction = "ignore" if self._gaps else "error", trim
            if model.random_state is None:
                model.random_state = int(rng.integers(2**31))
        elif self._gaps:
            raise ValueError("Gaps need an autoencoder as the detector's estimator, or None.")
        model.fit(Z)
        for _ in range(3 if trim and isinstance(model, Subspace) else 0):
            errors = np.asarray(model.reconstruction_error(Z))
            model.fit(Z, sample_weight=errors <= np.quantile(errors, 1 - trim))
        return model

    def _scorer(
        self, grouping: Grouping, models: list[Any], gap_costs: Array | None, offset: float = 0.0
    ) -> tuple[Network, bool]:
        """The graph on scaled rows, and whether float32 will do for it."""
        exports = [model.__eigencoder_graph__() for model in models]
        networks = [export.network for export in exports]
        # Taking a centre or an offset away cancels digits.
        single = bool(
            exports[0].single and grouping.scaling.limits is not None and not grouping.centres.any()
        )
        return scoring_network(
            grouping, networks, gap_costs if self._gaps else None, offset
        ), single

    def _raw_errors(self, Z: Array, grouping: Grouping, models: list[Any]) -> Array:
        """Each scaled entry's weighted squared error. Gaps stay NaN."""
        (graph, tensors), single = self._scorer(grouping, models, None)
        return self._forward(
            graph.up_to(ERRORS), tensors, Z, UNSCALED, UNSCALED, single, self._gaps
        )

    def _value_of(self, node: str, X: Matrix) -> Matrix:
        fitted = self._fitted_
        (graph, tensors), single = self._scorer(fitted.grouping, self.estimators_, fitted.gap_costs)
        scaling = self._scoring_scale_
        return self._forward(graph.up_to(node), tensors, X, scaling, UNSCALED, single, self._gaps)

    def _host_scores(self, X: Matrix) -> Array:
        scores = self.score_samples(X) if is_dask(X) else self._value_of(SCORE, X)[:, 0]
        return np.asarray(to_host(scores), np.float64)

    @row_wise
    def score_samples(self, X: Any) -> Matrix:
        """Minus each row's sum of weighted squared errors. Higher is more typical."""
        return self._value_of(SCORE, self._input(X))[:, 0]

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
        calibration = beside(scores, self._fitted_.calibration)
        lower = namespace_of(scores).searchsorted(
            calibration, scores.astype(np.float64), side="right"
        )
        return ((lower + 1) / (len(calibration) + 1)).astype(scores.dtype)

    @row_wise
    def explain(self, X: Any) -> Any:
        """Each column's part in each row's error. A row sums to minus its score.

        A DataFrame in gives a DataFrame out.
        """
        return frame_like(X, self._value_of(ERRORS, self._input(X)))
