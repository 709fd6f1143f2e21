"""Fitted models in a hot loop, against ONNX Runtime, NumPy and scikit-learn; and import time."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import decomposition

import eigencoder as ec
from harness import OURS, decaying, duration, installed, peak_flops, race, report, start

Layers = list[tuple[Any, Any]]


def folded_layers(model: Any) -> Layers:
    """The encoder with its scaling folded into the first layer, which is the peers' best form."""
    if isinstance(model, ec.PCA):
        return [(model.components_.T.copy(), -model.components_ @ model.mean_)]
    depth = len(model.hidden_layer_sizes)
    (first, bias), *rest = zip(model.coefs_[:depth], model.intercepts_[:depth], strict=True)
    shift, factor = model._space_.scaling
    return [
        (np.float32(first * factor[:, None]), np.float32(bias - (shift * factor) @ first)),
        *rest,
    ]


def with_numpy(layers: Layers, X: Any) -> Any:
    for i, (weights, bias) in enumerate(layers, 1):
        X = X @ weights
        X += bias
        if i < len(layers):
            np.maximum(X, 0, out=X)
    return X


def with_onnx_runtime(layers: Layers) -> Callable[[Any], Any]:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, constants, value = [], [], "X"
    for i, (weights, bias) in enumerate(layers, 1):
        constants += [
            numpy_helper.from_array(weights, f"w{i}"),
            numpy_helper.from_array(bias, f"b{i}"),
        ]
        nodes.append(helper.make_node("Gemm", [value, f"w{i}", f"b{i}"], [value := f"z{i}"]))
        if i < len(layers):
            nodes.append(helper.make_node("Relu", [value], [value := f"h{i}"]))
    ends = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, None)] for n in ("X", value))
    graph = helper.make_graph(nodes, "peer", *ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [value]
    return lambda X: session.run(names, {"X": X})[0]


def compare(case: str, model: Any, X: Any, others: dict[str, Any], options: Any) -> None:
    layers = folded_layers(model)
    functions = {OURS: model.transform, "NumPy by hand": partial(with_numpy, layers), **others}
    if installed("onnxruntime") and installed("onnx"):
        functions["ONNX Runtime"] = with_onnx_runtime(layers)
    for function in functions.values():
        np.testing.assert_allclose(function(X), model.transform(X), rtol=1e-3, atol=1e-3)
    times = race({name: partial(f, X) for name, f in functions.items()}, options.repeats)
    share = 2 * len(X) * sum(w.size for w, _ in layers) / times[OURS] / peak_flops()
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
