"""Loads the fastest core module that this CPU can run."""

import importlib
import os
from typing import TYPE_CHECKING

from . import _cpu

__all__ = ["INSTRUCTION_SET", "NATIVE_BFLOAT16", "SUPPORTED", "core"]

SUPPORTED = _cpu.instruction_sets()
_KNOWN = ("baseline", "avx2", "avx512", "avx512_bf16")


def _choose() -> str:
    ceiling = os.environ.get("EIGENCODER_ISA") or _KNOWN[-1]
    if ceiling not in _KNOWN:
        raise ImportError(f"EIGENCODER_ISA must be one of {', '.join(_KNOWN)}; got {ceiling!r}.")
    return SUPPORTED[: _KNOWN.index(ceiling) + 1][-1]


INSTRUCTION_SET = _choose()
NATIVE_BFLOAT16 = INSTRUCTION_SET == "avx512_bf16"

if TYPE_CHECKING:
    from . import _core as core
else:
    core = importlib.import_module(f"._core_{INSTRUCTION_SET}", __name__)
