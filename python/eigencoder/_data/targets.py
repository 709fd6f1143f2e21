"""A regressor's targets and their scaling. A far one is real if the inputs account for it."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_array

from .._backends.spec import UNSCALED, Affine, Backend
from .._types import Array
from .columns import ColumnStats
from .heads import COUNTS, NUMBERS, Head
from .inputs import all_finite
from .limits import Witness
from .survey import Readings, Survey, sample_size

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_SAMPLE_ENTRIES = 2**20
_MOST_FAR_ROWS = 64
# A network bends far to reach a wild target, while little is lost if a real one is left out.
_TOLERANCE = 0.6
_PAST_THE_EDGE = 1.3  # more than an ordinary new record, and less than a clamped target
_SCALED_MEANS = 1e-3, 100.0
_CAUTION = 1.25  # rare counts are easy to overfit, so their loss counts for less beside a penalty


class Numbers(NamedTuple):
    outputs: int
    flat: bool  # y is a vector
    scaling: Affine = UNSCALED
    survey: Survey | None = None

    @property
    def head(self) -> Head:
        return NUMBERS

    def encode(self, y: Array) -> Array:
        # scikit-learn converts and words the errors, but takes longer than a small batch's step.
        if y.dtype.kind in "biu":
            y = y.astype(np.float64)
        if not (y.dtype in _FLOATS and y.ndim <= 2 and y.size and all_finite(y)):
            y = check_array(y, ensure_2d=False, dtype=_FLOATS, input_name="y")
        targets = y.reshape(len(y), -1)
        if targets.shape[1] != self.outputs:
            raise ValueError(f"y has {targets.shape[1]} targets; expected {self.outputs}.")
        return targets


class Counts(Numbers):
    """Counts or rates. None is wild: a rare large one is a part of the mean."""

    @property
    def head(self) -> Head:
        return COUNTS

    def encode(self, y: Array) -> Array:
        targets = super().encode(y)
        if (lowest := targets.min()) < 0:
            raise ValueError(f"loss='poisson' takes no negative targets, but y has {lowest:g}.")
        return targets

    def including(self, stats: ColumnStats) -> Counts:
        """Scaled so that the variance is near the mean, which standardises the deviance."""
        stats = self.survey.stats.merge(stats) if self.survey else stats
        mean, zeros = np.where(stats.mean > 0, stats.mean, 1), np.zeros(self.outputs)
        level = np.where(stats.varies, stats.std / mean, 1) ** -2.0
        scaling = Affine(zeros, np.minimum(level, level**_CAUTION).clip(*_SCALED_MEANS) / mean)
        return self._replace(
            scaling=scaling, survey=Survey(stats, stats.bounds, False, zeros, zeros)
        )


class Labelled(NamedTuple):
    targets: Array
    weights: Array | None
    inputs: Callable[[Array], Array]  # of the rows with these ascending numbers
    cols: int


def is_tame(targets: Array, survey: Survey) -> Array:
    """Which rows are fit to learn from. If most have a wild target, all count, clamped."""
    tame = ((targets >= survey.limits[0]) & (targets <= survey.limits[1])).all(axis=1)
    return tame | (2 * np.count_nonzero(tame) <= len(tame))


def survey_targets(
    backend: Backend,
    rows: Labelled,
    seed: int,
    earlier: Survey | None,
    predict: Callable[[Array], Array] | None,
) -> Survey:
    """Of the first rows, or of a stream with an ``earlier`` survey and a model that predicts."""
    targets, weights, inputs, cols = rows
    measure = partial(ColumnStats.of, backend, targets, weights)
    stats = measure()
    stats.require_finite("y", None, False)
    counted = np.arange(len(targets)) if weights is None else np.flatnonzero(weights)
    rng = cache(lambda: np.random.default_rng(seed))  # seeding costs as much as a small step

    def some(numbers: Array, count: int) -> Array:
        return numbers if len(numbers) <= count else np.sort(rng().choice(numbers, count, False))

    def vouch(column: int, side: int, threshold: float) -> bool:
        far = some(counted[side * targets[counted, column] > side * threshold], _MOST_FAR_ROWS)
        if earlier and predict and len(far):
            # A batch may hold one such row at most, but the model can come to expect them.
            seen = earlier.stats
            edge = (seen.highest if side > 0 else seen.lowest)[column] - seen.mean[column]
            expected = predict(inputs(far))[:, column] - seen.mean[column]
            if (side * expected > side * _PAST_THE_EDGE * edge).all():
                return True
        chosen = np.union1d(far, some(counted, sample_size(cols)))
        return Witness(lambda: (targets[chosen], inputs(chosen)))(column, side, threshold)

    sample = targets[some(counted, max(64, _SAMPLE_ENTRIES // targets.shape[1]))]
    table = Readings(stats, sample, len(counted), measure, _TOLERANCE)
    if earlier:
        return earlier.extended(table, vouch)
    survey = Survey.of(table, "feature", vouch)
    if stats.lies_within(survey.limits):
        return survey
    # A clamped target would still widen the scale, and the range that a stream goes on from.
    tame = is_tame(targets, survey) * (1.0 if weights is None else weights)
    return survey._replace(stats=ColumnStats.of(backend, targets, tame, survey.limits))
