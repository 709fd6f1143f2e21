"""A stand-in for CuPy on the CPU, to run the GPU path without a GPU.

Like CuPy's, its arrays refuse implicit conversion to NumPy and refuse to mix with host arrays.
It offers only functions that CuPy has. It cannot show that a kernel compiles, or how fast it runs.
"""

import contextlib
import operator
import types

import numpy as np
import scipy.sparse

FUNCTIONS = """absolute arange arcsinh argsort ascontiguousarray concatenate cosh cumsum divide
einsum empty exp full isfinite isinf isnan log log1p log2 matmul maximum minimum ones rint
searchsorted sinh sqrt stack tanh where zeros zeros_like""".split()
METHODS = """all any argmax argmin astype clip copy diagonal fill max mean min reshape sum
transpose""".split()
traffic = {"to_host": 0, "to_device": 0}
memory = {"free": 2**34}
attributes = {"MultiProcessorCount": 4, "SingleToDoublePrecisionPerfRatio": 2}
device = types.SimpleNamespace(id=0, compute_capability="75", attributes=attributes)
# Kernels do nothing, unless a test puts a function here: see emulated_gpu.py.
kernels = {"launch": lambda source, name, blocks, *arguments: None, "captured": None}


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value._values if isinstance(value, ndarray) else value


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return ndarray(value) if isinstance(value, np.ndarray | np.generic) else value


def _lifted(function):
    def call(*args, **kwargs):
        if kernels["captured"] is not None:
            assert function is operator.iadd, "a graph must not allocate"
            kernels["captured"].append(lambda: function(*_unwrap(args)))
            return args[0]
        with np.errstate(all="ignore"):
            return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()}))

    return call


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values):
        self._values = np.asarray(values)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __getattr__(self, name):
        if name in METHODS:
            return _lifted(getattr(self._values, name))
        if name in ("T", "dtype", "flags", "nbytes", "ndim", "shape", "size"):
            return (
                _wrap(getattr(self._values, name)) if name == "T" else getattr(self._values, name)
            )
        raise AttributeError(name)

    @property
    def data(self):
        assert self._values.flags.c_contiguous
        return types.SimpleNamespace(ptr=self._values.ctypes.data)

    def get(self):
        traffic["to_host"] += 1
        return self._values.copy()

    def set(self, values):
        assert self._values.flags.c_contiguous
        assert (values.dtype, values.shape) == (self.dtype, self.shape)
        traffic["to_device"] += 1
        self._values[...] = values

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())


for _name in "add sub mul truediv floordiv mod pow matmul and or xor rshift".split():
    _function = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", _lifted(_function))
    setattr(ndarray, f"__r{_name}__", _lifted(lambda a, b, f=_function: f(b, a)))
    setattr(ndarray, f"__i{_name}__", _lifted(getattr(operator, f"__i{_name}__")))
for _name in "neg invert lt le gt ge eq ne getitem setitem".split():
    setattr(ndarray, f"__{_name}__", _lifted(getattr(operator, _name)))


def _array(values, **options):
    traffic["to_device"] += not isinstance(values, ndarray)
    return ndarray(np.array(values._values if isinstance(values, ndarray) else values, **options))


def _asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values.astype(dtype or values.dtype, copy=False)
    return _array(values, dtype=dtype)


def _fuse(kernel_name):
    def decorate(formula):
        def kernel(*args):
            _unwrap(args)
            return formula(*args)

        return kernel

    assert kernel_name.isidentifier()
    return decorate


def _raw_kernel(source, name, options):
    def launch(grid, block, arguments):
        if kernels["captured"] is None:
            kernels["launch"](source, name, *grid, *arguments)
        else:
            kernels["captured"].append(lambda: launch(grid, block, arguments))

    return launch


class _Stream(contextlib.nullcontext):
    def __init__(self, non_blocking):
        super().__init__(self)

    def begin_capture(self):
        kernels["captured"] = []

    def end_capture(self):
        calls, kernels["captured"] = kernels["captured"], None
        return types.SimpleNamespace(launch=lambda: [call() for call in calls])


class _Csr:
    def __init__(self, matrix):
        assert scipy.sparse.issparse(matrix)
        self._matrix = matrix

    def get(self):
        return self._matrix

    def __matmul__(self, other):
        return _wrap(self._matrix @ _unwrap(other))


def _module(name, **members):
    module = types.ModuleType(name)
    vars(module).update(members)
    return module


_space = types.SimpleNamespace
_sparse = _module("cupyx.scipy.sparse", csr_matrix=_Csr, issparse=lambda X: isinstance(X, _Csr))
_scipy = _module("cupyx.scipy", sparse=_sparse)
MODULES = {
    "cupy": _module(
        "cupy",
        __version__="stand-in",
        ndarray=ndarray,
        array=_array,
        asarray=_asarray,
        asnumpy=lambda array: array.get() if isinstance(array, ndarray) else np.asarray(array),
        fuse=_fuse,
        RawKernel=_raw_kernel,
        add=_space(at=_lifted(np.add.at)),
        linalg=_space(**{n: _lifted(getattr(np.linalg, n)) for n in ("cholesky", "eigh", "qr")}),
        cuda=_space(
            Device=lambda: device,
            Stream=_Stream,
            nvrtc=_space(getVersion=lambda: (13, 0)),
            runtime=_space(getDeviceCount=lambda: 1, memGetInfo=lambda: (memory["free"], 2**34)),
        ),
        get_default_memory_pool=lambda: _space(free_bytes=lambda: 0),
        **{name: _lifted(getattr(np, name)) for name in FUNCTIONS},
    ),
    "cupyx": _module("cupyx", scipy=_scipy, errstate=lambda linalg: np.errstate(all="ignore")),
    "cupyx.scipy": _scipy,
    "cupyx.scipy.sparse": _sparse,
}
