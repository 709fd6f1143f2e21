"""A fitted model's layers in NumPy and in ONNX Runtime, in the form that suits them best."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from eigencoder._graph import ops
from eigencoder._graph.ops.activation import LEAKY_SLOPE
from eigencoder._models.export import RESULT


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
    network = model.__eigencoder_graph__().network
    tensors, layers = network.named(), []
    shift, factor = 0.0, 1.0
    for _, op, _ in network.graph.up_to(RESULT).nodes:
        given = {field: tensors[name].astype(np.float64) for field, name in op.tensors().items()}
        if isinstance(op, ops.Dense):
            weights = given["weights"].T if op.transposed else given["weights"]
            weights = weights * np.reshape(factor, (-1, 1))
            bias = given.get("bias", 0) - np.broadcast_to(shift, len(weights)) @ weights
            layers.append(Dense(weights, bias, op.activation))
            dtype, shift, factor = tensors[op.weights].dtype, 0.0, 1.0
        elif isinstance(op, ops.Softmax):
            layers[-1] = layers[-1]._replace(activation="softmax")
        elif isinstance(op, ops.Scale):
            shift, factor = given.get("shift", 0.0), given.get("factor", 1.0)
    weights, bias, activation = layers[-1]
    layers[-1] = Dense(weights / factor, bias / factor + shift, activation)
    return [
        Dense(np.ascontiguousarray(weights, dtype), bias.astype(dtype), activation)
        for weights, bias, activation in layers
    ]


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
