"""A mergeable float64 summary of rows, from which their principal axes follow exactly."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._backends import beside, choose_backend, on_device, to_host
from .._backends.spec import UNSCALED, Affine, Backend, Operand
from .._data.columns import ColumnStats, spread_sample
from .._data.inputs import take_rows
from .._native.machine import require_memory
from .._types import Array, Matrix
from .problem import TOLERANCE, Columns, NotFinite, Request
from .scatter import LEANING, ROUNDING, Scatter, squares_fit

_COPIED_AT_ONCE = 2**18  # entries
# In a smaller matrix, finding the zeros costs about as much as multiplying by them.
_FEWEST_ROWS_TO_SKIP, _FEWEST_COLUMNS_TO_SKIP = 256, 64


class Summary(NamedTuple):
    """The rows' scatter matrix is ``scatter`` plus B.T @ B for each B in ``blocks``.

    Rows stay in blocks while they are few, and as a QR factor where squaring would cost accuracy.
    """

    rows: int
    weight: float
    origin: Array
    offset: Array  # of the mean from the origin, so that a large mean costs it no digits
    scatter: Matrix | None  # on the host, in a summary that is kept
    blocks: tuple[Array, ...] = ()

    def columns(self) -> Columns:
        scatter = self.scatter
        squares = np.zeros(len(self.origin)) if scatter is None else to_host(scatter.diagonal())
        for block in self.blocks:
            squares = squares + np.square(block).sum(axis=0)
        return Columns(self.rows, self.weight, self.origin + self.offset, squares)

    def on_host(self) -> Summary:
        return self._replace(scatter=to_host(self.scatter)) if on_device(self.scatter) else self


def _count(X: Matrix, weights: Array | None) -> tuple[int, float]:
    if weights is None:
        return X.shape[0], float(X.shape[0])
    return int(np.count_nonzero(weights)), float(weights.sum())


def _keeping_zeros(sample: Array, origin: Array, single: bool) -> Array:
    """Moves the origin to zero in columns that are a third zeros, if skipping them repays.

    Such a column's squares about zero are at most three times those about its mean.
    """
    if sample.all():
        return origin
    densities = np.count_nonzero(sample, axis=0) / len(sample)
    kept = densities <= 2 / 3
    # A pair of columns costs as many products as the emptier one has non-zeros.
    share = np.average(np.sort(np.where(kept, densities, 1)), weights=np.arange(len(kept), 0, -1))
    # Where rounding may drown the variance along the mean, a second pass must repay too.
    along_mean = np.einsum("ij,j", sample, origin * kept)
    leaning = LEANING * ROUNDING[single] * along_mean.mean() ** 2
    most = 1 / 6 if leaning > TOLERANCE[single] * along_mean.var() else 1 / 2
    return np.where(kept, 0, origin) if share <= most else origin


def _origin(X: Matrix, weights: Array | None, close: bool, single: bool) -> Array:
    """A guess at the mean that is exact for constant columns: a sample's mean, or just a row."""
    may_skip = X.shape[0] >= _FEWEST_ROWS_TO_SKIP and X.shape[1] >= _FEWEST_COLUMNS_TO_SKIP
    may_skip = may_skip and not on_device(X)
    if not (close or may_skip):
        first = 0 if weights is None else int(weights.argmax())
        return take_rows(X, slice(first, first + 1))[0].astype(np.float64)
    sample = spread_sample(X, weights).astype(np.float64)
    with np.errstate(all="ignore"):
        origin = sample[0] + ((sample - sample[0]).mean(axis=0) if close else 0)
        return _keeping_zeros(sample, origin, single) if may_skip else origin


def shifted_scatter(
    backend: Backend, X: Matrix, weights: Array | None, centre: bool, single: bool
) -> tuple[Summary, Scatter] | None:
    """One pass about a guess at the mean, then a correction. None if it is out of range."""
    rows, weight = _count(X, weights)
    # Differences of 8-bit integers multiply exactly in float32.
    exact = X.dtype.itemsize == 1 and weights is None
    close = not exact and (single or X.shape[0] * X.shape[1] > 4096)
    origin = _origin(X, weights, close, single and not exact) if centre else np.zeros(X.shape[1])
    scaling = Affine(origin) if centre else UNSCALED
    rounded, sums = backend.resident_scatter(Operand(X, scaling, weights, False, single or exact))
    if not squares_fit(to_host(rounded.diagonal()), weight, single, sums):
        return None
    offset = sums / weight if centre else origin
    matrix, correction = rounded, offset * weight**0.5
    if centre:
        matrix = beside(rounded, -offset)[:, None] * beside(rounded, sums)
        matrix += rounded
    scatter = Scatter(matrix, rounded, ROUNDING[single], correction)
    return Summary(rows, weight, origin, offset, matrix), scatter


def _is_accurate(backend: Backend, scatter: Scatter, request: Request) -> bool:
    """Whether the wanted eigenvalues stand well above the matrix's rounding.

    More rows only raise eigenvalues, so the verdict holds whatever is added later.
    """
    if request.single:
        return True  # float64 squares are as accurate as float32 data
    noise = to_host(scatter.rounded.diagonal()) * (10 * scatter.rounding / request.tolerance)
    exceeds = partial(scatter.exceeds, backend, request.tolerance)
    count = request.wanted
    # A submatrix's eigenvalues bound the leading ones from below.
    if (
        isinstance(count, int)
        and count < len(noise)
        and not request.standardize
        and exceeds(np.argsort(noise)[-count - 1 :], np.full(count + 1, noise.max()))
    ):
        return True
    varying = np.flatnonzero(noise)
    return not len(varying) or exceeds(varying, noise[varying])


def _centred_rows(X: Matrix, weights: Array | None, rows: slice, summary: Summary) -> Array:
    block = take_rows(X, rows) - summary.origin - summary.offset
    if weights is None:
        return block
    return (block * np.sqrt(weights[rows])[:, None])[weights[rows] > 0]


def _stacked(top: Array, X: Matrix, weights: Array | None, rows: range, summary: Summary) -> Array:
    """``top`` above some centred rows, copied in pieces because Ctrl-C waits for each copy."""
    stacked, filled = np.empty((len(top) + len(rows), X.shape[1])), len(top)
    stacked[:filled] = top
    step = max(1, _COPIED_AT_ONCE // X.shape[1])
    for first in rows[::step]:
        piece = _centred_rows(X, weights, slice(first, min(first + step, rows.stop)), summary)
        stacked[filled : filled + len(piece)] = piece
        filled += len(piece)
    return stacked[:filled]


def _summarize_few(X: Matrix, weights: Array | None, centre: bool) -> Summary:
    require_memory(16.0 * X.shape[0] * X.shape[1], "Keeping a batch with more columns than rows")
    dense = take_rows(X, slice(None)).astype(np.float64)
    origin = offset = np.zeros(X.shape[1])
    with np.errstate(all="ignore"):
        if centre:
            origin = dense[0 if weights is None else weights.argmax()].copy()
            offset = np.average(dense - origin, axis=0, weights=weights)
        summary = Summary(*_count(X, weights), origin, offset, None)
        block = _centred_rows(dense, weights, slice(None), summary)
    if not np.isfinite(dense).all() or not np.abs(block).max() < 1e145:
        raise NotFinite
    return summary._replace(blocks=(block,))


def summarize(backend: Backend, X: Matrix, weights: Array | None, request: Request) -> Summary:
    rows, cols = X.shape
    if 2 * rows <= cols:
        return _summarize_few(X, weights, request.centre)
    require_memory(32.0 * cols * cols, f"The {cols:,} x {cols:,} scatter matrix")
    measured = shifted_scatter(backend, X, weights, request.centre, single=False)
    if measured is None:
        raise NotFinite
    summary, scatter = measured
    if _is_accurate(backend, scatter, request):
        return summary.on_host()
    factor = np.empty((0, cols))
    step = max(4 * cols, 2048)
    for start in range(0, rows, step):
        stacked = _stacked(factor, X, weights, range(start, min(start + step, rows)), summary)
        if len(stacked) > len(factor):
            factor = backend.qr(stacked, False)
    return summary._replace(scatter=None, blocks=(factor,))


def _add(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else first + second


def merge(backend: Backend, first: Summary, second: Summary, request: Request) -> Summary:
    weight = first.weight + second.weight
    step = (second.origin - first.origin) + (second.offset - first.offset)
    between_means = step[None] * np.sqrt(first.weight * second.weight / weight)
    scatter = _add(first.scatter, second.scatter)
    blocks = (*first.blocks, *second.blocks, between_means)
    if sum(map(len, blocks)) > 2 * len(step) + 64:
        folded = summarize(backend, np.concatenate(blocks), None, request._replace(centre=False))
        scatter, blocks = _add(scatter, folded.scatter), folded.blocks
    offset = first.offset + step * (second.weight / weight)
    return Summary(first.rows + second.rows, weight, first.origin, offset, scatter, blocks)


class Summarizer(NamedTuple):
    """All that summarising a model's batches takes, here or on a worker."""

    request: Request
    backend: str
    n_threads: int | None
    column_names: list[str] | None

    def summarize(self, X: Matrix, weights: Array | None) -> Summary:
        backend = choose_backend(self.backend, self.n_threads, X)
        try:
            return summarize(backend, X, weights, self.request)
        except NotFinite:
            ColumnStats.of(backend, X).refuse("X", self.column_names, False)

    def merge(self, first: Summary, second: Summary) -> Summary:
        return merge(
            choose_backend(self.backend, self.n_threads, None), first, second, self.request
        )
