"""Puts zero in the place of NaN."""

from collections.abc import Sequence

from ..._types import Matrix
from ..arrays import Step, zero_where_nan
from ..op import Op, Traced, Writer


class FillGaps(Op):
    name = "fill_gaps"

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        return step.arrays.kernel(zero_where_nan)(inputs[0], inputs[0]), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        return writer.op("Where", writer.op("IsNaN", inputs[0]), 0.0, inputs[0])
