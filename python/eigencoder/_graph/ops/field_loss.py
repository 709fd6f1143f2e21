"""The sum of each field's own loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Shapes, Traced, Writer
from .heads import Heads, WithHeads


@dataclass(eq=False, repr=False)
class FieldLoss(WithHeads):
    """From outputs, the fields, and the fields with NaN where the network was not shown them.

    A line has its squared error, and the other heads their cross-entropy. A histogram's target
    splits the number between the knots around it, so that its mean is the number. Either loss is
    thus least at the mean, however skewed the column is. Gaps and uncoded levels are left out.
    """

    shown: float = 1.0  # the weight of a cell that was shown

    name = "field_loss"
    differentiable_inputs = 1
    is_loss = True

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        self.require_fit(shapes, inputs[0])
        return 1

    def _tents(self, xp: Any, heads: Heads) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        """Each logit's target is a tent over its mark: the mark, the height, and the two slopes."""
        steps, sizes = xp.arange(self.longest), heads.size[:, None]
        marks = heads.marks(xp, self.longest)
        below = marks - marks[:, xp.maximum(steps - 1, 0)]
        above = marks[:, xp.minimum(steps + 1, self.longest - 1)] - marks
        rise = 1 / xp.where((steps > 0) & (steps < sizes), below, np.inf)
        fall = 1 / xp.where(steps + 1 < sizes, above, np.inf)
        return marks, (steps < sizes).astype(marks.dtype), rise, fall

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        xp, heads = step.xp, Heads.of(step.tensors[self.heads])
        x, seen = (rows[:, heads.field.astype(np.intp)] for rows in inputs[1:])
        lines, logs = self.apart(xp, heads, inputs[0])
        is_line, is_digit = heads.size == 0, heads.unit > 0
        counted = xp.where(is_digit, (x >= 0) & (x < heads.levels), ~xp.isnan(x))
        shares = xp.where(xp.isnan(seen), heads.share, heads.share * self.shown) * counted
        x = xp.where(counted, x, 0)
        x = xp.where(is_digit, x // xp.maximum(heads.unit, 1) % xp.maximum(heads.size, 1), x)

        marks, height, rise, fall = self._tents(xp, heads)
        offsets, errors = x[:, :, None] - marks, lines - x
        targets = xp.maximum(height + xp.minimum(rise * offsets, -fall * offsets), 0)
        losses = xp.where(is_line, errors * errors, -(logs * targets).sum(axis=2))

        def backward(delta: Matrix, wanted: Sequence[bool]) -> tuple[Matrix]:
            of_lines = (2 * heads.width * errors)[:, :, None]
            slopes = xp.where(is_line[:, None], of_lines, xp.exp(logs) - targets)
            slopes *= (shares * delta)[:, :, None]
            starts, outputs = heads.places(xp, 1)[0][:, 0], xp.arange(self.outputs)
            owners = xp.searchsorted(starts, outputs, side="right") - 1
            return (slopes[:, owners, outputs - starts[owners]],)

        return (losses * shares).sum(axis=1, keepdims=True), backward

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        op, heads = writer.op, Heads.of(writer.values(self.heads))
        x, seen = (op("Gather", rows, heads.field.astype(np.int64), axis=1) for rows in inputs[1:])
        lines, logs = self.onnx_apart(writer, heads, inputs[0])
        is_digit = heads.unit > 0
        low, high = np.where(is_digit, 0, -np.inf), np.where(is_digit, heads.levels, np.inf)
        counted = op("And", op("GreaterOrEqual", x, low), op("Less", x, high))
        shares = op("Where", op("IsNaN", seen), heads.share, heads.share * self.shown)
        x = op("Where", counted, x, 0.0)
        codes = writer.cast(op("Where", is_digit, x, 0.0), np.int64)
        units, sizes = (np.maximum(row, 1).astype(np.int64) for row in (heads.unit, heads.size))
        x = op("Where", is_digit, writer.floats(op("Mod", op("Div", codes, units), sizes)), x)

        marks, height, rise, fall = self._tents(np, heads)
        offsets, errors = op("Sub", op("Unsqueeze", x, [2]), marks), op("Sub", lines, x)
        tents = op("Add", op("Min", op("Mul", offsets, rise), op("Mul", offsets, -fall)), height)
        likelihoods = op("ReduceSum", op("Mul", logs, op("Max", tents, 0.0)), [2], keepdims=0)
        losses = op("Where", heads.size == 0, op("Mul", errors, errors), op("Neg", likelihoods))
        return op("ReduceSum", op("Mul", losses, op("Mul", shares, writer.floats(counted))), [1])
