"""Graphs: which ops run on which values and tensors. Shapes follow from the tensors."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._types import Array
from .op import Op, Shapes
from .ops import Input

# Graphs hold no data, so recent ones and what is derived from them are cheap to keep.
remembered = lru_cache(maxsize=256)


class Node(NamedTuple):
    name: str
    op: Op
    inputs: tuple[str, ...] = ()


@dataclass(eq=False, repr=False)
class Graph:
    """The last node is the result. Training lowers the sum of all nodes that are losses."""

    nodes: tuple[Node, ...]
    tensors: tuple[str, ...]  # in the order in which a call passes them
    frozen: frozenset[str] = frozenset()  # parameters that are not trained

    def _places(self, names: Iterable[str]) -> tuple[int, ...]:
        chosen = set(names) - self.frozen
        return tuple(place for place, name in enumerate(self.tensors) if name in chosen)

    @cached_property
    def trained(self) -> tuple[int, ...]:
        ops = (node.op for node in self.nodes)
        return self._places(name for op in ops for name in op.tensors(op.parameters).values())

    @cached_property
    def penalised(self) -> tuple[int, ...]:
        ops = (node.op for node in self.nodes)
        return self._places(name for op in ops for name in op.tensors(op.penalised).values())

    @cached_property
    def losses(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes if node.op.is_loss)

    @remembered
    def up_to(self, *names: str) -> Graph:
        """Only the nodes that these need. The tensors keep their places."""
        needed, kept = set(names), []
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
                kept.append(node)
        return Graph(tuple(reversed(kept)), self.tensors, self.frozen)

    @remembered
    def without(self, kinds: tuple[type, ...]) -> Graph:
        """With the ops of these kinds bypassed."""
        source: dict[str, str] = {}
        kept = []
        for node in self.nodes:
            inputs = tuple(source[name] for name in node.inputs)
            source[node.name] = inputs[0] if isinstance(node.op, kinds) else node.name
            if not isinstance(node.op, kinds):
                kept.append(node._replace(inputs=inputs))
        return Graph(tuple(kept), self.tensors, self.frozen)

    def widths(self, shapes: Shapes) -> dict[str, int]:
        """Of each node's value. Raises ValueError if a shape does not fit."""
        widths: dict[str, int] = {}
        for name, op, inputs in self.nodes:
            widths[name] = op.width(shapes, [widths[value] for value in inputs])
        return widths


class Network(NamedTuple):
    """A graph with its tensors."""

    graph: Graph
    tensors: list[Array]

    def named(self) -> dict[str, Array]:
        if len(self.tensors) != len(self.graph.tensors):
            raise ValueError("coefs_ or intercepts_ has too few or too many entries.")
        return dict(zip(self.graph.tensors, self.tensors, strict=True))

    def trained(self) -> list[Array]:
        return [self.tensors[place] for place in self.graph.trained]

    def with_trained(self, arrays: list[Array]) -> Network:
        tensors = list(self.tensors)
        for place, array in zip(self.graph.trained, arrays, strict=True):
            tensors[place] = array
        return Network(self.graph, tensors)

    def work(self) -> int:
        """One row's multiply-adds with trained or fixed weights."""
        sizes = dict(zip(self.graph.tensors, map(np.size, self.tensors), strict=True))
        ops = (node.op for node in self.graph.nodes)
        return sum(op.uses * sizes[name] for op in ops for name in op.tensors().values())

    def without(self, *kinds: type) -> Network:
        return Network(self.graph.without(kinds), self.tensors)

    def widths(self, inputs: int, targets: int = 0) -> dict[str, int]:
        shapes = {name: np.shape(tensor) for name, tensor in self.named().items()}
        return self.graph.widths(shapes | {"inputs": (inputs,), "targets": (targets,)})


class Output(NamedTuple):
    """What a method of an estimator returns."""

    method: str
    node: str
    flat: bool = False  # a vector in the place of one column
    labels: Array | None = None  # the label of each row's largest column, in the place of the row
    threshold: float | None = None  # 1 for each value above it and 0 for the others, in their place
    fields: bool = False  # an encoded table, to be split into the schema's columns


class Export(NamedTuple):
    """A fitted model from end to end, in the user's units."""

    network: Network
    outputs: tuple[Output, ...]
    single: bool | None  # whether it multiplies in float32; None: in the input's precision
    schema: Any = None  # of a table, which the network reads as the schema encodes it
    possible: Any = None  # the values that the columns of a reconstructed table may take
    row_shape: tuple[int, ...] | None = None  # of the input and of reconstructions, if not flat


class Builder:
    """Tensors take their places in the order given here, and then in that of their first use."""

    def __init__(self, tensors: Iterable[str] = ()) -> None:
        self._nodes: dict[str, Node] = {}
        self._tensors = dict.fromkeys(tensors)

    def add(self, name: str, op: Op, *inputs: str) -> str:
        if name in self._nodes or not all(value in self._nodes for value in inputs):
            raise ValueError(f"node {name!r} needs a new name, and earlier nodes as its inputs")
        self._nodes[name] = Node(name, op, inputs)
        self._tensors |= dict.fromkeys(op.tensors().values())
        return name

    def node(self, name: str) -> Node:
        return self._nodes[name]

    def embed(self, graph: Graph, source: str, prefix: str = "") -> str:
        """Adds a graph that reads ``source`` as its input. Returns its result."""
        self._tensors |= dict.fromkeys(prefix + name for name in graph.tensors)
        renamed: dict[str, str] = {}
        for name, op, inputs in graph.nodes:
            if op == Input():
                renamed[name] = source
                continue
            own = op.options() | {field: prefix + old for field, old in op.tensors().items()}
            renamed[name] = self.add(prefix + name, type(op)(**own), *(renamed[v] for v in inputs))
        return renamed[graph.nodes[-1].name]

    def graph(self, frozen: Iterable[str] = ()) -> Graph:
        return Graph(tuple(self._nodes.values()), tuple(self._tensors), frozenset(frozen))
