"""Products with a sparse matrix that is centred without being made dense."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse

from .._types import Array, Matrix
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
        self._is_shifted = bool(self._shift.any())

    @cached_property
    def _transposed(self) -> Matrix:
        return self._matrix.T.tocsr()

    @cached_property
    def _backward(self) -> Callable[[Array], Array]:
        return self._backend.sparse_product(self._transposed)

    def gram(self) -> tuple[Array, Array]:
        """The rows' products with each other, and the same without the outer product."""
        plain, _ = self._backend.scatter(Operand(self._transposed))
        if not self._is_shifted:
            return plain, plain
        along_shift = self._forward(self._shift[:, None])[:, 0]
        half = np.outer(along_shift - np.square(self._shift).sum() / 2 * self._roots, self._roots)
        both = half + half.T
        return np.subtract(plain, both, out=both), plain

    def times(self, vectors: Array) -> Array:
        return self._less_outer(self._forward(vectors), self._roots, self._shift, vectors)

    def transposed_times(self, vectors: Array) -> Array:
        return self._less_outer(self._backward(vectors), self._shift, self._roots, vectors)

    def _less_outer(self, product: Array, left: Array, right: Array, vectors: Array) -> Array:
        if not self._is_shifted:
            return product
        # einsum, because BLAS would start threads that spin against the core's.
        product -= np.einsum("i,j->ij", left, np.einsum("i,ij->j", right, vectors))
        return product
