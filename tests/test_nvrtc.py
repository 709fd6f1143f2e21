"""Every op's GPU code, compiled by NVRTC. This takes CuPy, but no GPU."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import strict_cupy
from eigencoder._backends.device import Gpu
from eigencoder._backends.spec import Affine, Examples, Table
from eigencoder._cuda import passes
from test_ops import CASES, ROWS, X, examples_of, network_of, result, trainer

real = pytest.importorskip("cupy")
pytestmark = pytest.mark.usefixtures("stand_in")


def compile_all(sources, architecture):
    from cupy._core import core

    headers = core._get_header_dir_path(), f"{real.cuda.get_cuda_path()}/include"
    options = "--std=c++17", "--device-as-default-execution-space", f"-arch={architecture}"
    options += tuple(f"-I{folder}" for folder in headers)

    def compiled(source):
        return real.cuda.compiler._NVRTCProgram(source).compile(options)[0]

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(compiled, sources))


def without_memory(argument):
    if not isinstance(argument, strict_cupy.ndarray):
        return argument
    nowhere = real.cuda.MemoryPointer(real.cuda.UnownedMemory(8, 8, None, 0), 0)
    return real.ndarray((1,) * argument.ndim, argument.dtype, nowhere)


@contextlib.contextmanager
def tracing():
    """As ``cupy.fuse`` does at a first call, which would go on to look for a device."""
    state = real._core.fusion._thread_local
    state.history, state.is_old_fusing = real._core.fusion._FusionHistory(), True
    try:
        yield state.history
    finally:
        state.history, state.is_old_fusing = None, False


def source_of(kernel):
    parameters = ", ".join(f"{p.ctype}& {p.name}" for p in (*kernel.in_params, *kernel.out_params))
    function = f"__global__ void formula({parameters}) {{ {kernel.operation}; }}"
    headers = "#include <cupy/carray.cuh>", "#include <cupy/math_constants.h>"
    return "\n".join([*headers, kernel.preamble, function])


def test_fused_formulas_keep_their_types_and_compile(monkeypatch):
    calls = {}

    def fuse(formula):
        def kernel(*arguments):
            value = formula(*arguments)
            types = tuple(getattr(argument, "dtype", type(argument)) for argument in arguments)
            calls[formula.func, formula.args[1:], types] = arguments, value
            return value

        return kernel

    monkeypatch.setattr(Gpu, "fuse", staticmethod(fuse))
    limits = np.stack([X.min(axis=0), X.max(axis=0)])
    for case in CASES:
        result("cupy", network_of(case), case, single=True)
        if case.op.differentiable_inputs or case.op.parameters:
            inputs = Table([X], Affine(X[0], X[1], limits))
            examples = Examples(inputs, *examples_of(case)[1:])
            network = network_of(case, trained=True)
            trainer("cupy", network, case, True, weight_decay=0.01).gradients(examples)
    monkeypatch.undo()
    sources = set()
    for (formula, options, _), (arguments, value) in calls.items():
        traced = functools.partial(formula, real, *options)
        with tracing() as history:
            kernel, _ = history.get_fusion(traced, list(map(without_memory, arguments)), "formula")
        values = value if isinstance(value, tuple) else () if value is None else (value,)
        assert [p.dtype for p in kernel.out_params] == [v.dtype for v in values], formula
        sources.add(source_of(kernel))
    assert len(sources) > 20
    compile_all(sources, "compute_75")


@pytest.mark.parametrize(("capability", "narrow"), [("75", False), ("90", True)])
def test_recorded_steps_compile(monkeypatch, capability, narrow):
    sources = set()
    monkeypatch.setitem(strict_cupy.kernels, "launch", lambda source, *_: sources.add(source))
    monkeypatch.setattr(strict_cupy.device, "compute_capability", capability)
    cases = [case for case in CASES if case.op.differentiable_inputs or case.op.parameters]
    # The products are all that differs, so one op shows the narrow ones.
    for case in cases[:1] if narrow else cases:
        own = trainer("cupy", network_of(case, trained=True), case, True, bfloat16=narrow)
        own.train(examples_of(case), np.arange(ROWS), np.full(1, 0.01), 0)
    assert len(sources) > 4
    compile_all(sources, f"{'sm' if narrow else 'compute'}_{capability}")


@pytest.mark.parametrize("capability", ["75", "80", "90"])
def test_passes_compile(capability):
    sources = [passes.source(np.dtype(name), name == "f4") for name in ("u1", "f4", "f8")]
    compile_all(sources, f"sm_{capability}")
