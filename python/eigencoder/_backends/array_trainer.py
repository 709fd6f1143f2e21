"""Trains a graph on arrays, a call at a time."""

import math
from collections.abc import Iterator, Sequence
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
_ORTHOGONAL_SIZE, _ORTHOGONAL_DECAY = 0.2, 0.1
_POLYNOMIAL, _ROUNDS = (3.4445, -4.7750, 2.0315), 5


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


def _muon(xp: Any, state: Sequence[Matrix], rate: Any, momentum: Any) -> None:
    """Steps along the momentum with all its singular values brought near one."""
    w, g, velocity, _ = state
    velocity *= momentum
    velocity += g
    x, (linear, cubic, quintic) = g + momentum * velocity, _POLYNOMIAL
    squares = (x * x).sum(axis=1, keepdims=True).T.sum(axis=1, keepdims=True)
    x = x / xp.sqrt(squares + np.finfo(x.dtype).tiny ** 0.5)
    for _ in range(_ROUNDS):
        gram = x.T @ x
        x = linear * x + x @ (cubic * gram + quintic * (gram @ gram))
    w -= rate * (_ORTHOGONAL_SIZE * max(w.shape) ** 0.5 * x + _ORTHOGONAL_DECAY * w)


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
        self._batches_at_once = max(1, model.block_rows // settings.batch_size)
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
        self._orthogonal = {model.graph.tensors[i] for i in settings.orthogonal(network)}

    def _split(self, vector: Matrix) -> dict[str, Matrix]:
        views, start = {}, 0
        for name, shape in self._shapes.items():
            views[name] = vector[start : start + math.prod(shape)].reshape(shape)
            start += views[name].size
        return views

    def _chunks(self, examples: Examples, order: Array, size: int) -> Iterator[dict[str, Matrix]]:
        """The scaled tables and the rows' "weights". Many batches reach the device at once."""
        read, xp, dtype = self._model.reader(examples), self._device.xp, self._model.dtype
        for chunk in slices(len(order), size):
            rows = order[chunk]
            if examples.weights is None:
                weights = xp.ones((len(rows), 1), dtype)
            else:
                weights = xp.asarray(examples.weights[rows, None], dtype=dtype)
            yield read(rows) | {"weights": weights}

    def _batches(self, examples: Examples, order: Array) -> Iterator[dict[str, Matrix]]:
        batch = self._settings.batch_size
        for tables in self._chunks(examples, order, self._batches_at_once * batch):
            for part in slices(len(tables["inputs"]), batch):
                yield {key: None if table is None else table[part] for key, table in tables.items()}

    def _step(self, tables: dict[str, Matrix], key: Any, first_row: int = 0) -> Step:
        given = self._model.dtype, self._model.tensors, tables, key, first_row
        return Step(self._device.arrays, *given, gradients=self._gradients)

    def _without_worst(self, step: Step, shares: Matrix, losses: Matrix, count: int) -> Matrix:
        shares[step.xp.argsort(losses[:, 0])[-count:]] = 0
        return shares

    def _backpropagate(self, step: Step, rows: int) -> Matrix:
        """Returns the weighted losses, and gives the step the gradient of their sum / ``rows``."""
        # A tape outlives its step. Freed all at once, its pages would go back to the system.
        self._tape = tape = self._model.forward(step)
        graph, weights = self._model.graph, step.tables["weights"]
        first, *others = (tape[name][0] for name in graph.losses)
        losses, shares = sum(others, first), weights * step.dtype(1 / rows)
        if ignored := int(self._settings.trim_fraction * len(losses)):
            shares = self._without_worst(step, shares, losses, ignored)
        deltas = dict.fromkeys(graph.losses, shares)
        for name, sources, wanted in _backward_order(graph):
            value, backward = tape[name]
            assert backward is not None
            delta = deltas.pop(name) if name in deltas else step.xp.zeros_like(value)
            for source, part in zip(sources, backward(delta, wanted), strict=True):
                if part is not None:
                    deltas[source] = deltas[source] + part if source in deltas else part
        return losses * weights

    def _add_penalties(self, step: Step) -> None:
        graph, settings = self._model.graph, self._settings
        strengths = settings.weight_decay, settings.weight_elimination
        for place in graph.penalised if any(strengths) else ():
            name, slope = graph.tensors[place], step.arrays.kernel(_penalty_gradient)
            step.gradients[name] += slope(step.tensors[name], *map(step.dtype, strengths))

    def _by_step(self, rates: Array, steps_taken: int) -> tuple[Array, ...]:
        """Each step's random key and rate, then a rate and epsilon with Adam's bias corrections."""
        steps, settings, plain = steps_taken + np.arange(len(rates)), self._settings, rates
        correction = np.sqrt(1 - _SQUARES_DECAY ** (steps + 1))
        if settings.optimizer != "sgd":
            rates = rates * correction / (1 - settings.momentum ** (steps + 1))
        keys, dtype = random.split(random.key_of(settings.seed), steps), self._model.dtype
        return keys, *(own.astype(dtype) for own in (plain, rates, _EPSILON * correction))

    def _update(self, step: Step, name: str, state: Sequence[Matrix], sizes: Sequence[Any]) -> None:
        """``state`` is the values, their gradient, the velocity and the mean square."""
        momentum, (plain_rate, rate, epsilon) = step.dtype(self._settings.momentum), sizes
        if name in self._orthogonal:
            _muon(step.xp, state, plain_rate, momentum)
        elif self._settings.optimizer == "sgd":
            step.arrays.kernel(_sgd)(*state[:3], rate, momentum)
        else:
            step.arrays.kernel(_adam)(*state, rate, momentum, epsilon)

    def train(self, examples: Examples, order: Array, rates: Array, steps_taken: int) -> Any:
        total = self._device.xp.zeros(())
        state = [self._values, self._gradient, self._velocity, self._mean_square]
        states = {"all": state}
        if self._orthogonal:
            parts = list(map(self._split, state))
            states = {name: [part[name] for part in parts] for name in self._shapes}
        steps = zip(self._batches(examples, order), *self._by_step(rates, steps_taken), strict=True)
        with self._device.arithmetic():
            for tables, key, *sizes in steps:
                step = self._step(tables, key)
                total += self._backpropagate(step, len(tables["inputs"])).sum(dtype=np.float64)
                self._add_penalties(step)
                for name, own in states.items():
                    self._update(step, name, own, sizes)
        return total

    def gradients(self, examples: Examples) -> tuple[float, list[Array]]:
        rows, settings, total = examples.inputs.rows, self._settings, self._device.xp.zeros(())
        begun: set[str] = set()
        with self._device.arithmetic():
            for i, tables in enumerate(self._batches(examples, np.arange(rows))):
                step = self._step(tables, random.key_of(settings.seed), i * settings.batch_size)
                step.begun = begun
                total += self._backpropagate(step, rows).sum(dtype=np.float64)
            self._add_penalties(step)
        return float(total), self._export(self._gradient)

    def _export(self, vector: Matrix) -> list[Array]:
        return [view.copy() for view in self._split(self._device.to_host(vector)).values()]

    def values(self) -> list[Array]:
        return self._export(self._values)

    def state(self) -> OptimizerState:
        return OptimizerState(self._export(self._velocity), self._export(self._mean_square))
