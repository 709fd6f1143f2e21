"""Divides recorded code into tasks, and these into phases that each need only earlier ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .body import Body, own_index
from .nodes import Index, Node, Packed, Product, Reduction, Scatter, Shape, Stored, constant

Reads = dict[Node, set[Index]]


class Store(NamedTuple):
    target: Node
    value: Node
    rows: Node | None = None  # of the target, to which the value's rows are added


@dataclass(eq=False)
class Task:
    """For each element: a product or a reduction, if there is one, and then some stores."""

    shape: Shape
    phase: int
    anchor: Product | Reduction | None = None
    stores: list[Store] = field(default_factory=list)
    reads: set[Node] = field(default_factory=set)  # from memory


def _reads(values: Iterable[tuple[Node, Index]]) -> Reads:
    body = Body(lambda value: "")
    for node, index in values:
        body.value(node, index)
    return body.reads


def _reads_of(stores: Sequence[Store]) -> Reads:
    index = own_index(stores[0].value.shape)
    rows = [(store.rows, index[:-1]) for store in stores if store.rows]
    return _reads([*((store.value, index) for store in stores), *rows])


class Schedule:
    def __init__(self, updates: Sequence[Sequence[Store]], narrow: bool) -> None:
        """Every value is computed from the arrays as they were before any update.

        The stores of one update have one shape. It may read what later updates write, but not what
        earlier ones do. With ``narrow``, products multiply in bfloat16.
        """
        self._narrow = narrow
        self._tasks: list[Task] = []
        self._task_of: dict[Node, Task] = {}
        self.packed: dict[Node, Packed] = {}
        reads = list(map(_reads_of, updates))
        for own in reads:
            self._ready(own)
        written: set[Node] = set()
        for stores, own in zip(updates, reads, strict=True):
            targets = {store.target for store in stores}
            assert written.isdisjoint(own)
            last_use = max((task.phase for task in self._tasks if task.reads & targets), default=-1)
            self._place(stores, own, last_use + 1)
            written |= targets
        wanted = set().union(*(task.reads for task in self._tasks))
        for task in self._tasks:
            if task.anchor and task.anchor in wanted:
                task.stores.append(Store(task.anchor, task.anchor))

    def phases(self) -> list[list[Task]]:
        count = max(task.phase for task in self._tasks) + 1
        return [[task for task in self._tasks if task.phase == phase] for phase in range(count)]

    def _ready(self, nodes: Iterable[Node]) -> int:
        """Gives each node a task, and returns the phase in which the last is done."""
        computed = (node for node in nodes if not isinstance(node, Stored))
        return max((self._task(node).phase for node in computed), default=-1)

    def _task(self, node: Node) -> Task:
        if node in self._task_of:
            return self._task_of[node]
        if isinstance(node, Scatter):
            cleared = self._place([Store(node, constant(0, node.dtype, node.shape))], {})
            stores = [Store(node, node.values, node.rows)]
            task = self._place(stores, _reads_of(stores), cleared.phase + 1)
        elif isinstance(node, Product):
            factors = [self._pack(operand.node) for operand in (node.left, node.right)]
            task = self._new(Task(node.shape, self._ready(factors) + 1, node))
        else:
            assert isinstance(node, Reduction)
            reads = _reads([(node.operand, (*own_index(node.shape), "term"))])
            task = self._new(Task(node.shape, self._ready(reads) + 1, node, reads=set(reads)))
        self._task_of[node] = task
        return task

    def _new(self, task: Task) -> Task:
        self._tasks.append(task)
        return task

    def _pack(self, node: Node) -> Packed:
        if node not in self.packed:
            copy = Packed(node.shape, np.dtype(np.uint16) if self._narrow else node.dtype)
            stores = [Store(copy, node)]
            self._task_of[copy], self.packed[node] = self._place(stores, _reads_of(stores)), copy
        return self.packed[node]

    def _place(self, stores: Sequence[Store], reads: Reads, earliest: int = 0) -> Task:
        """In the task that finishes its last input, if it needs only the same element of that."""
        shape, ready = stores[0].value.shape, self._ready(reads)
        tasks = {node: self._task_of[node] for node in reads if node in self._task_of}
        last = [node for node, task in tasks.items() if task.phase == ready]
        if (
            len(last) == 1
            and ready >= earliest
            and tasks[last[0]].anchor is last[0]
            and reads[last[0]] == {own_index(last[0].shape)}
            and [n for n in shape if n > 1] == [n for n in last[0].shape if n > 1]
        ):
            task = tasks[last[0]]
        else:
            task = self._new(Task(shape, max(ready + 1, earliest)))
        task.stores += stores
        task.reads.update(node for node in reads if node is not task.anchor)
        return task
