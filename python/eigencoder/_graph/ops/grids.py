"""What the ops on pictures share. A row holds a picture with its channels last.

Only Fold makes pictures, and only Flatten turns them back into rows that other ops can read. In
between, the core pads their channels and ONNX has the channels first.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ..._types import Array, Matrix
from ..arrays import Step
from ..op import Op


def coarser(size: int, step: int) -> int:
    return -(-size // step)


class Pick(NamedTuple):
    """For each pixel of one picture, a pixel of another, or none."""

    places: Array
    inside: Array  # as a column

    def of(self, step: Step, pixels: Matrix, outside: float = 0) -> Matrix:
        """From an array of shape (rows, pixels, channels)."""
        picked = pixels[:, step.xp.asarray(self.places)]
        if self.inside.all():
            return picked
        return step.xp.where(step.xp.asarray(self.inside), picked, step.dtype(outside))


def _along(size: int, offset: int, stride: int, backwards: bool) -> tuple[Array, Array]:
    count = coarser(size, stride)
    if not backwards:
        places = np.arange(count) * stride + offset
        return places.clip(0, size - 1), (places >= 0) & (places < size)
    places, rest = np.divmod(np.arange(size) - offset, stride)
    return places.clip(0, count - 1), (rest == 0) & (places >= 0) & (places < count)


@lru_cache(32)
def picks(size: tuple[int, int], down: range, across: range, stride: int, back: bool) -> list[Pick]:
    """For each pair of offsets, the fine pixel at that offset from each coarse one.

    Or, going ``back``, the coarse pixel that has each fine one at that offset.
    """
    result, width = [], coarser(size[1], stride) if back else size[1]
    for offsets in product(down, across):
        (y, tall), (x, wide) = (
            _along(n, o, stride, back) for n, o in zip(size, offsets, strict=True)
        )
        places = (y[:, None] * width + x).ravel().astype(np.int32)
        result.append(Pick(places, (tall[:, None] & wide).reshape(-1, 1)))
    return result


@dataclass(eq=False, repr=False)
class PictureOp(Op):
    """The size is that of the finer picture, whether that is the input or the output."""

    height: int
    length: int

    differentiable_inputs = 1
    multiplies = True

    def pixels(self, step: int = 1) -> int:
        return coarser(self.height, step) * coarser(self.length, step)

    def channels(self, width: int, step: int = 1) -> int:
        if min(self.height, self.length, step) < 1 or width % self.pixels(step):
            raise ValueError(f"{width} values do not fit the shape {self.height, self.length}")
        return width // self.pixels(step)

    def unflattened(self, rows: Matrix, step: int = 1) -> Matrix:
        return rows.reshape(len(rows), self.pixels(step), -1)


@dataclass(eq=False, repr=False)
class SquaresOp(PictureOp):
    """Between a picture and one with a pixel for each square of it. The edge may cut some short."""

    size: int

    def corners(self, back: bool = False) -> list[Pick]:
        down, across = (range(min(self.size, side)) for side in (self.height, self.length))
        return picks((self.height, self.length), down, across, self.size, back)
