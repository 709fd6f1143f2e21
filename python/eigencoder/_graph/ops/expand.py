"""Spreads each field of a table over slots, on which a dense layer can work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape


class Slots(NamedTuple):
    """The rows of the op's table.

    With t the field's distance from the centre, within one period if there is one, a slot is
    level + rise * t - fall * |t|, clamped between low and high. That makes a line, a ramp or a
    plateau. A gap gives ``blank``.
    """

    field: Any
    centre: Any = 0.0
    period: Any = 0.0
    level: Any = 0.0
    rise: Any = 0.0
    fall: Any = 0.0
    low: Any = -np.inf
    high: Any = np.inf
    blank: Any = 0.0


def _shape(xp: Any, x: Matrix, *rows: Matrix) -> Matrix:
    slots = Slots(None, *rows)
    t = x - slots.centre
    t = t - slots.period * xp.rint(t / xp.where(slots.period > 0, slots.period, np.inf))
    y = slots.level + slots.rise * t - slots.fall * xp.absolute(t)
    return xp.where(xp.isnan(x), slots.blank, xp.minimum(xp.maximum(y, slots.low), slots.high))


@dataclass(eq=False, repr=False)
class Expand(Op):
    slots: str

    name = "expand"
    constants = ("slots",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        require_shape(shapes, self.slots, len(Slots._fields), shapes[self.slots][-1])
        return shapes[self.slots][-1]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        fields, *rows = step.rows_of(self.slots)
        return step.arrays.kernel(_shape)(inputs[0][:, fields.astype(np.intp)], *rows), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        op, slots = writer.op, Slots(*writer.values(self.slots))
        x = op("Gather", inputs[0], slots.field.astype(np.int64), axis=1)
        t = op("Sub", x, slots.centre)
        if slots.period.any():
            turns = op("Round", op("Div", t, np.where(slots.period > 0, slots.period, np.inf)))
            t = op("Sub", t, op("Mul", turns, slots.period))
        y = op("Sub", op("Mul", t, slots.rise), op("Mul", op("Abs", t), slots.fall))
        y = op("Min", op("Max", op("Add", y, slots.level), slots.low), slots.high)
        return op("Where", op("IsNaN", x), slots.blank, y)
