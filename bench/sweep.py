"""Public calls on shapes, types and layouts drawn from a seed. Prints the worst ratios first."""

import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import decomposition
from sklearn.neural_network import MLPClassifier, MLPRegressor

import eigencoder as ec
from harness import OURS, decaying, duration, installed, race, start
from training import contenders_for
from training_peers import Case

Contenders = dict[str, Callable[[], Any]]
LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "DataFrame": pd.DataFrame,
    "sparse": lambda X: scipy.sparse.csr_array(
        X * (np.random.default_rng(0).random(X.shape) < 0.03)
    ),
}
MOST_ENTRIES, MOST_WORK = 2e7, 4e9


def log_uniform(rng: np.random.Generator, low: float, high: float) -> int:
    return int(np.exp(rng.uniform(np.log(low), np.log(max(low, high) + 1))))


def draw_data(
    rng: np.random.Generator, fewest_rows: int, most_rows: Callable[[int], float]
) -> tuple[Any, str]:
    cols = log_uniform(rng, 4, 20_000)
    rows = log_uniform(rng, fewest_rows, min(1e6, MOST_ENTRIES / cols, most_rows(cols)))
    dtype, layout = rng.choice(["float32", "float64", "uint8"]), rng.choice(list(LAYOUTS))
    X = LAYOUTS[layout](decaying(max(rows, 30), cols, dtype)[:rows])
    return X, f"{rows} x {cols} {dtype} {layout}"


def pca_cases(rng: np.random.Generator) -> Iterator[tuple[str, Contenders]]:
    X, shape = draw_data(rng, 10, lambda cols: max(MOST_WORK / cols**2, (MOST_WORK / cols) ** 0.5))
    k = log_uniform(rng, 1, min(X.shape) // 2)
    ours, peer = ec.PCA(k).fit(X), decomposition.PCA(k).fit(X)
    tolerance = 1e-4 if ours.components_.dtype == np.float32 else 1e-8
    if not np.allclose(peer.explained_variance_, ours.explained_variance_, tolerance, 0):
        peer = decomposition.PCA(k, svd_solver="arpack").fit(X)  # its fastest accurate solver
    np.testing.assert_allclose(peer.explained_variance_, ours.explained_variance_, 1e-3)
    codes = peer.transform(X)
    for method, data in (("fit", X), ("transform", X), ("inverse_transform", codes)):
        pair = {
            OURS: partial(getattr(ours, method), data),
            "scikit-learn": partial(getattr(peer, method), data),
        }
        yield f"PCA({k}).{method} {shape}", pair
    if not scipy.sparse.issparse(X):
        yield (
            f"PCA({k}).reconstruction_error {shape}",
            {
                OURS: partial(ours.reconstruction_error, X),
                "scikit-learn": lambda: (
                    (peer.inverse_transform(peer.transform(X)) - np.asarray(X)) ** 2
                ).sum(axis=1),
            },
        )


def supervised_cases(rng: np.random.Generator) -> Iterator[tuple[str, Contenders]]:
    sizes = tuple(log_uniform(rng, 3, 400) for _ in range(rng.integers(1, 3)))
    X, shape = draw_data(rng, 3, lambda cols: MOST_WORK / 4 / (cols + 400) / max(sizes))
    rows = X.shape[0]
    y, batch = np.arange(rows) % 3, log_uniform(rng, max(1, rows // 500), rows)
    activation, optimizer = (
        rng.choice(["relu", "tanh", "sigmoid", "identity"]),
        rng.choice(["adam", "sgd"]),
    )
    kinds = (
        (ec.DeepClassifier, MLPClassifier, "predict_proba"),
        (ec.DeepRegressor, MLPRegressor, "predict"),
    )
    cls, peer_cls, method = kinds[rng.integers(2)]
    ours = cls(
        sizes,
        activation=str(activation),
        optimizer=str(optimizer),
        batch_size=batch,
        epochs=2,
        pretrain_epochs=0,
        dropout=0,
        input_dropout=0,
        weight_decay=0,
        learning_rate=1e-9,
    )
    peer = peer_cls(
        hidden_layer_sizes=sizes,
        activation=str(activation).replace("sigmoid", "logistic"),
        solver=str(optimizer),
        batch_size=batch,
        max_iter=2,
        alpha=0,
        learning_rate_init=1e-12,
    )
    name = f"{cls.__name__}{sizes} {activation}"
    for label, call, arguments in (
        (f"fit, {optimizer}, batch {batch},", "fit", (X, y)),
        (method, method, (X,)),
    ):
        pair = {
            OURS: partial(getattr(ours, call), *arguments),
            "scikit-learn": partial(getattr(peer, call), *arguments),
        }
        yield f"{name} {label} {shape}", pair


def autoencoder_cases(rng: np.random.Generator) -> Iterator[tuple[str, Contenders]]:
    widths = log_uniform(rng, 4, 5000), log_uniform(rng, 4, 600), log_uniform(rng, 2, 100)
    rows = log_uniform(rng, 500, min(2e5, MOST_WORK / 6 / (widths[0] + widths[2]) / widths[1]))
    batch = log_uniform(rng, max(1, rows // 1000), rows)
    case = Case(
        "", rows // batch * batch, widths, bool(rng.integers(2)), rng.choice([0, 0.3]), batch
    )
    X = decaying(case.rows, widths[0]) * np.float32(0.1)
    contenders = contenders_for(case, X, "cpp")
    kept = OURS, "JAX, jit + scan" if installed("jax") else "NumPy backend"
    yield f"Autoencoder.fit {case[1:]}", {name: contenders[name] for name in kept}


def extend(parser: Any) -> None:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=6, help="of each kind of model")
    parser.add_argument("--busy", action="store_true", help="keep one core busy meanwhile")


def sweep(options: Any) -> list[tuple[float, str]]:
    rng, results = np.random.default_rng(options.seed), []
    for cases in [pca_cases, supervised_cases, autoencoder_cases] * options.draws:
        for name, contenders in cases(rng):
            for warm_up in contenders.values():
                warm_up()
            times = race(contenders, options.repeats)
            ours, peer = times.pop(OURS), min(times, key=times.__getitem__)
            results.append((times[peer] / ours, f"{duration(ours):>9}  {name}  ({peer})"))
    return sorted(results)


def main() -> None:
    options = start(__doc__, extend)
    warnings.simplefilter("ignore")  # the peers' convergence warnings
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if options.busy else None
    try:
        results = sweep(options)
    finally:
        if rival:
            rival.kill()
    for ratio, line in results:
        print(f"{ratio:7.2f}x {line}")
    ratios = np.array([ratio for ratio, _ in results])
    mean = np.exp(np.log(ratios).mean())
    print(f"geometric mean {mean:.2f}x; {(ratios < 1).sum()} of {len(ratios)} below 1x")


if __name__ == "__main__":
    main()
