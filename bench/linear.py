"""PCA and eigh against scikit-learn, NumPy, SciPy and every other peer that is installed."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from sklearn import decomposition
from sklearn.datasets import load_iris

import eigencoder as ec
from harness import OURS, decaying, images, installed, peak_flops, race, report, start

Contenders = dict[str, Callable[[], Any]]


def by_hand(X: Any, k: int) -> Any:
    X = X.astype(np.float32) if X.dtype == np.uint8 else X
    centred = X - X.mean(axis=0)
    wide = len(X) < X.shape[1]
    values, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    if wide:
        vectors = vectors[:, -k:].T @ centred
    return values[::-1][:k] / (len(X) - 1)


def with_faiss(X: Any, k: int) -> Any:
    import faiss

    model = faiss.PCAMatrix(X.shape[1], k)
    model.max_points_per_d = len(X)
    model.train(np.ascontiguousarray(X, np.float32))
    values = faiss.vector_to_array(model.eigenvalues)[:k]
    return values / (len(X) - 1)


def with_torch(X: Any, k: int) -> Any:
    import torch

    data = torch.from_numpy(X)
    floats = data if data.is_floating_point() else data.float()
    sigma = torch.pca_lowrank(floats, min(k + 10, *X.shape), niter=4)[1]
    return (sigma[:k] ** 2 / (len(X) - 1)).numpy()


def fit_contenders(X: Any, k: float | None, backend: str) -> Contenders:
    def variances(cls: Any, data: Any = X, **options: Any) -> Callable[[], Any]:
        return lambda: cls(k, **options).fit(data).explained_variance_

    sparse = scipy.sparse.issparse(X)
    contenders = {
        OURS: variances(ec.PCA, backend=backend),
        "scikit-learn": variances(decomposition.PCA),
    }
    if k is None and X.dtype == np.float32:
        contenders["scikit-learn, float64"] = variances(decomposition.PCA, X.astype(np.float64))
    if sparse or not isinstance(k, int):
        return contenders
    contenders["NumPy by hand"] = partial(by_hand, X, k)
    if installed("sklearnex"):
        from sklearnex.decomposition import PCA

        contenders["Intel extension"] = variances(PCA)
    if installed("faiss") and min(X.shape) < 2000:
        contenders["faiss"] = partial(with_faiss, X, k)
    if installed("torch"):
        contenders["torch.pca_lowrank"] = partial(with_torch, X, k)
    return contenders


def true_variances(X: Any, k: float | None) -> Any:
    """Without those that are zero up to rounding."""
    X = (X.toarray() if scipy.sparse.issparse(X) else X).astype(np.float64)
    values = by_hand(X, min(X.shape))
    if isinstance(k, float):
        k = int(np.searchsorted(np.cumsum(values) / values.sum(), k)) + 1
    return values[values > 1e-11 * values[0]][:k]


def compare(
    case: str, contenders: Contenders, truth: Any, repeats: int, note: Callable[[float], str]
) -> None:
    errors = {
        name: np.abs(run()[: len(truth)] / truth - 1).max() for name, run in contenders.items()
    }
    if errors[OURS] > 1e-4:
        raise SystemExit(f"{case}: our relative error is {errors[OURS]}.")
    times = race(contenders, repeats)
    notes = {name: f"error {error:.0e}" for name, error in errors.items()}
    notes[OURS] += note(times[OURS])
    report(case, times, notes)


def word_counts() -> Any:
    rng = np.random.default_rng(0)
    rows, cols = (
        rng.integers(0, 20_000, 1_500_000),
        (rng.random(1_500_000) ** 3 * 30_000).astype(int),
    )
    cols = (cols + rows % 20 * 40 * (cols % 3 == 0)) % 30_000
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, cols)))


def pictures(name: str, folder: Path | None, dtype: str) -> Any:
    X = images(name, folder)[0]
    return X if dtype == "uint8" else X / np.dtype(dtype).type(255)


def shapes(folder: Path | None) -> Iterator[tuple[str, Callable[[], Any], float | None]]:
    requests = {"k=50": 50, "95% of the variance": 0.95, "all components": None}
    for name, title in (("mnist", "MNIST"), ("fashion", "Fashion")):
        for dtype in ("float32", "float64"):
            for request, k in requests.items():
                yield f"{title} {dtype}, {request}", partial(pictures, name, folder, dtype), k
        yield f"{title} uint8, k=50", partial(pictures, name, folder, "uint8"), 50
    yield "2,000,000 x 32, k=8", partial(decaying, 2_000_000, 32), 8
    yield "200,000 x 384, k=64", partial(decaying, 200_000, 384), 64
    yield "400 x 20,000, k=20", partial(decaying, 400, 20_000), 20
    yield "10,000 x 4,096, k=50", partial(decaying, 10_000, 4096), 50
    yield "20,000 x 300, all components", partial(decaying, 20_000, 300, np.float64), 300
    yield "150 x 4, k=2", lambda: load_iris().data, 2
    yield "sparse 2,000 x 30,000, k=20", lambda: word_counts()[:2000], 20


def time_fits(options: Any) -> None:
    peak = peak_flops()
    print(f"measured peak:   {peak / 1e9:.0f} GFLOP/s (float32, CPU)")
    for name, make, k in shapes(options.data):
        if options.only not in f"fit {name}":
            continue
        X = make()
        short, long = sorted(X.shape)
        floor = long * short * short / peak * (2 if X.dtype == np.float64 else 1)
        # With zeros to skip, a fit can pass the peak.
        on_tile = 100 < short < 2000 and bool(np.all(X[:100]))

        def share(seconds: float, floor: float = floor, on_tile: bool = on_tile) -> str:
            return f", {floor / seconds:.0%} of peak" if on_tile else ""

        compare(
            f"fit {name}",
            fit_contenders(X, k, options.backend),
            true_variances(X, k),
            options.repeats,
            share,
        )
        if isinstance(k, int) and short > 10 and k < short:
            models = ec.PCA(k, backend=options.backend).fit(X), decomposition.PCA(k).fit(X)
            contenders = {
                n: partial(m.transform, X)
                for n, m in zip((OURS, "scikit-learn"), models, strict=True)
            }
            report(f"transform {name}", race(contenders, options.repeats), {})


def time_streaming(options: Any) -> None:
    X = pictures("mnist", options.data, "float64")

    def stream(model: Any) -> Any:
        for batch in np.split(X, 30):
            model.partial_fit(batch)
        return model.explained_variance_

    contenders = {
        OURS: lambda: stream(ec.PCA(50, backend=options.backend)),
        "IncrementalPCA": lambda: stream(decomposition.IncrementalPCA(50)),
    }
    compare(
        "partial_fit MNIST in batches of 2,000", contenders, true_variances(X, 50), 3, lambda _: ""
    )


def time_growth(options: Any) -> None:
    """Linux only: it resets the process's record of its peak memory."""

    def peak_megabytes() -> float:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3

    block = decaying(200_000, 384)
    print("\ngrowth with the rows, 384 columns, k=64")
    for X in (block, np.tile(block, (10, 1))):
        fit = partial(ec.PCA(64, backend=options.backend).fit, X)
        Path("/proc/self/clear_refs").write_text("5")
        before = peak_megabytes()
        nanoseconds = race({OURS: fit}, 3)[OURS] * 1e9 / len(X)
        extra = peak_megabytes() - before
        print(f"  {len(X):>10,} rows  {nanoseconds:.0f} ns a row  {extra:.1f} MB extra")


def time_eigh(options: Any) -> None:
    for size in (784, 3000):
        noise, data = (
            np.random.default_rng(0).normal(size=(size, size)),
            decaying(2 * size, size, np.float64),
        )
        matrices = {"covariance": data.T @ data, "flat random": noise + noise.T}
        for kind, A in matrices.items():
            subset = size - 50, size - 1
            contenders = {
                OURS: lambda A=A: ec.linalg.eigh(A, 50, backend=options.backend)[0],
                "SciPy, subset": lambda A=A, subset=subset: scipy.linalg.eigh(
                    A, subset_by_index=subset
                )[0],
            }
            compare(
                f"eigh {size}, {kind}, k=50",
                contenders,
                contenders["SciPy, subset"](),
                3,
                lambda _: "",
            )
        contenders = {
            OURS: lambda A=A: ec.linalg.eigh(A, backend=options.backend)[0],
            "NumPy": lambda A=A: np.linalg.eigh(A)[0],
        }
        compare(f"eigh {size}, all", contenders, np.linalg.eigvalsh(A), 3, lambda _: "")


def main() -> None:
    options = start(__doc__)
    time_fits(options)
    if options.only in "partial_fit":
        time_streaming(options)
    if options.only in "growth" and sys.platform == "linux":
        time_growth(options)
    if options.only in "eigh":
        time_eigh(options)


if __name__ == "__main__":
    main()
