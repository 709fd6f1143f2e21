"""Each row of the first input times its number in the second."""

from collections.abc import Sequence

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer


class Times(Op):
    name = "times"

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        if inputs[1] != 1:
            raise ValueError("the factors are no column")
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        return inputs[0] * inputs[1], None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        return writer.op("Mul", *inputs)
