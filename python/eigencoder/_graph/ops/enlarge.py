from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Shapes, Traced, Writer
from .grids import SquaresOp, coarser


@dataclass(eq=False, repr=False)
class Enlarge(SquaresOp):
    """Repeats each pixel over a square, as a decoder's mirror of pooling."""

    name = "enlarge"

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        return self.channels(inputs[0], self.size) * self.pixels()

    def _sources(self) -> list[Matrix]:
        return [np.arange(side) // self.size for side in (self.height, self.length)]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        x, (down, across) = self.unflattened(inputs[0], self.size), self._sources()
        places = (down[:, None] * coarser(self.length, self.size) + across).ravel()

        def backward(delta: Matrix, wanted: Sequence[bool]) -> tuple[Matrix]:
            parts = (pick.of(step, self.unflattened(delta)) for pick in self.corners())
            return (reduce(add, parts).reshape(len(x), -1),)

        return x[:, step.xp.asarray(places)].reshape(len(x), -1), backward

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        down, across = self._sources()
        return writer.op("Gather", writer.op("Gather", inputs[0], down, axis=2), across, axis=3)
