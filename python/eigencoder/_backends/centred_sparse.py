"""Products with a sparse matrix that is centred without being made dense."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse

from .._types import Array
from .spec import Backend, Operand


class CentredSparse:
    """An operand's matrix, held as a sparse matrix less one outer product."""

    def __init__(self, backend: Backend, m: Operand) -> None:
        X = m.matrix
        rows, cols = X.shape
        values = X.data.astype(np.float64)
        shift, factor, _ = m.scaling
        self._shift = np.zeros(cols)
        if shift is not None:
            # Only a column with no zeros can have a mean far beyond its spread, where centring
            # after the product would cancel. Those are centred in place.
            full = np.bincount(X.indices, minlength=cols) == rows
            if full.any():
                values -= np.where(full, shift, 0)[X.indices]
            self._shift = np.where(full, 0, shift)
        if factor is not None:
            values *= factor[X.indices]
            self._shift *= factor
        self._roots = np.ones(rows) if m.weights is None else np.sqrt(m.weights)
        if m.weights is not None:
            values *= np.repeat(self._roots, np.diff(X.indptr))
        self._backend = backend
        self._matrix = scipy.sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)
        self._forward = backend.sparse_product(self._matrix)

    @cached_property
    def _backward(self) -> Callable[[Array], Array]:
        return self._backend.sparse_product(self._matrix.T.tocsr())

    def times(self, vectors: Array) -> Array:
        return self._less_outer(self._forward(vectors), self._roots, self._shift, vectors)

    def transposed_times(self, vectors: Array) -> Array:
        return self._less_outer(self._backward(vectors), self._shift, self._roots, vectors)

    @staticmethod
    def _less_outer(product: Array, left: Array, right: Array, vectors: Array) -> Array:
        if not (left.any() and right.any()):
            return product
        # einsum, because BLAS would start threads that spin against the core's.
        product -= np.einsum("i,j->ij", left, np.einsum("i,ij->j", right, vectors))
        return product
