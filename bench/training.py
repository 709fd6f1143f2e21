"""One epoch of training: C++ against NumPy, and against every peer that is installed."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from eigencoder import Autoencoder
from eigencoder._native import INSTRUCTION_SET
from harness import OURS, decaying, installed, peak_flops, race, report, start
from training_peers import Case, with_jax, with_scikit_learn, with_torch

CASES = [
    Case("tied 784-500, masking, 60,000 rows, batch 128", 60_000, (784, 500), True, 0.3, 128),
    Case("untied 784-256-64, 60,000 rows, batch 128", 60_000, (784, 256, 64), False, 0, 128),
    Case("tied 784-500, masking, 10,000 rows, batch 20", 10_000, (784, 500), True, 0.3, 20),
    Case("untied 30-16-8, 200,000 rows, batch 32", 200_000, (30, 16, 8), False, 0, 32),
]

# The peers read these as they load.
_HELD_TO_AVX2 = {
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def model_for(case: Case, **changes: Any) -> Autoencoder:
    return Autoencoder(
        case.widths[1:],
        tied=case.tied,
        activation=case.activation,
        code_activation=case.activation,
        loss=case.loss,
        optimizer=case.optimizer,
        noise=case.noise if case.noise_level else None,
        noise_level=case.noise_level,
        epochs=1,
        batch_size=case.batch,
        learning_rate=case.rate,
        schedule="constant",
        scale=None,
        init="random",
        random_state=0,
        verbose=False,
    ).set_params(**changes)


def contenders_for(case: Case, X: Any, backend: str) -> dict[str, Callable[[], float]]:
    def ours(**changes: Any) -> Callable[[], float]:
        return lambda: model_for(case, **changes).fit(X).loss_curve_[-1]

    has_bfloat16 = INSTRUCTION_SET == "avx512_bf16"
    contenders = {OURS: ours(backend=backend)}
    if backend == "cpp":
        contenders["eigencoder, one thread"] = ours(n_threads=1)
        if has_bfloat16:
            contenders["eigencoder, float32"] = ours(precision="float32")
    contenders["NumPy backend"] = ours(backend="numpy")
    untrained = model_for(case, epochs=0).fit(X[:100])
    weights = untrained.coefs_, untrained.intercepts_
    if installed("jax"):
        contenders["JAX, jit + scan"] = with_jax(case, X, *weights)
        if has_bfloat16:
            contenders["JAX, bfloat16"] = with_jax(case._replace(bfloat16=True), X, *weights)
    if installed("torch"):
        for mode in ("eager", "compiled"):
            contenders[f"PyTorch, {mode}"] = with_torch(case, X, *weights, mode)
        if has_bfloat16:
            contenders["PyTorch, bfloat16"] = with_torch(case, X, *weights, "autocast")
    if not case.tied:
        contenders["scikit-learn"] = with_scikit_learn(case, X)
    return contenders


def main() -> None:
    options = start(__doc__)
    if INSTRUCTION_SET == "avx2":
        os.environ.update(_HELD_TO_AVX2)
    for case in CASES:
        if options.only not in case.name:
            continue
        X = decaying(case.rows, case.widths[0]) * np.float32(0.1)
        contenders = contenders_for(case, X, options.backend)
        # The first run also compiles.
        losses = {name: run() for name, run in contenders.items()}
        for name, loss in losses.items():
            if name != "scikit-learn" and abs(loss / losses[OURS] - 1) > 0.05:
                raise SystemExit(f"{name} reached a loss of {loss}, against our {losses[OURS]}.")
        times = race(contenders, options.repeats)
        notes = {name: f"loss {loss:.4g}" for name, loss in losses.items()}
        peak = peak_flops()  # a shared host's clock drifts
        for name in {OURS, "eigencoder, float32"} & times.keys():
            share = case.flops / times[name] / peak
            notes[name] += f", {share:.0%} of the CPU's {peak / 1e9:.0f} GFLOP/s in float32"
        report(case.name, times, notes)


if __name__ == "__main__":
    main()
