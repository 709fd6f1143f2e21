"""Dask arrays as input. Imported only when one is passed."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import dask
import dask.array as da
import numpy as np

from .._backends import choose_backend
from .columns import ColumnStats
from .inputs import as_matrix, unmask


def row_chunks(X: Any) -> Any:
    """X with whole rows in each chunk, and the chunks' sizes known."""
    if np.isnan(X.shape[0]):
        X = X.copy().compute_chunk_sizes()
    return X if len(X.chunks[1]) == 1 else X.rechunk({1: -1})


def chunks_of(values: Any, like: Any) -> list[Any]:
    """Delayed pieces of ``values``, one for each chunk of ``like``."""
    if values is None:
        return [None] * len(like.chunks[0])
    values = da.asarray(unmask(values))
    if np.isnan(values.shape[0]):
        values = values.copy().compute_chunk_sizes()
    if values.shape[0] != like.shape[0]:
        raise ValueError(f"Expected {like.shape[0]} rows to match X; got shape {values.shape}.")
    pieces = values.rechunk((like.chunks[0], *values.shape[1:])).to_delayed().ravel()
    return [dask.delayed(unmask)(piece) for piece in pieces]


def thread_allowance(requested: int | None) -> int:
    """Dask runs a task per thread, so each task takes one core unless the user says otherwise."""
    return requested or 1


def _apply(chunk: Any, function: Callable[[Any], Any], empty: Any) -> Any:
    return function(chunk) if chunk.shape[0] else empty


def map_rows(function: Callable[[Any], Any], X: Any, empty: Any) -> Any:
    """Lazily. ``empty`` is what the function gives for no rows."""
    X = X if len(X.chunks[1]) == 1 else X.rechunk({1: -1})
    return X.map_blocks(
        _apply,
        dask.delayed(function, traverse=False),
        empty,
        chunks=(X.chunks[0], *empty.shape[1:]),
        drop_axis=[1] * (empty.ndim == 1),
        meta=empty,
    )


def _chunk_stats(backend: str, chunk: Any) -> ColumnStats:
    chunk = as_matrix(chunk)
    return ColumnStats.of(choose_backend(backend, 1, chunk), chunk)


def column_stats(backend: str, X: Any) -> ColumnStats:
    chunks = zip(X.to_delayed().ravel(), X.chunks[0], strict=True)
    tasks = [dask.delayed(_chunk_stats)(backend, chunk) for chunk, rows in chunks if rows]
    return reduce(ColumnStats.merge, dask.compute(*tasks))
