"""The principal axes that a table with gaps is expected to have.

Its scatter matrix is that of the filled table plus the covariance of what the fills leave out.
Without the second part, every variance would shrink.
"""

from typing import NamedTuple

import numpy as np

from .._backends.spec import Backend, Operand
from .._data.columns import CONSTANT_SPREAD, ColumnStats
from .._native.machine import require_memory
from .._types import Array
from . import routes
from .bases import unit_vectors
from .covariance import filled_by_covariance
from .factors import (
    LEAST_NOISE,
    Cells,
    Evidence,
    Factors,
    expected_cells,
    fit_factors,
)
from .problem import Columns, NotFinite, Request, Spectrum
from .scatter import Pairs
from .summary import Summary, shifted_scatter
from .triangles import triangles

# The time grows with the square of the number of factors.
_SPARE_FACTORS, _MOST_FACTORS = 20, 100
# Up to this width, a full covariance takes over where a factor has few columns.
_NARROW, _SPARE_COLUMNS = 48, 10
_MOST_REPEATS = 5  # the mean of weights that are taken for counts of rows


class Doubt(NamedTuple):
    """What the fills leave out of the scatter matrix: that of ``shared``, and a diagonal."""

    shared: Array  # the doubt about the factors, which gaps in the same row have in common
    own: Array
    # The share of ``own`` that is doubt about the loadings, which gaps in a column have in common.
    aligned: Array
    factors: int
    exact: bool = False  # the factors leave no noise

    def scaled(self, factor: Array | float) -> Doubt:
        return self._replace(shared=self.shared * factor, own=self.own * factor * factor)

    def among(self, cols: int, places: Array) -> Doubt:
        shared, own, aligned = np.zeros((len(self.shared), cols)), np.zeros(cols), np.zeros(cols)
        shared[:, places], own[places], aligned[places] = self.shared, self.own, self.aligned
        return self._replace(shared=shared, own=own, aligned=aligned)


class Completed(NamedTuple):
    origin: Array
    rows: Array  # filled, less the origin
    doubt: Doubt


def _doubt(backend: Backend, factors: Factors, evidence: Evidence) -> Doubt:
    """As if the columns' gaps were independent of each other, but with the exact diagonal."""
    loadings, inner = factors.loadings[:, :-1], triangles(factors.rank)
    in_gaps = evidence.total_covariance - evidence.covariances
    pulled = np.einsum("jab,jb->ja", inner.square(in_gaps), loadings)
    sizes, directions = backend.eigh(inner.square(evidence.total_covariance), factors.rank)
    whitening = directions.T / np.sqrt(np.maximum(sizes, 1e-14 * sizes[-1]))
    shared = backend.product(Operand(pulled), whitening)

    moments = evidence.total_product - evidence.products
    moments[:, : in_gaps.shape[1]] += in_gaps
    gaps = moments[:, -1]
    of_loadings = triangles(factors.rank + 1).inner(factors.covariances, moments)
    own = gaps * (factors.noise - LEAST_NOISE) + (pulled * loadings - shared * shared).sum(axis=1)
    own = np.maximum(own + of_loadings, 0)
    aligned = gaps / evidence.total_product[-1] * of_loadings / np.maximum(own, LEAST_NOISE)
    return Doubt(shared.T, own, aligned.clip(0, 1), factors.rank, factors.is_exact)


def _fill(backend: Backend, cells: Cells, most: int) -> tuple[Array, Doubt]:
    cols = len(cells.counts)
    factors, evidence = fit_factors(backend, cells, max(1, min(most, cols - 1)))
    if cols > min(_NARROW, 2 * factors.rank + _SPARE_COLUMNS):
        return expected_cells(backend, factors, evidence), _doubt(backend, factors, evidence)
    filled, doubt = filled_by_covariance(backend, cells, factors)
    sizes, directions = backend.eigh(doubt, cols)
    shared = directions * np.sqrt(np.maximum(sizes, 0))[:, None]
    return filled, Doubt(shared, np.zeros(cols), np.zeros(cols), factors.rank, factors.is_exact)


def _complete(
    backend: Backend, X: Array, weights: Array, stats: ColumnStats, most: int
) -> Completed:
    """The gaps of a constant column hold the constant, and those of an empty one zero."""
    origin, cols = np.where(stats.lowest == stats.highest, stats.lowest, stats.mean), X.shape[1]
    rows, seen = np.subtract(X, origin, dtype=np.float64, order="C"), np.equal(X, X, order="C")
    bits = rows.view(np.int64)
    bits *= seen  # zero for NaN, several times as fast as a masked assignment
    squares = np.einsum("ij,ij,i->j", rows, rows, weights)
    spread = np.sqrt(squares / np.where(stats.weight > 0, stats.weight, 1))
    if ((spread < 1e-140) & (stats.lowest < stats.highest)).any():
        raise NotFinite
    varying = np.flatnonzero(spread > CONSTANT_SPREAD[stats.single] * np.abs(origin))
    if not len(varying):
        return Completed(
            origin, rows, Doubt(np.zeros((1, cols)), np.zeros(cols), np.zeros(cols), 1)
        )
    part = slice(None) if len(varying) == cols else varying
    cells = Cells(rows[:, part] / spread[part], seen[:, part], weights, stats.weight[part])
    filled, doubt = _fill(backend, cells, most)
    filled *= spread[part]
    filled *= ~cells.seen
    rows[:, part] += filled
    return Completed(origin, rows, doubt.scaled(spread[part]).among(cols, varying))


def _solve_tall(
    backend: Backend, table: Completed, weights: Array | None, request: Request
) -> tuple[Spectrum, Summary]:
    if (measured := shifted_scatter(backend, table.rows, weights, True, False)) is None:
        raise NotFinite
    summary, scatter = measured
    shared, own = table.doubt.shared, table.doubt.own
    expected = scatter.matrix + backend.scatter(Operand(shared))[0] + np.diag(own)
    offset = summary.origin + summary.offset
    summary = summary._replace(origin=table.origin, offset=offset, scatter=expected)
    return routes.solve_summary(backend, summary, request), summary


def _solve_wide(backend: Backend, table: Completed, weights: Array, request: Request) -> Spectrum:
    """Without a columns x columns matrix. Many columns' own doubt lifts the components evenly."""
    (origin, rows, doubt), (count, cols) = table, table.rows.shape
    offset = np.average(rows, axis=0, weights=weights)
    block = np.concatenate([(rows - offset) * np.sqrt(weights)[:, None], doubt.shared])
    squares = np.einsum("ij,ij->j", block, block) + doubt.own
    columns = Columns(count, float(weights.sum()), origin + offset, squares)
    if (factor := columns.factor(request)) is not None:
        block, doubt = block * factor, doubt.scaled(factor)
    own, rank = doubt.own, min(count - 1, cols)
    # A column with much more doubt than that lift, as one in large units has, gets its own row.
    ascending = np.argsort(own, kind="stable")
    slight = np.flatnonzero(own[ascending] * rank <= 4 * np.cumsum(own[ascending]))
    pooled, apart = np.split(ascending, [max(slight.max(initial=-1) + 1, cols - rank)])
    block = np.concatenate([block, (unit_vectors(cols, apart) * np.sqrt(own[apart])).T])
    lifts, leading = np.zeros(cols), min(doubt.factors, rank)
    lifts[:rank] = (own * (1 - doubt.aligned))[pooled].sum() / rank
    lifts[:leading] += (own * doubt.aligned)[pooled].sum() / leading

    def chosen(values: Array, total: float) -> int:
        return request.chosen(values + lifts[: len(values)], total + lifts.sum())

    wanted = chosen if callable(request.wanted) else request.wanted
    plain = Request(wanted, False, False, False, request.whole_spectrum)
    (_, (values, axes), rest), _ = routes.solve(backend, block, None, plain)
    values = values + lifts[: len(values)]
    values[rank:] = 0
    remainder = rest + float(lifts[len(values) :].sum()) if len(values) < rank else 0.0
    return Spectrum(columns, Pairs(values, axes), remainder)


def solve_with_gaps(
    backend: Backend, X: Array, weights: Array | None, stats: ColumnStats, request: Request
) -> tuple[Spectrum, Summary | None]:
    """As routes.solve. Each row needs an observed cell and a positive weight."""
    count, cols = X.shape
    require_memory(32.0 * X.size, f"Fitting {count:,} x {cols:,} cells with gaps")
    given = np.ones(count) if weights is None else weights
    # Shares must not make the rows seem few, nor survey weights many: they get Kish's sample size.
    unit = 1.0 if 1 <= given.mean() <= _MOST_REPEATS else float(np.average(given, weights=given))
    # A column needs a few cells for each of its loadings.
    supported = min(count - 1, max(8, int(given.sum() / unit) // 3))
    wanted = _MOST_FACTORS if callable(request.wanted) else request.wanted
    most = min(wanted + _SPARE_FACTORS, _MOST_FACTORS, supported)
    table = _complete(backend, X, given / unit, stats._replace(weight=stats.weight / unit), most)
    table = table._replace(doubt=table.doubt.scaled(unit**0.5))
    summary = None
    if cols < count and cols <= routes.WIDEST_RESUMABLE:
        spectrum, summary = _solve_tall(backend, table, weights, request)
    else:
        spectrum = _solve_wide(backend, table, given, request)
    if table.doubt.exact and len(spectrum.pairs.values) >= table.doubt.factors:
        spectrum = spectrum._replace(remainder=0.0)  # it is the error of the fills
    return spectrum, summary
