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
        ends = xp.where(heads.size > 0, heads.levels, np.inf)
        return owners.astype(heads.field.dtype), xp.where(owners, ends[:, None], np.inf).min(axis=0)

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        xp, heads = step.xp, Heads(*step.rows_of(self.heads))
        (bend, logits), (owners, ends) = self.apart(xp, heads, inputs[0]), self._by_field(xp, heads)
        digits = logits.argmax(axis=2).astype(step.dtype) * heads.unit
        values = (
            xp.where(heads.size > 0, digits, heads.centre + heads.width * xp.sinh(bend)) @ owners
        )
        return xp.where(values >= ends, 0, values), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        op, heads = writer.op, Heads(*writer.values(self.heads))
        bend, logits = self.onnx_apart(writer, heads, inputs[0])
        digits = op("Mul", writer.floats(op("ArgMax", logits, axis=2, keepdims=0)), heads.unit)
        # ONNX Runtime has no Sinh for float64.
        twice = op("Sub", op("Exp", bend), op("Exp", op("Neg", bend)))
        numbers = op("Add", op("Mul", twice, heads.width / 2), heads.centre)
        owners, ends = self._by_field(np, heads)
        values = op("MatMul", op("Where", heads.size > 0, digits, numbers), owners)
        return op("Where", op("GreaterOrEqual", values, ends), 0.0, values)
