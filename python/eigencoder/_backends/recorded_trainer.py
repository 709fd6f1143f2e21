"""Trains on a GPU: ArrayTrainer's step is recorded once, and replayed as a few fused kernels."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from .._cuda.replay import Replay, Variable, plan, step_number
from .._cuda.source import Kernel
from .._graph.arrays import Step
from .._graph.graph import Network
from .._types import Array, Matrix
from .array_trainer import ArrayTrainer
from .device import Gpu, Host
from .reader import slices
from .spec import MOST_ROUNDING, Examples, OptimizerState, Settings

_STEPS_PER_LOOK = 512  # at bfloat16's rounding. A look waits for the GPU
_SIZES = "plain rate", "rate", "epsilon"
Updates = list[list[Variable]]
Declare = Callable[[str], Variable]


@lru_cache(64)
def _kernels_for(key: Hashable) -> list[Kernel]:
    """Empty at first. Recording takes as long as hundreds of steps, so later fits reuse it."""
    return []


class _Batches:
    """Fixed buffers for a run of batches of one size, and the recordings that read them."""

    def __init__(self, xp: Any, steps: int, rows: int, like: dict[str, Matrix]) -> None:
        self.rows, self.steps = rows, steps
        self.buffers = {
            name: xp.empty((steps, *array.shape[1:]), array.dtype) for name, array in like.items()
        }
        self.losses = xp.zeros((rows, 1))  # summed over the steps, by place in the batch
        self.replays: dict[bool, Replay] = {}  # by whether the products are narrow
        self.looks: list[tuple[Replay, Matrix]] = []  # and the residuals that each writes


class RecordedTrainer(ArrayTrainer):
    def __init__(
        self,
        device: Gpu,
        network: Network,
        examples: Examples,
        settings: Settings,
        state: OptimizerState | None,
    ) -> None:
        super().__init__(device, network, examples, settings, state)
        ops, given = [node.op for node in network.graph.nodes], network.named()
        names = {name for op in ops for name in op.tensors(op.constants).values()}
        self._constants = {name: np.array(given[name], self._model.dtype) for name in names}
        self._narrow = settings.bfloat16 and settings.single and device.has_bfloat16()
        self._steps_to_look = 0
        constants = tuple((name, self._constants[name].tobytes()) for name in sorted(names))
        graph = repr(network.graph.nodes), network.graph.frozen
        self._recorded_for = graph, constants, settings._replace(seed=0)
        self._state = self._model.tensors | {
            f"{kind} of {name}": view
            for kind, vector in (("velocity", self._velocity), ("squares", self._mean_square))
            for name, view in self._split(vector).items()
        }
        self._by_size: dict[int, _Batches] = {}

    def _without_worst(self, step: Step, shares: Matrix, losses: Matrix, count: int) -> Matrix:
        if step.xp is self._device.xp:
            return super()._without_worst(step, shares, losses, count)
        places = np.arange(len(losses))
        later = places + np.zeros_like(losses) > places[:, None]
        worse = (losses < losses.T) | ((losses == losses.T) & later)
        return shares * (worse.astype(np.int32).sum(axis=1, keepdims=True) >= count)

    def _replay(
        self,
        record: Callable[[Step, Declare], Updates],
        batches: _Batches,
        narrow: bool,
        results: Matrix,
    ) -> Replay:
        buffers = {f"{name} by step": buffer for name, buffer in batches.buffers.items()}
        arrays = self._state | buffers | {"results": results}
        # A recording serves any number of steps.
        shapes = {n: (2, *a.shape[1:]) if n in buffers else a.shape for n, a in arrays.items()}
        layout = tuple((name, shapes[name], array.dtype) for name, array in arrays.items())
        processors = self._device.xp.cuda.Device().attributes["MultiProcessorCount"]
        kernels = _kernels_for((record.__name__, self._recorded_for, layout, narrow, processors))

        def declare(name: str) -> Variable:
            return Variable(name, shapes[name], arrays[name].dtype)

        if not kernels:
            given: dict[str, Matrix] = {
                name: declare(f"{name} by step")[step_number()] for name in batches.buffers
            }
            tensors = {name: declare(name) for name in self._model.tensors}
            step = Step(Host().arrays, self._model.dtype, tensors, given, given["key"])
            step.gradients = {name: np.zeros_like(tensors[name]) for name in self._shapes}
            step.tensors |= self._constants
            kernels[:] = plan(record(step, declare), narrow, processors)
        return Replay(self._device.xp, kernels, arrays)

    def _record_step(self, step: Step, declare: Declare) -> Updates:
        losses = declare("results")
        losses += self._backpropagate(step, len(losses))
        self._add_penalties(step)
        updates, sizes = [[losses]], [step.tables[name] for name in _SIZES]
        for name, gradient in step.gradients.items():
            values = step.tensors[name]
            moments = declare(f"velocity of {name}"), declare(f"squares of {name}")
            self._update(step, name, [values, gradient, *moments], sizes)
            updates.append([one for one in (values, *moments) if one.node is not one.home])
        return updates

    def _record_residuals(self, step: Step, declare: Declare) -> Updates:
        tape, residuals = self._model.forward(step), declare("results")
        backwards = [backward for name in self._model.graph.losses if (backward := tape[name][1])]
        slopes: list[Matrix] = [back(step.tables["weights"], [True])[0] for back in backwards]
        residuals[:] = 0
        residuals += np.concatenate(slopes, 1)
        return [[residuals]]

    def _look(self, batches: _Batches, narrow: bool) -> tuple[Replay, Matrix]:
        nodes, widths = self._model.graph.nodes, self._model.widths
        width = sum(widths[node.inputs[0]] for node in nodes if node.op.is_loss)
        residuals = self._device.xp.zeros((batches.rows, width), self._model.dtype)
        return self._replay(self._record_residuals, batches, narrow, residuals), residuals

    def _rounding_shows(self, batches: _Batches) -> bool:
        """In the first of the batches."""
        batches.looks = batches.looks or [self._look(batches, narrow) for narrow in (False, True)]
        for replay, _ in batches.looks:
            replay.run(1)
        (_, exact), (_, rounded) = batches.looks
        change = rounded - exact
        return bool((change * change - MOST_ROUNDING * exact * exact).sum() > 0)

    def _run(self, given: dict[str, Matrix]) -> None:
        """Takes a step for each entry along the arrays' first axis."""
        steps, rows, _ = given["inputs"].shape
        batches = self._by_size.get(rows)
        if batches is None or batches.steps < steps:
            earlier, batches = batches, _Batches(self._device.xp, steps, rows, given)
            self._by_size[rows] = batches
            batches.losses = earlier.losses if earlier else batches.losses
        for name, array in given.items():
            batches.buffers[name][:steps] = array
        if self._narrow and self._steps_to_look <= 0 and rows == self._settings.batch_size:
            self._narrow, self._steps_to_look = not self._rounding_shows(batches), _STEPS_PER_LOOK
        if self._narrow not in batches.replays:
            batches.replays[self._narrow] = self._replay(
                self._record_step, batches, self._narrow, batches.losses
            )
        batches.replays[self._narrow].run(steps)
        self._steps_to_look -= steps

    def train(self, examples: Examples, order: Array, rates: Array, steps_taken: int) -> Any:
        batch, xp = self._settings.batch_size, self._device.xp
        names, columns = ("key", *_SIZES), self._by_step(rates, steps_taken)
        by_step = dict(zip(names, map(xp.asarray, columns), strict=True))
        at_once = (
            min(self._batches_at_once, _STEPS_PER_LOOK) if self._narrow else self._batches_at_once
        )
        done = 0
        for tables in self._chunks(examples, order, at_once * batch):
            rows = len(tables["inputs"])
            # The whole batches, and then a short one.
            for part in slices(rows, rows // batch * batch or rows):
                steps = -(-(part.stop - part.start) // batch)
                given = {name: column[done : done + steps] for name, column in by_step.items()}
                for name, table in tables.items():
                    if table is not None:
                        given[name] = table[part].reshape(steps, -1, table.shape[1])
                self._run(given)
                done += steps
        total = sum(batches.losses.sum() for batches in self._by_size.values())
        for batches in self._by_size.values():
            batches.losses.fill(0)
        return total
