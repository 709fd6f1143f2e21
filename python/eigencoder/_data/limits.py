"""Tells wild cells from heavy tails, and gives each column limits that keep them out.

Cells are wild if few of them lie beyond a gap that the tail below does not lead one to expect.
Distances are from the column's median, and are compared as logarithms.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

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
_BLOCK_ENTRIES = 2**17  # that are sorted at a time, and stay in cache
_SIDES = np.array([[-1], [1]])
_GOLDEN = (5**0.5 - 1) / 2


def scattered(sample: Array, count: int) -> Array:
    """At most ``count`` rows, in steps of the golden ratio, which no period in the data matches."""
    if len(sample) <= count:
        return sample
    return sample[(np.arange(count) * _GOLDEN % 1 * len(sample)).astype(np.intp)]


def _with_fewer_zeros(values: Array) -> Array:
    """If every row is mostly zeros, only as many of them as keep its median there."""
    stored = values != 0
    if 2 * np.count_nonzero(stored) >= stored.size:
        return values
    places = stored.ravel().nonzero()[0]
    counts = np.bincount(places // values.shape[1], minlength=len(values))
    if (width := 2 * counts.max() + 1) >= values.shape[1]:
        return values
    packed = np.zeros((len(values), width), values.dtype)
    packed[np.arange(width) < counts[:, None]] = values.take(places)
    return packed


class _Deviations(NamedTuple):
    """Of sampled cells from their column's median. Each array has an entry or a row per column."""

    centre: Array
    ascending: Array  # gaps come last, as NaN
    last: Array  # the place of the highest
    off_centre: Array  # the number of cells that are not at the median
    typical: Array  # their median size, so a column that is rarely non-zero is judged by the rest

    @classmethod
    def of(cls, sample: Array, lowest: Array, highest: Array) -> _Deviations:
        """``sample`` has a row per column."""
        cols, rows = sample.shape
        values = np.empty((cols, rows + 3), np.promote_types(sample.dtype, np.float32))
        # With a gap at the end of each row, a search for the end of a run finds one.
        values[:, -1] = np.nan
        values[:, :-3], values[:, -3], values[:, -2] = sample, lowest, highest
        values = _with_fewer_zeros(values)
        values[np.isinf(values)] = np.nan
        values.sort(axis=1)
        present, columns = np.isnan(values).argmax(axis=1), np.arange(cols)
        centre = np.where(present, values[columns, (present - 1) // 2], 0).astype(np.float64)
        values = values - centre[:, None]
        sizes = np.abs(values)
        sizes.sort(axis=1)
        central = (sizes == 0).argmin(axis=1)
        off_centre = present - central
        typical = np.where(off_centre, sizes[columns, central + (off_centre - 1) // 2], 1)
        return cls(centre, values, present - 1, off_centre, typical)

    def distance(self, side: Array, column: Array, rank: Array) -> Array:
        """Of the cell that has ``rank`` others beyond it, or the typical one if that is more."""
        last = self.last[column]
        inward = np.minimum(rank, last)
        outer = self.ascending[column, np.where(side < 0, inward, last - inward)]
        return np.fmax(side * outer, self.typical[column])


def _limits_from_tails(
    cells: _Deviations, sampled: int, rows: float, vouch: Vouch, tolerance: float
) -> Array:
    """Without wild cells, a limit lies where a cell would be wild beyond doubt."""
    cols, most = len(cells.centre), _MOST_WILD * sampled + 2
    # At most half of the cells off the centre lie beyond the typical one.
    ranks = np.arange(min(math.ceil(most), cells.off_centre.max() // 2 + 1) + 1)
    tails = cells.distance(_SIDES[:, None], np.arange(cols)[:, None], ranks)
    # Only the outermost gap and those that are not ordinary need a closer look.
    notable = tails[..., :-1] > tails[..., 1:] * math.exp(tolerance * _GAP)
    notable[..., 0] = True
    upper, column, beyond = notable.nonzero()  # beyond: the gap's number of sampled cells
    side, count, outermost = _SIDES[upper, 0], cells.off_centre[column], beyond == 0
    root = np.sqrt(np.maximum(count, 1))
    places = np.array([beyond, beyond + 1, beyond + 1 + np.ceil(root)], np.intp)
    outer, edges, inner = np.log(cells.distance(side, column, places))
    gaps, lengths = outer - edges, edges - inner
    allowed = _TAIL_LENGTHS * lengths + (_GAP + _DOUBT / root)
    allowed *= tolerance / (1 - (beyond / most) ** 2)
    # The extreme of many rows may lie farther out and do no more harm.
    allowed[outermost] += np.log(max(rows / sampled, 1)) / 2
    reach = (outer + 2 * allowed)[outermost].reshape(2, cols)
    for i in (gaps > allowed).nonzero()[0]:
        middle = cells.centre[column[i]] + side[i] * np.exp(edges[i] + gaps[i] / 2)
        if not vouch(column[i], side[i], middle):
            # The wider the gap, the surer the verdict, and the nearer the limit comes to the tail.
            nearer = edges[i] + max(2 * allowed[i] - gaps[i], lengths[i], _MARGIN)
            reach[upper[i], column[i]] = min(reach[upper[i], column[i]], nearer)
    return cells.centre + _SIDES * np.exp(np.minimum(reach, 700))


def _renumbered(vouch: Vouch | None, columns: Array) -> Vouch:
    return lambda place, side, value: vouch is not None and vouch(columns[place], side, value)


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
    count = len(glance)
    quartiles = glance.take([count // 4, count // 2, 3 * count // 4], axis=0)
    first, centre, third = quartiles.astype(np.float64)
    with np.errstate(invalid="ignore"):
        reach = np.maximum(highest - centre, centre - lowest)
        limits = centre + _SIDES * (_FAR * reach)
        tailed = (~(reach <= _NO_TAIL * (third - first))).nonzero()[0]
    step = max(1, _BLOCK_ENTRIES // len(sample))
    for start in range(0, len(tailed), step):
        own = tailed[start : start + step]
        cells = _Deviations.of(sample.T[own], lowest[own], highest[own])
        limits[:, own] = _limits_from_tails(
            cells, len(sample), rows, _renumbered(vouch, own), tolerance
        )
    return limits


class Witness:
    """Vouches for far cells whose rows also stand out in one of some other columns.

    A code for a missing value repeats itself, so ``fewest`` different values must be among them.
    """

    def __init__(self, draw: Callable[[], tuple[Array, Array]], fewest: int = 2) -> None:
        """``draw`` gives the values and the others. Most tables never call for them."""
        self._draw, self._fewest = draw, fewest

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        return self._draw()

    @cached_property
    def _tails(self) -> Array:
        """For each cell, the share of its column that is as low, and the share that is as high."""
        from scipy.stats import rankdata

        _, others = self._rows
        both = np.stack([others, -others.astype(np.float64)], axis=1)
        return rankdata(np.nan_to_num(both, nan=np.inf), "max", axis=0) / len(both)

    def __call__(self, column: int, side: int, threshold: float) -> bool:
        from scipy.special import bdtrc

        table, others = self._rows
        values = table[:, column].astype(np.float64)
        far = side * values > side * threshold
        if len(np.unique(values[far])) < self._fewest:
            return False
        tails = np.sort(self._tails[far], axis=0)[1:]
        if others is table:
            tails[:, :, column] = 1
        # The chance that as many random rows would lie as far out in a column.
        chances = bdtrc(np.arange(1, len(tails) + 1)[:, None, None], len(tails) + 1, tails)
        return bool(chances.min() * chances.size < _CHANCE)
