"""Fitted models in a hot loop, against ONNX Runtime, NumPy and scikit-learn; and import time."""

import statistics
import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np
from sklearn import decomposition

import eigencoder as ec
from harness import OURS, decaying, duration, installed, peak_flops, race, report, start
from inference_peers import folded_layers, with_numpy, with_onnx_runtime


def compare(case: str, model: Any, X: Any, others: dict[str, Any], options: Any) -> None:
    layers = folded_layers(model)[: len(getattr(model, "hidden_layer_sizes", [0]))]
    functions = {OURS: model.transform, "NumPy by hand": partial(with_numpy, layers), **others}
    if installed("onnxruntime") and installed("onnx"):
        functions["ONNX Runtime"] = with_onnx_runtime(layers)
    for function in functions.values():
        np.testing.assert_allclose(function(X), model.transform(X), rtol=1e-3, atol=1e-3)
    times = race({name: partial(f, X) for name, f in functions.items()}, options.repeats)
    share = 2 * len(X) * sum(layer.weights.size for layer in layers) / times[OURS] / peak_flops()
    report(case, times, {OURS: f"{share:.0%} of peak" if len(X) > 1 else ""})


def import_seconds(statement: str) -> float:
    code = f"import time, sklearn.base; t = time.time(); {statement}; print(time.time() - t)"
    return statistics.median(
        float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3)
    )


def main() -> None:
    options = start(__doc__)
    narrow, wide = decaying(2000, 30), decaying(60_000, 784)
    train = partial(ec.Autoencoder, epochs=1, backend=options.backend, random_state=0)
    compare("one row through 30-16-8", train((16, 8)).fit(narrow), narrow[:1], {}, options)
    peer = {"scikit-learn": decomposition.PCA(8).fit(narrow).transform}
    pca = ec.PCA(8, backend=options.backend).fit(narrow)
    compare("one row through PCA-8 of 30 columns", pca, narrow[:1], peer, options)
    compare("60,000 rows through 784-256-64", train((256, 64)).fit(wide[:2000]), wide, {}, options)
    print("\nafter import sklearn.base")
    for statement in (
        "import eigencoder",
        "from eigencoder import PCA, Autoencoder, DeepClassifier",
    ):
        print(f"  {statement:60}{duration(import_seconds(statement)):>10}")


if __name__ == "__main__":
    main()
