"""Training and PCA on a GPU, against PyTorch. The data is on the GPU before the clock starts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
import torch

import eigencoder as ec
from harness import OURS, decaying, race, report, start
from linear import compare
from training import CASES, model_for
from training_peers import Case, forward

EPOCHS = 10
NETWORKS = [
    *CASES,
    Case("untied 2,048-1,024-256, batch 512", 51_200, (2048, 1024, 256), False, 0, 512),
    Case("tied 784-500, masking, batch 4,096", 245_760, (784, 500), True, 0.3, 4096),
]
TABLES = [
    (60_000, 784, "float32", 50),
    (60_000, 784, "float64", 50),
    (60_000, 784, "uint8", 50),
    (60_000, 784, "float32", 784),
    (2_000_000, 32, "float32", 8),
    (200_000, 384, "float32", 64),
    (500_000, 1023, "float32", 10),
    (10_000, 4096, "float32", 50),
    (400, 20_000, "float32", 20),
]


def with_cuda_graph(case: Case, X: Any, start: Any, narrow: bool) -> Callable[[], float]:
    """One compiled function gathers the rows, differentiates and takes Adam's step.

    A graph holds many steps, and is captured before the clock starts.
    """
    data, layers = torch.as_tensor(X, device="cuda"), len(start.coefs_)
    initial = [torch.tensor(a, device="cuda") for a in (*start.coefs_, *start.intercepts_)]
    values, means, squares = ([torch.zeros_like(a) for a in initial] for _ in range(3))
    count, total = torch.zeros((), device="cuda"), torch.zeros((), device="cuda")

    def loss(values: Any, noisy: Any, x: Any) -> Any:
        with torch.autocast("cuda", torch.bfloat16, enabled=narrow):
            output = forward(case, values[:layers], values[layers:], noisy, torch.tanh)
        return ((output - x) ** 2).sum() / len(x)

    torch.compiler.reset()

    @torch.compile(dynamic=False, fullgraph=True, options={"combo_kernels": True})
    def step(rows: Any) -> None:
        x = data[rows]
        noisy = x * (torch.rand_like(x) >= case.noise_level) if case.noise_level else x
        gradients, value = torch.func.grad_and_value(loss)(values, noisy, x)
        total.add_(value)
        count.add_(1)
        rate = case.rate * torch.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        for w, g, m, v in zip(values, gradients, means, squares, strict=True):
            m.copy_(0.9 * m + 0.1 * g)
            v.copy_(0.999 * v + 0.001 * g * g)
            w.sub_(rate * m / (v.sqrt() + 1e-8))

    steps = len(X) // case.batch
    per_graph = max(n for n in range(1, 41) if steps % n == 0)
    batches = torch.zeros((per_graph, case.batch), dtype=torch.int64, device="cuda")
    step(batches[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for rows in batches:
            step(rows)

    def run(_kept_for_the_graph: Any = step) -> float:
        for value, first in zip(values, initial, strict=True):
            value.copy_(first)
        for state in (*means, *squares, count):
            state.zero_()
        for _ in range(EPOCHS):
            total.zero_()
            order = torch.randperm(len(X), device="cuda")[: steps * case.batch]
            for part in order.view(-1, *batches.shape):
                batches.copy_(part)
                graph.replay()
        return float(total) / steps

    return run


def time_training(case: Case, repeats: int) -> None:
    host = decaying(case.rows, case.widths[0]) * np.float32(0.1)
    X, untrained = cupy.asarray(host), model_for(case, epochs=0).fit(host[:100])

    def ours(**changes: Any) -> float:
        return model_for(case, epochs=EPOCHS, **changes).fit(X).loss_curve_[-1]

    torch.set_float32_matmul_precision("high")
    contenders = {
        OURS: ours,
        "eigencoder, float32": partial(ours, precision="float32"),
        "PyTorch, TF32": with_cuda_graph(case, X, untrained, False),
        "PyTorch, bfloat16": with_cuda_graph(case, X, untrained, True),
    }
    losses = {name: run() for name, run in contenders.items()}
    if max(losses.values()) > 1.05 * min(losses.values()):
        raise SystemExit(f"The losses differ: {losses}")
    times, steps = race(contenders, repeats), EPOCHS * case.rows / case.batch
    notes = {
        name: f"loss {loss:.4g}, {times[name] / steps * 1e6:.1f} µs a step"
        for name, loss in losses.items()
    }
    report(f"train {case.name}", times, notes)


def by_hand(X: Any, k: int, dtype: Any) -> Any:
    centred = X.to(dtype)
    centred = centred - centred.mean(dim=0)
    wide = len(X) < X.shape[1]
    values, vectors = torch.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    if wide:
        vectors = vectors[:, -k:].T @ centred
    return values.flip(0)[:k].cpu().numpy() / (len(X) - 1)


def low_rank(X: Any, k: int) -> Any:
    floats = X if X.is_floating_point() else X.float()
    sigma = torch.pca_lowrank(floats, min(k + 10, *X.shape), niter=4)[1]
    return (sigma[:k] ** 2 / (len(X) - 1)).cpu().numpy()


def time_pca(name: str, X: Any, k: int, repeats: int) -> None:
    torch.set_float32_matmul_precision("highest")
    data = torch.as_tensor(X, device="cuda")
    contenders = {
        OURS: lambda: ec.PCA(k).fit(X).explained_variance_,
        "PyTorch eigh, float32": partial(by_hand, data, k, torch.float32),
        "PyTorch eigh, float64": partial(by_hand, data, k, torch.float64),
        "torch.pca_lowrank": partial(low_rank, data, k),
    }
    compare(name, contenders, by_hand(data, k, torch.float64), repeats, lambda _: "")


def main() -> None:
    options = start(__doc__)
    for case in NETWORKS:
        if options.only in f"train {case.name}":
            time_training(case, options.repeats)
    for rows, cols, dtype, k in TABLES:
        if options.only in (name := f"PCA {rows:,} x {cols:,} {dtype}, k={k}"):
            time_pca(name, cupy.asarray(decaying(rows, cols, dtype)), k, options.repeats)


if __name__ == "__main__":
    main()
