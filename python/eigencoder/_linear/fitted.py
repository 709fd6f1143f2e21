"""All that the fit of a linear model leaves behind. Model files hold exactly this."""

from typing import Any, NamedTuple

from .._backends.spec import Affine
from .._data.possible import Possible
from .._types import Array
from .problem import Columns
from .summary import Summary


class Decomposition(NamedTuple):
    """What lies behind a linear model's public attributes, with the digits that float32 drops."""

    columns: Columns
    scaling: Affine
    squares: Array  # along each axis
    remainder: float  # the sum of squares outside the axes
    deviations: Array | None = None  # what whitening divides by; zero where there is only rounding


class FittedSubspace(NamedTuple):
    single: bool
    summary: Summary | None
    decomposition: Decomposition | None  # None until a summary is solved
    attributes: dict[str, Any]  # the public ones, which users may have assigned
    possible: Possible | None = None  # what a gap may be filled with
