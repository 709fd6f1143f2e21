"""What recorded code consists of: arrays that are stored, computed by a task, or a formula."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._types import Array

Index = tuple[str, ...]  # a C++ variable for each axis, or "0"
Shape = tuple[int, ...]


class Code(Protocol):
    """The C++ statements that compute one element. Each method gives an expression."""

    def value(self, node: Node, index: Index) -> str: ...

    def let(self, dtype: Any, expression: str) -> str:
        """A new variable."""

    def argument(self, value: Any) -> str:
        """A number that is passed to the kernel, so that its source does not depend on it."""

    def reduce(self, reduction: Reduction, index: Index) -> str: ...


@dataclass(eq=False, repr=False)
class Node:
    shape: Shape
    dtype: np.dtype[Any]


@dataclass(eq=False, repr=False)
class Formula(Node):
    """Never stored: each reader computes the elements that it needs."""

    expression: Callable[[Code, Index], str]
    transposes: Node | None = None


@dataclass(eq=False, repr=False)
class Stored(Node):
    array: Array | str  # a constant, or the name of an array in row order on the device


class Operand(NamedTuple):
    """A factor, whose rows run along the product's depth unless it is ``turned``."""

    node: Node
    turned: bool


@dataclass(eq=False, repr=False)
class Product(Node):
    left: Operand
    right: Operand
    depth: int


@dataclass(eq=False, repr=False)
class Packed(Node):
    """A copy of a factor in the tiles that a product reads."""


@dataclass(eq=False, repr=False)
class Reduction(Node):
    """Along the last axis."""

    operand: Node
    combine: str  # a formula of two values
    start: float


@dataclass(eq=False, repr=False)
class Scatter(Node):
    """Zeros, with each row of ``values`` added to the row that ``rows`` names for it."""

    rows: Node
    values: Node


def stored(array: Array) -> Stored:
    return Stored(array.shape, array.dtype, array)


def constant(value: Any, dtype: Any, shape: Shape = ()) -> Formula:
    """A finite Python number is a part of the source. Others are arguments."""
    if type(value) in (int, float) and abs(value) < 2**31:
        return Formula(shape, np.dtype(dtype), lambda code, index: repr(value))
    number = np.dtype(dtype).type(value)
    return Formula(shape, np.dtype(dtype), lambda code, index: code.argument(number))


def mapped(formula: str, dtype: Any, *operands: Node) -> Formula:
    """Element by element, with broadcasting. The formula has a field for each operand."""

    def expression(code: Code, index: Index) -> str:
        values = (code.value(node, index[len(index) - len(node.shape) :]) for node in operands)
        return formula.format(*values)

    shapes = {node.shape for node in operands} - {()} or {()}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return Formula(shape, np.dtype(dtype), expression)


def converted(node: Node, dtype: Any) -> Node:
    return node if node.dtype == dtype else mapped("{}", dtype, node)


def flattened(code: Code, index: Index, shape: Shape) -> str:
    """An element's place in row order."""
    place = "0"
    for variable, size in zip(index, shape, strict=True):
        if size > 1:
            place = variable if place == "0" else f"({place} * {code.argument(size)} + {variable})"
    return place


def unflattened(code: Code, place: str, shape: Shape) -> list[str]:
    """Expressions for the index of the element at this place in row order."""
    index, axes = ["0"] * len(shape), [axis for axis, size in enumerate(shape) if size > 1]
    for axis in reversed(axes):
        if axis == axes[0]:
            index[axis] = place
        else:
            size = f"unsigned({code.argument(shape[axis])})"
            index[axis], place = f"{place} % {size}", f"{place} / {size}"
    return index
