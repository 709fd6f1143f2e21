"""A fitted model's layers in NumPy and in ONNX Runtime, in the form that suits them best."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from eigencoder._backends.spec import ACTIVATIONS, LEAKY_SLOPE


class Dense(NamedTuple):
    weights: Any
    bias: Any
    activation: str


_IN_PLACE: dict[str, Callable[[Any], Any]] = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0, out=z),
    "leaky_relu": lambda z: np.maximum(z, LEAKY_SLOPE * z, out=z),
    "tanh": lambda z: np.tanh(z, out=z),
    "sigmoid": lambda z: scipy.special.expit(z, out=z),
    "softmax": lambda z: scipy.special.softmax(z, axis=1),
}


def folded_layers(model: Any) -> list[Dense]:
    """With the scaling folded into the first layer, and its inverse into a linear last one."""
    if hasattr(model, "components_"):
        network, scaling, undo = model._autoencoder(), model._scaling_, model._scaling_
    else:
        network, scaling = model._network(), model._space_.scaling
        undo = model._target_scaling() if hasattr(model, "predict") else scaling
    dtype, layers = network.coefs[0].dtype, []
    for place, layer in enumerate(network.layers):
        weights = network.weights_of(layer).astype(np.float64)
        bias = network.intercepts[layer.bias] if network.intercepts else np.zeros(weights.shape[1])
        if place == 0 and scaling.shift is not None:
            weights = weights if scaling.factor is None else weights * scaling.factor[:, None]
            bias = bias - scaling.shift @ weights
        if place == len(network.layers) - 1 and undo.shift is not None:
            factor = 1 if undo.factor is None else undo.factor
            weights, bias = weights / factor, bias / factor + undo.shift
        weights, bias = (np.ascontiguousarray(array, dtype) for array in (weights, bias))
        layers.append(Dense(weights, bias, ACTIVATIONS[layer.activation]))
    return layers


def with_numpy(layers: list[Dense], X: Any) -> Any:
    for weights, bias, activation in layers:
        X = X @ weights
        X += bias
        if activation != "identity":
            X = _IN_PLACE[activation](X)
    return X


def with_onnx_runtime(layers: list[Dense]) -> Callable[[Any], Any]:
    """For float32 layers."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes, constants, value = [], [], "X"
    for i, (weights, bias, activation) in enumerate(layers):
        constants += [
            numpy_helper.from_array(weights, f"w{i}"),
            numpy_helper.from_array(bias, f"b{i}"),
        ]
        nodes.append(helper.make_node("Gemm", [value, f"w{i}", f"b{i}"], [value := f"z{i}"]))
        if activation != "identity":
            operator = activation.title().replace("_", "")
            nodes.append(helper.make_node(operator, [value], [value := f"h{i}"]))
    ends = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, None)] for n in ("X", value))
    graph = helper.make_graph(nodes, "peer", *ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [value]
    return lambda X: session.run(names, {"X": X})[0]
