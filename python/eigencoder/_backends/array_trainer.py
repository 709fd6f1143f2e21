"""Trains a graph on NumPy or CuPy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._graph import random
from .._graph.arrays import Step
from .._graph.graph import Graph, Network, remembered
from .._types import Array, Matrix
from .array_graph import ResidentNetwork
from .device import Host
from .reader import slices
from .spec import Examples, OptimizerState, Settings

_SQUARES_DECAY = 0.999
_EPSILON = 1e-8


def _penalty_gradient(xp: Any, w: Matrix, decay: Any, elimination: Any) -> Matrix:
    spread = 1 + w * w
    return 2 * w * (decay + elimination / (spread * spread))


def _sgd(xp: Any, w: Matrix, g: Matrix, velocity: Matrix, rate: Any, momentum: Any) -> None:
    velocity *= momentum
    velocity += g
    w -= rate * velocity


def _adam(
    xp: Any,
    w: Matrix,
    g: Matrix,
    velocity: Matrix,
    mean_square: Matrix,
    rate: Any,
    momentum: Any,
    epsilon: Any,
) -> None:
    velocity -= g
    velocity *= momentum
    velocity += g
    # The gradient is spent, so it holds what follows. New arrays would cost more than the sums.
    g *= g
    g *= 1 - _SQUARES_DECAY
    mean_square *= _SQUARES_DECAY
    mean_square += g
    xp.sqrt(mean_square, out=g)
    g += epsilon
    xp.divide(velocity, g, out=g)
    g *= rate
    w -= g


@remembered
def _backward_order(graph: Graph) -> list[tuple[str, tuple[str, ...], list[bool]]]:
    """The nodes that depend on a trained tensor, with their inputs and which of those do."""
    trained = {graph.tensors[place] for place in graph.trained}
    order: dict[str, Any] = {}
    for name, op, inputs in graph.nodes:
        sources = inputs[: op.differentiable_inputs]
        wanted = [source in order for source in sources]
        if any(wanted) or trained.intersection(op.tensors(op.parameters).values()):
            order[name] = name, sources, wanted
    return list(reversed(order.values()))


class ArrayTrainer:
    def __init__(
        self,
        device: Host,
        network: Network,
        examples: Examples,
        settings: Settings,
        state: OptimizerState | None,
    ) -> None:
        self._device, self._settings, xp = device, settings, device.xp
        self._model = model = ResidentNetwork(device, network, examples, settings.single)
        self._shapes = {
            model.graph.tensors[i]: network.tensors[i].shape for i in model.graph.trained
        }

        # One vector each, so that the optimizer is one kernel for all tensors.
        def joined(arrays: list[Array]) -> Matrix:
            return xp.asarray(np.concatenate([a.ravel() for a in arrays], dtype=model.dtype))

        self._values = joined(network.trained())
        self._gradient = xp.zeros_like(self._values)
        self._velocity, self._mean_square = (
            xp.zeros_like(self._values) if saved is None else joined(saved)
            for saved in state or (None, None)
        )
        self._gradients = self._split(self._gradient)
        model.tensors |= self._split(self._values)

    def _split(self, vector: Matrix) -> dict[str, Matrix]:
        views, start = {}, 0
        for name, shape in self._shapes.items():
            views[name] = vector[start : start + math.prod(shape)].reshape(shape)
            start += views[name].size
        return views

    def _batches(
        self, examples: Examples, order: Array
    ) -> Iterator[tuple[dict[str, Matrix | None], Matrix]]:
        """With the rows' weights. Many reach the device at once, so no step waits for them."""
        batch, model, xp = self._settings.batch_size, self._model, self._device.xp
        read = model.reader(examples)
        for chunk in slices(len(order), max(1, model.block_rows // batch) * batch):
            rows = order[chunk]
            tables = read(rows)
            if examples.weights is None:
                weights = xp.ones((len(rows), 1), model.dtype)
            else:
                weights = xp.asarray(examples.weights[rows, None], dtype=model.dtype)
            for part in slices(len(rows), batch):
                own = {key: None if table is None else table[part] for key, table in tables.items()}
                yield own, weights[part]

    def _step(self, tables: dict[str, Matrix | None], key: int, first_row: int = 0) -> Step:
        model = self._model
        return Step(
            self._device.arrays,
            model.dtype,
            model.tensors,
            tables,
            key,
            first_row,
            gradients=self._gradients,
        )

    def _backpropagate(self, step: Step, weights: Matrix, rows: int) -> Matrix:
        """Returns the summed loss, and leaves the gradient of that over ``rows`` in its vector."""
        # A tape outlives its step. Freed all at once, its pages would go back to the system.
        self._tape = tape = self._model.forward(step)
        graph = self._model.graph
        first, *others = (tape[name][0] for name in graph.losses)
        losses, shares = sum(others, first), weights * step.dtype(1 / rows)
        if ignored := int(self._settings.trim_fraction * len(losses)):
            shares[step.xp.argsort(losses[:, 0])[-ignored:]] = 0
        deltas = dict.fromkeys(graph.losses, shares)
        for name, sources, wanted in _backward_order(graph):
            value, backward = tape[name]
            assert backward is not None
            delta = deltas.pop(name) if name in deltas else step.xp.zeros_like(value)
            for source, part in zip(sources, backward(delta, wanted), strict=True):
                if part is not None:
                    deltas[source] = deltas[source] + part if source in deltas else part
        return (losses * weights).sum(dtype=np.float64)

    def _add_penalties(self) -> None:
        model, settings = self._model, self._settings
        strengths = settings.weight_decay, settings.weight_elimination
        for place in model.graph.penalised if any(strengths) else ():
            name, slope = model.graph.tensors[place], self._device.arrays.kernel(_penalty_gradient)
            self._gradients[name] += slope(model.tensors[name], *map(model.dtype, strengths))

    def _update(self, rate: float, step: int) -> None:
        number, momentum = self._model.dtype, self._settings.momentum
        kernel, state = self._device.arrays.kernel, (self._values, self._gradient, self._velocity)
        if self._settings.optimizer == "sgd":
            kernel(_sgd)(*state, number(rate), number(momentum))
            return
        # Both bias corrections fold into the rate and epsilon.
        correction = (1 - _SQUARES_DECAY**step) ** 0.5
        constants = rate * correction / (1 - momentum**step), momentum, _EPSILON * correction
        kernel(_adam)(*state, self._mean_square, *map(number, constants))

    def train(self, examples: Examples, order: Array, rates: Array, steps_taken: int) -> float:
        total = self._device.xp.zeros(())
        with self._device.arithmetic():
            for i, (tables, weights) in enumerate(self._batches(examples, order)):
                step = self._step(tables, random.split(self._settings.seed, steps_taken + i))
                total += self._backpropagate(step, weights, len(weights))
                self._add_penalties()
                self._update(rates[i], steps_taken + i + 1)
        return float(total)

    def gradients(self, examples: Examples) -> tuple[float, list[Array]]:
        rows, settings, total = examples.inputs.rows, self._settings, self._device.xp.zeros(())
        begun: set[str] = set()
        with self._device.arithmetic():
            for i, (tables, weights) in enumerate(self._batches(examples, np.arange(rows))):
                step = self._step(tables, settings.seed, i * settings.batch_size)
                step.begun = begun
                total += self._backpropagate(step, weights, rows)
            self._add_penalties()
        return float(total), self._export(self._gradient)

    def _export(self, vector: Matrix) -> list[Array]:
        return [view.copy() for view in self._split(self._device.to_host(vector)).values()]

    def values(self) -> list[Array]:
        return self._export(self._values)

    def state(self) -> OptimizerState:
        return OptimizerState(self._export(self._velocity), self._export(self._mean_square))
