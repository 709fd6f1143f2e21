"""Tells wild cells from heavy tails, and gives each column limits that keep them out.

Cells are wild if few of them lie beyond a gap that the tail below does not lead one to expect.
Distances are from the column's median, and are compared as logarithms.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from .._types import Array

# Whether the cells of a column beyond a value, on one side (-1 or 1), are real all the same.
Vouch = Callable[[int, int, float], bool]

_GAP = np.log(2.5)  # is ordinary even at the end of a light tail
_TAIL_LENGTHS = 1.25  # that a gap may span besides
_DOUBT = 4  # over the root of the number of cells, which say little about a tail if they are few
_MOST_WILD = 0.1  # of the rows: more are a part of the data
_MARGIN = np.log(1.5)  # beyond the tail, so that a wild cell can still be told from a tame one
_CHANCE = 0.01
_GLANCE_ROWS = 64
_NO_TAIL = 5  # interquartile ranges from the median, or nearly 7σ of a normal column
_FAR = 30  # times as far as such a column reaches


def scattered(sample: Array, count: int) -> Array:
    """At most ``count`` rows, in steps of the golden ratio, which no period in the data matches."""
    if len(sample) <= count:
        return sample
    return sample[(np.arange(count) * (5**0.5 - 1) / 2 % 1 * len(sample)).astype(np.intp)]


def _lower_median(ascending: Array, first: Array | int, count: Array) -> Array:
    places = np.minimum(first + np.maximum(count - 1, 0) // 2, ascending.shape[1] - 1)
    return ascending[np.arange(len(ascending)), places]


def _limits_from_tails(
    sample: Array,
    lowest: Array,
    highest: Array,
    rows: float,
    vouch: Vouch | None,
    tolerance: float,
) -> Array:
    """Without wild cells, a limit lies where a cell would be wild beyond doubt."""
    values = np.empty((sample.shape[1], len(sample) + 2))
    values[:, :-2], values[:, -2], values[:, -1] = sample.T, lowest, highest
    values[np.isinf(values)] = np.nan
    values.sort(axis=1)
    present = np.count_nonzero(values == values, axis=1)
    centre = np.nan_to_num(_lower_median(values, 0, present))
    values -= centre[:, None]
    # Cells at the median are left out, so a column that is rarely non-zero is judged by the rest.
    sizes = np.sort(np.abs(values), axis=1)
    count = np.count_nonzero(sizes > 0, axis=1)
    typical = np.where(count > 0, _lower_median(sizes, present - count, count), 1)

    most = _MOST_WILD * len(sample) + 2
    beyond = np.arange(np.ceil(most), dtype=np.intp)  # each gap's number of sampled cells
    length = np.ceil(np.sqrt(count)).astype(np.intp)
    steps = np.arange(len(beyond) + length.max() + 1)
    columns = np.arange(len(values))[:, None]
    limits = np.empty((2, len(values)))
    for side, limit in zip((-1, 1), limits, strict=True):
        places = steps if side < 0 else present[:, None] - 1 - steps
        outer = values[columns, places.clip(0, values.shape[1] - 1)]
        tail = np.log(np.fmax(side * outer, typical[:, None]))
        edges = tail[:, 1 : len(beyond) + 1]
        gaps = tail[:, : len(beyond)] - edges
        lengths = edges - tail[columns, beyond + 1 + length[:, None]]
        allowed = _TAIL_LENGTHS * lengths
        allowed += _GAP + _DOUBT / np.sqrt(np.maximum(count, 1))[:, None]
        allowed *= tolerance / (1 - (beyond / most) ** 2)
        # The extreme of many rows may lie farther out and do no more harm.
        allowed[:, 0] += np.log(max(rows / len(sample), 1)) / 2
        wild = gaps > allowed
        for column, gap in np.argwhere(wild):
            middle = centre[column] + side * np.exp(edges[column, gap] + gaps[column, gap] / 2)
            wild[column, gap] = not (vouch and vouch(column, side, middle))
        # The wider the gap, the surer the verdict, and the nearer the limit comes to the tail.
        reach = np.where(
            wild, edges + np.maximum(2 * allowed - gaps, lengths.clip(min=_MARGIN)), np.inf
        )
        reach = np.minimum(reach.min(axis=1), tail[:, 0] + 2 * allowed[:, 0])
        limit[:] = centre + side * np.exp(np.minimum(reach, 700))
    return limits


def find_limits(
    sample: Array,
    lowest: Array,
    highest: Array,
    rows: float,
    vouch: Vouch | None = None,
    tolerance: float = 1.0,
) -> Array:
    """Each column's lower and upper limit, from a sample of ``rows`` rows and their range."""
    # Most columns have no tail to speak of, which a few rows' quartiles show. Gaps sort last.
    glance = np.sort(scattered(sample, _GLANCE_ROWS), axis=0)
    first, centre, third = glance[np.arange(1, 4) * len(glance) // 4].astype(np.float64)
    with np.errstate(invalid="ignore"):
        reach = np.maximum(highest - centre, centre - lowest)
        limits = centre + np.array([[-_FAR], [_FAR]]) * reach
        tailed = np.flatnonzero(~(reach <= _NO_TAIL * (third - first)))
    if len(tailed):
        own = vouch and (lambda column, *place: vouch(tailed[column], *place))
        limits[:, tailed] = _limits_from_tails(
            sample[:, tailed], lowest[tailed], highest[tailed], rows, own, tolerance
        )
    return limits


class Witness:
    """Vouches for far cells whose rows also stand out in one of the ``others`` columns.

    A code for a missing value repeats itself, so ``fewest`` different values must be among them.
    """

    def __init__(self, values: Array, others: Array, fewest: int = 2) -> None:
        self._values, self._others, self._fewest = values, others, fewest

    @cached_property
    def _tails(self) -> Array:
        """For each cell, the share of its column that is as low, and the share that is as high."""
        from scipy.stats import rankdata

        both = np.stack([self._others, -self._others.astype(np.float64)], axis=1)
        return rankdata(np.nan_to_num(both, nan=np.inf), "max", axis=0) / len(both)

    def __call__(self, column: int, side: int, threshold: float) -> bool:
        from scipy.special import bdtrc

        values = self._values[:, column].astype(np.float64)
        far = side * values > side * threshold
        if len(np.unique(values[far])) < self._fewest:
            return False
        tails = np.sort(self._tails[far], axis=0)[1:]
        if self._others is self._values:
            tails[:, :, column] = 1
        # The chance that as many random rows would lie as far out in a column.
        chances = bdtrc(np.arange(1, len(tails) + 1)[:, None, None], len(tails) + 1, tails)
        return bool(chances.min() * chances.size < _CHANCE)
