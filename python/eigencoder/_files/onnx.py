"""Exports a fitted model's graph to ONNX."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from sklearn.utils.validation import check_is_fitted

from .._graph.graph import Export, Output
from .._types import Array
from .._version import __version__
from .onnx_fields import (
    ML_DOMAIN,
    ML_OPSET,
    column_names,
    column_type,
    decoded,
    encoded,
    nearest_possible,
)

_OPSET, _IR_VERSION = 19, 9
_MOST_BYTES = 2**31 - 1  # in one protobuf message
_BYTES_PER_ENTRY = 64  # at most, for a constant's name, shape and framing
_TABLES = {"inputs": "X", "targets": "y"}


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


class _Writer:
    """See Writer in _graph/op.py."""

    def __init__(self, tensors: dict[str, Array], columns: Collection[str] = ()) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[tuple[int, Any], _Constant] = {}
        self.tables: list[str] = []
        self.dtype: Any = np.float64  # that the op at hand works in
        self.sources = dict(_TABLES)
        self._tensors, self._columns = tensors, columns

    def _unused(self, name: str) -> str:
        while name in self._columns:
            name += "_"
        return name

    def op(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        names = [
            item
            if isinstance(item, str)
            else self._constant(item, self.dtype if isinstance(item, float) else None)
            for item in inputs
        ]
        name = self._unused(f"{operator.lower()}_{len(self.nodes)}")
        unread = [self._unused(f"{name}.{place}") for place in range(outputs - 1)]
        self.nodes.append(helper.make_node(operator, names, [*unread, name], **attributes))
        return name

    def tensor(self, name: str, row: int | None = None) -> str:
        tensor = self._tensors[name]
        return self._constant(tensor if row is None else tensor[row], self.dtype)

    def values(self, name: str) -> Array:
        return np.asarray(self._tensors[name], np.float64)

    def table(self, name: str) -> str:
        self.tables.append(name)
        return self.floats(self.sources[name])

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=_element_type(dtype))

    def floats(self, value: str) -> str:
        return self.cast(value, self.dtype)

    def indices(self, column: str) -> str:
        return self.op("Reshape", self.cast(column, np.int64), [-1])

    def _constant(self, value: Any, dtype: Any = None) -> str:
        """An array that serves several nodes is stored once."""
        values = np.asarray(value)
        dtype = values.dtype if dtype is None else np.dtype(dtype)
        new = _Constant(self._unused(f"c{len(self.constants)}"), values, dtype)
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


def _add_output(writer: _Writer, output: Output, value: str, width: int, dtype: Any) -> Any:
    shape: list[Any] = ["N"]
    if (labels := output.labels) is not None:
        labels = labels if labels.dtype.kind in "biuf" else labels.astype(str).astype(object)
        value = writer.op("Gather", labels, writer.op("ArgMax", value, axis=1, keepdims=0))
        dtype = labels.dtype
    elif output.threshold is not None:
        above = writer.op("Greater", writer.floats(value), output.threshold)
        value, dtype, shape = writer.cast(above, np.int64), np.int64, ["N", width]
    elif output.flat:
        value = writer.op("Reshape", writer.cast(value, dtype), [-1])
    else:
        value, shape = writer.cast(value, dtype), ["N", width]
    writer.nodes.append(helper.make_node("Identity", [value], [output.method]))
    return helper.make_tensor_value_info(output.method, _element_type(dtype), shape)


def _column(name: str, field: Any, dtype: Any) -> Any:
    return helper.make_tensor_value_info(name, _element_type(column_type(field, dtype)), ["N", 1])


def _add_columns(
    writer: _Writer, method: str, value: str, fields: dict[str, Any], dtype: Any
) -> Iterator[Any]:
    for place, (name, field) in enumerate(fields.items()):
        column = decoded(writer, field, value, place, dtype)
        writer.nodes.append(helper.make_node("Identity", [column], [f"{method}.{name}"]))
        yield _column(f"{method}.{name}", field, dtype)


def _named_fields(export: Export, targets: int) -> dict[str, Any]:
    if export.schema is None:
        return {}
    whole = [output.method for output in export.outputs if not output.fields]
    split = [output.method for output in export.outputs if output.fields]
    names = column_names(export.schema.names, whole + [_TABLES["targets"]] * (targets > 0), split)
    return dict(zip(names, export.schema.fields, strict=True))


def write_onnx(
    export: Export, name: str, dtype: Any, inputs: int, targets: int = 0
) -> onnx.ModelProto:
    """For ``inputs`` and ``targets`` columns of type ``dtype``."""
    network, outputs, single = export.network, export.outputs, export.single
    fields = _named_fields(export, targets)
    widths, writer = network.widths(inputs, targets), _Writer(network.named(), fields)
    products = np.dtype(dtype if single is None else np.float32 if single else np.float64)
    if fields:
        parts = [encoded(writer, field, column) for column, field in fields.items()]
        writer.sources["inputs"] = writer.cast(writer.op("Concat", *parts, axis=1), products)
    values: dict[str, tuple[str, Any]] = {}
    for node, op, sources in network.graph.up_to(*(output.node for output in outputs)).nodes:
        writer.dtype = products if op.multiplies else np.dtype(np.float64)
        operands = (values[source] for source in sources)
        ready = [value if own == writer.dtype else writer.floats(value) for value, own in operands]
        values[node] = op.onnx(writer, ready), writer.dtype
    results: list[Any] = []
    for output in outputs:
        value = values[output.node][0]
        if output.fields and fields:
            value = nearest_possible(writer, export.possible, value) if export.possible else value
            results += _add_columns(writer, output.method, value, fields, dtype)
        else:
            results.append(_add_output(writer, output, value, widths[output.node], dtype))
    columns = {"inputs": inputs, "targets": targets}
    tables = [_column(column, field, dtype) for column, field in fields.items()] + [
        helper.make_tensor_value_info(_TABLES[table], _element_type(dtype), ["N", columns[table]])
        for table in dict.fromkeys(writer.tables)
        if not (fields and table == "inputs")
    ]
    versions = {"": _OPSET, ML_DOMAIN: ML_OPSET}
    domains = dict.fromkeys(["", *(node.domain for node in writer.nodes)])
    exported = helper.make_model(
        helper.make_graph(writer.nodes, name, tables, results),
        opset_imports=[helper.make_opsetid(domain, versions[domain]) for domain in domains],
        ir_version=_IR_VERSION,
        producer_name="eigencoder",
        producer_version=__version__,
    )
    writer.store_constants(exported)
    return exported


def to_onnx(model: Any, *, dtype: Any = np.float32) -> onnx.ModelProto:
    """Export a fitted model, its scaling included.

    The input is ``X``, of shape (N, n_features) and type ``dtype`` (float32 or float64). Outputs
    are named after the methods they match:

    - autoencoders and linear models: ``transform``, ``reconstruct``
    - ``DeepClassifier``: ``predict``, ``predict_proba``
    - ``DeepRegressor``: ``predict``
    - ``AnomalyDetector``: ``predict``, ``score_samples``

    A model with category, date or duration columns has one input of shape (N, 1) for each column
    instead, under the column's name. A name that an output or an earlier column has gains a "_".

    - text: string, in which "" is a gap unless it was a level in training
    - numbers and booleans: ``dtype``; but double for numeric levels, and for a column whose spread
      is under a thousandth of its size. NaN is a gap
    - dates and durations: double, in seconds (since 1970, in UTC if they have a time zone)

    ``reconstruct`` is then one output for each column, ``reconstruct.<column>``, of the same type.
    """
    if not hasattr(type(model), "__eigencoder_graph__"):
        raise TypeError(f"to_onnx needs an eigencoder model; got {type(model).__name__}.")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64; got {dtype!r}.")
    check_is_fitted(model)
    export = model.__eigencoder_graph__()
    return write_onnx(export, type(model).__name__, dtype, model.n_features_in_)
