"""The sweep's calls on PCA, the linear autoencoder and eigh."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from sklearn import decomposition
from sklearn.base import clone

import eigencoder as ec
from harness import decaying
from sweep_data import MOST_WORK, Call, Data, dense, draw_data, log_uniform, pick, same_method

_WIDEST_SQUARE = 1500  # of the columns x columns matrices that the peers invert


def _draw(rng: np.random.Generator) -> tuple[Data, int]:
    data = draw_data(rng, lambda cols: max(MOST_WORK / cols**2, (MOST_WORK / cols) ** 0.5))
    return data, log_uniform(rng, 1, min(data.training.shape) // 2 - 1)


def _accurate_peer(ours: Any, X: Any, values: str, solvers: list[Any]) -> Any:
    """The first of the solvers that is as accurate as we promise, with its signs set to ours."""
    single = ours.components_.dtype == np.float32
    for peer in solvers:
        squares = peer.fit(X).singular_values_ ** 2
        expected = getattr(ours, values) ** (2 if values == "singular_values_" else 1)
        if np.allclose(squares, expected, 1e-4 if single else 1e-8, 0):
            peer.components_ = np.array(ours.components_, peer.components_.dtype)
            return peer
    raise SystemExit(f"No solver of {type(peer).__name__} agrees with {ours}.")


def _subspace_calls(name: str, ours: Any, peer: Any, data: Data) -> Iterator[Call]:
    X, query = data.training, data.query
    for method in ("fit", "fit_transform"):
        pair = same_method(method, clone(ours), clone(peer), X)
        yield Call(f"{name}.{method} {data.describe(X)}", *pair, None)
    shape = data.describe(query)
    for method, argument in (("transform", query), ("inverse_transform", ours.transform(query))):
        yield Call(f"{name}.{method} {shape}", *same_method(method, ours, peer, argument))

    def reconstruct() -> Any:
        return peer.inverse_transform(peer.transform(query))

    def errors() -> Any:
        differences = reconstruct() - dense(query)
        return np.einsum("ij,ij->i", differences, differences)

    others = {"reconstruct": reconstruct, "reconstruction_error": errors}
    if isinstance(ours, ec.LinearAutoencoder):
        others["score"] = lambda: -errors().mean()
    for method, function in others.items():
        call = partial(getattr(ours, method), query)
        yield Call(f"{name}.{method} {shape}", call, {"scikit-learn": function})


def pca_calls(rng: np.random.Generator) -> Iterator[Call]:
    data, k = _draw(rng)
    X, name = data.training, f"PCA({k})"
    sparse = scipy.sparse.issparse(X)
    ours = ec.PCA(k).fit(X)
    solvers = [decomposition.PCA(k, svd_solver=solver) for solver in ("auto", "arpack", "full")]
    peer = _accurate_peer(ours, X, "singular_values_", solvers)
    yield from _subspace_calls(name, ours, peer, data)
    if X.shape[1] <= _WIDEST_SQUARE:
        peer.noise_variance_ = ours.noise_variance_  # scikit-learn's differs on wide data
        for method in ("get_covariance", "get_precision"):
            yield Call(f"{name}.{method} {data.describe(X)}", *same_method(method, ours, peer))
        for method in () if sparse else ("score_samples", "score"):
            pair = same_method(method, ours, peer, data.query)
            yield Call(f"{name}.{method} {data.describe(data.query)}", *pair)

    step = log_uniform(rng, max(k, X.shape[0] // 30), X.shape[0])
    batches = [X[i : i + step] for i in range(0, X.shape[0], step)]

    def stream(model: Any, convert: Any) -> Any:
        for batch in batches:
            model.partial_fit(convert(batch))
        return model.components_

    yield Call(
        f"{name}.partial_fit in batches of {step}, {data.describe(X)}",
        lambda: stream(ec.PCA(k), lambda batch: batch),
        {"scikit-learn": lambda: stream(decomposition.IncrementalPCA(k), dense)},
        None,
    )


def linear_autoencoder_calls(rng: np.random.Generator) -> Iterator[Call]:
    data, k = _draw(rng)
    ours = ec.LinearAutoencoder(k).fit(data.training)
    solvers = [decomposition.TruncatedSVD(k, algorithm=name) for name in ("randomized", "arpack")]
    peer = _accurate_peer(ours, data.training, "eigenvalues_", solvers)
    yield from _subspace_calls(f"LinearAutoencoder({k})", ours, peer, data)


def eigh_calls(rng: np.random.Generator) -> Iterator[Call]:
    size = log_uniform(rng, 4, _WIDEST_SQUARE)
    k, dtype = log_uniform(rng, 1, size - 1), pick(rng, "float32", "float64")
    matrix = np.cov(decaying(2 * size, size), rowvar=False).astype(dtype)
    peers = {
        "NumPy": lambda: np.linalg.eigh(matrix)[0][-k:],
        "SciPy": lambda: scipy.linalg.eigh(matrix, subset_by_index=(size - k, size - 1))[0],
    }
    yield Call(f"eigh({size}, k={k}) {dtype}", lambda: ec.linalg.eigh(matrix, k)[0], peers)
