"""The kinds of entry in the schema. Each writes a value, and checks it on reading."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._graph.graph import Builder, Network
from .._graph.op import OPS
from .values import Reading, Writing


class Kind(Protocol):
    def write(self, value: Any, path: str, file: Writing) -> Any: ...

    def read(self, node: Any, file: Reading) -> Any: ...


class Value(NamedTuple):
    """A free-form value of one of these types."""

    types: Any = object

    def write(self, value: Any, path: str, file: Writing) -> Any:
        return file.value(value, path)

    def read(self, node: Any, file: Reading) -> Any:
        if not isinstance(value := file.value(node), self.types):
            raise ValueError(f"a {type(value).__name__} stands in the place of another type")
        return value


class Tensor:
    """A dimension is a number, None for any, or a name that means one size throughout a model."""

    def __init__(self, *shape: int | str | None) -> None:
        self._shape = shape

    def write(self, value: Any, path: str, file: Writing) -> Any:
        return file.tensor(np.asarray(value), path)

    def read(self, node: Any, file: Reading) -> Any:
        tensor = file.tensor(node)
        sizes = (*tensor.shape, *(0,) * len(self._shape))
        needed = tuple(
            file.sizes.setdefault(own, size) if isinstance(own, str) else own or size
            for own, size in zip(self._shape, sizes, strict=False)
        )
        if tensor.shape != needed:
            raise ValueError(
                f"{node['name']} has shape {tensor.shape}, but the model needs {needed}"
            )
        return tensor


class Optional(NamedTuple):
    kind: Kind

    def write(self, value: Any, path: str, file: Writing) -> Any:
        return None if value is None else self.kind.write(value, path, file)

    def read(self, node: Any, file: Reading) -> Any:
        return None if node is None else self.kind.read(node, file)


class Many(NamedTuple):
    kind: Kind
    container: Any = list

    def write(self, value: Any, path: str, file: Writing) -> Any:
        return [self.kind.write(item, f"{path}.{i}", file) for i, item in enumerate(value)]

    def read(self, node: Any, file: Reading) -> Any:
        return self.container(self.kind.read(item, file) for item in node)


class Record:
    """Each keyword is a name in the code, and its value the key in the file and the kind.

    So the code may rename, reorder or add to its own without a change to the files.
    """

    def __init__(self, build: Callable[..., Any], /, **fields: tuple[str, Kind]) -> None:
        self._build, self._fields = build, fields

    def write(self, value: Any, path: str, file: Writing) -> Any:
        return {
            key: kind.write(getattr(value, name), f"{path}.{key}", file)
            for name, (key, kind) in self._fields.items()
        }

    def read(self, node: Any, file: Reading) -> Any:
        fields = self._fields.items()
        # An older file lacks the optional keys that were added since.
        node = {key: None for _, (key, kind) in fields if isinstance(kind, Optional)} | node
        return self._build(**{name: kind.read(node[key], file) for name, (key, kind) in fields})


class Entries:
    """As a Record, for a dict that need not have them all."""

    def __init__(self, **fields: tuple[str, Kind]) -> None:
        self._fields = fields

    def write(self, value: Any, path: str, file: Writing) -> Any:
        return {
            key: kind.write(value[name], f"{path}.{key}", file)
            for name, (key, kind) in self._fields.items()
            if name in value
        }

    def read(self, node: Any, file: Reading) -> Any:
        fields = self._fields.items()
        return {name: kind.read(node[key], file) for name, (key, kind) in fields if key in node}


class GraphOf(NamedTuple):
    """A graph with its named tensors, for a value that converts to and from a Network."""

    to_network: Callable[[Any], Network]
    from_network: Callable[[Network], Any]

    def write(self, value: Any, path: str, file: Writing) -> Any:
        network = self.to_network(value)
        nodes = [
            {"name": name, "op": op.name, "inputs": list(inputs), "options": op.options()}
            for name, op, inputs in network.graph.nodes
        ]
        named = network.named().items()
        tensors = {name: file.tensor(np.asarray(array), f"{path}.{name}") for name, array in named}
        return {"nodes": nodes, "tensors": tensors}

    def read(self, node: Any, file: Reading) -> Any:
        build = Builder(node["tensors"])
        for entry in node["nodes"]:
            build.add(entry["name"], OPS[entry["op"]](**entry["options"]), *entry["inputs"])
        graph = build.graph()
        network = Network(graph, [file.tensor(node["tensors"][name]) for name in graph.tensors])
        widths = network.widths(file.sizes["columns"], file.sizes.get("targets", 0))
        file.sizes["outputs"] = widths[graph.nodes[-1].name]
        return self.from_network(network)
