"""An array that records what NumPy is asked to do with it.

NumPy arrays that meet it become constants, so work on constants alone is done once, on the host.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from . import views
from .nodes import (
    Formula,
    Node,
    Operand,
    Product,
    Reduction,
    Scatter,
    Shape,
    constant,
    converted,
    mapped,
    stored,
)

_FORMULAS: dict[np.ufunc, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.floor_divide: "floor({} / {})",
    np.remainder: "{0} - {1} * floor({0} / {1})",
    np.negative: "-{}",
    np.absolute: "fabs({})",
    np.maximum: "greater({}, {})",
    np.minimum: "lesser({}, {})",
    np.less: "{} < {}",
    np.less_equal: "{} <= {}",
    np.greater: "{} > {}",
    np.greater_equal: "{} >= {}",
    np.equal: "{} == {}",
    np.not_equal: "{} != {}",
    np.isnan: "{0} != {0}",
    np.isfinite: "isfinite({})",
    np.invert: "!{}",  # of truth values
    np.bitwise_and: "{} & {}",
    np.bitwise_or: "{} | {}",
    np.bitwise_xor: "{} ^ {}",
    np.right_shift: "{} >> {}",
    np.arcsinh: "asinh({})",
    **{
        function: function.__name__ + "({})"
        for function in (
            np.exp,
            np.log,
            np.log1p,
            np.log2,
            np.sqrt,
            np.tanh,
            np.sinh,
            np.cosh,
            np.rint,
        )
    },
}
# Each reader of a reduction this short repeats it, which is quicker than waiting for a kernel.
_LONGEST_REPEATED = 16


def _node(value: Any, dtype: Any) -> Node:
    if isinstance(value, Symbol):
        return converted(value.node, dtype)
    if isinstance(value, np.ndarray):
        return stored(value.astype(dtype, order="C"))
    return constant(value, dtype)


def _operand(node: Node, turned: bool) -> Operand:
    if isinstance(node, Formula) and node.transposes:
        return Operand(node.transposes, not turned)
    return Operand(node, turned)


def _product(left: Node, right: Node) -> Product:
    (rows, depth), (_, cols) = left.shape, right.shape
    return Product((rows, cols), left.dtype, _operand(left, False), _operand(right, True), depth)


def _where(condition: Any, first: Any, second: Any) -> Node:
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in (first, second)))
    operands = _node(condition, bool), _node(first, dtype), _node(second, dtype)
    return mapped("{} ? {} : {}", dtype, *operands)


def _concatenate(arrays: Sequence[Any], axis: int) -> Node:
    dtype = np.result_type(*(array.dtype for array in arrays))
    return reduce(partial(views.joined, axis=axis), (_node(array, dtype) for array in arrays))


_FUNCTIONS: dict[Any, Callable[..., Node]] = {
    np.where: _where,
    np.concatenate: _concatenate,
    np.zeros_like: lambda like: constant(0, like.dtype, like.shape),
}


def _result(node: Node, out: Symbol | None) -> Symbol:
    if out is None:
        return Symbol(node)
    assert node.shape == out.shape
    out.node = converted(node, out.dtype)
    return out


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A change in place gives it a new node, which views made earlier do not see."""

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.node.dtype

    @property
    def T(self) -> Symbol:
        return Symbol(views.transposed(self.node))

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("Recorded code cannot branch on its data.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.add and method == "at":
            _, rows, values = inputs
            # Sums of float32 in float64 are all but exact, so the threads' order does not show.
            wide = np.dtype(np.float64)
            self += Symbol(Scatter(self.shape, wide, _node(rows, np.int32), _node(values, wide)))
            return None
        if method != "__call__" or not (ufunc is np.matmul or ufunc in _FORMULAS):
            return NotImplemented
        given = (getattr(value, "dtype", type(value)) for value in inputs)
        *dtypes, dtype = ufunc.resolve_dtypes((*given, None))
        nodes = map(_node, inputs, dtypes, strict=True)
        node = _product(*nodes) if ufunc is np.matmul else mapped(_FORMULAS[ufunc], dtype, *nodes)
        return _result(node, *options.get("out", [None]))

    def __array_function__(self, function: Any, types: Any, given: Any, named: Any) -> Any:
        if function not in _FUNCTIONS:
            return NotImplemented
        out = named.pop("out", None)
        return _result(_FUNCTIONS[function](*given, **named), out)

    def __getitem__(self, key: Any) -> Symbol:
        parts = [
            part if part is None or isinstance(part, slice) else _node(part, np.int32)
            for part in (key if isinstance(key, tuple) else [key])
        ]
        return Symbol(views.indexed(self.node, parts))

    def __setitem__(self, key: slice, value: float) -> None:
        assert key == slice(None)
        self.node = constant(value, self.dtype, self.shape)

    def astype(self, dtype: Any) -> Symbol:
        return Symbol(converted(self.node, dtype))

    def reshape(self, *shape: int) -> Symbol:
        return Symbol(views.reshaped(self.node, shape))

    def _reduced(self, axis: int, keepdims: bool, ufunc: np.ufunc, start: float) -> Symbol:
        *shape, length = self.shape
        assert axis in (-1, len(shape))
        node = Reduction(tuple(shape), self.dtype, self.node, _FORMULAS[ufunc], start)
        repeated = Formula(node.shape, node.dtype, lambda code, index: code.reduce(node, index))
        result = Symbol(repeated if length <= _LONGEST_REPEATED else node)
        return result[(slice(None),) * len(shape) + (None,)] if keepdims else result

    def max(self, axis: int, keepdims: bool = False) -> Symbol:
        return self._reduced(axis, keepdims, np.maximum, -np.inf)

    def sum(self, axis: int, keepdims: bool = False, out: Symbol | None = None) -> Symbol:
        if axis:
            return _result(self._reduced(axis, keepdims, np.add, 0).node, out)
        # As a product, it shares the packed copy that the weights' gradient reads.
        sums = Symbol(constant(1, self.dtype, (1, len(self)))) @ self
        return _result((sums if keepdims else sums[0]).node, out)
