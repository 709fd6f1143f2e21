"""Names for arrays, by where they may live."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Matrix = Any  # a NumPy or CuPy array, or a SciPy CSR array or matrix
