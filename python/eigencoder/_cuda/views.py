"""Formulas that only move elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .nodes import Code, Formula, Index, Node, Shape, flattened, unflattened


def transposed(node: Node) -> Node:
    if isinstance(node, Formula) and node.transposes:
        return node.transposes
    return Formula(node.shape[::-1], node.dtype, lambda code, at: code.value(node, at[::-1]), node)


def reshaped(node: Node, shape: Shape) -> Node:
    rest = math.prod(node.shape) // -math.prod(shape) if -1 in shape else 0
    shape = tuple(rest if size == -1 else size for size in shape)

    def expression(code: Code, index: Index) -> str:
        own = unflattened(code, flattened(code, index, shape), node.shape)
        return code.value(node, tuple(code.let(np.int32, part) for part in own))

    return Formula(shape, node.dtype, expression)


def indexed(node: Node, key: Sequence[slice | Node | None]) -> Node:
    """By NumPy's rules, for slices without a step and for arrays that stand side by side."""
    key = [*key, *[slice(None)] * (len(node.shape) - sum(part is not None for part in key))]
    picks = [place for place, part in enumerate(key) if isinstance(part, Node)]
    joint = np.broadcast_shapes(*(part.shape for part in key if isinstance(part, Node)))
    assert not joint or picks[-1] - picks[0] == len(picks) - 1
    shape: list[int] = []
    sources: list[Any] = []  # for each of the node's axes: an array, or a new axis and its start
    end = 0  # of the arrays' axes
    for place, part in enumerate(key):
        if isinstance(part, Node):
            if place == picks[0]:
                shape += joint
                end = len(shape)
            sources.append(part)
        elif part is None:
            shape.append(1)
        else:
            start, stop, step = part.indices(node.shape[len(sources)])
            assert step == 1
            sources.append((len(shape), start))
            shape.append(stop - start)

    def variable(code: Code, index: Index, source: Any) -> str:
        if isinstance(source, Node):
            return code.let(np.int32, code.value(source, index[end - len(source.shape) : end]))
        axis, start = source
        return (
            code.let(np.int32, f"{index[axis]} + {code.argument(start)}") if start else index[axis]
        )

    def expression(code: Code, index: Index) -> str:
        return code.value(node, tuple(variable(code, index, source) for source in sources))

    return Formula(tuple(shape), node.dtype, expression)


def joined(first: Node, second: Node, axis: int) -> Node:
    shape = list(first.shape)
    shape[axis] += second.shape[axis]

    def expression(code: Code, index: Index) -> str:
        size, own = code.argument(first.shape[axis]), list(index)
        own[axis] = code.let(np.int32, f"lesser({index[axis]}, {size} - 1)")
        early = code.value(first, tuple(own))
        own[axis] = code.let(np.int32, f"greater({index[axis]} - {size}, 0)")
        return f"{index[axis]} < {size} ? {early} : {code.value(second, tuple(own))}"

    return Formula(tuple(shape), first.dtype, expression)
