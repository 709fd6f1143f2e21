"""Gives each gap an error, so that a row's sum does not shrink with its number of values."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape


@dataclass(eq=False, repr=False)
class ChargeGaps(Op):
    """Errors, in which each gap of the second input costs its row's average."""

    # Two rows: the least that a gap costs, and what it costs in a row of nothing but gaps.
    costs: str

    name = "charge_gaps"
    constants = ("costs",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        for width in inputs:
            require_shape(shapes, self.costs, 2, width)
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        (errors, marks), xp, costs = inputs, step.xp, step.tensors[self.costs]
        gaps = xp.isnan(marks)
        counts = (~gaps).sum(axis=1, keepdims=True, dtype=step.dtype)
        average = xp.where(gaps, 0, errors).sum(axis=1, keepdims=True) / xp.maximum(counts, 1)
        cost = xp.maximum(average, xp.where(counts > 0, costs[0], costs[1]))
        return xp.where(gaps, cost, errors), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        (errors, marks), op = inputs, writer.op
        gaps = op("IsNaN", marks)
        counts = op("ReduceSum", writer.floats(op("Not", gaps)), [1])
        totals = op("ReduceSum", op("Where", gaps, 0.0, errors), [1])
        least = op("Gather", writer.tensor(self.costs), writer.indices(op("Equal", counts, 0.0)))
        average = op("Div", totals, op("Max", counts, 1.0))
        return op("Where", gaps, op("Max", average, least), errors)
