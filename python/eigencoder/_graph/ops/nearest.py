"""Finds the centres that are nearest each row, over the columns that are not NaN."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape

# Each later row counts as this much farther, so that ties do not fall as rounding has it.
_HANDICAP_STEP = 1e-5
_SAME_ROW = 1e-9  # a squared distance, beside one plus the row's square
_BLOCK_DISTANCES = 2**22


@dataclass(eq=False, repr=False)
class Nearest(Op):
    """Their numbers, the nearest first."""

    centres: str
    count: int = 1
    # The centres are training rows. A row that is among them passes over itself, so that it scores
    # as a new one would.
    are_rows: bool = False

    name = "nearest"
    constants = ("centres",)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        require_shape(shapes, self.centres, shapes[self.centres][0], inputs[0])
        if not 0 < self.count <= shapes[self.centres][0] - self.are_rows:
            raise ValueError("there are too few centres")
        return self.count

    def _search(self, step: Step, rows: Matrix) -> Matrix:
        xp, centres = step.xp, step.tensors[self.centres].astype(np.float64)
        gaps, places = xp.isnan(rows), xp.arange(len(rows))
        rows = xp.where(gaps, 0, rows).astype(np.float64)
        # Less the row's own square, which would drown the centres of a row that lies far out.
        distances = (~gaps).astype(rows.dtype) @ (centres * centres).T - 2 * rows @ centres.T
        squares = (rows * rows).sum(axis=1, keepdims=True)
        if self.are_rows:
            handicaps = xp.arange(len(centres)) * _HANDICAP_STEP
            distances += (distances + (squares + _SAME_ROW)) * handicaps
        is_centre = distances.min(axis=1, keepdims=True) + squares <= _SAME_ROW * (1 + squares)
        ranking = []
        for _ in range(self.count + self.are_rows):
            ranking.append(distances.argmin(axis=1))
            distances[places, ranking[-1]] = np.inf
        numbers = xp.stack(ranking, axis=1).astype(step.dtype)
        return xp.where(is_centre, numbers[:, -self.count :], numbers[:, : self.count])

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        (x,), height = inputs, _BLOCK_DISTANCES // len(step.tensors[self.centres])
        blocks = (x[first : first + height] for first in range(0, len(x), height))
        return step.xp.concatenate([self._search(step, rows) for rows in blocks]), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        (x,), op = inputs, writer.op
        gaps, centres = op("IsNaN", x), op("Transpose", writer.tensor(self.centres))
        x = op("Where", gaps, 0.0, x)
        own = op("MatMul", writer.floats(op("Not", gaps)), op("Mul", centres, centres))
        distances = op("Sub", own, op("MatMul", x, op("Add", centres, centres)))
        squares = op("ReduceSum", op("Mul", x, x), [1])
        if self.are_rows:
            handicaps = np.arange(len(writer.values(self.centres))) * _HANDICAP_STEP
            whole = op("Add", distances, op("Add", squares, _SAME_ROW))
            distances = op("Add", distances, op("Mul", whole, handicaps))
        nearest = op("Add", op("ReduceMin", distances, [1]), squares)
        is_centre = op("LessOrEqual", nearest, op("Mul", op("Add", squares, 1.0), _SAME_ROW))
        ranked = op("TopK", distances, [self.count + self.are_rows], outputs=2, largest=0)
        numbers = writer.floats(ranked)
        later = op("Slice", numbers, [-self.count], [self.count + 1], [1])
        return op("Where", is_centre, later, op("Slice", numbers, [0], [self.count], [1]))
