"""Exports fitted models as ONNX graphs."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ._backends.spec import ACTIVATIONS, LEAKY_SLOPE, NO_BIAS, Affine, Network
from ._estimators.base import Estimator
from ._estimators.subspace import Subspace
from ._types import Array
from ._version import __version__
from .anomaly import LARGEST_INPUT, AnomalyDetector
from .autoencoder import Autoencoder
from .pca import PCA
from .supervised import DeepClassifier, DeepRegressor

_OPSET, _IR_VERSION = 19, 9
_MOST_BYTES = 2**31 - 1  # in one protobuf message
_BYTES_PER_ENTRY = 64  # at most, for a constant's name, shape and framing
_OPERATORS = {"relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid", "softmax": "Softmax"}


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class _Constant(NamedTuple):
    """Converted only when the graph is known to fit."""

    name: str
    values: Array
    dtype: np.dtype[Any]

    def size(self) -> int:
        if self.dtype == object:
            return sum(len(text.encode()) + 6 for text in self.values)
        return self.values.size * self.dtype.itemsize


class _Graph:
    """Values are names. Between the steps they are float64, so scaling loses no digits."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[tuple[int, Any], _Constant] = {}
        self.outputs: list[onnx.ValueInfoProto] = []

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, value: Any, dtype: Any = None) -> str:
        """An array that serves several nodes is stored once."""
        values = np.asarray(value)
        dtype = values.dtype if dtype is None else np.dtype(dtype)
        new = _Constant(f"c{len(self.constants)}", values, dtype)
        return self.constants.setdefault((id(values), dtype), new).name

    def store_constants(self, model: onnx.ModelProto) -> None:
        sizes = (constant.size() + _BYTES_PER_ENTRY for constant in self.constants.values())
        if (size := model.ByteSize() + sum(sizes)) > _MOST_BYTES:
            raise ValueError(
                f"The ONNX model would take {size / 1e9:,.2f} GB ({size:,} bytes), past protobuf's "
                f"limit of 2 GB ({_MOST_BYTES:,} bytes). Export a smaller model, or use save."
            )
        for name, values, dtype in self.constants.values():
            tensor = numpy_helper.from_array(values.astype(dtype, copy=False), name)
            model.graph.initializer.append(tensor)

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
        if scaling.limits is not None:
            lowest, highest = scaling.limits
            # Unlike Min and Max, a comparison leaves NaN alone in every runtime.
            x = self.op("Where", self.op("Less", x, lowest), lowest, x)
            x = self.op("Where", self.op("Greater", x, highest), highest, x)
        x = x if scaling.shift is None else self.op("Sub", x, scaling.shift)
        return x if scaling.factor is None else self.op("Mul", x, scaling.factor)

    def unscale(self, y: str, scaling: Affine) -> str:
        y = y if scaling.factor is None else self.op("Div", y, scaling.factor)
        return y if scaling.shift is None else self.op("Add", y, scaling.shift)

    def without_gaps(self, x: str, marks: str) -> str:
        return self.op("Where", self.op("IsNaN", marks), 0.0, x)

    def layers(self, x: str, network: Network, dtype: Any) -> str:
        """From and to ``dtype``."""
        for layer in network.layers:
            operands = [self._constant(network.coefs[layer.weights], dtype)]
            if layer.bias != NO_BIAS:
                operands.append(self._constant(network.intercepts[layer.bias], dtype))
            x = self.op("Gemm", x, *operands, transB=int(layer.transposed))
            activation = ACTIVATIONS[layer.activation]
            if activation == "leaky_relu":
                x = self.op("Max", x, self.op("Mul", x, np.array(LEAKY_SLOPE, dtype)))
            elif activation != "identity":
                x = self.op(_OPERATORS[activation], x)
        return x

    def run(self, x: str, model: Any, dtype: Any) -> tuple[str, str]:
        """Scales x and applies the model's layers. Returns the codes, and the last layer's output.

        The output of a model that reconstructs is in the data's units.
        """
        if isinstance(model, Subspace):
            scaling, network, depth = model._scaling_, model._autoencoder(), 1
        else:
            scaling, network, depth = model._space_.scaling, model._network(), model._depth_
            dtype = np.float32 if model._single_ else np.float64
        x = self.scale(x, scaling)
        if getattr(model, "_gaps", False):
            x = self.without_gaps(x, x)
        encoder, rest = network.layers[:depth], network.layers[depth:]
        codes = self.layers(self.cast(x, dtype), network._replace(layers=encoder), dtype)
        y = self.cast(self.layers(codes, network._replace(layers=rest), dtype), np.float64)
        return codes, self.unscale(y, scaling) if isinstance(model, Autoencoder | Subspace) else y


def _anomaly_scores(graph: _Graph, x: str, model: AnomalyDetector) -> str:
    op, centres, cols = graph.op, model._centres_, model.n_features_in_
    z = graph.scale(x, model._scaling_.unlimited())
    gaps = op("IsNaN", z)
    present = graph.cast(op("Not", gaps), np.float64)
    z = op("Max", op("Min", graph.without_gaps(z, z), LARGEST_INPUT), -LARGEST_INPUT)
    distances = op("Sub", op("MatMul", present, (centres**2).T), op("MatMul", z, 2 * centres.T))
    labels = op("ArgMin", distances, axis=1, keepdims=0)
    residuals = op("Where", gaps, np.nan, op("Sub", z, op("Gather", centres, labels)))
    groups = op("Gather", model._groups_.astype(np.int64)[:, None], labels)
    fitted = residuals
    for group, estimator in enumerate(model.estimators_):
        _, own = graph.run(residuals, estimator, np.float64)
        fitted = op("Where", op("Equal", groups, group), own, fitted)
    errors = op("Mul", op("Pow", op("Sub", residuals, fitted), 2.0), model._column_weights_)
    if model._gaps:
        counts = graph.row_sums(present)
        average = op("Div", graph.row_sums(op("Where", gaps, 0.0, errors)), op("Max", counts, 1.0))
        average = op("Where", op("Greater", counts, 0.0), average, model._blank_error_ / cols)
        errors = op("Where", gaps, op("Max", average, model._usual_errors_), errors)
    return op("Neg", graph.row_sums(errors))


def _add_outputs(graph: _Graph, x: str, model: Any, dtype: Any) -> None:
    if isinstance(model, AnomalyDetector):
        scores = _anomaly_scores(graph, x, model)
        flags = graph.op("Where", graph.op("Less", scores, model.offset_), -1, 1)
        graph.output("predict", flags, np.int64)
        graph.output("score_samples", scores, dtype)
    elif isinstance(model, DeepClassifier):
        probabilities, classes = graph.run(x, model, dtype)[1], model.classes_
        classes = classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)
        best = graph.op("ArgMax", probabilities, axis=1, keepdims=0)
        graph.output("predict", graph.op("Gather", classes, best), classes.dtype)
        graph.output("predict_proba", probabilities, dtype, len(classes))
    elif isinstance(model, DeepRegressor):
        values = graph.unscale(graph.run(x, model, dtype)[1], model._target_scaling_)
        graph.output("predict", values, dtype, *([] if model._flat_ else [model.n_outputs_]))
    else:
        codes, rows = graph.run(x, model, dtype)
        if isinstance(model, PCA) and model.whiten:
            codes = graph.op("Div", codes, model._whitening()[0][:, 0].astype(dtype))
        graph.output("transform", codes, dtype, model._n_features_out)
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
    exported = helper.make_model(
        helper.make_graph(graph.nodes, type(model).__name__, [source], graph.outputs),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="eigencoder",
        producer_version=__version__,
    )
    graph.store_constants(exported)
    return exported
