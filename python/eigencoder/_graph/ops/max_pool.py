from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Shapes, Traced, Writer
from .grids import SquaresOp


@dataclass(eq=False, repr=False)
class MaxPool(SquaresOp):
    """The largest value in each square. The first of equals gets the gradient."""

    name = "max_pool"

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        return self.channels(inputs[0]) * self.pixels(self.size)

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        x, xp = self.unflattened(inputs[0]), step.xp
        values = [pick.of(step, x, -np.inf) for pick in self.corners()]
        most = reduce(xp.maximum, values)

        def backward(delta: Matrix, wanted: Sequence[bool]) -> tuple[Matrix]:
            unspent, parts = self.unflattened(delta, self.size), []
            for value, pick in zip(values, self.corners(back=True), strict=True):
                parts.append(pick.of(step, unspent * (value >= most)))
                unspent = unspent * (value < most)
            return (reduce(add, parts).reshape(len(x), -1),)

        return most.reshape(len(x), -1), backward

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        square = [min(self.size, side) for side in (self.height, self.length)]
        return writer.op("MaxPool", inputs[0], kernel_shape=square, strides=square, ceil_mode=1)
