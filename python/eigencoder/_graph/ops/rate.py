"""The exponential of a clamped logarithm, so always positive and finite."""

from collections.abc import Sequence
from typing import Any

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Traced, Writer

LARGEST_LOG_RATE = 30.0  # the square of such a rate still fits float32


def rate(xp: Any, z: Matrix) -> Matrix:
    return xp.exp(xp.minimum(xp.maximum(z, -LARGEST_LOG_RATE), LARGEST_LOG_RATE))


class Rate(Op):
    """For prediction. Training puts PoissonDeviance on the logarithms."""

    name = "rate"

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        return step.arrays.kernel(rate)(inputs[0]), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        return writer.op("Exp", writer.op("Clip", inputs[0], -LARGEST_LOG_RATE, LARGEST_LOG_RATE))
