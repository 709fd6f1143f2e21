from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Traced, Writer


def _thin(xp: Any, x: Matrix, draws: Matrix, rate: Any, boost: Any) -> Matrix:
    return x * (draws > rate) * boost


@dataclass(eq=False, repr=False)
class Dropout(Op):
    """Inverted dropout."""

    rate: float
    stream: int  # of random numbers; each op of a graph has its own

    name = "dropout"
    differentiable_inputs = 1

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        rate, thin = step.dtype(self.rate), step.arrays.kernel(_thin)
        chances = step.uniform(self.stream, inputs[0].shape), rate, 1 / (1 - rate)
        return thin(inputs[0], *chances), lambda delta, _: (thin(delta, *chances),)

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        return inputs[0]  # an exported graph does not train
