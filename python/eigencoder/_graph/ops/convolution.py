"""A convolutional layer, tap by tap. The core reaches the same sums by Winograd's method."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from ..._types import Matrix
from ..arrays import Step
from ..op import Shapes, Traced, Writer, require_shape
from .activation import activate, activated_in_onnx, require_known, through
from .grids import Pick, PictureOp, picks


@dataclass(eq=False, repr=False)
class Convolution(PictureOp):
    """activation(the convolution of x, or its transpose + bias + a second input, if any).

    The weights have a row for each tap and each channel of the finer picture, and a column for each
    channel of the coarser one. Zeros lie around a picture: (kernel - 1) // 2 before it, or
    fewer if the stride would otherwise miss the last pixels.
    """

    weights: str
    bias: str | None = None
    kernel_height: int = 3
    kernel_length: int = 3
    stride: int = 1
    transposed: bool = False
    activation: str = "identity"

    name = "convolution"
    parameters = ("weights", "bias")
    penalised = ("weights",)
    differentiable_inputs = 2

    def __post_init__(self) -> None:
        require_known(self.activation)

    @property
    def uses(self) -> int:
        return self.pixels(self.stride)

    def _offsets(self) -> list[range]:
        sides = self.kernel_height, self.kernel_length
        paddings = (min((side - 1) // 2, max(side - self.stride, 0)) for side in sides)
        return [range(-own, side - own) for own, side in zip(paddings, sides, strict=True)]

    def _picks(self, back: bool) -> list[Pick]:
        return picks((self.height, self.length), *self._offsets(), self.stride, back)

    def _steps(self) -> tuple[int, int]:
        """From the finer picture to the input, and to the output."""
        return (self.stride, 1) if self.transposed else (1, self.stride)

    def width(self, shapes: Shapes, inputs: Sequence[int]) -> int:
        taps, (before, after) = self.kernel_height * self.kernel_length, self._steps()
        given, stored = self.channels(inputs[0], before), shapes[self.weights]
        made = stored[0] // max(taps, 1) if self.transposed else stored[-1]
        fine, coarse = (made, given) if self.transposed else (given, made)
        try:
            require_shape(shapes, self.weights, taps * fine, coarse)
            require_shape(shapes, self.bias, made)
        except ValueError as error:
            raise ValueError(f"the shapes in coefs_ and intercepts_ disagree: {error}") from None
        if any(width != made * self.pixels(after) for width in inputs[1:]):
            raise ValueError("a skip connection has another shape")
        return made * self.pixels(after)

    def _matrices(self, step: Step) -> list[Matrix]:
        weights = step.tensors[self.weights]
        count = len(weights) // (self.kernel_height * self.kernel_length)
        return [weights[first : first + count] for first in range(0, len(weights), count)]

    def _shifted(self, step: Step, fine: Matrix, pick: Pick) -> Matrix:
        pixels = pick.of(step, self.unflattened(fine))
        return pixels.reshape(-1, pixels.shape[2])

    def _down(self, step: Step, fine: Matrix) -> Matrix:
        """This and ``_up`` take a row for each picture, and give one for each pixel."""
        taps = zip(self._picks(back=False), self._matrices(step), strict=True)
        return reduce(add, (self._shifted(step, fine, pick) @ own for pick, own in taps))

    def _up(self, step: Step, coarse: Matrix) -> Matrix:
        rows, pixels = len(coarse), coarse.reshape(len(coarse) * self.uses, -1)
        taps = zip(self._picks(back=True), self._matrices(step), strict=True)
        terms = (pick.of(step, (pixels @ own.T).reshape(rows, self.uses, -1)) for pick, own in taps)
        return reduce(add, terms).reshape(rows * self.pixels(), -1)

    def _gradient(self, step: Step, fine: Matrix, coarse: Matrix, **out: Matrix) -> Matrix:
        pixels = coarse.reshape(len(coarse) * self.uses, -1)
        taps = [self._shifted(step, fine, pick).T @ pixels for pick in self._picks(back=False)]
        return step.xp.concatenate(taps, 0, **out)

    def forward(self, step: Step, inputs: Sequence[Matrix]) -> Traced:
        x, *skips = inputs
        there, back = (self._up, self._down) if self.transposed else (self._down, self._up)
        z = there(step, x)
        z = sum((skip.reshape(*z.shape) for skip in skips), z)
        bias = step.dtype(0) if self.bias is None else step.tensors[self.bias]
        y = step.arrays.kernel(activate, self.activation)(z, bias).reshape(len(x), -1)

        def backward(delta: Matrix, wanted: Sequence[bool]) -> tuple[Matrix | None, ...]:
            if self.activation != "identity":
                delta = step.arrays.kernel(through, self.activation)(delta, y)
            pictures = (delta, x) if self.transposed else (x, delta)
            step.add_gradient(self.weights, partial(self._gradient, step), *pictures)
            if self.bias is not None:
                step.add_gradient(self.bias, delta.reshape(*z.shape).sum, 0)
            first = back(step, delta).reshape(len(x), -1) if wanted[0] else None
            return first, *(delta if own else None for own in wanted[1:])

        return y, backward

    def onnx(self, writer: Writer, inputs: Sequence[str]) -> str:
        """With a skip connection or without a transpose, it holds for pictures of any size."""
        op, (down, across), (x, *skips) = writer.op, self._offsets(), inputs
        stored = writer.values(self.weights)
        shape = [len(down), len(across), len(stored) // len(down) // len(across), stored.shape[1]]
        # ONNX Runtime convolves in float32 alone.
        kernel = op(
            "Transpose", op("Reshape", writer.tensor(self.weights), shape), perm=[3, 2, 0, 1]
        )
        operands = [x, kernel, *([] if self.bias is None else [writer.tensor(self.bias)])]
        z = op(
            "ConvTranspose" if self.transposed else "Conv",
            *(writer.cast(operand, np.float32) for operand in operands),
            pads=[-down[0], -across[0], down[-1], across[-1]],
            strides=[self.stride] * 2,
            output_padding=[self.stride - 1] * 2 if self.transposed else None,
        )
        if self.transposed and self.stride > 1:
            size = op("Shape", skips[0], start=2) if skips else [self.height, self.length]
            z = op("Slice", z, [0, 0], size, [2, 3])
        z = reduce(partial(op, "Add"), skips, writer.floats(z))
        return activated_in_onnx(writer, self.activation, z)
