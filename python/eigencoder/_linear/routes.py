"""The three routes from data to its principal axes, and the choice between them."""

from functools import partial

import numpy as np
import scipy.sparse

from .._backends import to_host
from .._backends.centred_sparse import CentredSparse
from .._backends.cpp import CppBackend
from .._backends.spec import Affine, Backend, Examples, Operand, Table
from .._data.columns import ColumnStats
from .._graph.errors import error_graph
from .._native.machine import require_memory
from .._types import Array, Matrix
from .bases import orthonormal_columns
from .deflation import Deflated, deflate, huge_columns
from .iterative import FIRST_GUESS, block_width, product_cost, products, solve_iteratively
from .krylov import Apply
from .problem import Columns, NotFinite, Request, Spectrum, solve_scatter
from .projection import AUTOENCODER
from .sampling import single_is_hopeless
from .scatter import ROUNDING, Pairs, Scatter, squares_fit
from .summary import Summary, shifted_scatter

# Up to this width a fit keeps its scatter matrix, so that partial_fit can go on from it.
WIDEST_RESUMABLE = 1024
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
    try_single = try_single and not single_is_hopeless(backend, X, weights, request)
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
            resumable = solved.trusted and X.shape[1] <= WIDEST_RESUMABLE
            spectrum = Spectrum(columns, solved.pairs, solved.remainder)
            return spectrum, summary.on_host() if resumable else None
    raise NotFinite


def _describe(backend: Backend, X: Matrix, weights: Array | None, request: Request) -> Columns:
    stats = ColumnStats.of(backend, X, weights)
    underflow = (stats.squares == 0) & (stats.lowest < stats.highest)
    if not stats.is_finite() or underflow.any():
        raise NotFinite
    rows = X.shape[0] if weights is None else int(np.count_nonzero(weights))
    weight, mean, squares = float(stats.weight[0]), stats.mean, stats.squares
    with np.errstate(over="ignore"):
        if not request.centre:
            mean, squares = np.zeros(X.shape[1]), squares + weight * mean**2
        total = squares.sum()
    # Near the ends of float64's range, the solvers' own sums overflow or lose their digits.
    smallest = squares.min(where=squares > 0, initial=1) if request.standardize else total or 1
    if not (smallest > 1e-295 and total < 1e305):
        raise NotFinite
    return Columns(rows, weight, mean, squares)


def _require_room_for_matrix(size: int) -> None:
    require_memory(32.0 * size * size, f"The {size:,} x {size:,} eigenproblem")


def _require_room_for_axes(count: int, cols: int) -> None:
    require_memory(24.0 * count * cols, f"Finding the {count:,} x {cols:,} matrix of axes")


def _fewest_axes(m: Operand, request: Request, total: float) -> int:
    """What a rule would pick if all eigenvalues of a sparse matrix met Gershgorin's bound."""
    sizes, factor = abs(m.matrix.astype(np.float64, copy=False)), m.scaling.factor
    roots = np.ones(sizes.shape[0]) if m.weights is None else np.sqrt(m.weights)
    with np.errstate(over="ignore"):
        reach = roots * (sizes @ (sizes.T @ roots * (1 if factor is None else factor**2)))
    return request.chosen(np.full(min(sizes.shape), min(reach.max(), total)), total)


def _axes_from_rows(backend: Backend, times: Apply, pairs: Pairs) -> Pairs:
    """Turns eigenvectors of the rows' Gram matrix into axes in the space of columns."""
    axes = times(pairs.vectors.T)
    empty = np.flatnonzero(pairs.values <= pairs.values[0] * 1e-60)
    axes[:, empty] = np.random.default_rng(0).standard_normal((len(axes), len(empty)))
    return Pairs(pairs.values, orthonormal_columns(backend, axes).T)


def _solve_wide(backend: Backend, m: Operand, columns: Columns, request: Request) -> Spectrum:
    """Through the rows' Gram matrix."""
    measure = partial(_projected_scatter, backend, m._replace(single=False), None)
    sparse = CentredSparse(backend, m) if scipy.sparse.issparse(m.matrix) else None
    for single in _precisions(m.single):
        m = m._replace(single=single)
        if sparse is None:
            gram = rounded = backend.resident_scatter(m)[0]
        else:
            gram, rounded = sparse.gram()
        solved = solve_scatter(
            backend,
            Scatter(gram, rounded, ROUNDING[single]),
            request,
            columns.rows - request.centre,
            None if single else measure,
        )
        if solved is not None:
            times = products(backend, m)[0] if sparse is None else sparse.transposed_times
            pairs = _axes_from_rows(backend, times, solved.pairs)
            return Spectrum(columns, pairs, solved.remainder)
    raise NotFinite


def _remainder(
    backend: Backend, m: Operand, request: Request, pairs: Pairs, total: float, mask: Array | None
) -> float:
    """What the axes leave of the columns in ``mask``, whose sum of squares is ``total``."""
    shares = 1 if mask is None else np.square(pairs.vectors * mask).sum(axis=1)
    remainder = total - float((pairs.values * shares).sum())
    if remainder * request.tolerance >= total * ROUNDING[m.single] / 10:
        return remainder
    # The subtraction cancelled, so measure what is left.
    program = backend.compile(error_graph(AUTOENCODER, has_units=mask is not None))
    tensors = [pairs.vectors] if mask is None else [pairs.vectors, mask]
    errors = program.measure(tensors, Examples(Table([m.matrix], m.scaling)), False)
    return float((to_host(errors)[:, 0] * (1 if m.weights is None else m.weights)).sum())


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
    return Spectrum(columns, pairs, _remainder(backend, m, request, pairs, total, None))


def _weak_pairs(
    backend: Backend, m: Operand, rest: Deflated, request: Request, rank: int, budget: float
) -> Pairs | None:
    """The pairs of a deflated matrix. None if they are better left to the scatter matrix."""
    both = rest.times, rest.transposed_times
    forward, backward = both[::-1] if m.transposed else both

    pairs = solve_iteratively(backend, m, lambda v: backward(forward(v)), request, 0, budget)
    if not m.transposed:
        return pairs
    if pairs is None:
        _require_room_for_matrix(m.matrix.shape[0])
        gram = rest.row_scatter(np.eye(m.matrix.shape[0]))
        scatter = Scatter(gram, gram, ROUNDING[False])
        solved = solve_scatter(backend, scatter, request, max(rank, 1), rest.row_scatter)
        assert solved is not None
        pairs = solved.pairs
    return _axes_from_rows(backend, forward, pairs)


def _solve_deflated(
    backend: Backend, m: Operand, columns: Columns, request: Request, rest: Deflated, budget: float
) -> Spectrum | None:
    """After the components of the huge columns, which ``rest`` holds and leaves out."""
    squares, pairs, taken = columns.spread(m.scaling.factor), rest.pairs, len(rest.pivots)
    rank = min(len(squares), columns.rows - request.centre)

    def missing(values: Array, _: float) -> int:
        return request.chosen(np.concatenate([rest.pairs.values, values]), squares.sum()) - taken

    if (count := missing(np.empty(0), 0)) > 0:
        others = request._replace(wanted=missing if callable(request.wanted) else count)
        weak = _weak_pairs(backend, m, rest, others, rank - taken, budget)
        if weak is None:
            return None
        axes = orthonormal_columns(backend, np.concatenate([pairs.vectors, weak.vectors]).T)
        pairs = Pairs(
            np.concatenate([pairs.values, weak.values]),
            np.concatenate([pairs.vectors, rest.completed(axes[:, taken:]).T]),
        )
    if len(pairs.values) >= rank:
        pairs.values[rank:] = 0
        return Spectrum(columns, pairs, 0.0)
    remainder = _remainder(backend, m, request, pairs, (squares * rest.others).sum(), rest.others)
    return Spectrum(columns, pairs, remainder + rest.pivot_remainder(pairs.vectors))


def _direct_cost(backend: Backend, X: Matrix, single: bool) -> float:
    """Of the smaller scatter matrix and its eigenpairs, in float32 multiply-adds."""
    short, long = sorted(X.shape)
    per_entry = short * (0.5 if single else 1.0)
    if scipy.sparse.issparse(X) and isinstance(backend, CppBackend):
        # The core multiplies pairs of entries, or each entry by a strip of columns.
        density = X.nnz / (short * long)
        pairs = density * (200 + density * short * min(20 + short / 32, 70))
        per_entry = min(pairs, per_entry * min(1, 0.2 + 1.3 * density))
    return short * (long * per_entry + 3.0 * short * short)


def _iteration_budget(backend: Backend, X: Matrix, request: Request) -> float:
    """Products with a vector that a direct route's cost would buy; zero if too few to try."""
    count = FIRST_GUESS if callable(request.wanted) else request.wanted
    width = block_width(X, count)
    cost = product_cost(X, count, request.single) + backend.step_cost / width
    budget = _direct_cost(backend, X, request.single) / cost
    expected = 6 * count + 12 * width
    return budget if budget > expected and not request.whole_spectrum else 0


def solve(
    backend: Backend, X: Matrix, weights: Array | None, request: Request
) -> tuple[Spectrum, Summary | None]:
    """The spectrum, and a summary to go on from where one came for free."""
    rows, cols = X.shape
    wide, short = rows <= cols, min(rows, cols)
    large = rows * cols * short > _SMALL_WORK
    budget = _iteration_budget(backend, X, request) if large else 0
    try_single = request.single and large and backend.single_repays
    if large and not callable(request.wanted):
        _require_room_for_axes(request.wanted, cols)
    if wide or budget:
        X = backend.resident(X)
        columns = _describe(backend, X, weights, request)
        factor = columns.factor(request)
        squares = columns.spread(factor)
        total = float(squares.sum())
        m = Operand(X, Affine(columns.mean, factor), weights, wide)
        if rows < cols and callable(request.wanted) and scipy.sparse.issparse(X):
            _require_room_for_axes(_fewest_axes(m, request, total), cols)
        guess = FIRST_GUESS if budget else short
        most = guess if callable(request.wanted) else request.wanted
        most = min(most, columns.rows - request.centre)
        if len(huge_columns(squares, most)):
            # The columns' scatter matrix keeps their units apart; sums over columns do not.
            if not budget and cols <= 2 * rows:
                wide = False
            elif len((rest := deflate(backend, m, squares, most, request)).pivots):
                if found := _solve_deflated(backend, m, columns, request, rest, budget):
                    return found, None
                budget = 0
        single = try_single and not scipy.sparse.issparse(X)
        m = m._replace(single=single and squares_fit(squares, columns.weight / cols, True, squares))
        if budget and (found := _solve_large(backend, m, columns, request, total, budget)):
            return found, None
    if large:
        _require_room_for_matrix(short if wide else cols)
    if wide:
        return _solve_wide(backend, m, columns, request), None
    return _solve_tall(backend, X, weights, request, try_single)


def solve_summary(backend: Backend, summary: Summary, request: Request) -> Spectrum:
    columns = summary.columns()
    factor = columns.factor(request)
    cols = len(summary.origin)
    stacked = np.concatenate(summary.blocks or [np.zeros((1, cols))])
    if factor is not None:
        stacked *= factor
    rank = min(cols, columns.rows - request.centre)
    if summary.scatter is None:
        plain = request._replace(centre=False, standardize=False, single=False)
        (_, pairs, remainder), _ = solve(backend, stacked, None, plain)
        pairs.values[rank:] = 0
        return Spectrum(columns, pairs, remainder if len(pairs.values) < rank else 0.0)

    moments = Scatter(summary.scatter, summary.scatter, ROUNDING[False]).scaled(factor).matrix

    def measure(basis: Array) -> Array:
        squared = backend.product(Operand(backend.product(Operand(basis.T), moments)), basis)
        return squared + backend.scatter(Operand(stacked), basis)[0]

    total = moments + backend.scatter(Operand(stacked))[0]
    solved = solve_scatter(backend, Scatter(total, total, ROUNDING[False]), request, rank, measure)
    assert solved is not None
    return Spectrum(columns, solved.pairs, solved.remainder)
