"""Each cell's weighted squared error, from rows and what was expected of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape


@dataclass(eq=False, repr=False)
class CellErrors(Op):
    """A gap stays NaN without ``gap_costs``, and with them costs its row's average."""

    weights: str
    # Two rows: the least that a gap costs, and what it costs in a row of nothing but gaps.
    gap_costs: str | None = None

    name = "cell_errors"
    constants = ("weights", "gap_costs")

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        if inputs[0] != inputs[1]:
            raise ValueError(f"{inputs[1]} expected columns do not fit {inputs[0]} observed ones")
        require_shape(shapes, self.weights, inputs[0])
        require_shape(shapes, self.gap_costs, 2, inputs[0])
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        errors, xp = inputs[0] - inputs[1], step.xp
        errors *= errors
        errors *= step.tensors[self.weights]
        if self.gap_costs is None:
            return errors, None
        gaps, costs = xp.isnan(errors), step.tensors[self.gap_costs]
        counts = (~gaps).sum(axis=1, keepdims=True, dtype=step.dtype)
        average = xp.where(gaps, 0, errors).sum(axis=1, keepdims=True) / xp.maximum(counts, 1)
        cost = xp.maximum(average, xp.where(counts > 0, costs[0], costs[1]))
        return xp.where(gaps, cost, errors), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        op = writer.op
        errors = op("Mul", op("Pow", op("Sub", *inputs), 2.0), writer.tensor(self.weights))
        if self.gap_costs is None:
            return errors
        gaps = op("IsNaN", errors)
        counts = op("ReduceSum", writer.floats(op("Not", gaps)), [1])
        totals = op("ReduceSum", op("Where", gaps, 0.0, errors), [1])
        blank = writer.indices(op("Equal", counts, 0.0))
        least = op("Gather", writer.tensor(self.gap_costs), blank)
        return op(
            "Where", gaps, op("Max", op("Div", totals, op("Max", counts, 1.0)), least), errors
        )
