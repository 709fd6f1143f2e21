"""Where a stack's convolutional layers lie on its pictures. A signal is a picture of one row."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._data.shapes import Shape
from .._graph.ops.grids import coarser
from .._layers import Conv


class Window(NamedTuple):
    """Of a convolution followed by pooling, or of a decoder's mirror of those."""

    height: int  # of the finer picture
    length: int
    channels: int
    kernel_height: int
    kernel_length: int
    stride: int
    units: int  # the channels of the coarser picture
    pool: int = 1
    mirrored: bool = False

    @property
    def taps(self) -> int:
        return self.kernel_height * self.kernel_length

    @property
    def fine(self) -> tuple[int, int, int]:
        return self.height, self.length, self.channels

    @property
    def unpooled(self) -> tuple[int, int]:
        return coarser(self.height, self.stride), coarser(self.length, self.stride)

    @property
    def positions(self) -> int:
        return math.prod(self.unpooled)

    @property
    def coarse(self) -> tuple[int, int, int]:
        height, length = self.unpooled
        return coarser(height, self.pool), coarser(length, self.pool), self.units

    @property
    def input(self) -> tuple[int, int, int]:
        return self.coarse if self.mirrored else self.fine

    @property
    def output(self) -> tuple[int, int, int]:
        return self.fine if self.mirrored else self.coarse

    @property
    def fan_in(self) -> float:
        return self.taps * self.input[2] / (self.stride**2 if self.mirrored else 1)

    def mirror(self) -> Window:
        return self._replace(mirrored=True)


def windows_for(sizes: Sequence[Any], shape: Shape) -> list[Window]:
    """For the convolutional layers among ``sizes``, on rows of this shape."""
    layers = [size for size in sizes if isinstance(size, Conv)]
    if not layers:
        return []
    kind, ndim = type(layers[0]), layers[0].axes
    if not all(isinstance(size, kind) for size in sizes[: len(layers)]):
        raise ValueError(
            f"Convolutional layers must be of one kind and come first; got {tuple(sizes)}."
        )
    if len(shape) not in (ndim, ndim + 1):
        axes = "height, width" if ndim == 2 else "length"
        raise ValueError(
            f"{kind.__name__} needs X of shape (rows, {axes}) or (rows, {axes}, channels), or flat "
            f"rows and input_shape; got rows of shape {shape}."
        )
    grid, windows = (shape[0] if ndim == 2 else 1, shape[ndim - 1], math.prod(shape[ndim:])), []
    for layer in layers:
        if layer.stride * layer.pool > min(sides := grid[2 - ndim : 2]):
            raise ValueError(
                f"The strides and pools leave nothing of rows of shape {shape}: {layer} is given "
                f"the size {sides}."
            )
        kernel = layer.kernel_size if ndim == 2 else 1, layer.kernel_size
        windows.append(Window(*grid, *kernel, layer.stride, layer.channels, layer.pool))
        grid = windows[-1].coarse
    return windows
