"""How a layer's outputs stand for the fields of a table: what FieldLoss and FieldValues share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._types import Array, Matrix
from ..op import Op, Shapes, Writer, require_shape

MOST_KNOTS = 16  # one vector of the widest machine
_NO_CHANCE = -1e30  # the logit of padding


class Heads(NamedTuple):
    """The rows of the ops' table, which has a column for each head. Lines come first.

    A field is the sum of its heads' values, each times its ``share``. There are three kinds:

    - A line has one output z, and its value is centre + width * z.
    - A histogram has a logit for each of its knots, and its value is their mean under the softmax.
    - A digit of a level's code has a logit for each figure. The largest counts, times the ``unit``.
    """

    field: Any
    size: Any = 0.0  # the number of logits; none for a line
    unit: Any = 0.0  # none but for a digit
    levels: Any = 0.0  # that have a code
    share: Any = 1.0  # of the field's loss too
    centre: Any = 0.0
    width: Any = 1.0
    knots: Any = ()  # ascending. They take the table's last MOST_KNOTS rows

    @classmethod
    def of(cls, table: Matrix) -> Heads:
        """With a row of knots for each head."""
        plain = len(cls._fields) - 1
        return cls._make([*(table[row] for row in range(plain)), table[plain:].T])

    def table(self) -> Array:
        """The inverse of ``of``."""
        return np.vstack([*self[:-1], self.knots.T])

    @staticmethod
    def table_of(heads: Sequence[Heads]) -> Array:
        table = np.zeros((len(Heads._fields) - 1 + MOST_KNOTS, len(heads)))
        for column, (*plain, knots) in zip(table.T, heads, strict=True):
            column[: len(plain) + len(knots)] = *plain, *knots
        return table

    def places(self, xp: Any, longest: int) -> tuple[Matrix, Matrix]:
        """Each head's outputs, padded with its first, and which of those are no padding."""
        sizes, steps = xp.maximum(self.size, 1).astype(np.intp), xp.arange(longest)
        real = steps < sizes[:, None]
        return (xp.cumsum(sizes) - sizes)[:, None] + steps * real, real

    def marks(self, xp: Any, longest: int) -> Matrix:
        """What each head's logits stand for: its knots, or a digit's figures."""
        steps = xp.arange(longest)
        knots = self.knots[:, xp.minimum(steps, MOST_KNOTS - 1)]
        return xp.where(self.unit[:, None] > 0, steps.astype(knots.dtype), knots)


@dataclass(eq=False, repr=False)
class WithHeads(Op):
    heads: str
    outputs: int
    longest: int  # of the heads

    constants = ("heads",)

    def require_fit(self, shapes: Shapes, outputs: int) -> None:
        rows = len(Heads._fields) - 1 + MOST_KNOTS
        require_shape(shapes, self.heads, rows, shapes[self.heads][-1])
        if outputs != self.outputs:
            raise ValueError(f"the heads need {self.outputs} outputs, which do not fit {outputs}")

    def apart(self, xp: Any, heads: Heads, z: Matrix) -> tuple[Matrix, Matrix]:
        """By row and head: a line's value, and the logarithms of the others' padded softmax."""
        places, real = heads.places(xp, self.longest)
        logits = xp.where(real, z[:, places], _NO_CHANCE)
        logits = logits - logits.max(axis=2, keepdims=True)
        logs = logits - xp.log(xp.exp(logits).sum(axis=2, keepdims=True))
        return heads.centre + heads.width * z[:, places[:, 0]], logs

    def onnx_apart(self, writer: Writer, heads: Heads, z: str) -> tuple[str, str]:
        op, (places, real) = writer.op, heads.places(np, self.longest)
        lines = op(
            "Add", op("Mul", op("Gather", z, places[:, 0], axis=1), heads.width), heads.centre
        )
        logits = op("Where", real, op("Gather", z, places, axis=1), _NO_CHANCE)
        return lines, op("LogSoftmax", logits)
