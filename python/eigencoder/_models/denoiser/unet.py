"""The denoiser's network: residual blocks at several scales, with skips across the coarser ones."""

from typing import NamedTuple

import numpy as np

from ..._graph.graph import Builder, Graph, remembered
from ..._graph.ops import Convolution, Flatten, Fold, Input, SquaredError
from ..._graph.ops.grids import coarser
from ..._native.machine import require_memory
from ..._types import Array
from ..initial import random_weights

PICTURES, OUTPUT = "pictures", "output"
# Times the usual size of the first weights. A block starts near the identity.
_BLOCK_START, _UPWARD_START, _LAST_START = 0.3, 0.5, 0.1


class Design(NamedTuple):
    """The first scale has the data's pixels, and each further one a quarter of the last."""

    ndim: int
    channels: int  # of the data
    widths: tuple[int, ...]  # of each scale
    blocks: tuple[int, ...]  # of each scale, on the way down and again on the way up

    @property
    def stride(self) -> int:
        return 2 if self.ndim == 2 else 4

    @property
    def kernel(self) -> tuple[int, int]:
        return (3, 3) if self.ndim == 2 else (1, 9)

    @property
    def period(self) -> int:
        """A picture that is moved by so many pixels gives the same result, moved."""
        return self.stride ** (len(self.widths) - 1)

    @property
    def reach(self) -> int:
        """The farthest pixel that has a say in the square of a period's side."""
        spans = [count * self.stride**scale for scale, count in enumerate(self.blocks)]
        return 2 * (self.kernel[1] // 2) * (1 + 2 * sum(spans) - spans[-1])


class _Drawing:
    def __init__(self, design: Design) -> None:
        self.design, self.build = design, Builder()
        # For each layer: the weights' shape, the biases, and the fan that sets the weights' size.
        self.layers: list[tuple[tuple[int, int], int, float, str]] = []

    def _convolve(
        self,
        inputs: list[str],
        size: tuple[int, int],
        channels: tuple[int, int],
        stride: int = 1,
        up: bool = False,
        activation: str = "identity",
        start: float = 1,
    ) -> str:
        (given, made), place = channels, len(self.layers)
        square = stride if self.design.ndim == 2 else 1, stride
        kernel = self.design.kernel if stride == 1 else square
        taps = kernel[0] * kernel[1]
        shape = (taps * made, given) if up else (taps * given, made)
        self.layers.append((shape, made, (given if up else shape[0]) / start**2, activation))
        tensors = f"weights.{place}", f"bias.{place}"
        op = Convolution(*size, *tensors, *kernel, stride, up, activation)
        return self.build.add(f"layer.{place + 1}", op, *inputs)

    def _blocks(self, x: str, size: tuple[int, int], depth: int) -> str:
        width = self.design.widths[depth]
        for _ in range(self.design.blocks[depth]):
            inner = self._convolve([x], size, (width, width), activation="relu")
            x = self._convolve([inner, x], size, (width, width), start=_BLOCK_START)
        return x

    def scale(self, x: str, size: tuple[int, int], given: int, depth: int = 0) -> str:
        design = self.design
        width, stride = design.widths[depth], design.stride if depth else 1
        own = coarser(size[0], stride), coarser(size[1], stride)
        y = self._blocks(self._convolve([x], size, (given, width), stride), own, depth)
        if depth + 1 < len(design.widths):
            y = self._blocks(self.scale(y, own, width, depth + 1), own, depth)
        if depth:
            return self._convolve([y, x], size, (width, given), stride, True, start=_UPWARD_START)
        return self._convolve([y], size, (width, design.channels), start=_LAST_START)


def _drawn(design: Design, size: tuple[int, int]) -> _Drawing:
    drawing = _Drawing(design)
    build, features = drawing.build, 2 * design.channels
    x = build.add(PICTURES, Fold(*size, features), build.add("x", Input()))
    y = build.add(OUTPUT, Flatten(), drawing.scale(x, size, features))
    build.add("loss", SquaredError(), y, build.add("target", Input("targets")))
    return drawing


@remembered
def training_graph(design: Design, size: tuple[int, int]) -> Graph:
    return _drawn(design, size).build.graph()


def output_graph(design: Design, size: tuple[int, int]) -> Graph:
    return training_graph(design, size).up_to(OUTPUT)


def first_tensors(design: Design, single: bool, rng: np.random.Generator) -> list[Array]:
    tensors, layers = [], _drawn(design, (1, 1)).layers
    count = sum(rows * cols for (rows, cols), *_ in layers)
    require_memory(count * (64 if single else 128), f"A network of widths {design.widths}")
    for shape, biases, fan, activation in layers:
        weights = random_weights(shape, fan, activation, single, rng)
        tensors += [weights, np.zeros(biases, weights.dtype)]
    return tensors
