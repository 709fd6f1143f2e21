"""Writes the C++ statements that compute one element of some nodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .nodes import Formula, Index, Node, Reduction, Shape, constant, flattened

_TYPES = {
    np.dtype(dtype): name
    for dtype, name in (
        (np.bool_, "bool"),
        (np.uint8, "unsigned char"),
        (np.uint16, "Narrow"),
        (np.int32, "int"),
        (np.uint32, "unsigned"),
        (np.int64, "long long"),
        (np.uint64, "unsigned long long"),
        (np.float32, "float"),
        (np.float64, "double"),
    )
}


def type_name(dtype: Any) -> str:
    return _TYPES[np.dtype(dtype)]


def own_index(shape: Shape) -> Index:
    """The variables of a task's element. Axes of length one do not count, so (1, n) meets (n,)."""
    names = (f"i{axis}" for axis in range(len(shape)))
    return tuple("0" if size == 1 else next(names) for size in shape)


@dataclass
class _Block:
    depth: int
    lines: list[str] = field(default_factory=list)


class Body:
    """Computes each value once, and outside any loop on which it does not depend."""

    def __init__(self, argument: Callable[[Any], str]) -> None:
        """``argument`` names a number, or the memory of a node."""
        self._argument = argument
        self._top = self._block = _Block(0)
        self._block_of: dict[str, _Block] = {}
        self._known: dict[tuple[Node, Index], str] = {}
        self.reads: dict[Node, set[Index]] = {}  # from memory

    @property
    def lines(self) -> list[str]:
        return self._top.lines

    def argument(self, value: Any) -> str:
        return self._argument(value)

    def _name(self, block: _Block) -> str:
        name = f"v{len(self._block_of)}"
        self._block_of[name] = block
        return name

    def let(self, dtype: Any, expression: str) -> str:
        name = self._name(self._block)
        self._block.lines.append(f"const {type_name(dtype)} {name} = {expression};")
        return name

    def assume(self, node: Node, variable: str) -> None:
        """Says where the task's own element of a node already is."""
        self._known[node, own_index(node.shape)] = variable

    def value(self, node: Node, index: Index) -> str:
        if 1 in node.shape:
            index = tuple("0" if n == 1 else i for i, n in zip(index, node.shape, strict=True))
        if known := self._known.get((node, index)):
            return known
        outer, self._block = self._block, self._top
        for variable in index:
            block = self._block_of.get(variable, self._top)
            self._block = block if block.depth > self._block.depth else self._block
        if isinstance(node, Formula):
            expression = node.expression(self, index)
        else:
            self.reads.setdefault(node, set()).add(index)
            expression = self.element(node, index)
        name = self.let(node.dtype, expression)
        self._known[node, index], self._block = name, outer
        return name

    def element(self, node: Node, index: Index) -> str:
        return f"{self.argument(node)}[{flattened(self, index, node.shape)}]"

    def reduce(self, reduction: Reduction, index: Index, by_warp: bool = False) -> str:
        start = self.value(constant(reduction.start, reduction.dtype), ())
        outer, loop = self._block, _Block(self._block.depth + 1)
        total, place = self._name(outer), self._name(loop)
        term = self.value(reduction.operand, (*index, place))
        first, stride = ("lane()", "kWarp") if by_warp else (0, 1)
        length = self.argument(reduction.operand.shape[-1])
        outer.lines += [
            f"{type_name(reduction.dtype)} {total} = {start};",
            "#pragma unroll 4",
            f"for (int {place} = {first}; {place} < {length}; {place} += {stride}) {{",
            *loop.lines,
            f"{total} = {reduction.combine.format(total, term)};",
            "}",
        ]
        if by_warp:
            combined = reduction.combine.format(total, f"from_lane({total}, apart)")
            outer.lines.append(
                f"for (int apart = 1; apart < kWarp; apart *= 2) {total} = {combined};"
            )
        return total
