from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape


@dataclass(eq=False, repr=False)
class Recentre(Op):
    """Each row of the first input, less the centre whose number is the second."""

    centres: str

    name = "recentre"
    constants = ("centres",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        require_shape(shapes, self.centres, shapes[self.centres][0], inputs[0])
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        return inputs[0] - step.tensors[self.centres][inputs[1][:, 0].astype(np.intp)], None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        centres = writer.op("Gather", writer.tensor(self.centres), writer.indices(inputs[1]))
        return writer.op("Sub", inputs[0], centres)
