"""A trained vector for each level of the fields that have too many for a slot each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape

VECTOR_LENGTH = 16


@dataclass(eq=False, repr=False)
class Embed(Op):
    """The vectors of the first input's codes, then the second input's columns.

    A gap and a level without a code get zeros.
    """

    vectors: str
    lookups: str  # three rows: a field, its first vector, and its number of vectors

    name = "embed"
    parameters = penalised = ("vectors",)
    constants = ("lookups",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        require_shape(shapes, self.vectors, shapes[self.vectors][0], VECTOR_LENGTH)
        require_shape(shapes, self.lookups, 3, shapes[self.lookups][-1])
        return VECTOR_LENGTH * shapes[self.lookups][-1] + inputs[1]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        (fields, first, count), xp = step.rows_of(self.lookups), step.xp
        codes, vectors = inputs[0][:, fields.astype(np.intp)], step.tensors[self.vectors]
        known = (codes >= 0) & (codes < count)
        places, known = xp.where(known, codes + first, 0).astype(np.intp), known[:, :, None]
        found = (vectors[places] * known).reshape(len(codes), -1)

        def scatter(delta: Matrix, out: Matrix | None = None) -> Matrix:
            out = xp.empty(vectors.shape, step.dtype) if out is None else out
            out[:] = 0
            xp.add.at(out, places, delta[:, : found.shape[1]].reshape(*places.shape, -1) * known)
            return out

        def backward(delta: Matrix, wanted: Sequence[bool]) -> tuple[()]:
            step.add_gradient(self.vectors, scatter, delta)
            return ()

        return xp.concatenate([found, inputs[1]], axis=1), backward

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        op, (fields, first, count) = writer.op, writer.values(self.lookups)
        codes = op("Gather", inputs[0], fields.astype(np.int64), axis=1)
        known = op("And", op("GreaterOrEqual", codes, 0.0), op("Less", codes, count))
        places = writer.cast(op("Where", known, op("Add", codes, first), 0.0), np.int64)
        found = op("Gather", writer.tensor(self.vectors), places)
        found = op("Mul", found, op("Unsqueeze", writer.floats(known), [2]))
        return op("Concat", op("Flatten", found), inputs[1], axis=1)
