"""How a layer's outputs stand for the fields of a table: what FieldLoss and FieldValues share."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._types import Matrix
from ..op import Op, Shapes, Writer, require_shape

MOST_BEND = 20.0


class Heads(NamedTuple):
    """The rows of the ops' table, which has a column for each head. Those of numbers come first.

    A number has one output z, and is centre + width * sinh(z / gain). A level's code has one or
    two digits. Each has ``size`` outputs, of which the largest names it, and is worth its ``unit``.
    """

    field: Any
    size: Any = 0.0  # none for a number
    unit: Any = 1.0
    levels: Any = 0.0  # that have a code
    centre: Any = 0.0
    width: Any = 1.0
    gain: Any = 1.0

    def places(self, xp: Any, longest: int) -> tuple[Matrix, Matrix]:
        """Each head's outputs, padded with its first, and which of those are no padding."""
        sizes, steps = xp.maximum(self.size, 1).astype(np.intp), xp.arange(longest)
        real = steps < sizes[:, None]
        return (xp.cumsum(sizes) - sizes)[:, None] + steps * real, real


@dataclass(eq=False, repr=False)
class WithHeads(Op):
    heads: str
    outputs: int
    longest: int  # of the heads

    constants = ("heads",)

    def require_fit(self, shapes: Shapes, outputs: int) -> None:
        require_shape(shapes, self.heads, len(Heads._fields), shapes[self.heads][-1])
        if outputs != self.outputs:
            raise ValueError(f"the heads need {self.outputs} outputs, which do not fit {outputs}")

    def apart(self, xp: Any, heads: Heads, z: Matrix) -> tuple[Matrix, Matrix]:
        """By row and head: the argument of a number's sinh, and a digit's padded logits."""
        places, real = heads.places(xp, self.longest)
        bend = xp.minimum(xp.maximum(z[:, places[:, 0]] / heads.gain, -MOST_BEND), MOST_BEND)
        return bend, xp.where(real, z[:, places], -1e30)

    def onnx_apart(self, writer: Writer, heads: Heads, z: str) -> tuple[str, str]:
        op, (places, real) = writer.op, heads.places(np, self.longest)
        bend = op("Div", op("Gather", z, places[:, 0], axis=1), heads.gain)
        logits = op("Where", real, op("Gather", z, places, axis=1), -1e30)
        return op("Min", op("Max", bend, -MOST_BEND), MOST_BEND), logits
