"""Averages over the centres whose numbers are in each row of the first input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape


@dataclass(eq=False, repr=False)
class Recall(Op):
    """The centres themselves; or with a second input, their squared differences from its row."""

    centres: str

    name = "recall"
    constants = ("centres",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        count, cols = shapes[self.centres]
        require_shape(shapes, self.centres, count, inputs[1] if len(inputs) > 1 else cols)
        return cols

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        numbers, *rows = inputs
        terms = step.tensors[self.centres][numbers.astype(np.intp)]
        if rows:
            terms = (terms - rows[0][:, None]) ** 2
        return terms.mean(axis=1), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        (numbers, *rows), op = inputs, writer.op
        terms = op("Gather", writer.tensor(self.centres), writer.cast(numbers, np.int64))
        if rows:
            terms = op("Pow", op("Sub", terms, op("Unsqueeze", rows[0], [1])), 2.0)
        return op("ReduceMean", terms, [1], keepdims=0)
