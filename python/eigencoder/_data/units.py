"""The units in which errors are reported."""

from typing import NamedTuple

from .._backends.spec import Affine
from .._types import Array


class ErrorUnits(NamedTuple):
    """How a reconstruction error is measured."""

    inputs: Affine
    targets: Affine | None = None  # None: as the inputs
    weights: Array | None = None  # of each column's error
    factor: float = 1.0  # of the sum of squares

    @classmethod
    def of_data(cls, scaling: Affine) -> ErrorUnits:
        if scaling.factor is None:
            return cls(scaling)
        # The largest unit is applied in float64, where its square cannot overflow.
        largest = 1 / float(scaling.factor.min())
        # A network reads a wild cell clamped, but its error is that of the cell as it is.
        targets = None if scaling.limits is None else scaling.unlimited()
        return cls(scaling, targets, 1 / scaling.factor / largest, largest * largest)
