from collections.abc import Sequence
from dataclasses import dataclass

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Traced, Writer


@dataclass(eq=False, repr=False)
class Flatten(Op):
    """Pictures become rows."""

    name = "flatten"
    differentiable_inputs = 1
    multiplies = True

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        return inputs[0], lambda delta, _: (delta,)

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        return writer.op("Flatten", writer.op("Transpose", inputs[0], perm=[0, 2, 3, 1]))
