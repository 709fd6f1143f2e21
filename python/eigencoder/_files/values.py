"""JSON for free-form values, such as parameters and labels. Arrays become tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._data.cells import is_missing_marker
from .._layers import Conv, Conv1D, Conv2D
from .._types import Array

_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


@dataclass
class Writing:
    write_model: Callable[[Any, str, Writing], Any]
    tensors: dict[str, Array] = field(default_factory=dict)

    def tensor(self, array: Array, path: str) -> dict[str, Any]:
        self.tensors[path] = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        return {"type": "tensor", "name": path, "shape": list(array.shape)}

    def value(self, value: Any, path: str) -> Any:
        """Whatever is not a plain JSON value is an object with a "type"."""

        def each(items: Any) -> list[Any]:
            return [self.value(item, f"{path}.{i}") for i, item in enumerate(items)]

        def wrapping(kind: str, name: str, item: Any) -> dict[str, Any]:
            return {"type": kind, "fields": {name: self.value(item, f"{path}.{name}")}}

        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return self.tensor(value, path)
        if isinstance(value, np.ndarray) and value.dtype.kind in "OUmM":
            items = value.astype(np.int64) if value.dtype.kind in "mM" else value
            return {"type": "labels", "dtype": value.dtype.str, "items": each(items.tolist())}
        if isinstance(value, list):
            return each(value)
        if isinstance(value, tuple | range):
            return {"type": "tuple", "items": each(value)}
        if isinstance(value, dict):
            return {"type": "dict", "items": each([list(pair) for pair in value.items()])}
        if isinstance(value, np.random.RandomState):
            return wrapping("RandomState", "state", value.get_state(legacy=False))
        if isinstance(value, np.random.Generator):
            return wrapping("Generator", "state", value.bit_generator.state)
        if isinstance(value, Conv):
            return {"type": type(value).__name__, "fields": vars(value)}
        if isinstance(value, FrozenEstimator):
            return wrapping("FrozenEstimator", "estimator", value.estimator)
        if hasattr(value, "__eigencoder_state__"):
            return self.write_model(value, path, self)
        if np.ndim(value) == 0 and is_missing_marker(value):
            return self.value(math.nan, path)  # it marks the same labels, and needs no pandas
        if hasattr(value, "__array__") and np.ndim(value) == 1:
            return self.value(np.asarray(value), path)
        raise TypeError(f"Cannot save {path}: a model file cannot hold a {type(value).__name__}.")


@dataclass
class Reading:
    read_model: Callable[[Any, Reading], Any]
    tensors: dict[str, Array]
    sizes: dict[str, int] = field(default_factory=dict)  # of the named dimensions of one model

    def tensor(self, node: Any) -> Array:
        tensor = self.tensors[node["name"]]
        if list(tensor.shape) != node["shape"]:
            raise ValueError(f"{node['name']} has shape {tensor.shape}, not {tuple(node['shape'])}")
        return tensor

    def value(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.value(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "tensor":
                return self.tensor(node)
            case "float":
                return float(node["value"])
            case "labels":
                # Text takes its width from the items, so that a file cannot ask for a huge one.
                dtype = np.dtype(node["dtype"])
                allowed: dict[str, Any] = {"O": object, "U": str, "m": dtype, "M": dtype}
                return np.array(self.value(node["items"]), allowed[dtype.kind])
            case "tuple":
                return tuple(self.value(node["items"]))
            case "dict":
                return dict(self.value(node["items"]))
            case "Conv1D" | "Conv2D" as kind:
                return (Conv1D if kind == "Conv1D" else Conv2D)(**node["fields"])
            case "model":
                return self.read_model(node, self)
            case "FrozenEstimator":
                return FrozenEstimator(self.value(node["fields"]["estimator"]))
            case "RandomState" | "Generator" as kind:
                return _generator(kind, self.value(node["fields"]["state"]))
        raise ValueError(f"it holds a value of the unknown type {node['type']!r}")


def _generator(kind: str, state: Any) -> Any:
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    if kind == "Generator":
        bits.state = state
        return np.random.Generator(bits)
    generator = np.random.RandomState(bits)
    generator.set_state(state)
    return generator
