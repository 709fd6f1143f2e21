"""Names for arrays, by where they may live."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a NumPy or CuPy array, or a SciPy CSR array or matrix
