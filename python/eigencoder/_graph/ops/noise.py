from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape

NOISES = ("masking", "gaussian", "salt_and_pepper")


def _mask(xp: Any, x: Matrix, draws: Matrix, level: Matrix) -> Matrix:
    return x * (draws > level)


def _add(xp: Any, x: Matrix, draws: Matrix, level: Matrix) -> Matrix:
    return x + draws * level


def _sprinkle(
    xp: Any, x: Matrix, draws: Matrix, level: Matrix, pepper: Matrix, salt: Matrix
) -> Matrix:
    return xp.where(draws < level, xp.where(draws + draws < level, pepper, salt), x)


@dataclass(eq=False, repr=False)
class Noise(Op):
    """The corruption that a denoiser learns to undo."""

    kind: str
    table: str  # three rows: each column's level, its pepper and its salt
    stream: int  # of random numbers; each op of a graph has its own

    name = "noise"
    constants = ("table",)
    differentiable_inputs = 1

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        require_shape(shapes, self.table, 3, inputs[0])
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        (x,), table, kernel = inputs, step.tensors[self.table], step.arrays.kernel
        if self.kind == "gaussian":
            noisy = kernel(_add)(x, step.normal(self.stream, x.shape), table[0])
            return noisy, lambda delta, _: (delta,)
        draws = step.uniform(self.stream, x.shape)
        if self.kind == "masking":
            noisy = kernel(_mask)(x, draws, table[0])
        else:
            noisy = kernel(_sprinkle)(x, draws, table[0], table[1], table[2])
        return noisy, lambda delta, _: (kernel(_mask)(delta, draws, table[0]),)

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        return inputs[0]  # an exported graph does not train
