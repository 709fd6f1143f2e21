"""Reports how the library is set up on this machine."""

from ._backends.device import Gpu
from ._native import INSTRUCTION_SET, NATIVE_BFLOAT16, SUPPORTED, core
from ._native.machine import default_threads
from ._version import __version__


def _describe_gpu() -> str:
    try:
        cupy = Gpu().xp
    except RuntimeError as error:
        return f"none ({error.__cause__})"
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"]
    return f"{name.decode()} (CuPy {cupy.__version__})"


def _describe_bfloat16() -> str:
    if NATIVE_BFLOAT16:
        return "native in the C++ backend's training"
    return "not native; the C++ backend computes precision='bfloat16' in float32"


def show_config() -> None:
    """Print the version, the instruction set in use, Eigen's version, the threads and the GPU."""
    print(f"eigencoder:      {__version__}")
    print(f"instruction set: {INSTRUCTION_SET} (this CPU runs {', '.join(SUPPORTED)})")
    print(f"bfloat16:        {_describe_bfloat16()}")
    print(f"Eigen:           {core.eigen_version()}")
    print(f"threads:         {default_threads()}")
    print(f"GPU:             {_describe_gpu()}")
