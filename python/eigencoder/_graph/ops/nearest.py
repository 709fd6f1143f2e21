from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape


def distances(xp: Any, rows: Matrix, centres: Matrix) -> Matrix:
    """Squared, less the row's own square, which would drown the centres of a row far out."""
    gaps = xp.isnan(rows)
    squares = (~gaps).astype(rows.dtype) @ (centres * centres).T
    return squares - 2 * (xp.where(gaps, 0, rows) @ centres.T)


@dataclass(eq=False, repr=False)
class Nearest(Op):
    """The number of the centre that is nearest each row, over the columns that are not NaN."""

    centres: str

    name = "nearest"
    constants = ("centres",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        require_shape(shapes, self.centres, shapes[self.centres][0], inputs[0])
        return 1

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        numbers = distances(step.xp, inputs[0], step.tensors[self.centres]).argmin(axis=1)
        return numbers[:, None].astype(step.dtype), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        (x,), op = inputs, writer.op
        gaps, centres = op("IsNaN", x), op("Transpose", writer.tensor(self.centres))
        squares = op("MatMul", writer.floats(op("Not", gaps)), op("Mul", centres, centres))
        products = op("MatMul", op("Where", gaps, 0.0, x), op("Add", centres, centres))
        return writer.floats(op("ArgMin", op("Sub", squares, products), axis=1))
