"""What is particular to device arrays. The other tests cover backend="cupy" on host arrays."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eigencoder as ec
import strict_cupy
from support import ESTIMATORS, assert_same_outputs, outputs, small, table


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("shape", [(120, 7), (70, 90)])
def test_device_arrays_in_give_device_arrays_out(cupy, cls, shape):
    X, y = table(*shape)
    X = X.astype(np.float32)
    model = small(cls).fit(cupy.asarray(X), cupy.asarray(y))
    results = outputs(model, cupy.asarray(X))
    assert all(isinstance(result, cupy.ndarray) for result in results.values())
    assert_same_outputs({k: v.get() for k, v in results.items()}, outputs(model, X), 1e-4)
    if hasattr(model, "score"):
        assert_allclose(model.score(cupy.asarray(X), cupy.asarray(y)), model.score(X, y), 1e-3)
    if hasattr(model, "partial_fit") and shape[1] == 7:
        codes = model.partial_fit(cupy.asarray(X), cupy.asarray(y)).transform(X)
        assert np.isfinite(codes).all()


def test_fit_arguments_on_the_device(cupy):
    X, y = map(cupy.asarray, table())
    model = small(ec.DeepClassifier, early_stopping=True)
    assert model.fit(X[:40], y[:40], cupy.ones(40), X_unlabeled=X).n_iter_ == 6
    holed = cupy.where(X > 75, np.nan, X)
    assert cupy.isfinite(small(ec.Autoencoder, missing="ignore").fit(holed).impute(holed)).all()


def test_eigh_on_the_device(cupy):
    values, vectors = ec.linalg.eigh(cupy.asarray([[2.0, 1], [1, 2]]), 1)
    assert_allclose(values.get(), [3])
    assert_allclose(np.abs(vectors.get()), 0.5**0.5)


def test_other_backends_refuse_device_arrays(cupy):
    with pytest.raises(ValueError, match="device array"):
        ec.PCA(backend="cpp").fit(cupy.ones((3, 2)))


@pytest.fixture
def stand_in(monkeypatch):
    for name, module in strict_cupy.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)


@pytest.mark.usefixtures("stand_in")
def test_steps_do_not_touch_the_host():
    def transfers(batch_size):
        strict_cupy.traffic.update(to_host=0, to_device=0)
        small(ec.DenoisingAutoencoder, backend="cupy", batch_size=batch_size, dropout=0.1).fit(
            table()[0]
        )
        return dict(strict_cupy.traffic)

    assert transfers(2) == transfers(60)


@pytest.mark.usefixtures("stand_in")
def test_data_larger_than_the_device_streams_through(monkeypatch):
    X, y = table()
    resident = outputs(small(ec.DeepClassifier, backend="cupy").fit(X, y), X)
    monkeypatch.setitem(strict_cupy.memory, "free", 100)
    assert_same_outputs(outputs(small(ec.DeepClassifier, backend="cupy").fit(X, y), X), resident)


def test_without_cupy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"pip install.*cuda12"):
        ec.PCA(backend="cupy").fit(table()[0])
