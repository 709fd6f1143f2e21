"""Applies a fitted model to a Dask array, lazily."""

import copy
from typing import Any

import dask
import numpy as np

from .._data.chunks import thread_allowance
from .._data.inputs import as_matrix


def _apply(chunk: Any, model: Any, method: str, empty: Any) -> Any:
    return getattr(model, method)(chunk) if chunk.shape[0] else empty


def map_rows(model: Any, method: str, X: Any) -> Any:
    X = as_matrix(X)
    X = X if len(X.chunks[1]) == 1 else X.rechunk({1: -1})
    # One row finds a wrong width now, and finishes a model that solves on first use.
    empty = getattr(model, method)(np.zeros((1, X.shape[1]), X.dtype))[:0]
    # A copy, so that a later refit does not change what is yet to be computed.
    model = copy.deepcopy(model)
    model.n_threads = thread_allowance(model.n_threads)
    vars(model).pop("feature_names_in_", None)
    return X.map_blocks(
        _apply,
        dask.delayed(model, traverse=False),
        method,
        empty,
        chunks=(X.chunks[0], *empty.shape[1:]),
        drop_axis=[1] * (empty.ndim == 1),
        meta=empty,
    )
