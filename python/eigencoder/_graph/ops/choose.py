"""Takes each row from one of several inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape


@dataclass(eq=False, repr=False)
class Choose(Op):
    """The first input is a column of numbers, and the others are the candidates."""

    table: str  # one column: the candidate that each number stands for

    name = "choose"
    constants = ("table",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        require_shape(shapes, self.table, shapes[self.table][0], 1)
        if len(set(inputs[1:])) != 1:
            raise ValueError("the candidates differ in width")
        return inputs[1]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        numbers, chosen, *others = inputs
        choices = step.tensors[self.table][numbers[:, 0].astype(np.intp)]
        for place, candidate in enumerate(others, 1):
            chosen = step.xp.where(choices == place, candidate, chosen)
        return chosen, None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        (numbers, chosen, *others), op = inputs, writer.op
        choices = op("Gather", writer.tensor(self.table), writer.indices(numbers))
        for place, candidate in enumerate(others, 1):
            chosen = op("Where", op("Equal", choices, float(place)), candidate, chosen)
        return chosen
