"""Exports fitted models as ONNX graphs."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from . import __version__
from ._backends.spec import ACTIVATIONS, ENCODE, LEAKY_SLOPE, NO_BIAS, Affine, Network
from ._base import Estimator
from ._subspace import Subspace
from .anomaly import LARGEST_INPUT, AnomalyDetector
from .autoencoder import Autoencoder
from .supervised import DeepClassifier, DeepRegressor

_OPSET, _IR_VERSION = 19, 9
_OPERATORS = {"relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid", "softmax": "Softmax"}


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class _Graph:
    """Values are names. Between the steps they are float64, so scaling loses no digits."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=_element_type(dtype))

    def row_sums(self, value: str) -> str:
        return self.op("ReduceSum", value, [1])

    def output(self, name: str, value: str, dtype: Any, *width: int) -> None:
        value = value if np.dtype(dtype) == object else self.cast(value, dtype)
        if not width:
            value = self.op("Reshape", value, [-1])
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(
            helper.make_tensor_value_info(name, _element_type(dtype), ["N", *width])
        )

    def scale(self, x: str, scaling: Affine) -> str:
        x = x if scaling.shift is None else self.op("Sub", x, scaling.shift)
        return x if scaling.factor is None else self.op("Mul", x, scaling.factor)

    def unscale(self, y: str, scaling: Affine) -> str:
        y = y if scaling.factor is None else self.op("Div", y, scaling.factor)
        return y if scaling.shift is None else self.op("Add", y, scaling.shift)

    def without_gaps(self, x: str, marks: str) -> str:
        return self.op("Where", self.op("IsNaN", marks), 0.0, x)

    def network(self, x: str, network: Network, dtype: Any) -> str:
        x = self.cast(x, dtype)
        for layer in network.layers:
            x = self.op("MatMul", x, network.weights_of(layer).astype(dtype))
            if layer.bias != NO_BIAS:
                x = self.op("Add", x, network.intercepts[layer.bias].astype(dtype))
            activation = ACTIVATIONS[layer.activation]
            if activation == "leaky_relu":
                x = self.op("Max", x, self.op("Mul", x, np.array(LEAKY_SLOPE, dtype)))
            elif activation != "identity":
                x = self.op(_OPERATORS[activation], x)
        return self.cast(x, np.float64)

    def run(self, x: str, model: Any, layers: slice, dtype: Any, whole: bool = False) -> str:
        """Scales x and applies some of a network's layers, or with ``whole`` reconstructs it."""
        if isinstance(model, Subspace):
            scaling = model._scaling_
            network = (
                model._autoencoder() if whole else Network([model._encoding_axes()], [], ENCODE)
            )
        else:
            scaling, network = model._space_.scaling, model._network(model._layers_[layers])
            dtype = np.float32 if model._single_ else np.float64
        x = self.scale(x, scaling)
        if getattr(model, "_gaps", False):
            x = self.without_gaps(x, x)
        y = self.network(x, network, dtype)
        return self.unscale(y, scaling) if whole else y


def _anomaly_scores(graph: _Graph, x: str, model: AnomalyDetector) -> str:
    op, centres, cols = graph.op, model._centres_, model.n_features_in_
    z = graph.scale(x, model._scaling_)
    gaps = op("IsNaN", z)
    present = graph.cast(op("Not", gaps), np.float64)
    z = op("Max", op("Min", graph.without_gaps(z, z), LARGEST_INPUT), -LARGEST_INPUT)
    distances = op("Sub", op("MatMul", present, (centres**2).T), op("MatMul", z, 2 * centres.T))
    labels = op("ArgMin", distances, axis=1, keepdims=0)
    residuals = op("Where", gaps, np.nan, op("Sub", z, op("Gather", centres, labels)))
    groups = op("Gather", model._groups_.astype(np.int64)[:, None], labels)
    fitted = residuals
    for group, estimator in enumerate(model.estimators_):
        own = graph.run(residuals, estimator, slice(None), np.float64, whole=True)
        fitted = op("Where", op("Equal", groups, group), own, fitted)
    errors = op("Mul", op("Pow", op("Sub", residuals, fitted), 2.0), model._column_weights_)
    if model._gaps:
        counts = graph.row_sums(present)
        average = op("Div", graph.row_sums(op("Where", gaps, 0.0, errors)), op("Max", counts, 1.0))
        average = op("Where", op("Greater", counts, 0.0), average, model._blank_error_ / cols)
        errors = op("Where", gaps, op("Max", average, model._usual_errors_), errors)
    return op("Neg", graph.row_sums(errors))


def _add_outputs(graph: _Graph, x: str, model: Any, dtype: Any) -> None:
    everything = slice(None)
    if isinstance(model, AnomalyDetector):
        scores = _anomaly_scores(graph, x, model)
        flags = graph.op("Where", graph.op("Less", scores, model.offset_), -1, 1)
        graph.output("predict", flags, np.int64)
        graph.output("score_samples", scores, dtype)
    elif isinstance(model, DeepClassifier):
        probabilities, classes = graph.run(x, model, everything, dtype), model.classes_
        classes = classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)
        best = graph.op("ArgMax", probabilities, axis=1, keepdims=0)
        graph.output("predict", graph.op("Gather", classes, best), classes.dtype)
        graph.output("predict_proba", probabilities, dtype, len(classes))
    elif isinstance(model, DeepRegressor):
        values = graph.unscale(graph.run(x, model, everything, dtype), model._target_scaling_)
        graph.output("predict", values, dtype, *([] if model._flat_ else [model.n_outputs_]))
    else:
        encoder = slice(model._depth_) if isinstance(model, Autoencoder) else everything
        graph.output("transform", graph.run(x, model, encoder, dtype), dtype, model._n_features_out)
        rows = graph.run(x, model, everything, dtype, whole=True)
        graph.output("reconstruct", rows, dtype, model.n_features_in_)


def to_onnx(model: Any, *, dtype: Any = np.float32) -> onnx.ModelProto:
    """Export a fitted model, its scaling included.

    The input is ``X``, of shape (N, n_features) and type ``dtype`` (float32 or float64). Outputs
    are named after the methods they match:

    - autoencoders and linear models: ``transform``, ``reconstruct``
    - ``DeepClassifier``: ``predict``, ``predict_proba``
    - ``DeepRegressor``: ``predict``
    - ``AnomalyDetector``: ``predict``, ``score_samples``
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"to_onnx needs an eigencoder model; got {type(model).__name__}.")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64; got {dtype!r}.")
    model._require_fitted()
    graph = _Graph()
    _add_outputs(graph, graph.cast("X", np.float64), model, dtype)
    source = helper.make_tensor_value_info("X", _element_type(dtype), ["N", model.n_features_in_])
    return helper.make_model(
        helper.make_graph(
            graph.nodes, type(model).__name__, [source], graph.outputs, graph.constants
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="eigencoder",
        producer_version=__version__,
    )
