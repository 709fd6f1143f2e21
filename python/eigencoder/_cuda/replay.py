"""Compiles recorded updates, and runs them step after step on fixed buffers."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._types import Array, Matrix
from .nodes import Formula, Node, Packed, Shape, Stored
from .schedule import Schedule, Store
from .source import THREADS, TILE, Kernel
from .symbol import Symbol

_STEPS_PER_GRAPH = 16  # enough that launching it takes the host less time than the GPU needs


def step_number() -> Symbol:
    """Counted from zero in each ``run``."""
    return Symbol(Formula((), np.dtype(np.int32), lambda code, index: "step"))


class Variable(Symbol):
    """An array that a replay is given by name. What recorded code does in place is an update."""

    def __init__(self, name: str, shape: Shape, dtype: Any) -> None:
        self.home = Stored(shape, np.dtype(dtype), name)
        super().__init__(self.home)


def plan(updates: Sequence[Sequence[Variable]], narrow: bool, processors: int) -> list[Kernel]:
    """It holds nothing of the device's. See Schedule for the updates."""
    schedule = Schedule([[Store(one.home, one.node) for one in own] for own in updates], narrow)
    return [Kernel(tasks, schedule.packed, processors) for tasks in schedule.phases()]


class Replay:
    def __init__(self, cupy: Any, kernels: list[Kernel], arrays: dict[str, Matrix]) -> None:
        self._cupy, self._arrays = cupy, arrays
        self._memory: dict[Node, Matrix] = {}
        self._first_step = cupy.zeros(1, np.int32)
        self._launches = [
            (cupy.RawKernel(one.source, "phase", ("--std=c++17",)), one.blocks, self._struct(one))
            for one in kernels
        ]

    def _address(self, node: Node) -> np.uint64:
        if node not in self._memory:
            # A product reads whole tiles, and finds zeros beyond the edges.
            padded = [-(-size // TILE) * TILE for size in node.shape]
            size = math.prod(padded if isinstance(node, Packed) else node.shape)
            if size >= 2**31:
                raise ValueError(
                    f"An array of shape {node.shape} is too large for a step on the GPU. Lower "
                    "batch_size or hidden_layer_sizes."
                )
            if not isinstance(node, Stored):
                self._memory[node] = self._cupy.zeros(size, node.dtype)
            elif isinstance(node.array, str):
                self._memory[node] = self._arrays[node.array]
            else:
                self._memory[node] = self._cupy.asarray(node.array)
        return np.uint64(self._memory[node].data.ptr)

    def _struct(self, kernel: Kernel) -> Array:
        values = [self._address(a) if isinstance(a, Node) else a for a in kernel.arguments]
        layout = np.dtype([("", value.dtype) for value in values], align=True)
        return np.array([tuple(values)], layout)

    def _launch(self, steps: int) -> None:
        for later in range(steps):
            for kernel, blocks, struct in self._launches:
                kernel((blocks,), (THREADS,), (struct, self._first_step, np.int32(later)))

    @cached_property
    def _graph(self) -> Any:
        with self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                self._launch(_STEPS_PER_GRAPH)
                self._first_step += _STEPS_PER_GRAPH
            finally:
                graph = stream.end_capture()
        return graph

    def run(self, steps: int) -> None:
        """On the current stream, without waiting for it."""
        graphs, rest = divmod(steps, _STEPS_PER_GRAPH)
        for _ in range(graphs):
            self._graph.launch()
        self._launch(rest)
        if graphs:
            self._first_step.fill(0)
