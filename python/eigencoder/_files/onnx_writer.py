"""Collects the nodes and constants of an ONNX model."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .._types import Array
from .._version import __version__
from .onnx_fields import ML_DOMAIN, ML_OPSET

_OPSET, _IR_VERSION = 19, 9
_MOST_BYTES = 2**31 - 1  # in one protobuf message
_BYTES_PER_ENTRY = 64  # at most, for a constant's name, shape and framing
TABLES = {"inputs": "X", "targets": "y"}


def element_type(dtype: Any) -> int:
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


class GraphWriter:
    """See Writer in _graph/op.py."""

    def __init__(self, tensors: dict[str, Array], columns: Collection[str] = ()) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[tuple[int, Any], _Constant] = {}
        self.tables: list[str] = []
        self.dtype: Any = np.float64  # that the op at hand works in
        self.sources = dict(TABLES)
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
        return self.op("Cast", value, to=element_type(dtype))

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

    def model(self, name: str, inputs: list[Any], outputs: list[Any]) -> onnx.ModelProto:
        versions = {"": _OPSET, ML_DOMAIN: ML_OPSET}
        domains = dict.fromkeys(["", *(node.domain for node in self.nodes)])
        model = helper.make_model(
            helper.make_graph(self.nodes, name, inputs, outputs),
            opset_imports=[helper.make_opsetid(domain, versions[domain]) for domain in domains],
            ir_version=_IR_VERSION,
            producer_name="eigencoder",
            producer_version=__version__,
        )
        self._store_constants(model)
        return model

    def _store_constants(self, model: onnx.ModelProto) -> None:
        sizes = (constant.size() + _BYTES_PER_ENTRY for constant in self.constants.values())
        if (size := model.ByteSize() + sum(sizes)) > _MOST_BYTES:
            raise ValueError(
                f"The ONNX model would take {size / 1e9:,.2f} GB ({size:,} bytes), past protobuf's "
                f"limit of 2 GB ({_MOST_BYTES:,} bytes). Export a smaller model, or use save."
            )
        for name, values, dtype in self.constants.values():
            tensor = numpy_helper.from_array(values.astype(dtype, copy=False), name)
            model.graph.initializer.append(tensor)
