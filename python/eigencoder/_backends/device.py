"""All that differs between NumPy and CuPy for the array backend."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np
import scipy.sparse

from .._graph.arrays import Arrays
from .._types import Array, Matrix

Function = TypeVar("Function", bound=Callable[..., Any])


class Host:
    xp: Any = np
    sparse: Any = scipy.sparse
    block_entries = 2**18  # fits the caches

    @staticmethod
    def fuse(formula: Function) -> Function:
        return formula

    @property
    def arrays(self) -> Arrays:
        return Arrays(self.xp, self.fuse)

    def resident(self, matrix: Matrix) -> Matrix:
        return matrix

    def to_host(self, array: Matrix) -> Array:
        return array

    def arithmetic(self) -> AbstractContextManager[Any]:
        """Overflow is found in the results, and a failed decomposition raises LinAlgError."""
        return np.errstate(all="ignore")


class Gpu(Host):
    """CuPy's current device and stream, which are the caller's."""

    block_entries = 2**25

    def __init__(self) -> None:
        try:
            import cupy
            import cupyx.scipy.sparse

            if cupy.cuda.runtime.getDeviceCount() == 0:
                raise RuntimeError("no CUDA device was found")
        except (ImportError, RuntimeError) as error:
            raise RuntimeError(
                "backend='cupy' needs an NVIDIA GPU, its driver, and CuPy for your CUDA version: "
                f'pip install ".[cuda12]" or ".[cuda13]" in eigencoder\'s folder. Cause: {error}'
            ) from error
        self.xp = cupy
        self.sparse = cupyx.scipy.sparse
        self._errstate = cupyx.errstate

    @staticmethod
    def fuse(formula: Function) -> Function:
        import cupy

        # The default name is the function's, and a partial one has none.
        return cupy.fuse(kernel_name="eigencoder_formula")(formula)

    def has_bfloat16(self) -> bool:
        return int(self.xp.cuda.Device().compute_capability) >= 80

    def resident(self, matrix: Matrix) -> Matrix:
        """Uploads a dense matrix if it leaves room for the work; the rest is streamed."""
        if not isinstance(matrix, np.ndarray):
            return matrix
        free = self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()
        return self.xp.asarray(matrix) if matrix.nbytes <= free // 2 else matrix

    def to_host(self, array: Matrix) -> Array:
        return self.xp.asnumpy(array)

    def arithmetic(self) -> AbstractContextManager[Any]:
        return self._errstate(linalg="raise")
