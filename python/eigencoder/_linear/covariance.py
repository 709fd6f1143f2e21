"""EM for a normal distribution with any covariance, for tables too narrow to show their factors."""

import numpy as np

from .._backends.reader import slices
from .._backends.spec import Backend, Operand
from .._types import Array
from .factors import BLOCK_ENTRIES, LEAST_NOISE, MOST_SWEEPS, Cells, Factors, warn_unsettled
from .triangles import triangles

# The square of a step that is small enough to stop, in standard errors of the covariance.
_SETTLED = 2e-3


def _expect(backend: Backend, cells: Cells, mean: Array, precision: Array) -> tuple[Array, Array]:
    """The filled cells, and the sum of the covariances of each row's gaps."""
    layout, filled = triangles(len(mean)), cells.values.copy()
    packed, doubt = precision[layout.first, layout.second], np.zeros(len(layout.first))
    for rows in slices(len(filled), BLOCK_ENTRIES // 8 // len(packed)):
        gaps = ~cells.seen[rows]
        both = layout.outer(gaps)
        pulls = backend.product(Operand((mean - filled[rows]) * ~gaps), precision)
        # An observed cell gets an equation apart, so that all rows have as many.
        fills, covariances, _ = backend.gaussians(
            np.where(both, packed, layout.identity), pulls, True
        )
        filled[rows] += (fills + mean) * gaps
        doubt += np.einsum("ij,ij,i->j", covariances, both, cells.weights[rows])
    return filled, layout.square(doubt)


def filled_by_covariance(backend: Backend, cells: Cells, start: Factors) -> tuple[Array, Array]:
    """As ``_expect``, once settled. ``start`` is also a prior, worth a row for each column."""
    cols, weight, mean = len(start.noise), float(cells.weights.sum()), start.loadings[:, -1]
    prior = backend.scatter(Operand(start.loadings[:, :-1].T))[0]
    prior += np.diag(start.noise - LEAST_NOISE)
    covariance = prior
    for _ in range(MOST_SWEEPS):
        variances, axes = backend.eigh(covariance, cols)
        whitening = axes / np.sqrt(np.maximum(variances, 0) + LEAST_NOISE)[:, None]
        filled, doubt = _expect(backend, cells, mean, backend.scatter(Operand(whitening))[0])
        mean = np.einsum("ij,i->j", filled, cells.weights) / weight
        scatter = backend.scatter(Operand(filled - mean, weights=cells.weights))[0] + doubt
        step = (scatter + cols * prior) / (weight + cols) - covariance
        covariance = covariance + step
        step = backend.product(Operand(backend.product(Operand(whitening), step)), whitening.T)
        if start.is_exact or weight * np.square(step).mean() < _SETTLED:
            return filled, doubt
    warn_unsettled()
    return filled, doubt
