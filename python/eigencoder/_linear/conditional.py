"""What a probabilistic PCA model expects in a row's gaps, given the row's observed cells."""

from typing import NamedTuple

import numpy as np

from .._backends.reader import slices
from .._backends.spec import Backend, Operand
from .._types import Array
from .factors import BLOCK_ENTRIES, LEAST_NOISE
from .triangles import triangles

_MOST_TERMS = 2**22  # entries of the small matrices that are held at once


class Normal(NamedTuple):
    """A distribution of scaled rows about zero."""

    axes: Array
    along: Array  # the variance along each axis
    across: float  # and in every other direction

    def column_variances(self) -> Array:
        excess = np.maximum(self.along - self.across, 0)
        return np.einsum("ij,ij,i->j", self.axes, self.axes, excess) + self.across


class Conditional(NamedTuple):
    rows: Array  # filled
    deviances: Array  # -2 log density of the observed cells, without the powers of 2 pi


def _positive(variances: Array) -> Array:
    """What has no variance at all is independent of the rest, so any stand-in will do."""
    return np.where(variances > 0, variances, 1)


def _through_codes(backend: Backend, model: Normal, rows: Array, seen: Array) -> Conditional:
    """One equation for each component."""
    loadings = model.axes.T * np.sqrt(np.maximum(model.along - model.across, 0))
    noise = _positive(np.maximum(model.across, LEAST_NOISE * model.column_variances()))
    layout, roots = triangles(loadings.shape[1]), np.sqrt(noise)
    whitened, step = loadings / roots[:, None], _MOST_TERMS // len(layout.first)
    deviances = np.empty(len(rows))
    for part in slices(len(rows), max(8, min(step, BLOCK_ENTRIES // rows.shape[1]))):
        precisions = layout.identity
        for cols in slices(len(noise), step):
            terms = layout.outer(whitened[cols])
            precisions = precisions + backend.product(Operand(seen[part, cols]), terms)
        pulls = backend.product(Operand(rows[part] / roots), whitened)
        codes, _, logs = backend.gaussians(precisions, pulls, False)
        expected = backend.product(Operand(codes), loadings.T)
        cells = (np.square((rows[part] - expected) / roots) + np.log(noise)) * seen[part]
        deviances[part] = cells.sum(axis=1) + np.square(codes).sum(axis=1) + logs[:, 0]
        rows[part] = np.where(seen[part], rows[part], expected)
    return Conditional(rows, deviances)


def _through_gaps(backend: Backend, model: Normal, rows: Array, seen: Array) -> Conditional:
    """One equation for each gap, for a model with all components."""
    axes, gaps = model.axes, rows.shape[1] - seen.sum(axis=1)
    least = LEAST_NOISE * np.einsum("ij,ij,j->i", axes, axes, model.column_variances())
    along = _positive(np.maximum(model.along, least))
    whitening = axes / np.sqrt(along)[:, None]
    precision = backend.scatter(Operand(whitening))[0]
    pulls = -backend.product(Operand(rows), precision)
    deviances = np.full(len(rows), np.log(along).sum())
    for count in np.unique(gaps).tolist():
        layout, alike = triangles(count), np.flatnonzero(gaps == count)
        for part in slices(len(alike), max(8, BLOCK_ENTRIES // len(layout.first))):
            these = alike[part, None]
            cols = np.nonzero(~seen[alike[part]])[1].reshape(-1, count)
            blocks = precision[cols.take(layout.first, 1), cols.take(layout.second, 1)]
            rows[these, cols], _, logs = backend.gaussians(blocks, pulls[these, cols], False)
            deviances[these] += logs
    distances = np.square(backend.product(Operand(rows), whitening.T)).sum(axis=1)
    return Conditional(rows, deviances + distances)


def conditional(backend: Backend, model: Normal, rows: Array) -> Conditional:
    """For scaled rows that each have a NaN."""
    seen = ~np.isnan(rows)
    solve = _through_gaps if len(model.axes) == rows.shape[1] else _through_codes
    return solve(backend, model, np.where(seen, rows, 0), seen)
