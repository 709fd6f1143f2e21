"""A change of units within a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape


def clamp(xp: Any, x: Matrix, lowest: Matrix, highest: Matrix) -> Matrix:
    # Infinity and NaN pass, so that they are still found.
    return xp.where(xp.isfinite(x), xp.minimum(xp.maximum(x, lowest), highest), x)


@dataclass(eq=False, repr=False)
class Scale(Op):
    """(x - shift) * factor of x clamped between the limits, or the ``inverse`` of that."""

    shift: str | None = None
    factor: str | None = None
    limits: str | None = None  # two rows: lowest, highest
    inverse: bool = False

    name = "scale"
    constants = ("shift", "factor", "limits")

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        require_shape(shapes, self.shift, inputs[0])
        require_shape(shapes, self.factor, inputs[0])
        require_shape(shapes, self.limits, 2, inputs[0])
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        (x,) = inputs
        shift = 0 if self.shift is None else step.tensors[self.shift]
        factor = 1 if self.factor is None else step.tensors[self.factor]
        if self.inverse:
            return x / factor + shift, None
        if self.limits is not None:
            limits = step.tensors[self.limits]
            x = step.arrays.kernel(clamp)(x, limits[0], limits[1])
        return (x - shift) * factor, None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        (x,), op = inputs, writer.op
        steps = [("Sub", self.shift), ("Mul", self.factor)]
        if self.inverse:
            steps = [("Div", self.factor), ("Add", self.shift)]
        elif self.limits is not None:
            # Unlike Min and Max, a comparison leaves NaN alone in every runtime.
            for row, beyond in enumerate(("Less", "Greater")):
                limit = writer.tensor(self.limits, row)
                x = op("Where", op(beyond, x, limit), limit, x)
        for operator, tensor in steps:
            x = x if tensor is None else op(operator, x, writer.tensor(tensor))
        return x
