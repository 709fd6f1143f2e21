"""Each cell's weighted squared error, from rows and what was expected of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape


@dataclass(eq=False, repr=False)
class CellErrors(Op):
    weights: str

    name = "cell_errors"
    constants = ("weights",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        if inputs[0] != inputs[1]:
            raise ValueError(f"{inputs[1]} expected columns do not fit {inputs[0]} observed ones")
        require_shape(shapes, self.weights, inputs[0])
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        errors = inputs[0] - inputs[1]
        errors *= errors
        errors *= step.tensors[self.weights]
        return errors, None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        op = writer.op
        return op("Mul", op("Pow", op("Sub", *inputs), 2.0), writer.tensor(self.weights))
