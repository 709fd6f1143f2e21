"""The three routes from data to its principal axes, and the choice between them."""

from functools import partial

import numpy as np
import scipy.sparse

from .._backends import to_host
from .._backends.spec import (
    DECODE,
    ENCODE,
    Affine,
    Array,
    Backend,
    Examples,
    Matrix,
    Network,
    Operand,
    Table,
)
from .._columns import ColumnStats
from .._machine import require_memory
from .iterative import FIRST_GUESS, block_width, product_cost, products, solve_iteratively
from .krylov import Apply, orthonormal_columns
from .problem import Columns, NotFinite, Request, Spectrum, solve_scatter
from .scatter import ROUNDING, Pairs, Scatter, squares_fit
from .summary import Summary, shifted_scatter

# Up to this width a fit keeps its scatter matrix, so that partial_fit can go on from it.
_WIDEST_RESUMABLE = 1024
# Below this many multiply-adds, float32 and iteration have nothing to save.
_SMALL_WORK = 2_000_000


def _precisions(single_may_do: bool) -> tuple[bool, ...]:
    return (True, False) if single_may_do else (False,)


def _projected_scatter(backend: Backend, m: Operand, weight: float | None, basis: Array) -> Array:
    """With the total ``weight``, centred once more: a rounded mean leaves a trace."""
    product, sums = backend.scatter(m, basis)
    return product if weight is None else product - np.outer(sums, sums / weight)


def _solve_tall(
    backend: Backend, X: Matrix, weights: Array | None, request: Request, try_single: bool
) -> tuple[Spectrum, Summary | None]:
    """Through the columns' scatter matrix: one pass, unless its accuracy is in doubt."""
    for single in _precisions(try_single):
        measured = shifted_scatter(backend, X, weights, request.centre, single)
        if measured is None:
            continue
        summary, scatter = measured
        columns = summary.columns()
        factor = columns.factor(request)
        m = Operand(X, Affine(columns.mean, factor), weights)
        measure = partial(
            _projected_scatter, backend, m, columns.weight if request.centre else None
        )
        rank = min(X.shape[1], columns.rows - request.centre)
        solved = solve_scatter(
            backend, scatter.scaled(factor), request, rank, None if single else measure
        )
        if solved is not None:
            resumable = solved.trusted and X.shape[1] <= _WIDEST_RESUMABLE
            return Spectrum(columns, solved.pairs, solved.remainder), summary if resumable else None
    raise NotFinite


def _describe(backend: Backend, X: Matrix, weights: Array | None, centre: bool) -> Columns:
    stats = ColumnStats.of(backend, X, weights)
    underflow = (stats.squares == 0) & (stats.lowest < stats.highest)
    if not stats.is_finite() or underflow.any():
        raise NotFinite
    rows = X.shape[0] if weights is None else int(np.count_nonzero(weights))
    weight = float(stats.weight[0])
    if centre:
        return Columns(rows, weight, stats.mean, stats.squares)
    return Columns(rows, weight, np.zeros(X.shape[1]), stats.squares + weight * stats.mean**2)


def _axes_from_rows(backend: Backend, times: Apply, pairs: Pairs) -> Pairs:
    """Turns eigenvectors of the rows' Gram matrix into axes in the space of columns."""
    axes = times(pairs.vectors.T)
    empty = np.flatnonzero(pairs.values <= pairs.values[0] * 1e-60)
    axes[:, empty] = np.random.default_rng(0).standard_normal((len(axes), len(empty)))
    return Pairs(pairs.values, orthonormal_columns(backend, axes).T)


def _solve_wide(backend: Backend, m: Operand, columns: Columns, request: Request) -> Spectrum:
    """Through the rows' Gram matrix."""
    measure = partial(_projected_scatter, backend, m._replace(single=False), None)
    for single in _precisions(m.single):
        m = m._replace(single=single)
        gram, _ = backend.scatter(m)
        solved = solve_scatter(
            backend,
            Scatter(gram, gram, ROUNDING[single]),
            request,
            columns.rows - request.centre,
            None if single else measure,
        )
        if solved is not None:
            pairs = _axes_from_rows(backend, products(backend, m)[0], solved.pairs)
            return Spectrum(columns, pairs, solved.remainder)
    raise NotFinite


def _solve_large(
    backend: Backend, m: Operand, columns: Columns, request: Request, total: float, budget: float
) -> Spectrum | None:
    """By iteration."""
    times, apply = products(backend, m)
    pairs = solve_iteratively(backend, m, apply, request, total, budget)
    if pairs is None:
        return None
    if m.transposed:
        drowned = pairs.values[-1] < 1e-3 * pairs.values[0]
        times = products(backend, m._replace(single=False))[0] if m.single and drowned else times
        pairs = _axes_from_rows(backend, times, pairs)
    remainder = total - float(pairs.values.sum())
    if remainder * request.tolerance < total * ROUNDING[m.single] / 10:
        # The subtraction cancelled, so measure what is left.
        errors = backend.row_losses(
            Network([pairs.vectors], [], ENCODE + DECODE),
            Examples(Table([m.matrix], m.scaling)),
            False,
            False,
            "squared_error",
        )
        remainder = float((to_host(errors) * (1 if m.weights is None else m.weights)).sum())
    return Spectrum(columns, pairs, remainder)


def _iteration_budget(X: Matrix, request: Request) -> float:
    """Products with a vector that a direct route's cost would buy; zero if too few to try."""
    short, long = sorted(X.shape)
    count = FIRST_GUESS if callable(request.wanted) else request.wanted
    direct = short * short * (long * (0.5 if request.single else 1.0) + 3.0 * short)
    budget = direct / product_cost(X, count, request.single)
    expected = 6 * count + 12 * block_width(X, count)
    return budget if budget > expected and not request.whole_spectrum else 0


def solve(
    backend: Backend, X: Matrix, weights: Array | None, request: Request
) -> tuple[Spectrum, Summary | None]:
    """The spectrum, and a summary to go on from where one came for free."""
    rows, cols = X.shape
    wide, short = rows <= cols, min(rows, cols)
    large = rows * cols * short > _SMALL_WORK
    budget = _iteration_budget(X, request) if large else 0
    if wide or budget:
        X = backend.resident(X)
        columns = _describe(backend, X, weights, request.centre)
        factor = columns.factor(request)
        squares = columns.squares if factor is None else columns.squares * factor**2
        single = request.single and large and not scipy.sparse.issparse(X)
        single = single and squares_fit(squares, columns.weight / cols, True, squares)
        m = Operand(X, Affine(columns.mean, factor), weights, wide, single)
        if budget and (found := _solve_large(backend, m, columns, request, squares.sum(), budget)):
            return found, None
    if large:
        require_memory(32.0 * short * short, f"The {short:,} x {short:,} eigenproblem")
    if wide:
        return _solve_wide(backend, m, columns, request), None
    return _solve_tall(backend, X, weights, request, request.single and large)


def solve_summary(backend: Backend, summary: Summary, request: Request) -> Spectrum:
    columns = summary.columns()
    factor = columns.factor(request)
    cols = len(summary.origin)
    stacked = np.concatenate(summary.blocks or [np.zeros((1, cols))])
    if factor is not None:
        stacked *= factor
    if summary.scatter is None:
        plain = request._replace(centre=False, standardize=False, single=False)
        return solve(backend, stacked, None, plain)[0]._replace(columns=columns)

    moments = Scatter(summary.scatter, summary.scatter, ROUNDING[False]).scaled(factor).matrix

    def measure(basis: Array) -> Array:
        squared = backend.product(Operand(backend.product(Operand(basis.T), moments)), basis)
        return squared + backend.scatter(Operand(stacked), basis)[0]

    total = moments + backend.scatter(Operand(stacked))[0]
    rank = min(cols, columns.rows - request.centre)
    solved = solve_scatter(backend, Scatter(total, total, ROUNDING[False]), request, rank, measure)
    assert solved is not None
    return Spectrum(columns, solved.pairs, solved.remainder)
