"""Finds the large groups in a table, so that trimming does not mistake one for outliers."""

import numpy as np

from .._graph.ops.nearest import distances
from .._types import Array

_STARTS = (0.1, 0.35, 0.6, 0.83, 0.9)  # quantiles of the distance from the mean
_SAMPLE_ROWS = 2000
_ROUNDS = 10
_CORE_SHARE = 0.9  # of the rows, nearest their centres: the others place no centre
_SMALLEST_SHARE = 0.14
_FEWEST_ROWS = 20
# Two halves of one bell curve are about 1.3 of their summed spreads apart.
_SEPARATION = 3.2


def nearest(Z: Array, centres: Array) -> Array:
    return distances(np, Z, centres).argmin(axis=1)


def _trimmed_means(Z: Array) -> Array:
    """k-means on the rows' core, dropping centres until each holds a large share."""
    norms = np.einsum("ij,ij->i", Z, Z)
    # A distant minority is sure to hold one of the outer starting points.
    centres = Z[np.argsort(norms)[(np.array(_STARTS) * len(Z)).astype(np.intp)]]
    core_size = max(1, int(_CORE_SHARE * len(Z)))
    while True:
        earlier = np.empty((0, 0))
        for _ in range(_ROUNDS):
            squares = (centres * centres).sum(axis=1) - 2 * (Z @ centres.T)
            labels = squares.argmin(axis=1)
            core = np.argpartition(squares[np.arange(len(Z)), labels] + norms, core_size - 1)
            members = np.zeros((len(centres), len(Z)))
            members[labels[core[:core_size]], core[:core_size]] = 1
            sizes = members.sum(axis=1, keepdims=True)
            if np.array_equal(members, earlier):
                break
            earlier = members
            centres = np.where(sizes > 0, members @ Z / np.maximum(sizes, 1), centres)
        # A looser group loses more rows to the core's limit, so its fringe counts half.
        sizes = (sizes[:, 0] + np.bincount(labels, minlength=len(centres))) / 2
        if len(centres) == 1 or sizes.min() >= max(_SMALLEST_SHARE * len(Z), _FEWEST_ROWS):
            return centres
        centres = np.delete(centres, sizes.argmin(), axis=0)


def find_groups(Z: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Centres, and the group of each: centres with no empty space between them share one."""
    from scipy.sparse.csgraph import connected_components

    Z = Z[rng.permutation(len(Z))[:_SAMPLE_ROWS]]
    Z[np.isnan(Z)] = 0
    mean = Z.mean(axis=0)
    centres = _trimmed_means(Z - mean) + mean
    labels = nearest(Z, centres)
    # Entry (i, j): the spread of centre i's rows along the line to centre j, times its length.
    spreads = np.zeros((len(centres), len(centres)))
    for i in np.unique(labels):
        low, high = np.quantile(Z[labels == i] @ (centres - centres[i]).T, [0.25, 0.75], axis=0)
        spreads[i] = (high - low) / 1.35
    squared_lengths = np.square(centres[:, None] - centres).sum(axis=2)
    touching = squared_lengths <= _SEPARATION * (spreads + spreads.T)
    return centres, connected_components(touching)[1]
