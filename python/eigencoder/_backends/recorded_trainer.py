"""Trains on a GPU: ArrayTrainer's step is recorded once, and replayed as a few fused kernels."""

from typing import Any

import numpy as np

from .._cuda.replay import Replay, Variable, step_number
from .._graph.arrays import Step
from .._graph.graph import Network
from .._types import Array, Matrix
from .array_trainer import ArrayTrainer
from .device import Gpu, Host
from .reader import slices
from .spec import MOST_ROUNDING, Examples, OptimizerState, Settings

_STEPS_PER_LOOK = 512  # at bfloat16's rounding. A look waits for the GPU


class _Batches:
    """Fixed buffers for a run of batches of one size, and the recordings that read them."""

    def __init__(self, xp: Any, steps: int, rows: int, like: dict[str, Matrix]) -> None:
        self.rows, self.steps = rows, steps
        self.buffers = {
            name: xp.empty((steps, *array.shape[1:]), array.dtype) for name, array in like.items()
        }
        self.losses = xp.zeros((rows, 1))  # summed over the steps, by place in the batch
        self.replays: dict[bool, Replay] = {}  # by whether the products are narrow
        self.looks: list[tuple[Replay, Matrix]] = []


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
        self._by_size: dict[int, _Batches] = {}

    def _without_worst(self, step: Step, shares: Matrix, losses: Matrix, count: int) -> Matrix:
        if step.xp is self._device.xp:
            return super()._without_worst(step, shares, losses, count)
        places = np.arange(len(losses))
        later = places + np.zeros_like(losses) > places[:, None]
        worse = (losses < losses.T) | ((losses == losses.T) & later)
        return shares * (worse.astype(np.int32).sum(axis=1, keepdims=True) >= count)

    def _symbolic_step(self, batches: _Batches) -> Step:
        given = {name: Variable(buffer)[step_number()] for name, buffer in batches.buffers.items()}
        tensors = {name: Variable(tensor) for name, tensor in self._model.tensors.items()}
        gradients = {name: np.zeros_like(tensors[name]) for name in self._shapes}
        tensors |= self._constants
        return Step(
            Host().arrays, self._model.dtype, tensors, given, given["key"], gradients=gradients
        )

    def _record(self, batches: _Batches) -> Replay:
        step, losses = self._symbolic_step(batches), Variable(batches.losses)
        losses += self._backpropagate(step, batches.rows)
        self._add_penalties(step)
        updates, moments = [[losses]], [self._split(self._velocity), self._split(self._mean_square)]
        for name, gradient in step.gradients.items():
            values, own = step.tensors[name], [Variable(views[name]) for views in moments]
            self._update(
                step, [values, gradient, *own], step.tables["rate"], step.tables["epsilon"]
            )
            updates.append([one for one in (values, *own) if one.node is not one.home])
        return Replay(self._device.xp, updates, self._narrow)

    def _record_residuals(self, batches: _Batches, narrow: bool) -> tuple[Replay, Matrix]:
        step, xp = self._symbolic_step(batches), self._device.xp
        tape = self._model.forward(step)
        backwards = [backward for name in self._model.graph.losses if (backward := tape[name][1])]
        slopes = np.concatenate([back(step.tables["weights"], [True])[0] for back in backwards], 1)
        buffer = xp.zeros(slopes.shape, slopes.dtype)
        residuals = Variable(buffer)
        residuals.node = slopes.node
        return Replay(xp, [[residuals]], narrow), buffer

    def _rounding_shows(self, batches: _Batches) -> bool:
        """In the first of the batches."""
        batches.looks = batches.looks or [self._record_residuals(batches, n) for n in (False, True)]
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
            batches.replays[self._narrow] = self._record(batches)
        batches.replays[self._narrow].run(steps)
        self._steps_to_look -= steps

    def train(self, examples: Examples, order: Array, rates: Array, steps_taken: int) -> Any:
        batch, xp = self._settings.batch_size, self._device.xp
        names, columns = ("key", "rate", "epsilon"), self._by_step(rates, steps_taken)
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
