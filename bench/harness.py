"""Timing, data and reporting shared by the benchmarks."""

import argparse
import gzip
import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import eigencoder
from eigencoder._native import core

OURS = "eigencoder"
# Long enough for the threads of OpenBLAS, OpenMP and XLA to stop spinning.
_SETTLE_SECONDS = 0.15


def start(description: str, extend: Callable[[argparse.ArgumentParser], Any] | None = None) -> Any:
    """Parses the common options and prints the set-up."""
    # These variables hold OpenBLAS to an older kernel, and it reads them as it loads.
    if os.environ.pop("OPENBLAS_CORETYPE", None) is not None:
        os.environ.pop("OPENBLAS_L2_SIZE", None)
        os.execv(sys.executable, sys.orig_argv)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--backend", default="cpp", choices=("cpp", "numpy", "cupy"))
    parser.add_argument("--data", type=Path, help="a folder of data sets, in place of downloads")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    if extend:
        extend(parser)
    options = parser.parse_args()
    eigencoder.show_config()
    return options


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def peak_flops() -> float:
    # Not at the top, so that against_release.py can load this file beside any release.
    from eigencoder._native.machine import default_threads

    return max(core.peak_flops(default_threads()) for _ in range(5))


def _seconds(run: Callable[[], Any], calls: int) -> float:
    begin = time.perf_counter()
    for _ in range(calls):
        run()
    if "cupy" in sys.modules:
        sys.modules["cupy"].cuda.Device().synchronize()
    return (time.perf_counter() - begin) / calls


def race(
    contenders: dict[str, Callable[[], Any]], repeats: int, slowest: float = 8
) -> dict[str, float]:
    """Median seconds per call, with the contenders taking turns. They must be warm already.

    One that is ``slowest`` times behind the first contender, and slow, runs only once.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    calls = dict.fromkeys(contenders, 1)
    for _ in range(repeats):
        for name, run in contenders.items():
            leader = next(iter(times.values()))
            if times[name] and times[name][0] > max(1, slowest * leader[0]):
                continue
            time.sleep(_SETTLE_SECONDS)
            if not times[name] and (first := _seconds(run, 1)) < 0.01:
                calls[name] = int(0.03 / min(first, _seconds(run, 2))) + 1
            times[name].append(
                first if not times[name] and first > 1 else _seconds(run, calls[name])
            )
    return {name: statistics.median(values) for name, values in times.items()}


def duration(seconds: float) -> str:
    value, unit = (
        (seconds, "s")
        if seconds >= 1
        else (seconds * 1e3, "ms")
        if seconds >= 1e-3
        else (seconds * 1e6, "µs")
    )
    return f"{value:.3g} {unit}" if value < 999.5 else f"{value:.0f} {unit}"


def report(case: str, times: dict[str, float], notes: dict[str, str]) -> None:
    print(f"\n{case}")
    for name, seconds in times.items():
        ratio = seconds / times[OURS]
        print(f"  {name:26}{duration(seconds):>10}{ratio:8.2f}x  {notes.get(name, '')}", flush=True)


def _idx(path: Path, header: int) -> Any:
    with gzip.open(path) as file:
        return np.frombuffer(file.read(), np.uint8, offset=header)


def images(name: str, folder: Path | None) -> tuple[Any, Any, Any, Any]:
    """X_train, y_train, X_test, y_test of "mnist", "fashion" or "usps"."""
    debian = Path("/usr/share/datasets/fashion-mnist")
    if folder and (folder / f"{name}.npz").exists():
        data = np.load(folder / f"{name}.npz")
        return data["X_train"], data["y_train"], data["X_test"], data["y_test"]
    if name == "fashion" and debian.exists():
        X, X_test = (_idx(debian / f"{p}-images-idx3-ubyte.gz", 16) for p in ("train", "t10k"))
        y, y_test = (_idx(debian / f"{p}-labels-idx1-ubyte.gz", 8) for p in ("train", "t10k"))
        return X.reshape(-1, 784), y, X_test.reshape(-1, 784), y_test
    from sklearn.datasets import fetch_openml

    title, version, rows = {
        "mnist": ("mnist_784", 1, 60_000),
        "fashion": ("Fashion-MNIST", 1, 60_000),
        "usps": ("USPS", 2, 7291),
    }[name]
    X, y = fetch_openml(title, version=version, return_X_y=True, as_frame=False)
    X, y = X.astype(np.float32 if name == "usps" else np.uint8), y.astype(int)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def decaying(rows: int, cols: int, dtype: Any = np.float32, seed: int = 0) -> Any:
    """Correlated columns whose variances fall off as a power law, above a floor of noise."""
    rng = np.random.default_rng(seed)
    rank = min(rows, cols, 200)
    mixing = (
        rng.standard_normal((rank, cols), np.float32)
        / np.arange(1, rank + 1, dtype=np.float32)[:, None] ** 0.5
    )
    X = rng.standard_normal((rows, cols), np.float32)
    X *= 0.3
    X += rng.standard_normal((rows, rank), np.float32) @ mixing
    if np.dtype(dtype) == np.uint8:
        return (X * 16 + 128).clip(0, 255).astype(np.uint8)
    return X.astype(dtype, copy=False)
