"""What is particular to device arrays. The other tests cover backend="cupy" on host arrays."""

import copy
import sys

import numpy as np
import pytest
import scipy.sparse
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
        from_host = copy.deepcopy(model).set_params(backend="cupy").partial_fit(X[:50], y[:50])
        model.partial_fit(cupy.asarray(X[:50]), cupy.asarray(y[:50]))
        assert_same_outputs(outputs(model, X), outputs(from_host, X), 1e-4)
        assert not np.allclose(model.transform(X), results["transform"].get(), atol=1e-4)


def test_fit_arguments_on_the_device(cupy):
    X, y = table()
    arguments = X[:40], y[:40], 1.0 + np.arange(40) % 3
    model = small(ec.DeepClassifier, early_stopping=True)
    model.fit(*map(cupy.asarray, arguments), X_unlabeled=cupy.asarray(X))
    assert model.n_iter_ == 6
    from_host = small(ec.DeepClassifier, early_stopping=True, backend="cupy")
    from_host.fit(*arguments, X_unlabeled=X)
    assert_allclose(model.predict_proba(X), from_host.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("on_device", [[0], [1], [2], [1, 2]])
def test_host_and_device_arguments_mix(cupy, on_device):
    X, y = table()
    calls = [
        lambda a, b, c: small(ec.DenoisingAutoencoder).fit(a, X_clean=b),
        lambda a, b, c: small(ec.Autoencoder).fit(a, X_val=c),
        lambda a, b, c: small(ec.DeepClassifier).fit(a[:30], y[:30], X_unlabeled=b),
        lambda a, b, c: small(ec.DeepRegressor).fit(a, b[:, :2], c[:, 0]),
        lambda a, b, c: ec.PCA(2).fit(a, sample_weight=c[:, 0]).partial_fit(b),
    ]
    mixed = [cupy.asarray(X) if place in on_device else X for place in range(3)]
    for fit in calls:
        ours, expected = (np.abs(fit(*given).transform(X)) for given in (mixed, [X] * 3))
        assert_allclose(ours, expected, 0.02, 0.02)


def test_a_sparse_matrix_on_the_device(cupy):
    X = scipy.sparse.csr_array(table()[0] * (table()[0] > 60))
    resident = sys.modules["cupyx.scipy.sparse"].csr_matrix(X)
    assert_allclose(ec.PCA(2).fit(resident).transform(resident), ec.PCA(2).fit(X).transform(X))


def test_gaps_are_filled_on_the_device(cupy):
    X = table()[0]
    holed = np.where(X > 75, np.nan, X)
    model = small(ec.Autoencoder, missing="ignore").fit(cupy.asarray(holed))
    from_host = small(ec.Autoencoder, missing="ignore", backend="cupy").fit(holed)
    expected = np.where(X > 75, from_host.reconstruct(holed).round(), X)
    assert_allclose(model.impute(cupy.asarray(holed)).get(), expected, 1e-4, equal_nan=False)


def test_eigh_on_the_device(cupy):
    values, vectors = ec.linalg.eigh(cupy.asarray([[2.0, 1], [1, 2]]), 1)
    assert_allclose(values.get(), [3])
    assert_allclose(np.abs(vectors.get()), 0.5**0.5)


def test_other_backends_refuse_device_arrays(cupy):
    with pytest.raises(ValueError, match="device array"):
        ec.PCA(backend="cpp").fit(cupy.ones((3, 2)))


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


@pytest.mark.usefixtures("stand_in")
def test_weights_are_uploaded_again_only_after_an_edit():
    X = table()[0]
    model, rows = small(ec.Autoencoder).fit(X), strict_cupy.MODULES["cupy"].asarray(X)

    def uploads():
        strict_cupy.traffic.update(to_device=0)
        assert_allclose(model.transform(rows).get(), model.transform(X), atol=1e-4)
        return strict_cupy.traffic["to_device"]

    first, second = uploads(), uploads()
    assert second < first
    model.coefs_[0][0, 0] += 1
    assert uploads() == second + 1


@pytest.mark.usefixtures("stand_in")
def test_without_the_toolkit_the_error_says_so(monkeypatch):
    def missing():
        raise RuntimeError("libnvrtc.so.13 was not found")

    monkeypatch.setattr(sys.modules["cupy"].cuda.nvrtc, "getVersion", missing)
    with pytest.raises(RuntimeError, match=r"CUDA toolkit.*cuda12.*libnvrtc"):
        ec.PCA(backend="cupy").fit(table()[0])


def test_without_cupy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"pip install.*cuda12"):
        ec.PCA(backend="cupy").fit(table()[0])
