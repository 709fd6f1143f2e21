"""Launches the kernels that read a matrix once, in its own type, and add up in float64."""

from functools import cache, lru_cache
from typing import Any

import numpy as np

from .._types import Array, Matrix
from .body import type_name
from .source import THREADS, WARP, library

READABLE = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64)
_SIDE = 32  # of a warp's square
_FEWEST_ROWS = 256  # of a warp's share, beside which its results are small


def source(dtype: np.dtype[Any], aligned: bool) -> str:
    choices = f"using Value = {type_name(dtype)};\nconstexpr bool kAligned = {int(aligned)};\n"
    return choices + library("passes.cuh")


@cache
def _kernel(cupy: Any, name: str, dtype: np.dtype[Any], aligned: bool) -> Any:
    return cupy.RawKernel(source(dtype, aligned), name, ("--std=c++17",))


def _launch(cupy: Any, name: str, threads: int, X: Matrix, *others: Any) -> None:
    aligned = X.shape[1] % 4 == 0 and X.data.ptr % (4 * X.dtype.itemsize) == 0
    _kernel(cupy, name, X.dtype, aligned)((-(-threads // THREADS),), (THREADS,), (X, *others))


def _threads_at_once(cupy: Any) -> int:
    return 2 * THREADS * cupy.cuda.Device().attributes["MultiProcessorCount"]


def column_sums(cupy: Any, X: Matrix, weights: Matrix | None, origin: Matrix) -> Array:
    """See Backend.column_sums. X is in row order."""
    rows, cols = X.shape
    shares = max(1, min(rows // 16, 2 * _threads_at_once(cupy) // cols))
    results = cupy.empty((6, cols, shares))
    given = np.uint64(0) if weights is None else weights, origin, results, np.int64(rows)
    _launch(cupy, "column_sums", cols * shares, X, *given, np.int32(cols), np.int32(shares))
    joined = cupy.concatenate([results[:4].sum(axis=2), results[4:].max(axis=2)])
    weight, total, squares, gaps, negated_lowest, highest = joined.get()
    return np.stack([weight, total, squares, -negated_lowest, highest, gaps])


@lru_cache(8)
def _corners(cols: int) -> Array:
    """Squares that are close follow one another, so that a block's warps read the same columns."""
    down, across = np.tril_indices(-(-cols // _SIDE))
    order = np.lexsort((across // 4, down // 4))
    return np.column_stack([down, across]).astype(np.int32)[order] * _SIDE


def scatter(cupy: Any, X: Matrix, shift: Matrix) -> Matrix:
    """The shifted rows' scatter matrix, with their sums as a last row. X is in row order."""
    (rows, cols), corners = X.shape, _corners(X.shape[1])
    shares = max(1, min(rows // _FEWEST_ROWS, 2 * _threads_at_once(cupy) // WARP // len(corners)))
    results = cupy.empty((shares, (cols + 1) * cols))
    sizes = np.int64(rows), np.int32(cols), np.int32(len(corners)), np.int32(shares)
    threads = len(corners) * shares * WARP
    _launch(cupy, "scatter", threads, X, shift, cupy.asarray(corners), results, *sizes)
    return (results if shares == 1 else cupy.ones(shares) @ results).reshape(cols + 1, cols)
