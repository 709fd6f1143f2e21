"""Exports a fitted model's graph to ONNX."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper
from sklearn.utils.validation import check_is_fitted

from .._graph.graph import Export, Output
from .._models.denoiser.fitted import FittedDenoiser
from .onnx_denoiser import write_denoiser
from .onnx_fields import (
    column_names,
    column_type,
    decoded,
    encoded,
    nearest_possible,
)
from .onnx_writer import TABLES, GraphWriter, element_type


def _add_output(writer: GraphWriter, output: Output, value: str, row: list[int], dtype: Any) -> Any:
    shape: list[Any] = ["N"]
    if (labels := output.labels) is not None:
        labels = labels if labels.dtype.kind in "biuf" else labels.astype(str).astype(object)
        value = writer.op("Gather", labels, writer.op("ArgMax", value, axis=1, keepdims=0))
        dtype = labels.dtype
    elif output.threshold is not None:
        above = writer.op("Greater", writer.floats(value), output.threshold)
        value, dtype, shape = writer.cast(above, np.int64), np.int64, ["N", *row]
    elif output.flat:
        value = writer.op("Reshape", writer.cast(value, dtype), [-1])
    else:
        value, shape = writer.cast(value, dtype), ["N", *row]
        value = writer.op("Reshape", value, [0, *row]) if len(row) > 1 else value
    writer.nodes.append(helper.make_node("Identity", [value], [output.method]))
    return helper.make_tensor_value_info(output.method, element_type(dtype), shape)


def _column(name: str, field: Any, dtype: Any) -> Any:
    return helper.make_tensor_value_info(name, element_type(column_type(field, dtype)), ["N", 1])


def _add_columns(
    writer: GraphWriter, method: str, value: str, fields: dict[str, Any], dtype: Any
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
    names = column_names(export.schema.names, whole + [TABLES["targets"]] * (targets > 0), split)
    return dict(zip(names, export.schema.fields, strict=True))


def write_onnx(
    export: Export, name: str, dtype: Any, inputs: int, targets: int = 0
) -> onnx.ModelProto:
    """For ``inputs`` and ``targets`` columns of type ``dtype``."""
    network, outputs, single = export.network, export.outputs, export.single
    fields = _named_fields(export, targets)
    widths, writer = network.widths(inputs, targets), GraphWriter(network.named(), fields)
    products = np.dtype(dtype if single is None else np.float32 if single else np.float64)
    if fields:
        parts = [encoded(writer, field, column) for column, field in fields.items()]
        writer.sources["inputs"] = writer.cast(writer.op("Concat", *parts, axis=1), products)
    elif export.row_shape:
        writer.sources["inputs"] = writer.op("Flatten", TABLES["inputs"])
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
            row = (output.fields and export.row_shape) or [widths[output.node]]
            results.append(_add_output(writer, output, value, list(row), dtype))
    columns = {"inputs": export.row_shape or [inputs], "targets": [targets]}
    tables = [_column(column, field, dtype) for column, field in fields.items()] + [
        helper.make_tensor_value_info(TABLES[table], element_type(dtype), ["N", *columns[table]])
        for table in dict.fromkeys(writer.tables)
        if not (fields and table == "inputs")
    ]
    return writer.model(name, tables, results)


def to_onnx(model: Any, *, dtype: Any = np.float32) -> onnx.ModelProto:
    """Export a fitted model, its scaling included.

    The input is ``X``, of shape (N, n_features) and type ``dtype`` (float32 or float64). Outputs
    are named after the methods they match:

    - autoencoders and linear models: ``transform``, ``reconstruct``
    - ``DeepClassifier``: ``predict``, ``predict_proba``
    - ``DeepRegressor``: ``predict``
    - ``AnomalyDetector``: ``predict``, ``score_samples``
    - ``ConvDenoiser``: ``denoise``, for a stack ``X`` of any size, without tiles

    A network that was fitted on pictures or signals takes and reconstructs their shape.
    Convolutions are computed in float32.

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
    if isinstance(export, FittedDenoiser):
        return write_denoiser(export, type(model).__name__, dtype)
    return write_onnx(export, type(model).__name__, dtype, model.n_features_in_)
