"""Shapes, types and layouts for the sweep, and the record of one call to time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from harness import decaying

BY_HAND = "NumPy by hand"
MOST_ENTRIES, MOST_WORK = 2e7, 4e9
_SPARSE_SHARE = 0.03


class Call(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    # Of the results, relative to their norm. None where the contenders' models differ.
    tolerance: float | None = 1e-3


def require_agreement(call: Call) -> None:
    """Also warms every contender up."""
    ours = call.ours()
    for name, peer in call.peers.items():
        theirs = peer()
        if call.tolerance is None:
            continue
        error = np.linalg.norm(np.ravel(theirs) - np.ravel(ours))
        if not error <= call.tolerance * max(np.linalg.norm(np.ravel(ours)), 1e-3):
            raise SystemExit(f"{call.name}: {name} differs by {error:.3g}.")


def same_method(method: str, ours: Any, peer: Any, *arguments: Any) -> tuple[Any, dict[str, Any]]:
    return (
        partial(getattr(ours, method), *arguments),
        {"scikit-learn": partial(getattr(peer, method), *arguments)},
    )


def log_uniform(rng: np.random.Generator, low: float, high: float) -> int:
    return int(np.exp(rng.uniform(np.log(low), np.log(max(low, high) + 1))))


def pick(rng: np.random.Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def dense(X: Any, dtype: Any = None) -> Any:
    return np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, dtype)


class Data(NamedTuple):
    """Rows to fit on, and rows to use the model on: as many or fewer, down to one."""

    training: Any
    query: Any
    form: str

    def describe(self, X: Any) -> str:
        return f"{X.shape[0]} x {X.shape[1]} {self.form}"


def draw_data(rng: np.random.Generator, most_rows: Callable[[int], float]) -> Data:
    cols = log_uniform(rng, 4, 20_000)
    rows = log_uniform(rng, 30, min(1e6, MOST_ENTRIES / cols, most_rows(cols)))
    dtype = pick(rng, "float32", "float64", "uint8")
    X = decaying(rows, cols, dtype, int(rng.integers(2**31)))
    layouts = {"C": np.array, "Fortran": np.asfortranarray, "DataFrame": pd.DataFrame}
    layout = pick(rng, *layouts, "sparse")
    if layout == "sparse":
        X *= rng.random(X.shape, np.float32) < max(_SPARSE_SHARE, 2 / cols)
    convert = layouts.get(layout, scipy.sparse.csr_array)
    queried = pick(rng, rows, log_uniform(rng, 1, rows))
    return Data(convert(X), convert(X[:queried]), f"{dtype} {layout}")
