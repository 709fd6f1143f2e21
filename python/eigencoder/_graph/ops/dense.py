"""A fully connected layer."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._types import Matrix
from ..arrays import Step
from ..op import Op, Shapes, Traced, Writer, require_shape
from .activation import activate, activated_in_onnx, require_known, through


@dataclass(eq=False, repr=False)
class Dense(Op):
    """activation(x @ weights + bias). A tied layer reads another's weights transposed."""

    weights: str
    bias: str | None = None
    transposed: bool = False
    activation: str = "identity"

    name = "dense"
    parameters = ("weights", "bias")
    penalised = ("weights",)
    differentiable_inputs = 1
    multiplies = True

    def __post_init__(self) -> None:
        require_known(self.activation)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        order = -1 if self.transposed else 1
        width = shapes[self.weights][::order][-1]
        try:
            require_shape(shapes, self.weights, *(inputs[0], width)[::order])
            require_shape(shapes, self.bias, width)
        except ValueError as error:
            raise ValueError(f"the shapes in coefs_ and intercepts_ disagree: {error}") from None
        return width

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        (x,), stored, linear = inputs, step.tensors[self.weights], self.activation == "identity"
        weights = stored.T if self.transposed else stored
        y = x @ weights
        if step.watches:
            # A value that is not finite spoils every sum in its row, so one column tells.
            step.finite = step.xp.isfinite(y[:, 0]).all() & step.finite
        if self.bias is not None or not linear:
            bias = step.dtype(0) if self.bias is None else step.tensors[self.bias]
            y = step.arrays.kernel(activate, self.activation)(y, bias)

        def backward(delta: Matrix, wanted: Sequence[bool]) -> tuple[Matrix | None]:
            if not linear:
                delta = step.arrays.kernel(through, self.activation)(delta, y)
            factors = (delta.T, x) if self.transposed else (x.T, delta)
            step.add_gradient(self.weights, step.xp.matmul, *factors)
            if self.bias is not None:
                step.add_gradient(self.bias, delta.sum, 0)
            return (delta @ weights.T if wanted[0] else None,)

        return y, backward

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        operands = map(writer.tensor, self.tensors().values())
        z = writer.op("Gemm", inputs[0], *operands, transB=int(self.transposed))
        return activated_in_onnx(writer, self.activation, z)
