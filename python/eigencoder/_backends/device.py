"""All that differs between NumPy and CuPy for the array backend."""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import scipy.sparse

from .._graph.arrays import Arrays
from .._types import Array, Matrix

# For each living tensor, by device and type: what it held, and the copy of that on the device.
_uploads: dict[int, dict[Any, tuple[Array, Matrix]]] = {}


class Host:
    xp: Any = np
    sparse: Any = scipy.sparse
    block_entries = 2**18  # fits the caches

    @staticmethod
    def fuse[Function: Callable[..., Any]](formula: Function) -> Function:
        return formula

    @property
    def arrays(self) -> Arrays:
        return Arrays(self.xp, self.fuse)

    def resident(self, matrix: Matrix) -> Matrix:
        return matrix

    def tensor(self, values: Array, dtype: Any) -> Matrix:
        """In row order on the device, not to be written."""
        return np.asarray(values, dtype, order="C")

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
            cupy.cuda.nvrtc.getVersion()  # a driver alone would fail at the first kernel
        except (ImportError, RuntimeError) as error:
            raise RuntimeError(
                "backend='cupy' needs an NVIDIA GPU, its driver, CuPy and the CUDA toolkit. To get "
                'the last two, run pip install ".[cuda12]" or ".[cuda13]" in eigencoder\'s folder. '
                f"Cause: {error}"
            ) from error
        self.xp = cupy
        self.sparse = cupyx.scipy.sparse
        self._errstate = cupyx.errstate

    @staticmethod
    def fuse[Function: Callable[..., Any]](formula: Function) -> Function:
        import cupy

        # The default name is the function's, and a partial one has none.
        return cupy.fuse(kernel_name="eigencoder_formula")(formula)

    def has_bfloat16(self) -> bool:
        return int(self.xp.cuda.Device().compute_capability) >= 80

    def has_float64_tensor_cores(self) -> bool:
        slowdown = self.xp.cuda.Device().attributes["SingleToDoublePrecisionPerfRatio"]
        return slowdown <= 2 and self.has_bfloat16()

    def resident(self, matrix: Matrix) -> Matrix:
        """Uploads a dense matrix if it leaves room for the work; the rest is streamed."""
        if not isinstance(matrix, np.ndarray):
            return matrix
        free = self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()
        if matrix.nbytes > free // 2:
            return matrix
        # cupy.asarray would stage all of it in pinned memory, and keep that.
        uploaded, step = self.xp.empty(matrix.shape, matrix.dtype), -(-(2**24) // matrix[:1].size)
        for first in range(0, len(matrix), step):
            uploaded[first : first + step].set(np.ascontiguousarray(matrix[first : first + step]))
        return uploaded

    def tensor(self, values: Array, dtype: Any) -> Matrix:
        place = id(values)
        if place not in _uploads:
            weakref.finalize(values, _uploads.pop, place, None)
        own, key = _uploads.setdefault(place, {}), (self.xp, self.xp.cuda.Device().id, dtype)
        # Users edit weights in place, so each call compares them with what was uploaded.
        if key not in own or not np.array_equal(own[key][0], values):
            own[key] = np.array(values), self.xp.array(values, dtype=dtype, order="C")
        return own[key][1]

    def to_host(self, array: Matrix) -> Array:
        return self.xp.asnumpy(array)

    def arithmetic(self) -> AbstractContextManager[Any]:
        return self._errstate(linalg="raise")
