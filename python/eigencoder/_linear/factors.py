"""Bayesian factor analysis of a table with gaps. It says what the gaps may hold, and how surely.

A cell is its column's loadings times its row's factors, plus the column's mean and own noise. The
mean is the loading of a last factor that is always one.
"""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._backends.reader import slices
from .._backends.spec import Backend, Gaussians, Operand
from .._native.machine import require_memory
from .._types import Array
from . import routes
from .problem import Request
from .triangles import triangles

# Of a column's variance. With less noise, a row's equations would be singular to float64.
LEAST_NOISE = 1e-12
BLOCK_ENTRIES = 2**19
_PRIOR_CELLS = 2  # that pull a column's noise towards the median, so that none explains itself
MOST_SWEEPS = 1000
# Changes of the cost per cell: small enough to look for more factors, and small enough to stop.
_ROUGH, _SETTLED = 1e-2, 1e-4
_MARGIN, _UNEVEN = 1.05, 1.5  # over the largest eigenvalue of noise


class Cells(NamedTuple):
    """Centred columns of unit variance."""

    values: Array  # zero in the gaps
    seen: Array
    weights: Array  # of the rows
    counts: Array  # the weight of each column's observed cells


class Factors(NamedTuple):
    loadings: Array  # columns x (rank + 1)
    covariances: Array  # of each column's loadings, as triangles
    noise: Array

    @property
    def rank(self) -> int:
        return self.loadings.shape[1] - 1

    @property
    def is_exact(self) -> bool:
        return bool(np.maximum.reduce(self.noise) <= LEAST_NOISE)


class Evidence(NamedTuple):
    """What the rows say under some factors. The sums are weighted."""

    scores: Array  # the rows' expected factors
    covariances: Array  # for each column, the sum of the scores' covariances where it is observed
    products: Array  # likewise, of their outer products
    pulls: Array  # likewise, of the scores times the cells
    total_covariance: Array
    total_product: Array
    log_determinant: float


def _posteriors(
    backend: Backend, cells: Cells, factors: Factors
) -> Iterator[tuple[slice, Gaussians]]:
    """Of the factors of each block of rows."""
    (loadings, covariances, noise), rank = factors, factors.rank
    moments = (triangles(rank + 1).outer(loadings) + covariances) / noise[:, None]
    weighted, prior = loadings[:, :rank] / noise[:, None], triangles(rank).identity
    for rows in slices(len(cells.values), max(64, BLOCK_ENTRIES // 8 // moments.shape[1])):
        sums = backend.product(Operand(cells.seen[rows]), moments)
        pulls = backend.product(Operand(cells.values[rows]), weighted) - sums[:, len(prior) : -1]
        yield rows, backend.gaussians(sums[:, : len(prior)] + prior, pulls, True)


def _evidence(backend: Backend, cells: Cells, factors: Factors) -> Evidence:
    layout, split = triangles(factors.rank + 1), len(triangles(factors.rank).first)
    scores = np.ones((len(cells.values), factors.rank + 1))
    weighted = np.count_nonzero(cells.weights != 1)
    sums: Array = np.zeros(1)
    totals: Array = np.zeros(1)
    for rows, (means, covariances, logs) in _posteriors(backend, cells, factors):
        scores[rows, :-1] = means
        terms = np.concatenate([covariances, layout.outer(scores[rows]), logs], axis=1)
        if weighted:
            terms *= cells.weights[rows, None]
        sums = sums + backend.transposed_product(Operand(cells.seen[rows]), terms)
        totals = totals + np.einsum("ij->j", terms)
    pulls = backend.transposed_product(Operand(cells.values), scores * cells.weights[:, None])
    by_column, overall = (sums[:, :split], sums[:, split:-1]), (totals[:split], totals[split:-1])
    return Evidence(scores, *by_column, pulls, *overall, totals[-1])


def _regressed(
    backend: Backend, cells: Cells, factors: Factors, evidence: Evidence
) -> tuple[Factors, float]:
    """Each column regressed on the scores, and the cost: about -2 log likelihood per cell."""
    (loadings, covariances, noise), counts = factors, cells.counts
    layout, inner = triangles(factors.rank + 1), triangles(factors.rank)
    split, diagonal = len(inner.first), layout.places.diagonal()
    # Each factor's prior is as wide as its loadings are, so one that is not needed fades.
    sizes = np.add.reduce(loadings * loadings + covariances.take(diagonal, 1)) / len(noise)
    sizes[-1] = 1
    moments = evidence.products.copy()
    moments[:, :split] += evidence.covariances
    precisions = moments / noise[:, None] + layout.identity / sizes[layout.first]
    loadings, covariances, _ = backend.gaussians(precisions, evidence.pulls / noise[:, None], True)

    outer = layout.outer(loadings)
    fitted = np.einsum("ij,ij->i", loadings, evidence.pulls)
    residuals = counts - 2 * fitted + layout.inner(outer, evidence.products)
    doubt = inner.inner(outer[:, :split], evidence.covariances) + layout.inner(covariances, moments)
    # The doubt is proportional to the noise. Solving for that takes EM's slow approach in one step.
    spent = np.minimum(doubt / noise, 0.8 * counts)
    usual = np.partition(noise, len(noise) // 2)[len(noise) // 2]
    errors = residuals + doubt - spent * noise + _PRIOR_CELLS * usual
    cost = (
        evidence.log_determinant
        + np.add.reduce(counts * np.log(noise) + (residuals + doubt) / noise)
        + np.add.reduce(
            (evidence.total_covariance + evidence.total_product[:split]) * inner.identity
        )
    )
    noise = np.maximum(errors / (counts - spent + _PRIOR_CELLS), LEAST_NOISE)
    return Factors(loadings, covariances, noise), float(cost / np.add.reduce(counts))


def _rotated(backend: Backend, factors: Factors, evidence: Evidence) -> Factors:
    """The same model in terms of white scores and orthogonal loadings, less any that have faded.

    EM alone hardly moves along these directions, and the less so the less noise there is.
    """
    (loadings, covariances, noise), rank = factors, factors.rank
    layout = triangles(rank + 1)
    moments = evidence.total_product.copy()
    moments[: len(evidence.total_covariance)] += evidence.total_covariance
    moments = layout.square(moments / moments[-1])
    mean = moments[-1, :-1]
    root = backend.cholesky(moments[:-1, :-1] - mean[:, None] * mean)
    if root is None:
        return factors

    def turned(triangle: Array, by: Array) -> Array:
        half = np.einsum("ij,jk->ik", by, layout.square(triangle)[:-1, :-1])
        return np.einsum("ik,jk->ij", half, by)

    known, unknown = np.add.reduce(layout.outer(loadings)), np.add.reduce(covariances)
    sizes, directions = backend.eigh(turned(known + unknown, root), rank)
    basis = np.einsum("ij,jk->ik", directions, root)
    kept = turned(unknown, basis).diagonal() < 0.75 * sizes
    kept[-1] = True
    basis = basis[kept]
    change = np.zeros((rank + 1, len(basis) + 1))
    change[:-1, :-1], change[:, -1] = basis.T, moments[-1]
    squares = layout.square(covariances)
    for _ in range(2):
        squares = backend.product(Operand(squares.reshape(-1, rank + 1)), change)
        squares = squares.reshape(len(noise), -1, len(basis) + 1).transpose(0, 2, 1)
    layout = triangles(len(basis) + 1)
    covariances = squares[:, layout.first, layout.second]
    return Factors(backend.product(Operand(loadings), change), covariances, noise)


def _yet_to_gain(costs: list[float]) -> float:
    """The last change of the cost, or less if the changes are falling fast."""
    if len(costs) < 3:
        return np.inf
    change, before = abs(costs[-1] - costs[-2]), abs(costs[-2] - costs[-3])
    return change if 3 * change >= before else 3 * change * change / before


def _overlooked(
    backend: Backend, cells: Cells, residuals: Array, factors: Factors, most: int
) -> Array:
    """Loadings for what noise would not leave in the residuals."""
    weight, cols, rank = float(np.add.reduce(cells.weights)), len(cells.counts), factors.rank
    squares = np.einsum("ij,ij,i->j", residuals, residuals, cells.weights)
    residuals = np.multiply(residuals, np.maximum(squares, 1e-300) ** -0.5, dtype=np.float32)
    request = Request(min(most, len(residuals)), False, False, True)
    values, axes = routes.solve(backend, residuals, cells.weights, request)[0].pairs
    # Marchenko and Pastur's edge, for residuals that avoid the directions of the factors.
    shares = cells.counts / weight
    edge = (1 + (cols / weight) ** 0.5) ** 2 * (1 + shares.mean() * rank / max(1, cols - rank))
    # The noise is what the larger eigenvalues leave. It spreads more where its size differs between
    # columns, or between the rows of a wide table.
    left = (cols - np.cumsum(values) + values) / (cols - np.arange(len(values)))
    clear = values > edge * np.clip(_UNEVEN * (1 + cols / weight) * left, 0.1, _MARGIN)
    count = int(np.logical_and.accumulate(clear).sum())
    if not (count or rank):
        return 1e-3 * axes[:1].T  # stands for no factor at all
    # Gaps weaken a covariance by the share of observed cells.
    excess = np.maximum(values[:count] - left[min(count, len(left) - 1)], 1e-3)
    return axes[:count].T * np.sqrt((factors.noise / shares)[:, None] * excess)


def _grown(factors: Factors, extra: Array) -> Factors:
    loadings = np.concatenate([factors.loadings[:, :-1], extra, factors.loadings[:, -1:]], axis=1)
    noise = np.maximum(factors.noise - np.square(extra).sum(axis=1), 0.1 * factors.noise)
    size = len(triangles(loadings.shape[1]).first)
    require_memory(80.0 * len(noise) * size, f"Modelling the gaps with {size:,} terms per column")
    return Factors(loadings, np.zeros((len(noise), size)), noise)


def expected_cells(backend: Backend, factors: Factors, evidence: Evidence) -> Array:
    return backend.product(Operand(evidence.scores), factors.loadings.T)


def fit_factors(backend: Backend, cells: Cells, most: int) -> tuple[Factors, Evidence]:
    """With as many factors as the cells show, up to ``most``."""
    cols = len(cells.counts)
    factors = Factors(np.zeros((cols, 1)), np.zeros((cols, 1)), np.ones(cols))
    factors = _grown(factors, _overlooked(backend, cells, cells.values, factors, most))
    costs: list[float] = []
    rank_before, growing = 0, True
    for _ in range(MOST_SWEEPS):
        evidence = _evidence(backend, cells, factors)
        better, cost = _regressed(backend, cells, factors, evidence)
        costs.append(cost)
        if growing and _yet_to_gain(costs) < _ROUGH and not factors.is_exact:
            growing = False
            # If the last new factors all faded, they would only come back.
            if rank_before < factors.rank < most:
                residuals = expected_cells(backend, factors, evidence)
                residuals -= cells.values
                residuals *= cells.seen
                extra = _overlooked(backend, cells, residuals, factors, most - factors.rank)
                if extra.size:
                    rank_before, growing, costs = factors.rank, True, []
                    factors = _grown(factors, extra)
                    continue
        if (factors.is_exact and better.is_exact) or _yet_to_gain(costs) < _SETTLED:
            return better, evidence
        factors = _rotated(backend, better, evidence)
    warn_unsettled()
    return factors, _evidence(backend, cells, factors)


def warn_unsettled() -> None:
    warnings.warn(
        f"The model of the gaps did not converge in {MOST_SWEEPS} sweeps, so the components may be "
        "off. The observed cells say too little; drop the emptiest columns.",
        ConvergenceWarning,
        stacklevel=2,
    )
