"""Compiles the GPU's kernels for the CPU, and runs them on the stand-in's arrays."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import strict_cupy

_LAUNCHER = """
extern "C" void launch(int blocks, void** values, const int* sizes) {
  emulated::launch<%s>(blocks, values, sizes);
}
"""
_FLAGS = "-std=c++20 -shared -fPIC -fno-gnu-unique -Wl,-Bsymbolic -w -pipe -xc++".split()


@functools.cache
def _compiled(source):
    with tempfile.TemporaryDirectory() as folder:
        library, header = f"{folder}/kernel.so", Path(__file__).with_suffix(".hpp")
        command = ["g++", *_FLAGS, "-include", header, "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(library)


def launch(source, name, blocks, *arguments):
    values = [
        np.array(np.uint64(a.data.ptr) if isinstance(a, strict_cupy.ndarray) else a)
        for a in arguments
    ]
    addresses = np.array([value.ctypes.data for value in values], np.uint64)
    sizes = np.array([value.nbytes for value in values], np.int32)
    _compiled(source + _LAUNCHER % name).launch(blocks, addresses.ctypes, sizes.ctypes)
