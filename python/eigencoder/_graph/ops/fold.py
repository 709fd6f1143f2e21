from collections.abc import Sequence
from dataclasses import dataclass

from ..._types import Matrix
from ..arrays import Step
from ..op import Shapes, Traced, Writer
from .grids import PictureOp


@dataclass(eq=False, repr=False)
class Fold(PictureOp):
    """Rows become pictures."""

    channel_count: int

    name = "fold"

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        if self.channels(inputs[0]) != self.channel_count:
            raise ValueError(f"{inputs[0]} values do not fit {self}")
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        if step.watches:
            step.finite = step.xp.isfinite(inputs[0]).all() & step.finite
        return inputs[0], lambda delta, _: (delta,)

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        shape = [0, self.height, self.length, self.channel_count]
        return writer.op("Transpose", writer.op("Reshape", inputs[0], shape), perm=[0, 3, 1, 2])
