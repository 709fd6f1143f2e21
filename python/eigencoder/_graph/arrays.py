"""What an op has at hand when it runs on NumPy or CuPy arrays."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._types import Matrix
from . import random


class Arrays(NamedTuple):
    """An array library, and its way to turn an element-wise formula into one kernel."""

    xp: Any
    fuse: Callable[[Any], Any]

    # Kept, because a fused function holds its compiled kernels.
    @functools.cache  # noqa: B019
    def kernel(self, formula: Callable[..., Any], *options: Hashable) -> Any:
        """``formula(xp, *options, *arrays)`` as a function of the arrays.

        Numbers among those must have the arrays' type, so that no kernel widens to float64.
        """
        return self.fuse(functools.partial(formula, self.xp, *options))


@dataclass(eq=False, repr=False)
class Step:
    """One block of rows on its way through a graph."""

    arrays: Arrays
    dtype: Any
    tensors: dict[str, Matrix]
    tables: dict[str, Matrix | None]  # the scaled "inputs" and "targets"
    key: Any  # of the random field, in uint64
    first_row: int = 0  # within the batch
    watches: bool = False  # for values that are not finite
    finite: Any = True
    gradients: dict[str, Matrix] = field(default_factory=dict)  # room for the trained tensors'
    begun: set[str] = field(default_factory=set)  # those that hold a term

    @property
    def xp(self) -> Any:
        return self.arrays.xp

    def rows_of(self, name: str) -> list[Matrix]:
        return [self.tensors[name][row] for row in range(len(self.tensors[name]))]

    def add_gradient(self, name: str, function: Callable[..., Matrix], *arguments: Any) -> None:
        """Adds ``function(*arguments)``, which must take ``out``, unless the tensor is frozen."""
        if name in self.begun:
            self.gradients[name] += function(*arguments)
        elif name in self.gradients:
            self.begun.add(name)
            function(*arguments, out=self.gradients[name])

    def uniform(self, stream: int, shape: tuple[int, int]) -> Matrix:
        (rows, cols), xp = shape, self.xp
        starts = xp.arange(self.first_row, self.first_row + rows, dtype="uint32")[:, None] * cols
        halves = random.key_halves(random.split(self.key, stream))
        draw = self.arrays.kernel(random.uniform, self.dtype)
        return draw(starts, xp.arange(cols, dtype="uint32"), *halves)

    def normal(self, stream: int, shape: tuple[int, int]) -> Matrix:
        return self.arrays.kernel(random.normal_quantile)(self.uniform(stream, shape))


def zero_where_nan(xp: Any, values: Matrix, marks: Matrix) -> Matrix:
    return xp.where(xp.isnan(marks), 0, values)
