"""Finds what is wrong with a SciPy sparse matrix's arrays, by reading them only.

SciPy's own ``check_format`` changes the matrix, and only the compressed formats have it.
"""

from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse

from .._native import core
from .._types import Array

_CSR = scipy.sparse.csr_array, scipy.sparse.csr_matrix


def is_canonical_csr(X: Any) -> bool:
    """Whether X is a sound CSR matrix with ascending, distinct indices, as one pass can tell."""
    if type(X) not in _CSR or len(shape := X.shape) != 2:
        return False
    # The core counts the rows from indptr, and never sees the shape.
    fits = X.indptr.shape == (shape[0] + 1,) and X.data.ndim == X.indices.ndim == 1
    return fits and core.is_canonical((X.data, X.indices, X.indptr, shape[1]))


def _vector_fault(name: str, vector: Array, length: int) -> str | None:
    if vector.shape != (length,):
        return f"{name} has shape {vector.shape}, not ({length},)"
    if length and vector.dtype.kind not in "iu":
        return f"{name} has type {vector.dtype}, not an integer type"
    return None


def _range_fault(name: str, indices: Array, limit: int, lowest: int = 0) -> str | None:
    for index in (indices.min(), indices.max()) if len(indices) else ():
        if not lowest <= index < limit:
            return f"{name} has the index {index}, which is out of the range [{lowest}, {limit})"
    return None


def _index_fault(name: str, indices: Array, length: int, limit: int) -> str | None:
    return _vector_fault(name, indices, length) or _range_fault(name, indices, limit)


def _compressed_fault(X: Any, lines: int, width: int) -> str | None:
    starts, stored = X.indptr, len(X.data)
    fault = _vector_fault("indptr", starts, lines + 1) or _vector_fault(
        "indices", X.indices, stored
    )
    if fault:
        return fault
    if starts[0] != 0 or starts[-1] > stored or (starts[1:] < starts[:-1]).any():
        return f"indptr must rise from 0 to at most the {stored} stored entries"
    return _range_fault("indices", X.indices[: starts[-1]], width)


def _diagonals_fault(X: Any) -> str | None:
    if fault := _vector_fault("offsets", X.offsets, len(X.data)):
        return fault
    if len(np.unique(X.offsets)) < len(X.offsets):
        return "offsets names a diagonal twice"
    # A diagonal may miss the matrix, but SciPy narrows the offsets to the shape's index type.
    reach = max(2**31, *X.shape)
    return _range_fault("offsets", X.offsets, reach, lowest=-reach)


def _lists_fault(X: Any) -> str | None:
    lengths = list(map(len, X.rows))
    if len(lengths) != X.shape[0] or lengths != list(map(len, X.data)):
        return "rows and data must have a list for each row, and of the same length"
    return _index_fault("rows", np.array(list(chain(*X.rows))), sum(lengths), X.shape[1])


def find_fault(X: Any) -> str | None:
    """For a 2-D matrix. Unsorted and repeated entries are no fault."""
    if X.format == "dok":
        return None  # it checks each key as it is set
    if X.data.ndim != {"bsr": 3, "dia": 2}.get(X.format, 1):
        return f"data has shape {X.data.shape}"
    rows, cols = X.shape
    match X.format:
        case "csr":
            return _compressed_fault(X, rows, cols)
        case "csc":
            return _compressed_fault(X, cols, rows)
        case "bsr":
            height, width = X.blocksize
            if not (height and width) or rows % height or cols % width:
                return f"blocks of shape {X.blocksize} do not tile it"
            return _compressed_fault(X, rows // height, cols // width)
        case "coo":
            stored = len(X.data)
            return _index_fault("row", X.row, stored, rows) or _index_fault(
                "col", X.col, stored, cols
            )
        case "dia":
            return _diagonals_fault(X)
        case _:
            return _lists_fault(X)
