"""Rows that come as pictures or signals, and are worked on flat."""

import math
from typing import Any

import numpy as np

from .inputs import is_dask

Shape = tuple[int, ...]


def row_shape(X: Any) -> Shape | None:
    """None for a table."""
    if isinstance(X, list | tuple):
        return np.shape(X[0]) if X and np.ndim(X[0]) > 1 else None
    return tuple(X.shape[1:]) if len(getattr(X, "shape", ())) > 2 else None


def flat_rows(X: Any, name: str) -> Any:
    """Of an X that has a ``row_shape``."""
    if isinstance(X, list | tuple) and len(shapes := set(map(np.shape, X))) > 1:
        raise ValueError(f"The rows of {name} differ in shape: {sorted(shapes)[:2]}.")
    if is_dask(X):
        from .chunks import row_chunks

        X = row_chunks(X)
    elif not hasattr(X, "astype"):
        X = np.asarray(X)
    return X.reshape(X.shape[0], math.prod(X.shape[1:]))


def same_grid(first: Shape, second: Shape) -> bool:
    """A single channel may be left out."""
    return first in (second, (*second, 1)) or second == (*first, 1)
