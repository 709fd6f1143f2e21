"""Compiles recorded kernels for the CPU, and runs them on the stand-in's arrays."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

_LAUNCHER = """
extern "C" void launch(int blocks, const Arguments* given, const int* first_step, int later) {
  static const Arguments* arguments;
  static int step[2];
  arguments = given, step[0] = *first_step, step[1] = later;
  emulated::kernel = [] { phase(*arguments, step, step[1]); };
  emulated::run(blocks);
}
extern "C" int size_of_arguments() { return sizeof(Arguments); }
"""
_FLAGS = "-std=c++20 -shared -fPIC -fno-gnu-unique -Wl,-Bsymbolic -w -pipe -xc++".split()


@functools.cache
def _compiled(source):
    with tempfile.TemporaryDirectory() as folder:
        library, header = f"{folder}/kernel.so", Path(__file__).with_suffix(".hpp")
        command = ["g++", *_FLAGS, "-include", header, "-", "-o", library]
        subprocess.run(command, input=source + _LAUNCHER, text=True, check=True)
        return ctypes.CDLL(library)


def launch(source, blocks, struct, first_step, later):
    library = _compiled(source)
    assert library.size_of_arguments() == struct.nbytes
    library.launch(blocks, struct.ctypes, ctypes.c_void_p(first_step.data.ptr), int(later))
