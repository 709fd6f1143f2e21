"""The sum of a row's Poisson deviances, from log-rates and targets that are not negative."""

from collections.abc import Sequence
from typing import Any

from ..._types import Matrix
from ..arrays import Step
from ..op import Loss, Traced, Writer
from .rate import LARGEST_LOG_RATE


def deviances(xp: Any, z: Matrix, target: Matrix) -> tuple[Matrix, Matrix]:
    """Each entry's loss, and its gradient in z."""
    # Past the largest rate the exponential goes on as its tangent.
    capped = xp.minimum(z, LARGEST_LOG_RATE)
    rate, log_target = xp.exp(capped), xp.log(xp.where(target > 0, target, 1))
    half = rate - target + rate * (z - capped) + target * (log_target - z)
    return 2 * half, 2 * (rate - target)


class PoissonDeviance(Loss):
    name = "poisson_deviance"

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        terms, slopes = step.arrays.kernel(deviances)(*inputs)
        return terms.sum(axis=1, keepdims=True), lambda delta, _: (slopes * delta,)

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        (z, target), op = inputs, writer.op
        capped = op("Min", z, LARGEST_LOG_RATE)
        rate = op("Mul", op("Exp", capped), op("Add", op("Sub", z, capped), 1.0))
        log_target = op("Log", op("Where", op("Greater", target, 0.0), target, 1.0))
        half = op("Add", op("Sub", rate, target), op("Mul", target, op("Sub", log_target, z)))
        return op("Mul", op("ReduceSum", half, [1]), 2.0)
