"""The layers that may lead ``hidden_layer_sizes``."""

from dataclasses import dataclass
from typing import ClassVar

from ._parameters import integer


@dataclass(frozen=True, repr=False)
class Conv:
    channels: int
    kernel_size: int = 3
    stride: int = 1
    pool: int = 1

    axes: ClassVar[int]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            integer(1).check(name, value)
            object.__setattr__(self, name, int(value))

    def __repr__(self) -> str:
        changed = (f", {k}={v}" for k, v in vars(self).items() if v != getattr(Conv, k, v))
        return f"{type(self).__name__}({self.channels}{''.join(changed)})"


class Conv1D(Conv):
    """A convolutional layer for signals, as :class:`Conv2D` is for pictures.

    X has the shape (rows, length) or (rows, length, channels).
    """

    axes = 1


class Conv2D(Conv):
    """A convolutional layer, for the start of any network's ``hidden_layer_sizes``.

    X has the shape (rows, height, width) or (rows, height, width, channels). Flat rows need
    ``input_shape``.

    Parameters
    ----------
    channels : int
    kernel_size : int, default=3
        Zeros around the picture keep its size.
    stride : int, default=1
        Divides the height and the width, rounding up.
    pool : int, default=1
        Max-pooling after the activation, which divides them likewise.
    """

    axes = 2
