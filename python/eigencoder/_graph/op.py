"""What an op is. Each has a file in ops/, and its twin in cpp/network/ops/."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from .._types import Array, Matrix
from .arrays import Step

# The shapes of the tensors by name. "inputs" and "targets" have the shape of one row.
type Shapes = Mapping[str, tuple[int, ...]]
# From the gradient in an op's output to that in each differentiable input, or None where the flag
# says that it is not wanted. It adds the parameters' gradients to the step.
type Backward = Callable[[Matrix, Sequence[bool]], tuple[Matrix | None, ...]]
type Traced = tuple[Matrix, Backward | None]

OPS: dict[str, type[Op]] = {}


class Writer(Protocol):
    """Builds an ONNX graph, in which values are names."""

    def op(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """Gives the last output.

        An input that is no name is a constant. A float takes the type that the op works in.
        """

    def tensor(self, name: str, row: int | None = None) -> str: ...

    def values(self, name: str) -> Array:
        """A tensor in float64, for an op that derives its constants from it."""

    def cast(self, value: str, dtype: Any) -> str: ...

    def table(self, name: str) -> str: ...

    def floats(self, value: str) -> str: ...

    def indices(self, column: str) -> str:
        """A column of whole numbers as a vector of integers."""


class Op:
    """Its fields are its options, and go by these names to the C++ twin and into model files.

    Options are not changed once set. A dataclass's own eq and repr would slow the import.
    """

    name: ClassVar[str]
    # The fields that name tensors: those with a gradient, those of them under penalties, the rest.
    parameters: ClassVar[tuple[str, ...]] = ()
    penalised: ClassVar[tuple[str, ...]] = ()
    constants: ClassVar[tuple[str, ...]] = ()
    differentiable_inputs: ClassVar[int] = 0  # the leading ones; the others stop a gradient
    is_loss: ClassVar[bool] = False
    # In ONNX it works in the network's precision. Other ops take float64, and so lose no digits.
    multiplies: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OPS[cls.name] = cls

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"

    @property
    def uses(self) -> int:
        """How often a row meets each of its weights."""
        return 1

    def options(self) -> dict[str, Any]:
        return dict(vars(self))

    def tensors(self, fields: tuple[str, ...] | None = None) -> dict[str, str]:
        """By field, the names of the tensors that it is given: all, or those in ``fields``."""
        fields = self.parameters + self.constants if fields is None else fields
        return {field: name for field in fields if (name := getattr(self, field)) is not None}

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        """Of the output, from those of the inputs. Raises ValueError if a shape does not fit."""
        return inputs[0]

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        raise NotImplementedError

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        raise NotImplementedError


class Loss(Op):
    """Gives one number per row, from a prediction and its target."""

    differentiable_inputs = 1
    is_loss = True

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        if inputs[0] != inputs[1]:
            raise ValueError(f"{inputs[1]} targets do not fit {inputs[0]} outputs")
        return 1


def require_shape(shapes: Shapes, name: str | None, *shape: int) -> None:
    if name is not None and shapes[name] != shape:
        raise ValueError(f"{name} has shape {shapes[name]}, but the model needs {shape}")
