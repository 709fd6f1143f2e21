"""The value of each field that a layer's outputs stand for: a number, or the likeliest level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Shapes, Traced, Writer
from .heads import Heads, WithHeads


@dataclass(eq=False, repr=False)
class FieldValues(WithHeads):
    """Digits that spell no level give way to the most frequent one."""

    fields: int

    name = "field_values"

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        self.require_fit(shapes, inputs[0])
        return self.fields

    def _by_field(self, xp: Any, heads: Heads) -> tuple[Matrix, Matrix]:
        """The matrix that adds up each field's heads, and the first value that it cannot take."""
        owners = heads.field[:, None] == xp.arange(self.fields)
        ends = xp.where(heads.unit > 0, heads.levels, np.inf)
        return owners * heads.share[:, None], xp.where(owners, ends[:, None], np.inf).min(axis=0)

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        xp, heads = step.xp, Heads.of(step.tensors[self.heads])
        (lines, logs), (owners, ends) = self.apart(xp, heads, inputs[0]), self._by_field(xp, heads)
        digits = logs.argmax(axis=2).astype(step.dtype) * heads.unit
        means = (xp.exp(logs) * heads.marks(xp, self.longest)).sum(axis=2)
        values = xp.where(heads.unit > 0, digits, xp.where(heads.size > 0, means, lines)) @ owners
        return xp.where(values >= ends, 0, values), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        op, heads = writer.op, Heads.of(writer.values(self.heads))
        lines, logs = self.onnx_apart(writer, heads, inputs[0])
        digits = op("Mul", writer.floats(op("ArgMax", logs, axis=2, keepdims=0)), heads.unit)
        terms = op("Mul", op("Exp", logs), heads.marks(np, self.longest))
        numbers = op("Where", heads.size > 0, op("ReduceSum", terms, [2], keepdims=0), lines)
        owners, ends = self._by_field(np, heads)
        values = op("MatMul", op("Where", heads.unit > 0, digits, numbers), owners)
        return op("Where", op("GreaterOrEqual", values, ends), 0.0, values)
