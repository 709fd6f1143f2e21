"""Writes the kernel of a phase. Sizes are arguments, so most kernels serve other shapes too."""

import math
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from .body import Body, own_index, type_name
from .nodes import Node, Packed, Product, Reduction, unflattened
from .schedule import Store, Task

THREADS, WARP, TILE = 256, 32, 16  # as in tasks.cuh
_SHARED_BYTES = 48 * 1024  # what every GPU gives a block


class _Tiling(NamedTuple):
    """A block's share of a product. The warps that are left over divide the depth."""

    tiles_down: int  # of a warp
    tiles_across: int
    warps_down: int = 1
    warps_across: int = 1

    def blocks(self, rows: int, cols: int) -> int:
        down, across = self.tiles_down * self.warps_down, self.tiles_across * self.warps_across
        return math.ceil(rows / (TILE * down)) * math.ceil(cols / (TILE * across))

    def shared_bytes(self, dtype: np.dtype[Any]) -> int:
        rows = THREADS // WARP // self.warps_across * self.tiles_down * TILE
        return rows * (self.tiles_across * self.warps_across * TILE + 8) * dtype.itemsize


_TILINGS = (
    _Tiling(2, 2, 2, 4),
    _Tiling(2, 2, 2, 2),
    _Tiling(2, 2, 1, 2),
    _Tiling(2, 2),
    _Tiling(1, 2),
    _Tiling(1, 1),
)


def _tiling(product: Product, processors: int) -> _Tiling:
    """The largest, and so the one that reads least, among those that keep the GPU busy."""
    for tiling in _TILINGS:
        fits = tiling.shared_bytes(product.dtype) <= _SHARED_BYTES
        tall_enough = len(range(0, product.shape[0], TILE)) >= tiling.tiles_down * tiling.warps_down
        if fits and tall_enough and tiling.blocks(*product.shape) >= 0.75 * processors:
            return tiling
    return _TILINGS[-1]


@cache
def library(name: str) -> str:
    return (files(__package__) / name).read_text()


class Kernel:
    """Each task takes a run of the blocks."""

    def __init__(self, tasks: list[Task], packed: dict[Node, Packed], processors: int) -> None:
        self._packed, self._processors = packed, processors
        self._fields: list[str] = []
        self._pointers: dict[Node, str] = {}
        self._shared_bytes = 16
        self.arguments: list[Node | np.generic] = []  # in the order of the fields
        self.blocks = 0
        lines = [line for task in tasks for line in self._task(task)]
        self.source = "\n".join(
            [
                library("tasks.cuh"),
                "struct Arguments {",
                *self._fields,
                "};",
                'extern "C" __global__ void __launch_bounds__(kThreads, 2)',
                "phase(const Arguments given, const int* first_step, int later) {",
                f"__shared__ double shared[{self._shared_bytes // 8}];",
                "const int step = *first_step + later;",
                "int block = blockIdx.x;",
                *lines,
                "}",
            ]
        )

    def _argument(self, value: Any) -> str:
        if isinstance(value, Node) and value in self._pointers:
            return self._pointers[value]
        value, name = np.int32(value) if type(value) is int else value, f"a{len(self._fields)}"
        self._fields.append(f"{type_name(value.dtype)}{'*' * isinstance(value, Node)} {name};")
        self.arguments.append(value)
        if isinstance(value, Node):
            self._pointers[value] = f"given.{name}"
        return f"given.{name}"

    def _task(self, task: Task) -> list[str]:
        body = Body(self._argument)
        if isinstance(task.anchor, Product):
            blocks, call = self._product(task.anchor, body)
        else:
            blocks, call = self._map(task, body)
        stores = [self._store(store, body) for store in task.stores]
        count = self._argument(blocks)
        self.blocks += blocks
        return [
            f"if (block < {count}) return {call} {{",
            *body.lines,
            "return [=, &given] {",
            *stores,
            "};",
            "});",
            f"block -= {count};",
        ]

    def _product(self, product: Product, body: Body) -> tuple[int, str]:
        tiling, operands = _tiling(product, self._processors), (product.left, product.right)
        self._shared_bytes = max(self._shared_bytes, tiling.shared_bytes(product.dtype))
        body.assume(product, "sum")
        options = ", ".join(str(int(n)) for n in (*tiling, *(one.turned for one in operands)))
        factors = (self._packed[one.node] for one in operands)
        given = ", ".join(map(self._argument, (*factors, *product.shape, product.depth)))
        element = "".join("int, " if i == "0" else f"int {i}, " for i in own_index(product.shape))
        finish = f"[&]({element}{type_name(product.dtype)} sum)"
        return tiling.blocks(
            *product.shape
        ), f"multiply<{options}>(block, shared, {given}, {finish}"

    def _map(self, task: Task, body: Body) -> tuple[int, str]:
        index, size = own_index(task.shape), math.prod(task.shape)
        parts = zip(index, unflattened(body, "place", task.shape), strict=True)
        body.lines.extend(f"const int {name} = {part};" for name, part in parts if name != "0")
        # Several elements for a thread hide the memory's latency, once all threads have work.
        lanes, each = 1, 4 if size >= 4 * THREADS * self._processors else 1
        if isinstance(task.anchor, Reduction):
            body.assume(task.anchor, body.reduce(task.anchor, index, by_warp=True))
            lanes, each = WARP, 1
        call = f"visit<{lanes}, {each}>(block, {self._argument(size)}, [&](int place)"
        return math.ceil(size * lanes / (THREADS * each)), call

    def _store(self, store: Store, body: Body) -> str:
        target, index = store.target, own_index(store.value.shape)
        value = body.value(store.value, index)
        if store.rows:
            row = body.value(store.rows, index[:-1])
            return f"atomicAdd(&{body.element(target, (row, index[-1]))}, {value});"
        if isinstance(target, Packed):
            place = ", ".join([*index, self._argument(target.shape[1])])
            return f"pack({self._argument(target)}, {place}, {value});"
        return f"{body.element(target, index)} = {value};"
