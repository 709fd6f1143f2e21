from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._types import Matrix
from ..arrays import Step, zero_where_nan
from ..op import Loss, Traced, Writer


def _terms(xp: Any, z: Matrix, target: Matrix) -> tuple[Matrix, Matrix]:
    """Each entry's loss, and its gradient in z."""
    softplus = xp.maximum(z, 0) + xp.log1p(xp.exp(-xp.absolute(z)))
    return softplus - z * target, 1 / (1 + xp.exp(-z)) - target


@dataclass(eq=False, repr=False)
class CrossEntropy(Loss):
    """The sum of a row's cross-entropies, from logits and targets in [0, 1]."""

    gaps: bool = False  # a target may be NaN, and is then left out

    name = "cross_entropy"

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        terms, slopes = step.arrays.kernel(_terms)(*inputs)
        if self.gaps:
            leave_out = step.arrays.kernel(zero_where_nan)
            terms, slopes = leave_out(terms, inputs[1]), leave_out(slopes, inputs[1])
        return terms.sum(axis=1, keepdims=True), lambda delta, _: (slopes * delta,)

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        (z, target), op = inputs, writer.op
        softplus = op("Sub", op("Relu", z), op("Log", op("Sigmoid", op("Abs", z))))
        terms = op("Sub", softplus, op("Mul", z, target))
        return op("ReduceSum", op("Where", op("IsNaN", target), 0.0, terms), [1])
