"""Chooses a backend, and moves arrays between host and device."""

import sys
from typing import Any

import numpy as np

from .._native import NATIVE_BFLOAT16
from .._types import Array, Matrix
from .cpp import CppBackend
from .spec import Backend

BACKENDS = ("auto", "cpp", "numpy", "cupy")
CORE_NAMES = ("auto", "cpp")  # that run host data on the C++ core
_DEFAULT = CppBackend(None)


def on_device(array: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def namespace_of(array: Matrix) -> Any:
    return sys.modules["cupy"] if on_device(array) else np


def to_host(array: Any) -> Any:
    return array.get() if on_device(array) else array


def beside(reference: Matrix, array: Array) -> Matrix:
    """``array`` in the memory where ``reference`` lives."""
    return namespace_of(reference).asarray(array)


def choose_backend(name: str, n_threads: int | None, X: Matrix) -> Backend:
    if type(X) is not np.ndarray and on_device(X):
        if name not in ("auto", "cupy"):
            raise ValueError(
                f"backend={name!r} cannot read a device array. Use backend='cupy', or copy the "
                "data to the host with X.get()."
            )
        name = "cupy"
    if name in CORE_NAMES:
        return _DEFAULT if n_threads is None else CppBackend(n_threads)
    from .array import ArrayBackend
    from .device import Gpu, Host
    from .gpu import GpuBackend

    if name not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}; got {name!r}.")
    return ArrayBackend(Host()) if name == "numpy" else GpuBackend(Gpu())


def has_bfloat16(name: str, data_on_device: bool) -> bool:
    """Whether the backend that would be chosen multiplies such numbers in hardware."""
    if name == "cupy" or data_on_device:
        from .device import Gpu

        return Gpu().has_bfloat16()
    return NATIVE_BFLOAT16 and name in CORE_NAMES
