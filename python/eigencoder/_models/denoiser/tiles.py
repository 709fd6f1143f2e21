"""Denoises pictures of any size in bounded memory.

Tiles overlap by the network's reach and start at multiples of its period, so they leave no seams.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from ..._backends.spec import UNSCALED, Backend
from ..._graph.ops.grids import coarser
from ..._types import Array
from .fitted import FittedDenoiser
from .unet import output_graph
from .units import blur_size

_TILE_ENTRIES = 2**24  # of the widest value. About five such are alive at a time
_CALL_PIXELS = 2**20


class _Span(NamedTuple):
    read: slice
    written: slice

    @property
    def kept(self) -> slice:
        return slice(self.written.start - self.read.start, self.written.stop - self.read.start)


def _spans(length: int, most: int, margin: int, period: int) -> list[_Span]:
    """All read equally many pixels, and about ``most`` at most."""
    if length <= most:
        return [_Span(slice(0, length), slice(0, length))]
    count = coarser(length - 2 * margin, most - 2 * margin)
    step = coarser(length - 2 * margin, count * period) * period
    last = (length - 2 * margin - step) // period * period
    starts = [*range(0, last, step), last]
    edges = [0, *(start + margin for start in starts[1:]), length]
    return [
        _Span(slice(start, start + length - last), slice(*edges[i : i + 2]))
        for i, start in enumerate(starts)
    ]


def _tiles(fitted: FittedDenoiser, height: int, length: int) -> Iterator[tuple[_Span, _Span]]:
    design = fitted.design
    margin = coarser(design.reach + blur_size(design.ndim)[1] // 2, design.period) * design.period
    # The core pads a pixel's channels to a vector.
    pixels = _TILE_ENTRIES // max(design.widths[0], 2 * design.channels, 16)
    tallest = max(int(pixels**0.5), pixels // length, 4 * margin)
    down = _spans(height, tallest, margin, design.period)
    longest = max(pixels // down[0].read.stop, 4 * margin)
    return product(down, _spans(length, longest, margin, design.period))


def denoise(
    backend: Backend, fitted: FittedDenoiser, stack: Array, ranges: Array, result: Array
) -> None:
    design, units, single = fitted.design, fitted.units, fitted.tensors[0].dtype == np.float32
    tiles = list(_tiles(fitted, *stack.shape[1:3]))
    size = tiles[0][0].read.stop, tiles[0][1].read.stop
    program = backend.compile(output_graph(design, size))
    step = max(1, _CALL_PIXELS // (size[0] * size[1]))
    for first, (down, across) in product(range(0, len(stack), step), tiles):
        own = slice(first, first + step)
        noisy = stack[own, down.read, across.read]
        with np.errstate(over="ignore", invalid="ignore"):
            rows = units.features(noisy, design.ndim)
        outputs = program.run(fitted.tensors, rows, UNSCALED, UNSCALED, single)
        if outputs is None or not np.isfinite(outputs).all():
            raise ValueError(
                f"Input X causes overflow: its values reach {np.abs(noisy).max():.3g}. Rescale it."
            )
        kept = slice(None), down.kept, across.kept
        cleaned = units.cleaned(noisy[kept], outputs.reshape(noisy.shape)[kept], ranges[own])
        result[own, down.written, across.written] = cleaned
