"""Symmetric eigendecomposition."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from ._backends import beside, choose_backend, namespace_of, on_device
from ._backends.spec import Backend
from ._data.columns import ColumnStats
from ._data.inputs import FLOAT32, as_matrix, require_valid_sparse, result_type
from ._linear.symmetric import is_symmetric, top_pairs
from ._parameters import NONE, integer, is_integer
from ._types import Array, Matrix

__all__ = ["eigh"]

_THREADS = NONE | integer(1)
# A norm within this factor of one leaves room for the entries' sums and squares.
_RANGE = {True: 2.0**50, False: 2.0**400}


def _checked_pairs(backend: Backend, A: Matrix, count: int) -> tuple[Array, Array]:
    norm, gap, least_diagonal = backend.symmetry(A)
    limit, unit = _RANGE[A.dtype == FLOAT32], 1.0
    if not 1 / limit < norm < limit:
        largest = float(namespace_of(A).absolute(A).max())
        if not math.isfinite(largest):
            ColumnStats.of(backend, A).refuse("A", None, False)
        # A power of two changes no digit. It is applied twice, as its square may be out of range.
        unit = 2.0 ** (math.frexp(largest)[1] // 2)
        A = A / unit / unit
        norm, gap, least_diagonal = backend.symmetry(A)
    if not is_symmetric(A, gap, least_diagonal):
        raise ValueError("A is not symmetric. If that is only noise, pass (A + A.T) / 2.")
    values, vectors = top_pairs(backend, A, count, norm)
    if unit == 1:
        return values, vectors
    if float(np.abs(values).max()) * unit * unit > float(np.finfo(A.dtype).max):
        raise ValueError(f"The eigenvalues overflow {A.dtype}. Rescale A.")
    return values * unit * unit, vectors


def eigh(
    A: Any, k: int | None = None, *, backend: str = "auto", n_threads: int | None = None
) -> tuple[Matrix, Matrix]:
    """Eigenvalues and eigenvectors of a real symmetric matrix.

    Parameters
    ----------
    A : array of shape (n, n)
    k : int, optional
        Return only the k largest eigenvalues (the most positive, not the largest in size).
    backend, n_threads
        See the common parameters.

    Returns
    -------
    values : array of shape (k,), ascending
    vectors : array of shape (n, k), one orthonormal column per value

    Raises
    ------
    ValueError
        If A is not symmetric up to rounding, or its eigenvalues overflow its type.
    numpy.linalg.LinAlgError
        If the computation does not converge.

    Examples
    --------
    >>> from eigencoder.linalg import eigh
    >>> eigh([[2, 1], [1, 2]], k=1)[0].round(6)
    array([3.])
    """
    if scipy.sparse.issparse(A):
        require_valid_sparse(A, "A")
        A = A.toarray()
    A = as_matrix(A, "A")
    size = A.shape[0]
    if A.shape != (size, size):
        raise ValueError(f"A must be square; got shape {A.shape}.")
    if not (k is None or (is_integer(k) and 1 <= k <= size)):
        raise ValueError(f"k must be None or an integer between 1 and {size}; got {k!r}.")
    _THREADS.check("n_threads", n_threads)
    dtype = result_type(A)
    A = A.astype(dtype, copy=False)
    if A.flags.f_contiguous:
        A = A.T
    values, rows = _checked_pairs(choose_backend(backend, n_threads, A), A, int(k or size))
    values, vectors = np.ascontiguousarray(values, dtype), rows.astype(dtype, copy=False).T
    return (beside(A, values), beside(A, vectors)) if on_device(A) else (values, vectors)
