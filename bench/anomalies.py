"""The anomaly detector's accuracy and speed, against forests, neighbours and Mahalanobis distance.

It reads ADBench's tables from adbench/*.npz (X, y) under --data.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import StandardScaler

import eigencoder as ec
from harness import OURS, decaying, images, race, report, start
from mixed_data import Task
from quality import wine_quality

SEEDS, MOST_ROWS = (0, 1, 2), 12_000
SHAPES = [
    (1000, 10),
    (1000, 100),
    (3000, 30),
    (10_000, 3),
    (10_000, 30),
    (100_000, 100),
    (1_000_000, 10),
    (1_000_000, 30),
    (20_000, 500),
    (1000, 5000),
    (10_000, 5000),
]
Tables = Iterator[tuple[str, Any, Any]]


def ours(train: Any, test: Any, seed: int, **options: Any) -> Any:
    return -ec.AnomalyDetector(random_state=seed, **options).fit(train).score_samples(test)


def forest(train: Any, test: Any, seed: int, jobs: int | None = None) -> Any:
    from joblib import parallel_config

    with parallel_config("threading", n_jobs=jobs):
        return -IsolationForest(random_state=seed).fit(train).score_samples(test)


def standardised(train: Any, test: Any) -> tuple[Any, Any]:
    scaler = StandardScaler().fit(train)
    return scaler.transform(train), scaler.transform(test)


def neighbours(train: Any, test: Any, seed: int, algorithm: str = "brute") -> Any:
    train, test = standardised(train, test)
    search = NearestNeighbors(n_neighbors=5, algorithm=algorithm, n_jobs=-1).fit(train)
    return search.kneighbors(test)[0].mean(axis=1)


def local_factor(train: Any, test: Any, seed: int) -> Any:
    train, test = standardised(train, test)
    return -LocalOutlierFactor(novelty=True, algorithm="brute").fit(train).score_samples(test)


def mahalanobis(train: Any, test: Any, seed: int) -> Any:
    train, test = standardised(train, test)
    return LedoitWolf().fit(train).mahalanobis(test)


DETECTORS: dict[str, Callable[..., Any]] = {
    "ours": ours,
    "no trim": partial(ours, trim_fraction=0),
    "forest": forest,
    "5 nearest": neighbours,
    "LOF": local_factor,
    "Mahalanobis": mahalanobis,
}


def adbench(folder: Path) -> Tables:
    for path in sorted(folder.glob("adbench/*.npz")):
        yield path.stem, np.load(path)["X"].astype(float), np.load(path)["y"].ravel() > 0


def with_outliers(sources: dict[str, tuple[Any, Any, list[Any]]]) -> Tables:
    """Some classes as the normal rows, and 5% as many of the others."""
    for name, (X, y, normal) in sources.items():
        inside = np.isin(y, normal)
        others = np.random.default_rng(0).permutation(X[~inside])[: max(10, inside.sum() // 20)]
        rows = np.vstack([X[inside], others]).astype(float)
        yield name, rows, np.arange(len(rows)) >= inside.sum()


def other_tables(folder: Path) -> Tables:
    digits, usps = datasets.load_digits(return_X_y=True), images("usps", folder)[2:]
    sources = {
        "digits 5-9": (*digits, [5, 6, 7, 8, 9]),
        "digits 1, 2": (*digits, [1, 2]),
        "iris": (*datasets.load_iris(return_X_y=True), [0, 1]),
        "breast cancer": (*datasets.load_breast_cancer(return_X_y=True), [1]),
        "USPS 0, 2, 3, 6": (*usps, [0, 2, 3, 6]),
        "MNIST 4, 7": (*images("mnist", folder)[2:], [4, 7]),
        "wine quality 5, 6": (*wine_quality(folder), [5, 6]),
    }
    return with_outliers(sources)


def fresh_tables(folder: Path) -> Tables:
    """No setting was chosen on these. The commoner half of the classes is normal."""
    sources = {}
    for package, item, target in [
        ("modeldata", "cells", "class"),
        ("modeldata", "pd_speech", "class"),
        ("modeldata", "leaf_id_flavia", "species"),
        ("modeldata", "hpc_data", "class"),
        ("modeldata", "mlc_churn", "churn"),
        ("dslabs", "olive", "area"),
        ("DAAG", "spam7", "yesno"),
    ]:
        X, y = Task(package, item, target).load()
        X, classes = X.select_dtypes("number").dropna(axis=1), y.value_counts().index.tolist()
        sources[item] = X.to_numpy(), y.to_numpy(), classes[: len(classes) // 2]
    return with_outliers(sources)


def split(X: Any, y: Any, seed: int) -> list[Any]:
    if len(X) > MOST_ROWS:
        X, _, y, _ = train_test_split(X, y, train_size=MOST_ROWS, stratify=y, random_state=seed)
    return train_test_split(X, y, test_size=0.4, stratify=y, random_state=seed)


def compare(title: str, tables: Tables) -> None:
    print(f"\n{title}: ROC-AUC with outliers in training | with none | false alarms at 5%")
    print(f"  ({', '.join(DETECTORS)})")
    results, alarms = [], []

    def line(name: str, areas: Any, rate: float) -> None:
        halves = (" ".join(f"{area:.3f}" for area in half) for half in areas)
        print(f"  {name:18}{' | '.join(halves)} | {rate:.1%}", flush=True)

    for name, X, y in tables:
        areas, rates = np.empty((len(SEEDS), 2, len(DETECTORS))), []
        for i, seed in enumerate(SEEDS):
            train, test, known, truth = split(X, y, seed)
            for j, rows in enumerate((train, train[~known])):
                areas[i, j] = [
                    roc_auc_score(truth, f(rows, test, seed)) for f in DETECTORS.values()
                ]
            model = ec.AnomalyDetector(random_state=seed).fit(train[~known])
            rates.append(np.mean(model.predict(test[~truth]) == -1))
        results.append(areas)
        alarms.append(rates)
        line(name, areas.mean(axis=0), np.mean(rates))
    for i, seed in enumerate(SEEDS):
        line(f"mean, seed {seed}", np.mean(results, axis=0)[i], np.mean(alarms, axis=0)[i])
    line("mean", np.mean(results, axis=(0, 1)), np.mean(alarms))


def time_fit_and_scores(rows: int, cols: int, repeats: int) -> None:
    """On as many fresh rows as there are training rows."""
    given = (*np.split(decaying(2 * rows, cols), 2), 0)
    contenders = {
        OURS: partial(ours, *given),
        "Isolation Forest": partial(forest, *given),
        "Isolation Forest, threads": partial(forest, *given, -1),
    }
    if rows * rows * cols < 1e12:  # beyond which it takes far longer than the forest
        contenders["5 nearest, brute force"] = partial(neighbours, *given)
    if cols <= 10 and rows <= 100_000:
        contenders["5 nearest, k-d tree"] = partial(neighbours, *given, "kd_tree")
    report(f"fit and score {rows:,} x {cols:,}", race(contenders, repeats), {})


def main() -> None:
    options = start(__doc__)
    warnings.simplefilter("ignore")  # of tables too small for the rate, and LOF's of duplicates
    for title, tables in (("ADBench", adbench), ("other", other_tables), ("fresh", fresh_tables)):
        if options.data and options.only in title:
            compare(title, tables(options.data))
    for rows, cols in SHAPES:
        if options.only in f"speed {rows:,} x {cols:,}":
            time_fit_and_scores(rows, cols, options.repeats)


if __name__ == "__main__":
    main()
