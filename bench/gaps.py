"""PCA with 40% of the cells missing, against statsmodels' fill-em.

An error is the largest of the kept variances', relative to those of the complete table.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer, load_wine
from statsmodels.multivariate.pca import PCA as Statsmodels

import eigencoder as ec
from harness import OURS, race, report, start

SHAPES = [(200, 20, 2), (800, 35, 4), (3000, 80, 6), (80, 1500, 4), (20_000, 300, 10)]
NOISES = (0, 0.1, 1)
GOAL = 0.01
TOLERANCES = (1e-2, 3e-3, 1e-3, 1e-4)


def low_rank(rows: int, cols: int, rank: int, noise: float) -> Any:
    rng = np.random.default_rng(1)
    codes = rng.standard_normal((rows, rank)) * np.geomspace(3, 1, rank)
    X = codes @ rng.standard_normal((rank, cols)) + noise * rng.standard_normal((rows, cols))
    return X + rng.normal(0, 5, cols)


def real_tables(folder: Path | None) -> Iterator[tuple[str, Any]]:
    yield "wine", load_wine().data
    yield "breast cancer", load_breast_cancer().data
    if folder:
        import pandas as pd

        decathlon = pd.read_csv(folder / "tables/decathlon.csv", sep=None, engine="python")
        yield "decathlon", decathlon.select_dtypes("number").to_numpy()[:, :10]
        yield "NCI-60", np.load(folder / "nci60.npz")["X"]


def cases(options: Any) -> Iterator[tuple[str, Callable[[], Any], int]]:
    for rows, cols, rank in SHAPES:
        for noise in NOISES:
            name = f"{rows:,} x {cols:,}, rank {rank}, noise {noise}"
            yield name, partial(low_rank, rows, cols, rank, noise), rank
    for name, X in real_tables(options.data):
        yield f"{name}, standardized, 2 components", partial(np.divide, X, X.std(axis=0)), 2


def fill_em(X: Any, k: int, **options: Any) -> Any:
    model = Statsmodels(X, k, standardize=False, normalize=False, missing="fill-em", **options)
    return model.eigenvals / (len(X) - 1)


def error(variances: Any, truth: Any) -> float:
    return float(np.abs(variances / truth - 1).max())


def seconds(run: Callable[[], Any]) -> float:
    begin = time.perf_counter()
    run()
    return time.perf_counter() - begin


def rivals(X: Any, k: int, truth: Any) -> dict[str, Callable[[], Any]]:
    """Its quickest method, as it comes and stopped as early as a look at the truth allows."""
    methods = ["svd", "nipals", *(["eig"] if X.shape[1] < 2 * len(X) else [])]
    trials = {name: partial(fill_em, X, k, method=name, max_em_iter=2) for name in methods}
    trials["svd"]()
    method = min(methods, key=lambda name: seconds(trials[name]))
    usual = partial(fill_em, X, k, method=method)
    enough = max(GOAL, 1.1 * error(usual(), truth))
    good = (tol for tol in TOLERANCES if error(usual(tol_em=tol), truth) <= enough)
    tuned = {f"statsmodels, tol {tol}": partial(usual, tol_em=tol) for tol in islice(good, 1)}
    return {f"statsmodels, {method}": usual} | tuned


def main() -> None:
    options = start(__doc__)
    for case, make, k in cases(options):
        if options.only not in case:
            continue
        complete = make()
        truth = np.linalg.svd(complete - complete.mean(axis=0), compute_uv=False)[:k] ** 2
        truth /= len(complete) - 1
        rng = np.random.default_rng(2)
        X = np.where(rng.random(complete.shape) < 0.4, np.nan, complete)
        # statsmodels refuses a row with fewer cells than components.
        X = np.where((~np.isnan(X)).sum(axis=1, keepdims=True) < k, complete, X)
        model = ec.PCA(k, missing="ignore", backend=options.backend)
        contenders = {OURS: lambda X=X, model=model: model.fit(X).explained_variance_}
        contenders |= rivals(X, k, truth)
        notes = {name: f"error {error(run(), truth):.3%}" for name, run in contenders.items()}
        report(case, race(contenders, options.repeats), notes)


if __name__ == "__main__":
    main()
