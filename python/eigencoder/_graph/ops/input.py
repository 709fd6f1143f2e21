"""Where rows enter a graph."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer


@dataclass(eq=False, repr=False)
class Input(Op):
    """The rows of the call's "inputs" or "targets", once that table's scaling is applied."""

    table: str = "inputs"

    name = "input"

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        return shapes[self.table][0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        return step.tables[self.table], None

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        return writer.table(self.table)
