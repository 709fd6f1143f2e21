"""Several processes: a grid search under joblib, and PCA and training on a local Dask cluster."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import eigencoder as ec
from harness import OURS, decaying, images, installed, race, report, start


def time_grid_search(options: Any) -> None:
    pipeline = make_pipeline(
        ec.PCA(), ec.DeepClassifier(epochs=30, pretrain_epochs=5, random_state=0)
    )
    X, y = load_digits(return_X_y=True)
    searches = {
        name: partial(
            GridSearchCV(pipeline, {"pca__n_components": [16, 32]}, cv=4, n_jobs=jobs).fit, X, y
        )
        for name, jobs in ((OURS, 2), ("n_jobs=1", 1))
    }
    assert len({search().best_score_ for search in searches.values()}) == 1
    report("GridSearchCV, n_jobs=2", race(searches, 3), {})


def time_pca(options: Any) -> None:
    chunks = np.zeros(20)
    X = (
        da.from_array(chunks, 1)
        .map_blocks(
            lambda _, block_id=None: (
                decaying(100_000, 256, seed=0) + np.float32(0.01 * block_id[0])
            ),
            chunks=((100_000,) * 20, (256,)),
            new_axis=1,
            dtype=np.float32,
        )
        .persist()
    )
    wait(X)
    contenders = {OURS: lambda: ec.PCA(32).fit(X).explained_variance_}
    if installed("dask_ml"):
        from dask_ml.decomposition import PCA

        contenders["dask-ml"] = lambda: PCA(32).fit(X).explained_variance_
    variances = {name: run() for name, run in contenders.items()}
    notes = {
        n: f"differs by {np.abs(v / variances[OURS] - 1).max():.0e}" for n, v in variances.items()
    }
    report("Dask PCA, 2,000,000 x 256, k=32", race(contenders, 3), notes)


def compare_training(options: Any) -> None:
    """Two workers take twice the epochs of one process, and so as many steps each."""
    X, y, X_test, y_test = images("mnist", options.data)
    order = np.argsort(y, kind="stable")
    print("\nMNIST at equal steps per worker, chunks sorted by class")
    for name, rows, times in (
        ("one process", X[order], 1),
        ("two workers", da.from_array(X[order], (6000, -1)), 2),
    ):
        classifier = ec.DeepClassifier(
            (256,), pretrain_epochs=times, epochs=5 * times, random_state=0
        )
        accuracy = classifier.fit(rows, y[order]).score(X_test, y_test)
        autoencoder = ec.Autoencoder((128, 32), epochs=4 * times, random_state=0).fit(rows)
        print(
            f"  {name}: accuracy {accuracy:.2%}, autoencoder loss {-autoencoder.score(X_test):.3f}"
        )


def main() -> None:
    options = start(__doc__)
    time_grid_search(options)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 40}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
        compare_training(options)
        time_pca(options)


if __name__ == "__main__":
    main()
