import functools
import sys

import numpy as np
import pytest
from hypothesis import settings
from sklearn.datasets import load_digits

import emulated_gpu
import strict_cupy
from eigencoder._backends.array import ArrayBackend
from eigencoder._backends.array_trainer import ArrayTrainer
from eigencoder._backends.device import Gpu
from eigencoder._backends.gpu import GpuBackend
from eigencoder._backends.recorded_trainer import RecordedTrainer

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

BACKENDS = ("cpp", "numpy", "strict", "cupy")
_TRAIN, _COLUMN_SUMS = RecordedTrainer.train, GpuBackend._column_sums


def pytest_addoption(parser):
    parser.addoption("--tables", type=int, default=8, help="how many random mixed tables to try")
    parser.addoption(
        "--backend",
        action="append",
        choices=BACKENDS,
        help="test only this backend; 'strict' is the GPU path on a stand-in for CuPy",
    )


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("backend") or BACKENDS
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", chosen, indirect=True)
    if "cupy" in metafunc.fixturenames:
        metafunc.parametrize("cupy", [b for b in chosen if b in ("strict", "cupy")], indirect=True)


@functools.cache
def _why_no_gpu():
    try:
        Gpu()
    except RuntimeError as error:
        return f"no GPU: {error.__cause__}"
    return None


def _use_stand_in(monkeypatch):
    """Each step is recorded, to show that it can be. Its kernels are idle, and arrays take it."""
    for name, module in strict_cupy.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    record = RecordedTrainer.train

    def train(*arguments):
        record(*arguments)
        return ArrayTrainer.train(*arguments)

    monkeypatch.setattr(RecordedTrainer, "train", train)
    monkeypatch.setattr(GpuBackend, "_column_sums", ArrayBackend._column_sums)


@pytest.fixture
def stand_in(monkeypatch):
    _use_stand_in(monkeypatch)


def _activate(request, monkeypatch):
    if request.param == "strict":
        _use_stand_in(monkeypatch)
        return "cupy"
    if request.param == "cupy" and _why_no_gpu():
        # Asked for by name, a missing GPU must not look like a pass.
        (pytest.fail if request.config.getoption("backend") else pytest.skip)(_why_no_gpu())
    return request.param


@pytest.fixture
def backend(request, monkeypatch):
    return _activate(request, monkeypatch)


@pytest.fixture
def cupy(request, monkeypatch):
    _activate(request, monkeypatch)
    return sys.modules["cupy"]


@pytest.fixture
def gpu(cupy, monkeypatch):
    """CuPy, or the stand-in with kernels that run."""
    monkeypatch.setattr(RecordedTrainer, "train", _TRAIN)
    monkeypatch.setattr(GpuBackend, "_column_sums", _COLUMN_SUMS)
    monkeypatch.setitem(strict_cupy.kernels, "launch", emulated_gpu.launch)
    monkeypatch.setattr(strict_cupy.device, "compute_capability", "90")
    return cupy


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    X, y = load_digits(return_X_y=True)
    X.flags.writeable = False
    return X, y
