"""Turns each row of logits into probabilities."""

from collections.abc import Sequence
from typing import Any

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Traced, Writer


def log_softmax(xp: Any, z: Matrix) -> Matrix:
    shifted = z - z.max(axis=1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))


class Softmax(Op):
    """For prediction. Training puts ClassEntropy on the logits."""

    name = "softmax"

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        return step.xp.exp(log_softmax(step.xp, inputs[0])), None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        return writer.op("Softmax", inputs[0])
