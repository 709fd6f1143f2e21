"""Training on random patches of pictures, which are cut and damaged afresh for each few steps."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._backends.spec import Backend, Examples, Settings
from .._graph.graph import Network
from .._types import Array
from .dataset import Dataset, LocalSession, Rates, TrainingState
from .progress import Advance


class Patches:
    """Each pixel is as likely as any other. Twins are cut at the same places."""

    def __init__(self, twins: list[list[Array]], size: tuple[int, int], turns: int) -> None:
        """``turns`` is 1, 2 for half turns, or 8 for all turns and mirror images."""
        self._twins, self.size, self._turns = twins, size, turns
        shapes = np.array([stack.shape for stack in twins[0]])
        self._counts, self._sides = shapes[:, 0], shapes[:, 1:3]
        self._shares = shapes.prod(axis=1) / shapes.prod(axis=1).sum()
        self._firsts = np.cumsum(self._counts) - self._counts
        self.pictures = int(self._counts.sum())

    def draw(self, count: int, rng: np.random.Generator) -> tuple[list[Array], Array]:
        """The patches of each twin as floats, and the number of each patch's picture."""
        (height, length), stacks = self.size, rng.choice(len(self._shares), count, p=self._shares)
        pictures, turns = rng.integers(self._counts[stacks]), rng.integers(self._turns, size=count)
        # Patches that would hang over the edge are pushed in, or its pixels would be rare.
        room, overhang = np.maximum(self._sides[stacks] - self.size, 0), np.array(self.size) // 4
        corners = rng.integers(-overhang, room + overhang + 1).clip(0, room)
        places, results = np.column_stack([stacks, pictures, corners, turns]).tolist(), []
        for twin in self._twins:
            dtype = np.result_type(np.float32, *{stack.dtype for stack in twin})
            results.append(patches := np.empty((count, *self.size, twin[0].shape[-1]), dtype))
            for patch, (stack, picture, top, left, turn) in zip(patches, places, strict=True):
                own = twin[stack][picture, top : top + height, left : left + length]
                if own.shape != patch.shape:
                    own = np.pad(
                        own, [(0, n) for n in np.subtract(patch.shape, own.shape)], "symmetric"
                    )
                own = own[::-1, ::-1] if turn & 1 else own
                own = own[::-1] if turn & 2 else own
                patch[:] = own.swapaxes(0, 1) if turn & 4 and height == length else own
        return results, self._firsts[stacks] + pictures


class FreshRows(LocalSession):
    """Each epoch has rows of its own."""

    def __init__(
        self, backend: Backend, draw: Callable[[], Examples], network: Network, settings: Settings
    ) -> None:
        super().__init__(Dataset(backend, draw()), network, settings, TrainingState())
        self._draw = draw

    def run_epoch(self, rates: Rates, advance: Advance) -> float:
        if self.steps:
            self.data = replace(self.data, examples=self._draw())
        return self.run_rows(np.arange(self.rows), rates, advance) / self.rows
