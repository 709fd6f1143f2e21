"""Dask arrays and frames as input. Imported only when one is passed."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import dask
import dask.array as da
import narwhals.stable.v2 as nw
import numpy as np

from .._backends import choose_backend
from .columns import ColumnStats
from .frames import frame_like, is_dask_frame, library_of
from .inputs import as_matrix, unmask

_FAN_IN = 8


def row_chunks(X: Any) -> Any:
    """X with whole rows in each chunk, and the chunks' sizes known."""
    if np.isnan(X.shape[0]):
        X = X.copy().compute_chunk_sizes()
    return _whole_rows(X)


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


def _whole_rows(X: Any) -> Any:
    if is_dask_frame(X) or X.npartitions == X.numblocks[0]:
        return X
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1))


def _pieces(X: Any) -> list[Any]:
    return X.to_delayed() if is_dask_frame(X) else list(_whole_rows(X).to_delayed().ravel())


def _as_pandas(frame: Any) -> Any:
    return nw.from_native(frame, eager_only=True).to_pandas()


def map_rows(function: Callable[[Any], Any], X: Any, empty: Any) -> Any:
    """Lazily. ``empty`` is what the function gives for no rows: an array, or a frame."""
    shared = dask.delayed(function, traverse=False)
    if library_of(empty) or is_dask_frame(X):
        constant = dask.delayed(empty, traverse=False)
        results = [dask.delayed(_apply)(piece, shared, constant) for piece in _pieces(X)]
        if not library_of(empty):
            shape = np.nan, *empty.shape[1:]
            return da.concatenate([da.from_delayed(part, shape, meta=empty) for part in results])
        from dask.dataframe import from_delayed

        same_index = is_dask_frame(X) and library_of(empty) == "pandas" and X.known_divisions
        return from_delayed(
            [dask.delayed(_as_pandas)(part) for part in results],
            meta=_as_pandas(empty),
            divisions=X.divisions if same_index else None,
            verify_meta=False,  # a partition may have further categories
        )
    X = _whole_rows(X)
    return X.map_blocks(
        _apply,
        shared,
        empty,
        chunks=(X.chunks[0], *empty.shape[1:]),
        drop_axis=list(range(empty.ndim, X.ndim)),
        new_axis=list(range(X.ndim, empty.ndim)) or None,
        meta=empty,
    )


def _made_up_row(X: Any, schema: Any) -> Any:
    if schema is not None:
        like = X._meta if is_dask_frame(X) else np.empty((0, X.shape[1]), X.dtype)
        return schema.decode(np.zeros((1, len(schema.fields))), like)
    zeros = np.zeros((1, *X.shape[1:]), X.dtype if X.ndim > 2 else as_matrix(X).dtype)
    if not is_dask_frame(X):
        return zeros
    numeric = {name: dtype for name, dtype in X.dtypes.items() if dtype.kind in "biuf"}
    return frame_like(X._meta, zeros).astype(numeric)


def map_method(method: Callable[[Any], Any], X: Any, schema: Any = None) -> Any:
    """Maps a fitted model's row-wise method over a Dask frame or array, and computes nothing.

    One made-up row finds wrong columns now, and shows whether the results are arrays or frames.
    """
    empty = method(_made_up_row(X, schema))[:0]
    if is_dask_frame(X) and library_of(empty) == "pandas":
        empty.index = X._meta.index
    return map_rows(method, X, empty)


def _merge_all(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return reduce(merge, parts)


def reduce_rows(summarize: Callable[[Any], Any], merge: Callable[[Any, Any], Any], X: Any) -> Any:
    """Summarizes each partition where it lies, and merges the summaries in their order."""
    level = [dask.delayed(summarize, traverse=False)(piece) for piece in _pieces(X)]
    while len(level) > 1:
        groups = (level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN))
        level = [dask.delayed(_merge_all)(merge, *group) for group in groups]
    return level[0].compute()


def _chunk_stats(backend: str, chunk: Any) -> ColumnStats:
    chunk = as_matrix(chunk)
    return ColumnStats.of(choose_backend(backend, 1, chunk), chunk)


def column_stats(backend: str, X: Any) -> ColumnStats:
    chunks = zip(X.to_delayed().ravel(), X.chunks[0], strict=True)
    tasks = [dask.delayed(_chunk_stats)(backend, chunk) for chunk, rows in chunks if rows]
    return reduce(ColumnStats.merge, dask.compute(*tasks))
