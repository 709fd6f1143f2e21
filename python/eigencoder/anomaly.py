"""Outlier detection by reconstruction error."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import OutlierMixin, clone
from sklearn.utils import Tags

from ._backends import beside, namespace_of, on_device, to_host
from ._backends.spec import UNSCALED, Affine
from ._data.columns import ColumnStats
from ._data.frames import frame_like
from ._data.inputs import as_matrix, float_chunks, is_dask, take_rows
from ._data.scaling import choose_space
from ._data.schema import Schema, declares_levels
from ._data.survey import Readings, Survey, sample_size
from ._estimators.base import Choosing, column_names, row_wise, transaction
from ._estimators.subspace import Subspace
from ._graph.graph import Export, Network, Output
from ._models.detector import Encoding, remembered_rows
from ._models.export import in_user_units
from ._models.fitted import FittedDetector
from ._models.indicators import collapsed, slots_for
from ._models.memory import memory_size
from ._models.parameters import COLUMNS, MISSING
from ._models.recipe import for_detector
from ._models.scoring import (
    EXPECTED,
    SCORE,
    VERDICT,
    VERDICTS,
    errors_of,
    for_scoring,
    scoring_network,
)
from ._native.machine import require_memory
from ._parameters import AUTO, NONE, RANDOM_STATE, Rule, draw_seed, number, one_of, parameter
from ._types import Array, Matrix
from .autoencoder import Autoencoder

__all__ = ["AnomalyDetector"]

_MODEL = Rule(
    lambda value: isinstance(value, Autoencoder | Subspace),
    "an Autoencoder, DenoisingAutoencoder, PCA or LinearAutoencoder",
)
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 20_000
_TRIMMING_ROUNDS = 4
_TIE = 1e-6  # equal rows' scores are this close, relative to their size
_ROUNDING = 1e-4  # of a score, between precisions and runtimes


def _without_wild_rows(X: Matrix, stats: ColumnStats, limits: Array | None) -> Matrix:
    """A row with a wild cell is not normal, and would take the threshold with it."""
    # In a column of few entries, each looks wild.
    if limits is None or scipy.sparse.issparse(X) or stats.lies_within(limits):
        return X
    wild = ((limits[0] > X) | (limits[1] < X))[:, stats.varies].any(axis=1)
    return X if wild.all() else X[~wild]


def _threshold_between(scores: Array, share: float) -> float:
    """Flags about that share, from halfway between two scores, so that rounding flips no ties."""
    scores = np.sort(scores)
    flagged = np.flatnonzero(np.diff(scores) > _TIE * np.abs(scores[:-1])) + 1
    if not len(flagged):
        return float(scores[0] * (1 + _ROUNDING))
    count = flagged[np.abs(flagged - share * len(scores)).argmin()]
    return float(scores[count - 1 : count + 1].mean())


@dataclass(eq=False, repr=False)
class AnomalyDetector(OutlierMixin, Choosing):
    """Scores rows by how badly a model of the normal rows reconstructs them.

    Parameters
    ----------
    estimator : Autoencoder, DenoisingAutoencoder, PCA, LinearAutoencoder or None, default=None
        A clone is fitted. None remembers up to 2,048 typical rows. It expects a row to be like its
        nearest ones, and to keep the linear rules that hold between the columns.
    false_alarm_rate : float, default=0.05
        The share of normal rows to flag, set on rows held out of training. Outliers among those
        rows make it an upper bound; see :meth:`calibrate`.
    contamination : float, optional
        Flag this share of the training rows instead. :meth:`calibrate` is then an error.
    trim_fraction : float or "auto", default="auto"
        The share of worst rows that training ignores: 0.15 for the default model, and otherwise
        the estimator's own. Zero says that the training rows are all normal.
    scale : {"feature", "global", "auto", None}, default="feature"
        "feature" standardises each column, and the default model then weighs each by how well it
        usually predicts it. The others take the columns to have one unit.
    categorical_features : "from_dtype" or list, default="from_dtype"
        The columns of numbers that stand for levels. Text and categories always do.
    missing : {"auto", "error", "ignore"}, default="auto"
        With "ignore", NaN marks a gap. It costs as much as the row's other columns do on average.
        "auto" is "ignore" if X has gaps in ``fit``.
    random_state, backend, n_threads, verbose
        See the common parameters.

    Attributes
    ----------
    offset_ : float
        Rows that score below it are flagged.
    estimators_ : list
        The fitted clone of ``estimator``. The default model has none.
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
    categorical_features: Any = parameter("from_dtype", COLUMNS)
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

    def __eigencoder_state__(self) -> FittedDetector:
        return self._fitted_._replace(estimators=self.estimators_, offset=float(self.offset_))

    def __eigencoder_adopt__(self, fitted: FittedDetector) -> None:
        self._fitted_, self.estimators_, self.offset_ = fitted, fitted.estimators, fitted.offset
        self._met_gaps_ = fitted.chosen.get("missing") == "ignore"
        self._scoring_scale_, self._schema_ = for_scoring(fitted.reference), fitted.schema

    def __eigencoder_graph__(self) -> Export:
        core, single = self._scorer(self.offset_)
        outputs = Output("predict", VERDICT, labels=VERDICTS), Output("score_samples", SCORE, True)
        return Export(in_user_units(core, self._scoring_scale_), outputs, single, self._schema_)

    @transaction(fresh=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what is normal. X may hold some outliers; y is ignored."""
        self._schema_ = Schema.of(X, self.categorical_features)
        X = self._first_input(X)
        if is_dask(X):
            X = float_chunks(X)
        stats = self._column_stats(X)
        self._met_gaps_ = bool(stats.gaps.any()) and not isinstance(self.estimator, Subspace)
        stats.require_finite("X", column_names(self), self._gaps)
        rows, cols = X.shape
        if rows < 3:
            raise ValueError(f"AnomalyDetector needs at least 3 rows; got n_samples={rows}.")
        rng = np.random.default_rng(draw_seed(self.random_state))
        sample = take_rows(X, np.sort(rng.choice(rows, min(rows, sample_size(cols)), False)))
        survey = self._survey(Readings(stats, sample, rows, partial(self._column_stats, X)))
        recipe, scale, trim = for_detector(self, self.estimator, survey, on_device(X), self._gaps)
        encoding = self._encoding(survey, scale, sample)

        needed = np.ceil(1 / self.false_alarm_rate)
        held = int(min(max(min(_HELD_OUT_SHARE * rows, _MOST_HELD_OUT), needed), rows // 3))
        if self.estimator is None:
            used = min(rows, held + int(memory_size(encoding.width) / (1 - min(trim, 0.9))))
            chosen = rng.choice(rows, used, replace=False)
            own = take_rows(X, np.sort(chosen[held:]))[rng.permutation(used - held)]
            by_column, models = scale == "feature" or self._schema_ is not None, []
            reference = remembered_rows(self._backend(X), encoding, own, trim, by_column)
        else:
            chosen = rng.permutation(rows)
            Z = self._slots_of(X, np.sort(chosen[held:]), encoding)
            reference, models = encoding.for_estimator(), [self._fit_estimator(Z, trim, rng)]

        places = np.sort(chosen[:held])
        calibration = X[places] if scipy.sparse.issparse(X) else take_rows(X, places)
        calibration = _without_wild_rows(calibration, stats, encoding.scaling.limits)
        costs = np.zeros((2, cols))
        fitted = FittedDetector(reference, models, costs, costs[0, :0], 0, recipe, self._schema_)
        self.__eigencoder_adopt__(fitted)
        scores = self._host_scores(calibration)
        costs[1] = (1 - 2 * scores.min()) / cols  # an empty row is worse than any normal one
        scores = self._host_scores(calibration) if self._met_gaps_ else scores
        self._calibrate(scores, warn=self.contamination is None)
        if self.contamination is not None:
            self.offset_ = _threshold_between(self._host_scores(X), self.contamination)
        return self

    @transaction(fresh=False)
    def calibrate(self, X_normal: Any) -> Self:
        """Set the threshold and the p-values from rows known to be normal and unseen in ``fit``."""
        if self.contamination is not None:
            raise ValueError(
                f"calibrate sets the threshold by false_alarm_rate={self.false_alarm_rate:g}, but "
                f"contamination={self.contamination:g} has set it by the training rows. To change "
                "over, call set_params(contamination=None) first."
            )
        self._calibrate(self._host_scores(self._input(X_normal)), warn=True)
        return self

    def _calibrate(self, scores: Array, warn: bool) -> None:
        # Slightly lowered, so that rounding cannot flag a row that ties with the threshold.
        scores = np.sort(scores) * (1 + _ROUNDING)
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

    def _survey(self, table: Readings) -> Survey:
        if self._schema_ is None:
            return Survey.of(table, self.scale)
        fields = self._schema_.fields
        return Survey.of(table, "feature", lambda place, *_: fields[place].kind == "levels")

    def _encoding(self, survey: Survey, scale: str | None, sample: Array) -> Encoding:
        if self._schema_ is None:
            # The default model's scores have no unit, so it loses nothing by a common one.
            return Encoding(
                choose_space(survey, scale or ("global" if self.estimator is None else None)), None
            )
        fields = self._schema_.fields
        return Encoding(
            choose_space(survey, "feature").with_codes(fields), slots_for(fields, sample)
        )

    def _slots_of(self, X: Matrix, rows: Array, encoding: Encoding) -> Matrix:
        if is_dask(X) and encoding.slots is None:
            return encoding.rows(self._backend(X), X[rows])
        require_memory(24.0 * len(rows) * encoding.width, "The scaled training rows")
        return encoding.rows(self._backend(X), np.ascontiguousarray(take_rows(X, rows)))

    def _fit_estimator(self, Z: Matrix, trim: float, rng: np.random.Generator) -> Any:
        model = clone(self.estimator)
        for name, unset in (("backend", "auto"), ("n_threads", None)):
            if getattr(model, name) == unset:
                setattr(model, name, getattr(self, name))
        if isinstance(model, Autoencoder):
            if declares_levels(model.categorical_features):
                raise ValueError("Give categorical_features to the detector, not to its estimator.")
            model.missing, model.trim_fraction = "ignore" if self._gaps else "error", trim
            if model.random_state is None:
                model.random_state = int(rng.integers(2**31))
        elif self._gaps:
            raise ValueError("Gaps need an autoencoder as the detector's estimator, or None.")
        if not (trim and isinstance(model, Subspace)):
            return model.fit(Z)
        # A first fit to all rows could spend an axis on the outliers, and then keep them.
        errors = np.asarray(((Z - Z.mean(axis=0)) ** 2).sum(axis=1))
        for _ in range(_TRIMMING_ROUNDS):
            model.fit(Z, sample_weight=errors <= np.quantile(errors, 1 - trim))
            errors = np.asarray(model.reconstruction_error(Z))
        return model

    def _scorer(self, offset: float = 0.0) -> tuple[Network, bool]:
        """The graph on scaled rows, and whether float32 will do for it."""
        reference, costs = self._fitted_.reference, self._fitted_.gap_costs
        exports = [model.__eigencoder_graph__() for model in self.estimators_]
        # Taking a centre or an offset away cancels digits.
        single = bool(exports and exports[0].single and reference.scaling.limits is not None)
        networks = [export.network for export in exports]
        network = scoring_network(reference, networks, costs, self._gaps, offset)
        return network, reference.memory is not None or (single and not reference.centres.any())

    def _value_of(self, node: str | None, X: Matrix, undo: Affine = UNSCALED) -> Matrix:
        """No node means the fields' errors."""
        (graph, tensors), single = self._scorer()
        graph = graph.up_to(node or errors_of(graph))
        return self._forward(graph, tensors, X, self._scoring_scale_, undo, single, self._gaps)

    def _host_scores(self, X: Matrix) -> Array:
        """Of encoded rows."""
        if is_dask(X):
            return X.map_blocks(self._host_scores, drop_axis=1, meta=np.empty(0)).compute()
        return np.asarray(to_host(self._value_of(SCORE, as_matrix(X))[:, 0]), np.float64)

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
        return frame_like(X, self._value_of(None, self._input(X)))

    @row_wise
    def reconstruct(self, X: Any) -> Any:
        """The values that the detector expected, in the data's units; for gaps too.

        A frame in gives a frame out.
        """
        rows, slots = self._input(X), self._fitted_.reference.slots
        shift, factor, _ = undo = self._scoring_scale_.inverse()
        if self._schema_ is None or slots is None:
            return frame_like(X, self._value_of(EXPECTED, rows, undo))
        values = collapsed(slots, self._value_of(EXPECTED, rows), rows)
        return self._schema_.decode(values * factor + shift, X)
