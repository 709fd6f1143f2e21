"""A weighted sum, cell by cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add, mul

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape


@dataclass(eq=False, repr=False)
class Combine(Op):
    weights: str  # a row for each input

    name = "combine"
    constants = ("weights",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        for width in inputs:
            require_shape(shapes, self.weights, len(inputs), width)
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        return reduce(add, map(mul, inputs, step.rows_of(self.weights), strict=True)), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        terms = (writer.op("Mul", x, writer.tensor(self.weights, i)) for i, x in enumerate(inputs))
        return reduce(partial(writer.op, "Add"), terms)
