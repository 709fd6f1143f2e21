"""Picks the rows that a detector remembers."""

import numpy as np

from .._backends.spec import Backend, Operand
from .._types import Array

_PROBES = 32  # among the trimmed rows, enough that each large group has one
_SMALLEST_SHARE, _FEWEST_ROWS = 0.085, 10  # of a group that is no crowd of outliers
_SEPARATION = 4  # its squared distance from the other rows, over that within it


def _squares(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


def _smallest_group(distances: Array) -> int:
    """From typical rows to all. Where those lie in small groups, a third of one is large."""
    rows = distances.shape[1]
    profile, most = np.sort(np.sort(distances), axis=0)[len(distances) // 2], _SMALLEST_SHARE * rows
    sizes = np.arange(_FEWEST_ROWS, min(int(2 * most), rows // 2))
    edges = sizes[profile[3 * sizes // 2] > _SEPARATION * profile[sizes] + 1e-9]
    return max(_FEWEST_ROWS, int(edges[-1] / 3 if len(edges) else most))


def _in_large_groups(backend: Backend, Z: Array, kept: Array) -> Array:
    """The rows about a trimmed one that has many others much nearer than it has kept ones."""
    typical = np.flatnonzero(kept)[: _PROBES // 4]
    probes = Z[np.concatenate([typical, np.flatnonzero(~kept)[:_PROBES]])]
    distances = _squares(probes)[:, None] + _squares(Z)
    distances -= 2 * backend.product(Operand(Z), probes.T).T
    size, distances = _smallest_group(distances[: len(typical)]), distances[len(typical) :]
    if size >= np.count_nonzero(kept):
        return kept
    within, beyond = (np.partition(d, size)[:, size] for d in (distances, distances[:, kept]))
    apart = _SEPARATION * within < beyond
    # A group of equal rows has no size of its own.
    reach = np.sqrt(np.maximum(within, beyond / _SEPARATION**2)[apart] * beyond[apart])
    return (distances[apart] <= reach[:, None]).any(axis=0)


def typical_rows(backend: Backend, Z: Array, trim: float) -> Array:
    """A mask without the share ``trim`` that is farthest out, but with every large group."""
    count = max(min(len(Z), 2), len(Z) - int(trim * len(Z)))
    if count == len(Z):
        return np.ones(len(Z), bool)
    distances = _squares(Z - Z.mean(axis=0))
    # Rows that tie stay or go together, whatever their rounding.
    kept = distances <= np.partition(distances, count - 1)[count - 1] * (1 + 1e-6)
    return kept if kept.all() else kept | _in_large_groups(backend, Z, kept)
