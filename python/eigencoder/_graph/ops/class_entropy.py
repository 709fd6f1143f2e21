"""Minus the log-probability of a row's class, from logits and the class's index."""

from collections.abc import Sequence

from ..._types import Matrix
from ..arrays import Step
from ..op import Loss, Shapes, Traced, Writer
from .softmax import log_softmax


class ClassEntropy(Loss):
    name = "class_entropy"

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        if inputs[1] != 1:
            raise ValueError("the targets must be one column of class indices")
        return 1

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        (z, target), xp = inputs, step.xp
        chosen = target == xp.arange(z.shape[1], dtype=step.dtype)
        logs = log_softmax(xp, z)
        losses = -(logs * chosen).sum(axis=1, keepdims=True)
        return losses, lambda delta, _: ((xp.exp(logs) - chosen) * delta,)

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        classes = writer.op("Unsqueeze", writer.indices(inputs[1]), [1])
        logs = writer.op("LogSoftmax", inputs[0])
        return writer.op("Neg", writer.op("GatherElements", logs, classes, axis=1))
