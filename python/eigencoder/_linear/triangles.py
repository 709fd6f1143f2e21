"""Small symmetric matrices, one in each row, as a backend's ``gaussians`` takes them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._types import Array


class Triangles(NamedTuple):
    """The layout of one size. A leading submatrix is the start of its row."""

    first: Array  # each entry's row in the matrix
    second: Array  # and its column
    places: Array  # the matrix of the entries' numbers
    identity: Array
    copies: Array  # how often an entry occurs in the matrix

    def outer(self, vectors: Array) -> Array:
        return vectors.take(self.first, 1) * vectors.take(self.second, 1)

    def inner(self, left: Array, right: Array) -> Array:
        """The trace of each product."""
        return np.einsum("ij,ij,j->i", left, right, self.copies)

    def square(self, triangles: Array) -> Array:
        return triangles.take(self.places, -1)


@lru_cache(maxsize=32)
def triangles(size: int) -> Triangles:
    first, second = np.tril_indices(size)
    places = np.empty((size, size), np.intp)
    places[first, second] = places[second, first] = np.arange(len(first))
    identity = (first == second).astype(np.float64)
    return Triangles(first, second, places, identity, 2 - identity)
