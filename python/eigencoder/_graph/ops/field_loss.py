"""The sum of each field's own loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Shapes, Traced, Writer
from .heads import Heads, WithHeads


@dataclass(eq=False, repr=False)
class FieldLoss(WithHeads):
    """From outputs, the fields, and the fields with NaN where the network was not shown them.

    A digit has its cross-entropy. A number's loss has twice its error as the slope, like a squared
    error, so it is least at the mean however skewed the column is. Gaps and levels without a code
    are left out.
    """

    shown: float = 1.0  # the weight of a cell that was shown

    name = "field_loss"
    differentiable_inputs = 1
    is_loss = True

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        self.require_fit(shapes, inputs[0])
        return 1

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        xp, heads = step.xp, Heads(*step.rows_of(self.heads))
        x, seen = (rows[:, heads.field.astype(np.intp)] for rows in inputs[1:])
        bend, logits = self.apart(xp, heads, inputs[0])
        is_digit = heads.size > 0
        counted = xp.where(is_digit, (x >= 0) & (x < heads.levels), ~xp.isnan(x))
        shares = xp.where(xp.isnan(seen), 1, step.dtype(self.shown)).astype(step.dtype) * counted
        x = xp.where(counted, x, 0)

        w = (x - heads.centre) / heads.width
        excess = xp.cosh(bend) - xp.sqrt(1 + w * w) - w * (bend - xp.arcsinh(w))
        chosen = (x // heads.unit % xp.maximum(heads.size, 1))[:, :, None] == xp.arange(
            self.longest
        )
        logs = logits - logits.max(axis=2, keepdims=True)
        logs -= xp.log(xp.exp(logs).sum(axis=2, keepdims=True))
        entropies = -(logs * chosen).sum(axis=2)
        losses = xp.where(is_digit, entropies, 2 * heads.width * heads.gain * excess)

        def backward(delta: Matrix, wanted: Sequence[bool]) -> tuple[Matrix]:
            errors = 2 * heads.width * (xp.sinh(bend) - w)
            slopes = xp.where(is_digit[:, None], xp.exp(logs) - chosen, errors[:, :, None])
            slopes *= (shares * delta)[:, :, None]
            starts, outputs = heads.places(xp, 1)[0][:, 0], xp.arange(self.outputs)
            owners = xp.searchsorted(starts, outputs, side="right") - 1
            return (slopes[:, owners, outputs - starts[owners]],)

        return (losses * shares).sum(axis=1, keepdims=True), backward

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        op, heads = writer.op, Heads(*writer.values(self.heads))
        x, seen = (op("Gather", rows, heads.field.astype(np.int64), axis=1) for rows in inputs[1:])
        bend, logits = self.onnx_apart(writer, heads, inputs[0])
        is_digit = heads.size > 0
        low, high = np.where(is_digit, 0, -np.inf), np.where(is_digit, heads.levels, np.inf)
        counted = op("And", op("GreaterOrEqual", x, low), op("Less", x, high))
        shares = op("Mul", op("Where", op("IsNaN", seen), 1.0, self.shown), writer.floats(counted))
        x = op("Where", counted, x, 0.0)

        w = op("Div", op("Sub", x, heads.centre), heads.width)
        root = op("Sqrt", op("Add", op("Mul", w, w), 1.0))
        target = op("Mul", op("Sign", w), op("Log", op("Add", op("Abs", w), root)))
        cosh = op("Mul", op("Add", op("Exp", bend), op("Exp", op("Neg", bend))), 0.5)
        excess = op("Sub", op("Sub", cosh, root), op("Mul", w, op("Sub", bend, target)))
        codes = writer.cast(op("Where", is_digit, x, 0.0), np.int64)
        units, sizes = heads.unit.astype(np.int64), np.maximum(heads.size, 1).astype(np.int64)
        chosen = op("Unsqueeze", op("Mod", op("Div", codes, units), sizes), [2])
        logs = op("Flatten", op("GatherElements", op("LogSoftmax", logits), chosen, axis=2))
        numbers = op("Mul", excess, 2 * heads.width * heads.gain)
        return op(
            "ReduceSum", op("Mul", op("Where", is_digit, op("Neg", logs), numbers), shares), [1]
        )
