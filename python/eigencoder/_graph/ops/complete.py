"""Fills each row's gaps with their likeliest values under a normal distribution about zero."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape

# Of conjugate gradients, which are exact for as many gaps and close for more. A fixed number of
# them needs no solver, which ONNX lacks.
_STEPS = 8
_SETTLED = 1e-20  # keeps a finished row from dividing zero by zero


@dataclass(eq=False, repr=False)
class Complete(Op):
    factor: str  # F, where the precision matrix is a multiple of I - F @ F.T

    name = "complete"
    constants = ("factor",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        require_shape(shapes, self.factor, inputs[0], shapes[self.factor][-1])
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        xp, factor = step.xp, step.tensors[self.factor]
        gaps = xp.isnan(inputs[0])
        x = xp.where(gaps, 0, inputs[0])
        direction = residual = x @ factor @ factor.T * gaps
        squares = (residual * residual).sum(axis=1, keepdims=True)
        for _ in range(_STEPS):
            image = direction - direction @ factor @ factor.T * gaps
            length = squares / ((image * direction).sum(axis=1, keepdims=True) + _SETTLED)
            x, residual = x + length * direction, residual - length * image
            earlier, squares = squares, (residual * residual).sum(axis=1, keepdims=True)
            direction = residual + squares / (earlier + _SETTLED) * direction
        return x, None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        op, factor = writer.op, writer.tensor(self.factor)
        gaps, turned = op("IsNaN", inputs[0]), op("Transpose", factor)

        def explained(rows: str) -> str:
            return op("Where", gaps, op("MatMul", op("MatMul", rows, factor), turned), 0.0)

        def dot(first: str, second: str) -> str:
            return op("ReduceSum", op("Mul", first, second), [1])

        x = op("Where", gaps, 0.0, inputs[0])
        direction = residual = explained(x)
        squares = dot(residual, residual)
        for _ in range(_STEPS):
            image = op("Sub", direction, explained(direction))
            length = op("Div", squares, op("Add", dot(image, direction), _SETTLED))
            x = op("Add", x, op("Mul", length, direction))
            residual = op("Sub", residual, op("Mul", length, image))
            earlier, squares = squares, dot(residual, residual)
            kept = op("Div", squares, op("Add", earlier, _SETTLED))
            direction = op("Add", residual, op("Mul", kept, direction))
        return x
