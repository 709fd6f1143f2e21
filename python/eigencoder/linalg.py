"""Symmetric eigendecomposition."""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from ._backends import beside, choose_backend, namespace_of, on_device
from ._backends.spec import Array, Backend, Matrix, Operand
from ._columns import ColumnStats
from ._inputs import FLOAT32, as_matrix, require_valid_sparse, result_type
from ._parameters import NONE, integer, is_integer
from ._spectrum.krylov import iterated_pairs
from ._spectrum.scatter import Pairs

__all__ = ["eigh"]

_THREADS = NONE | integer(1)
_LARGEST_COMPARED = 64


def _require_symmetric(backend: Backend, A: Matrix) -> None:
    """For a large A, compares A @ x with A.T @ x for one x: far cheaper than a transpose."""
    m = Operand(A, single=A.dtype == FLOAT32)
    forward, backward = A, A.T
    if len(A) > _LARGEST_COMPARED:
        probe = np.cos(np.arange(len(A), dtype=np.float64) ** 2 + 0.5)[:, None]
        forward, backward = backend.product(m, probe), backend.transposed_product(m, probe)
    xp = namespace_of(forward)
    size = float(xp.absolute(forward).max())
    if not math.isfinite(size):
        ColumnStats.of(backend, A).refuse("A", None, False)
    if float(xp.absolute(forward - backward).max()) > (1e-3 if m.single else 1e-6) * size:
        raise ValueError("A is not symmetric. If that is only noise, pass (A + A.T) / 2.")


def _iterate(backend: Backend, A: Matrix, k: int) -> Pairs | None:
    """Gives up after about the time that a direct solution would take."""
    width, budget = 8, len(A) / 3
    if budget < 10 * k + 36 * width:
        return None
    tolerance = 1e-6 if A.dtype == FLOAT32 else 1e-12

    def shortfall(values: Array, residuals: Array) -> float:
        return float(residuals.max() / (tolerance * np.abs(values).max() or np.inf))

    apply = partial(backend.product, Operand(backend.resident(A), single=A.dtype == FLOAT32))
    return iterated_pairs(backend, apply, len(A), k, width, shortfall, budget)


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
    solver = choose_backend(backend, n_threads, A)
    _require_symmetric(solver, A)
    pairs = None if k is None else _iterate(solver, A, int(k))
    if pairs is None:
        values, vectors = solver.eigh(A, int(k or size))
    else:
        values, vectors = pairs.values[::-1], pairs.vectors[::-1]
    values, vectors = np.ascontiguousarray(values, dtype), vectors.astype(dtype, copy=False).T
    return (beside(A, values), beside(A, vectors)) if on_device(A) else (values, vectors)
