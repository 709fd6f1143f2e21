from collections.abc import Sequence
from dataclasses import dataclass

from ..._types import Matrix
from ..arrays import Step, zero_where_nan
from ..op import Loss, Shapes, Traced, Writer, require_shape


@dataclass(eq=False, repr=False)
class SquaredError(Loss):
    """The sum of a row's squared errors."""

    units: str | None = None  # what each column's error is multiplied by
    gaps: bool = False  # a target may be NaN, and is then left out

    name = "squared_error"
    constants = ("units",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        require_shape(shapes, self.units, inputs[0])
        return super().width(shapes, inputs)

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        y, target = inputs
        errors = y - target
        if self.gaps:
            errors = step.arrays.kernel(zero_where_nan)(errors, target)
        slopes = errors
        if self.units is not None:
            errors = errors * step.tensors[self.units]
            slopes = errors * step.tensors[self.units]
        losses = (errors * errors).sum(axis=1, keepdims=True)
        return losses, lambda delta, _: (slopes * (delta + delta),)

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        errors = writer.op("Where", writer.op("IsNaN", inputs[1]), 0.0, writer.op("Sub", *inputs))
        if self.units is not None:
            errors = writer.op("Mul", errors, writer.tensor(self.units))
        return writer.op("ReduceSumSquare", errors, [1])
