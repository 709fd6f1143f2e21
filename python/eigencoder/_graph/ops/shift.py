from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Traced, Writer
from .grids import PictureOp


@dataclass(eq=False, repr=False)
class Shift(PictureOp):
    """Moves each picture by a few random pixels, more often by fewer. Zeros come in at the edge."""

    most: int
    stream: int  # of random numbers; each op of a graph has its own

    name = "shift"
    differentiable_inputs = 0

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        x, xp = self.unflattened(inputs[0]), step.xp
        draws = step.uniform(self.stream, (len(x), 4))
        offsets = xp.rint((draws[:, :2] - draws[:, 2:]) * (self.most + 0.5)).astype(np.int32)
        lines, places = map(xp.asarray, np.divmod(np.arange(self.pixels()), self.length))
        lines, places = lines + offsets[:, :1], places + offsets[:, 1:]
        inside = (lines >= 0) & (lines < self.height) & (places >= 0) & (places < self.length)
        picked = x[xp.arange(len(x))[:, None], xp.where(inside, lines * self.length + places, 0)]
        return xp.where(inside[:, :, None], picked, step.dtype(0)).reshape(len(x), -1), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        return inputs[0]  # an exported graph does not train
