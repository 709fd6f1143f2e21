"""Brings scaled rows of a table to the device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from .._graph.ops.scale import clamp
from .._types import Array, Matrix
from .device import Host
from .spec import Table


def slices(total: int, step: int) -> Iterator[slice]:
    step = max(1, step)
    return (slice(start, min(start + step, total)) for start in range(0, total, step))


def _scale(xp: Any, x: Matrix, shift: Matrix, factor: Matrix) -> Matrix:
    return (x - shift) * factor


class Reader:
    def __init__(self, device: Host, table: Table, dtype: Any) -> None:
        self._xp = xp = device.xp
        self._kernel = device.arrays.kernel
        self._parts = table.parts
        self._dtype = dtype
        self._shift, self._factor, self._limits = (
            None if a is None else xp.asarray(a) for a in table.scaling
        )

    def _take(self, part: Matrix, rows: Array | slice, cols: slice) -> Matrix:
        if scipy.sparse.issparse(part):
            return self._xp.asarray(part[rows][:, cols].toarray())
        if isinstance(part, self._xp.ndarray) and not isinstance(rows, slice):
            rows = self._xp.asarray(rows)
        return self._xp.asarray(part[rows, cols])

    def read(self, rows: Array | slice, cols: slice = slice(None)) -> Matrix:
        if len(self._parts) == 1:
            block = self._take(self._parts[0], rows, cols)
        else:
            block = self._interleave(rows, cols)
        if self._limits is not None:
            block = self._kernel(clamp)(block, self._limits[0, cols], self._limits[1, cols])
        if self._shift is not None and self._factor is not None:
            block = self._kernel(_scale)(block, self._shift[cols], self._factor[cols])
        elif self._shift is not None:
            block = block - self._shift[cols]
        return block.astype(self._dtype, copy=False)

    def _interleave(self, rows: Array | slice, cols: slice) -> Matrix:
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        block = self._xp.empty((len(numbers), self._parts[0].shape[1]))[:, cols]
        for part in self._parts:
            inside = np.flatnonzero((numbers >= 0) & (numbers < part.shape[0]))
            block[self._xp.asarray(inside)] = self._take(part, numbers[inside], cols)
            numbers = numbers - part.shape[0]
        return block
