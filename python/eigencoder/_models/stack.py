"""A stack of layers, with the layout of a table's fields if it has one."""

import math
from typing import NamedTuple

import numpy as np

from .._graph.graph import Network
from .._graph.ops import Convolution, Dense, Enlarge, MaxPool
from .._types import Array
from .graphs import (
    LINKS,
    Graphs,
    Layer,
    Objective,
    Plan,
    method_graphs,
    output_graph,
    training_graph,
)
from .layout import Layout
from .windows import Window

_CACHE_LINE, _WIDE_BYTES = 64, 2**15


def _aligned(weights: Array) -> Array:
    if weights.nbytes < _WIDE_BYTES or weights.ctypes.data % _CACHE_LINE == 0:
        return weights
    memory = np.empty(weights.nbytes + _CACHE_LINE, np.uint8)
    copy = np.ndarray(weights.shape, weights.dtype, memory, -memory.ctypes.data % _CACHE_LINE)
    copy[:] = weights
    return copy


def _window_of(op: Convolution, weights: Array) -> Window:
    kernel, (rows, units) = (op.kernel_height, op.kernel_length), weights.shape
    fine = op.height, op.length, rows // math.prod(kernel)
    return Window(*fine, *kernel, op.stride, units, mirrored=op.transposed)


class Stack(NamedTuple):
    coefs: list[Array]
    intercepts: list[Array]
    layers: tuple[Layer, ...]
    layout: Layout | None = None

    @classmethod
    def of(cls, network: Network) -> Stack:
        """The inverse of ``network``."""
        (graph, tensors), layers, named = network, [], network.named()
        count = sum(name.startswith("weights.") for name in graph.tensors)
        pool = 1
        for _, op, _ in graph.nodes:
            if isinstance(op, Dense | Convolution):
                weights, bias = graph.tensors.index(op.weights), graph.tensors.index(op.bias)
                layers.append(Layer(weights, bias - count, op.transposed, op.activation))
            if isinstance(op, Convolution):
                tied = any(earlier.weights == weights for earlier in layers[:-1])
                window, pool = _window_of(op, tensors[weights])._replace(pool=pool), 1
                layers[-1] = layers[-1]._replace(transposed=tied, window=window)
            elif isinstance(op, Enlarge):
                pool = op.size
            elif isinstance(op, MaxPool) and (last := layers[-1].window):
                layers[-1] = layers[-1]._replace(window=last._replace(pool=op.size))
            elif op.name in LINKS:
                layers[-1] = layers[-1]._replace(activation=op.name)
        own = {name: named[name] for name in Layout._fields if name in named}
        intercepts = tensors[count : len(tensors) - len(own)]
        stack = cls(tensors[:count], intercepts, tuple(layers), Layout(**own) if own else None)
        rebuilt = stack.network().graph
        if (rebuilt.nodes, rebuilt.tensors) != (graph.nodes, graph.tensors):
            raise ValueError("its graph is not a stack of layers")
        return stack

    @property
    def plan(self) -> Plan:
        form = self.layout and self.layout.form
        return Plan(self.layers, len(self.coefs), len(self.intercepts), form)

    @property
    def tensors(self) -> list[Array]:
        return [*self.coefs, *self.intercepts, *(self.layout.tensors if self.layout else ())]

    def weights_of(self, layer: Layer) -> Array:
        """The layer's weights as (fan_in, fan_out)."""
        stored = self.coefs[layer.weights]
        return stored.T if layer.transposed else stored

    @property
    def windows(self) -> list[Window]:
        """Of the leading convolutional layers."""
        return [one.window for one in self.layers if one.window and not one.window.mirrored]

    def widths(self) -> list[int]:
        first = self.layers[0].window if self.layers else None
        return [
            math.prod(first.input) if first else len(self.coefs[0]),
            *(
                math.prod(layer.window.output) if layer.window else self.weights_of(layer).shape[1]
                for layer in self.layers
            ),
        ]

    def aligned(self) -> Stack:
        """A few rows read wide weights in place, which is faster from the start of a cache line."""
        return self._replace(coefs=list(map(_aligned, self.coefs)))

    def first(self, depth: int) -> Stack:
        return self._replace(layers=self.layers[:depth])

    def with_parameters(self, arrays: list[Array]) -> Stack:
        """The same layers with new coefs followed by new intercepts."""
        coefs, biases = len(self.coefs), len(self.intercepts)
        return Stack(arrays[:coefs], arrays[coefs : coefs + biases], self.layers, self.layout)

    def updated(self, trained: Network) -> Stack:
        stack = self.with_parameters(trained.tensors)
        if self.layout is None:
            return stack
        return stack._replace(layout=self.layout._replace(vectors=trained.named().get("vectors")))

    def network(self, gaps: bool = False) -> Network:
        return Network(output_graph(self.plan, gaps), self.tensors)

    def graphs(self, depth: int) -> Graphs:
        return method_graphs(self.plan, depth)

    def learning(self, objective: Objective, noise_table: Array | None = None) -> Network:
        tables = [] if noise_table is None else [noise_table]
        if self.layout and not objective.frozen_layers:
            tables = self.layout.damage(
                objective.noise, noise_table, objective.dropout[0], not objective.has_targets
            )
        return Network(training_graph(self.plan, objective), [*self.tensors, *tables])
