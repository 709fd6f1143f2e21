"""A summary of each chunk, merged in a tree."""

import copy
from functools import reduce
from typing import Any

import dask
import numpy as np

from .._data.chunks import chunks_of, row_chunks, thread_allowance
from .._data.inputs import as_matrix, as_weights
from .problem import Request
from .summary import Summary, merge

_FAN_IN = 8


def _summarize(model: Any, chunk: Any, weights: Any, request: Request) -> Summary | None:
    if chunk.shape[0] == 0 or (weights is not None and not np.any(weights)):
        return None
    return model._summarize(as_matrix(chunk), as_weights(weights, chunk.shape[0]), request)


def _merge(model: Any, request: Request, *summaries: Summary | None) -> Summary | None:
    present = [summary for summary in summaries if summary is not None]
    if not present:
        return None
    backend = model._backend(present[0].origin)
    return reduce(lambda a, b: merge(backend, a, b, request), present)


def summarize_chunks(model: Any, X: Any, sample_weight: Any, request: Request) -> Summary:
    """The tasks are pure, so Dask repeats those that a lost worker held."""
    X = X if sample_weight is None and len(X.chunks[1]) == 1 else row_chunks(X)
    worker = copy.copy(model)
    worker.n_threads = thread_allowance(model.n_threads)
    vars(worker).pop("_summary_", None)
    shared, wanted = (dask.delayed(item, traverse=False) for item in (worker, request))
    level = [
        dask.delayed(_summarize)(shared, chunk, weights, wanted)
        for chunk, weights in zip(X.to_delayed().ravel(), chunks_of(sample_weight, X), strict=True)
    ]
    while len(level) > 1:
        level = [
            dask.delayed(_merge)(shared, wanted, *level[first : first + _FAN_IN])
            for first in range(0, len(level), _FAN_IN)
        ]
    summary = level[0].compute()
    if summary is None:
        raise ValueError("X has no rows, or sample_weight is zero for all of them.")
    return summary
