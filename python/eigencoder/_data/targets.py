"""Surveys a regressor's targets. A far one is real if the inputs account for it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._backends.spec import Array, Backend
from .._columns import ColumnStats
from .limits import Witness
from .survey import Readings, Survey, sample_size

_SAMPLE_ENTRIES = 2**20
_MOST_FAR_ROWS = 64
# A network bends far to reach a wild target, while little is lost if a real one is left out.
_TOLERANCE = 0.6


class Labelled(NamedTuple):
    targets: Array
    weights: Array | None
    inputs: Callable[[Array], Array]  # of the rows with these ascending numbers
    cols: int


def survey_targets(
    backend: Backend,
    rows: Labelled,
    seed: int,
    earlier: Survey | None,
    predict: Callable[[Array], Array],
) -> Survey:
    """Of the first rows, or of a stream with an ``earlier`` survey and a model that predicts."""
    targets, weights, inputs, cols = rows
    measure = partial(ColumnStats.of, backend, targets, weights)
    stats = measure()
    stats.require_finite("y", None, False)
    counted = np.arange(len(targets)) if weights is None else np.flatnonzero(weights)
    rng = np.random.default_rng(seed)

    def some(numbers: Array, count: int) -> Array:
        return numbers if len(numbers) <= count else np.sort(rng.choice(numbers, count, False))

    def vouch(column: int, side: int, threshold: float) -> bool:
        far = some(counted[side * targets[counted, column] > side * threshold], _MOST_FAR_ROWS)
        if earlier and len(far):
            # A batch may hold one such row at most, but the model can come to expect them.
            edge = (earlier.stats.highest if side > 0 else earlier.stats.lowest)[column]
            if (side * predict(inputs(far))[:, column] > side * edge).all():
                return True
        chosen = np.union1d(far, some(counted, sample_size(cols)))
        return Witness(targets[chosen], inputs(chosen))(column, side, threshold)

    sample = targets[some(counted, max(64, _SAMPLE_ENTRIES // targets.shape[1]))]
    table = Readings(stats, sample, len(counted), measure, _TOLERANCE)
    return earlier.extended(table, vouch) if earlier else Survey.of(table, "feature", vouch)
