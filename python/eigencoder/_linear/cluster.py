"""A summary of each chunk, merged in a tree."""

from functools import reduce
from typing import Any

import dask
import numpy as np

from .._data.chunks import chunks_of, row_chunks, thread_allowance
from .._data.inputs import as_matrix, as_weights
from .summary import Summarizer, Summary

_FAN_IN = 8


def _summarize(summarizer: Summarizer, chunk: Any, weights: Any) -> Summary | None:
    if chunk.shape[0] == 0 or (weights is not None and not np.any(weights)):
        return None
    return summarizer.summarize(as_matrix(chunk), as_weights(weights, chunk.shape[0]))


def _merge(summarizer: Summarizer, *summaries: Summary | None) -> Summary | None:
    present = [summary for summary in summaries if summary is not None]
    return reduce(summarizer.merge, present) if present else None


def summarize_chunks(summarizer: Summarizer, X: Any, sample_weight: Any) -> Summary:
    """The tasks are pure, so Dask repeats those that a lost worker held."""
    X = X if sample_weight is None and len(X.chunks[1]) == 1 else row_chunks(X)
    threads = thread_allowance(summarizer.n_threads)
    shared = dask.delayed(summarizer._replace(n_threads=threads), traverse=False)
    level = [
        dask.delayed(_summarize)(shared, chunk, weights)
        for chunk, weights in zip(X.to_delayed().ravel(), chunks_of(sample_weight, X), strict=True)
    ]
    while len(level) > 1:
        level = [
            dask.delayed(_merge)(shared, *level[first : first + _FAN_IN])
            for first in range(0, len(level), _FAN_IN)
        ]
    summary = level[0].compute()
    if summary is None:
        raise ValueError("X has no rows, or sample_weight is zero for all of them.")
    return summary
