"""The rows of training.py and inference.py, and some short calls, against another build.

That is a folder made by ``pip install --no-deps --target FOLDER``. The builds take turns in fresh
processes, since a process's memory layout alone moves a time by a few percent.
"""

import itertools
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import eigencoder as ec
from eigencoder._native import INSTRUCTION_SET
from harness import decaying, duration, race, start
from training import CASES, model_for
from training_peers import Case

Call = Callable[[], Any]
_TURNS = 3  # in each pair of processes
_TRAINING_ROWS = {
    "": {},
    ", one thread": {"n_threads": 1},
    ", bfloat16": {"precision": "bfloat16"},
    ", NumPy backend": {"backend": "numpy"},
}
_QUICK = {"epochs": 1, "random_state": 0}


def epoch(case: Case, changes: dict[str, Any]) -> Call:
    X = decaying(case.rows, case.widths[0]) * np.float32(0.1)
    return lambda: model_for(case, **changes).fit(X).loss_curve_[-1]


def use(model: Any, method: str, rows: int, cols: int) -> Call:
    X = decaying(max(rows, 2000), cols)
    return partial(getattr(model.fit(X[:2000], X[:2000, 0] > 0), method), X[:rows])


def short_fit(X: Callable[[], Any], sizes: tuple[int, ...]) -> Call:
    return partial(ec.Autoencoder(sizes, **_QUICK).fit, X())


def stream(model: Any, cols: int) -> Call:
    batches = itertools.cycle(np.split(decaying(6400, cols), 200))
    return lambda: model.partial_fit(X := next(batches), X[:, 0])


narrow, wide = ec.Autoencoder((16, 8), **_QUICK), ec.Autoencoder((256, 64), **_QUICK)
SET_UPS: dict[str, Callable[[], Call]] = {
    **{
        case.name + row: partial(epoch, case, changes)
        for case in CASES
        for row, changes in _TRAINING_ROWS.items()
    },
    "transform, one row through 30-16-8": partial(use, narrow, "transform", 1, 30),
    "transform, one row through PCA-8": partial(use, ec.PCA(8), "transform", 1, 30),
    "transform, 60,000 rows through 784-256-64": partial(use, wide, "transform", 60_000, 784),
    "transform, one row through 784-256-64": partial(use, wide, "transform", 1, 784),
    "transform, 20,000 rows through 30-16-8": partial(use, narrow, "transform", 20_000, 30),
    "reconstruction_error, one row": partial(use, narrow, "reconstruction_error", 1, 30),
    "reconstruction_error, 20,000 rows": partial(use, narrow, "reconstruction_error", 20_000, 30),
    "predict, one row": partial(use, ec.DeepClassifier(**_QUICK), "predict", 1, 30),
    "score_samples, one row": partial(use, ec.AnomalyDetector(), "score_samples", 1, 30),
    "score_samples, 20,000 rows": partial(use, ec.AnomalyDetector(), "score_samples", 20_000, 30),
    "short fit, 20,000 x 30": partial(short_fit, partial(decaying, 20_000, 30), (16, 8)),
    "short fit, sparse 2,000 x 5,000": partial(
        short_fit, partial(scipy.sparse.random, 2000, 5000, format="csr", random_state=0), (64,)
    ),
    "partial_fit, 32 rows, regressor": partial(stream, ec.DeepRegressor(), 30),
    "partial_fit, 32 rows through 784-256-64": partial(stream, wide, 784),
}


def serve(name: str) -> None:
    """Prints the first result, for agreement, and then a time for each line of input."""
    call = SET_UPS[name]()
    first = call()
    print(first if isinstance(first, float) else 1.0, flush=True)
    for _ in sys.stdin:
        print(race({name: call}, 1)[name], flush=True)


def take_turns(name: str, folders: list[Path]) -> list[list[float]]:
    processes, results = [], []
    for folder in folders:
        process = subprocess.Popen(
            [sys.executable, "-c", f"import {Path(__file__).stem} as bench; bench.serve({name!r})"],
            cwd=Path(__file__).parent,
            env=os.environ | {"PYTHONPATH": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        results.append(float(process.stdout.readline()))
    np.testing.assert_allclose(*results, rtol=0.01)
    times: list[list[float]] = [[] for _ in folders]
    for _ in range(_TURNS):
        for process, own in zip(processes, times, strict=True):
            print(file=process.stdin, flush=True)
            own.append(float(process.stdout.readline()))
    for process in processes:
        process.communicate()
    return times


def main() -> None:
    options = start(__doc__, lambda parser: parser.add_argument("folder", type=Path))
    folders = [options.folder.resolve(), Path(ec.__file__).parents[1]]
    print(f"\n{'':64}{'other':>10}{'this':>10}")
    for name in SET_UPS:
        native = "bfloat16" not in name or INSTRUCTION_SET == "avx512_bf16"
        if options.only in name and native:
            rounds = [take_turns(name, folders) for _ in range(options.repeats)]
            other, ours = (
                statistics.median(itertools.chain(*side)) for side in zip(*rounds, strict=True)
            )
            print(
                f"{name:64}{duration(other):>10}{duration(ours):>10}{ours / other:8.2f}", flush=True
            )


if __name__ == "__main__":
    main()
