"""A stack of dense layers, and the graphs that run and train it."""

from typing import NamedTuple

import numpy as np

from .._graph.graph import Builder, Graph, Network, remembered
from .._graph.op import Op
from .._graph.ops import (
    ClassEntropy,
    CrossEntropy,
    Dense,
    Dropout,
    FillGaps,
    Input,
    Noise,
    PoissonDeviance,
    Rate,
    Softmax,
    SquaredError,
)
from .._types import Array

_CACHE_LINE, _WIDE_BYTES = 64, 2**15
# The last layer's activations that are ops of their own, with the names of their nodes.
_LINKS: dict[str, tuple[str, Op]] = {
    "softmax": ("probabilities", Softmax()),
    "rate": ("rates", Rate()),
}


class Layer(NamedTuple):
    weights: int  # a place in Stack.coefs
    bias: int  # a place in Stack.intercepts
    transposed: bool = False  # a tied layer reads another's weights transposed
    activation: str = "identity"  # or one of _LINKS


class Objective(NamedTuple):
    """What a stack learns, and under which damage."""

    loss: str = "squared_error"
    has_targets: bool = False  # if not, the target is the clean input of the first trained layer
    gaps: bool = False  # NaN is zero as an input, and left out as a target
    noise: str | None = None
    dropout: tuple[float, float] = (0.0, 0.0)  # on the first trained layer's input, and the others'
    frozen_layers: int = 0


def layer_name(depth: int) -> str:
    """Of the node that holds the output of the first ``depth`` layers."""
    return f"layer.{depth}"


def _builder(layers: tuple[Layer, ...], coefs: int, intercepts: int) -> Builder:
    if any(layer.weights >= coefs or layer.bias >= intercepts for layer in layers):
        raise ValueError("coefs_ or intercepts_ has too few entries for the network.")
    names = [f"weights.{i}" for i in range(coefs)] + [f"bias.{i}" for i in range(intercepts)]
    return Builder(names)


def _dense(layer: Layer) -> Dense:
    activation = "identity" if layer.activation in _LINKS else layer.activation
    return Dense(f"weights.{layer.weights}", f"bias.{layer.bias}", layer.transposed, activation)


def _add_layers(build: Builder, x: str, layers: tuple[Layer, ...], gaps: bool) -> str:
    x = build.add("filled", FillGaps(), x) if gaps else x
    for depth, layer in enumerate(layers, 1):
        x = build.add(layer_name(depth), _dense(layer), x)
    return x


@remembered
def _output_graph(layers: tuple[Layer, ...], coefs: int, intercepts: int, gaps: bool) -> Graph:
    """For a stack with these numbers of coefs and intercepts, which a call passes in this order."""
    build = _builder(layers, coefs, intercepts)
    y = _add_layers(build, build.add("x", Input()), layers, gaps)
    if layers[-1].activation in _LINKS:
        build.add(*_LINKS[layers[-1].activation], y)
    return build.graph()


class Graphs(NamedTuple):
    """For a fitted stack's methods. In a pair, the second fills gaps."""

    whole: tuple[Graph, ...]
    encoder: tuple[Graph, ...]
    decoder: Graph


@remembered
def _graphs(layers: tuple[Layer, ...], coefs: int, intercepts: int, depth: int) -> Graphs:
    whole = tuple(_output_graph(layers, coefs, intercepts, gaps) for gaps in (False, True))
    encoder = tuple(graph.up_to(layer_name(depth)) for graph in whole)
    return Graphs(whole, encoder, _output_graph(layers[depth:], coefs, intercepts, False))


@remembered
def _training_graph(
    layers: tuple[Layer, ...], coefs: int, intercepts: int, task: Objective
) -> Graph:
    build, first = _builder(layers, coefs, intercepts), task.frozen_layers
    frozen = layers[:first]
    x = clean = _add_layers(build, build.add("x", Input()), frozen, task.gaps and bool(frozen))
    if task.noise is not None:
        x = build.add("noisy", Noise(task.noise, "noise", stream=0), x)
    if task.gaps and not frozen:
        x = build.add("filled", FillGaps(), x)
    for depth, layer in enumerate(layers[first:], first + 1):
        if rate := task.dropout[depth > first + 1]:
            x = build.add(f"thinned.{depth}", Dropout(rate, stream=depth), x)
        # A likelihood is computed from the logits, where nothing overflows.
        logits = depth == len(layers) and task.loss != "squared_error"
        own = layer._replace(activation="identity") if logits else layer
        x = build.add(layer_name(depth), _dense(own), x)
    losses: dict[str, Op] = {
        "squared_error": SquaredError(gaps=task.gaps),
        "cross_entropy": CrossEntropy(task.gaps),
        "class_entropy": ClassEntropy(),
        "poisson_deviance": PoissonDeviance(),
    }
    target = build.add("target", Input("targets")) if task.has_targets else clean
    build.add("loss", losses[task.loss], x, target)
    return build.graph(name for layer in frozen for name in _dense(layer).tensors().values())


def _aligned(weights: Array) -> Array:
    if weights.nbytes < _WIDE_BYTES or weights.ctypes.data % _CACHE_LINE == 0:
        return weights
    memory = np.empty(weights.nbytes + _CACHE_LINE, np.uint8)
    copy = np.ndarray(weights.shape, weights.dtype, memory, -memory.ctypes.data % _CACHE_LINE)
    copy[:] = weights
    return copy


class Stack(NamedTuple):
    coefs: list[Array]
    intercepts: list[Array]
    layers: tuple[Layer, ...]

    @classmethod
    def of(cls, network: Network) -> "Stack":
        """The inverse of ``network``."""
        (graph, tensors), layers = network, []
        count = sum(name.startswith("weights.") for name in graph.tensors)
        for _, op, _ in graph.nodes:
            if isinstance(op, Dense):
                weights, bias = graph.tensors.index(op.weights), graph.tensors.index(op.bias)
                layers.append(Layer(weights, bias - count, op.transposed, op.activation))
            elif op.name in _LINKS:
                layers[-1] = layers[-1]._replace(activation=op.name)
        stack = cls(tensors[:count], tensors[count:], tuple(layers))
        if stack.network().graph.nodes != graph.nodes:
            raise ValueError("its graph is not a stack of dense layers")
        return stack

    def weights_of(self, layer: Layer) -> Array:
        """The layer's weights as (fan_in, fan_out)."""
        stored = self.coefs[layer.weights]
        return stored.T if layer.transposed else stored

    def widths(self) -> list[int]:
        return [len(self.coefs[0]), *(self.weights_of(layer).shape[1] for layer in self.layers)]

    def aligned(self) -> "Stack":
        """A few rows read wide weights in place, which is faster from the start of a cache line."""
        return self._replace(coefs=list(map(_aligned, self.coefs)))

    def first(self, depth: int) -> "Stack":
        return Stack(self.coefs, self.intercepts, self.layers[:depth])

    def with_parameters(self, arrays: list[Array]) -> "Stack":
        """The same layers with new coefs followed by new intercepts."""
        coefs, biases = len(self.coefs), len(self.intercepts)
        return Stack(arrays[:coefs], arrays[coefs : coefs + biases], self.layers)

    def updated(self, trained: Network) -> "Stack":
        return self.with_parameters(trained.tensors)

    def network(self, gaps: bool = False) -> Network:
        graph = _output_graph(self.layers, len(self.coefs), len(self.intercepts), gaps)
        return Network(graph, [*self.coefs, *self.intercepts])

    def graphs(self, depth: int) -> Graphs:
        return _graphs(self.layers, len(self.coefs), len(self.intercepts), depth)

    def learning(self, objective: Objective, noise_table: Array | None = None) -> Network:
        graph = _training_graph(self.layers, len(self.coefs), len(self.intercepts), objective)
        constants = [] if noise_table is None else [noise_table]
        return Network(graph, [*self.coefs, *self.intercepts, *constants])
