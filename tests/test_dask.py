import os

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import eigencoder as ec
from support import ESTIMATORS, assert_same_outputs, outputs, refusing_gaps, small, table

UNEVEN = (50, 0, 1, 2, 0, 67)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


pytestmark = pytest.mark.usefixtures("client")


@pytest.mark.parametrize(
    "model", [ec.PCA(3), ec.PCA(standardize=True), ec.LinearAutoencoder(2)], ids=repr
)
def test_linear_models_equal_the_in_memory_result(model, rng):
    X, weights = table()[0] + 1e4, rng.integers(0, 3, 120)
    for sample_weight in (None, weights):
        expected = model.fit(X, sample_weight=sample_weight).transform(X)
        for chunks in ((UNEVEN, 7), (1, 7), (40, 3)):
            model.fit(da.from_array(X, chunks), sample_weight=sample_weight)
            assert_allclose(model.transform(X), expected, atol=1e-7)


def test_chunks_of_unknown_size():
    X = table()[0]
    lazy = da.from_array(X, (30, 7))
    model = ec.PCA(2).fit(lazy[lazy[:, 0] > 60])
    assert_allclose(model.explained_variance_, ec.PCA(2).fit(X[X[:, 0] > 60]).explained_variance_)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_results_are_lazy_and_right(cls):
    X, y = table()
    lazy = da.from_array(X, (UNEVEN, 7))
    model = small(cls).fit(lazy, da.from_array(y, 40))
    results = outputs(model, lazy)
    assert all(isinstance(result, da.Array) for result in results.values())
    assert_same_outputs(dask.compute(results)[0], outputs(model, X), 1e-12)
    if hasattr(model, "score") and cls is not ec.DenoisingAutoencoder:
        assert_allclose(model.score(lazy, y), model.score(X, y))


def test_chunks_sorted_by_class_do_not_spoil_training(digits):
    X, y = digits
    order = np.argsort(y[::2])
    model = ec.DeepClassifier(
        (64,), epochs=30, pretrain_epochs=2, early_stopping=True, random_state=0
    )
    model.fit(da.from_array(X[::2][order], (100, 64)), y[::2][order], X_unlabeled=X)
    assert model.score(X[1::2], y[1::2]) > 0.9


def test_bad_values_are_named():
    X = table()[0]
    X[100, 3] = np.nan
    for cls in (ec.PCA, ec.Autoencoder, ec.AnomalyDetector):
        with pytest.raises(ValueError, match="NaN in column 3"):
            refusing_gaps(cls).fit(da.from_array(X, (30, 7)))


def masked(values, mask, declared):
    """A Dask array that hides -9999, and that may not know that its chunks are masked."""
    whole = np.ma.masked_array(np.where(mask, -9999, values).astype(values.dtype), mask)
    # Readers of files give a plain chunk where nothing is masked.
    chunks = [c if c.mask.any() else c.data for c in np.split(whole, [30, 30, 80])]
    meta = whole[:0] if declared else whole.data[:0]
    return da.concatenate([da.from_delayed(dask.delayed(c), c.shape, meta=meta) for c in chunks])


@pytest.mark.parametrize(("dtype", "declared"), [("f4", True), ("i2", True), ("i4", False)])
@pytest.mark.parametrize(
    "model",
    [
        small(ec.Autoencoder, missing="ignore"),
        small(ec.AnomalyDetector, missing="ignore", contamination=0.1),
        small(ec.AnomalyDetector, estimator=small(ec.Autoencoder, missing="ignore")),
    ],
    ids=["plain", "detector", "detector with a model"],
)
def test_masked_entries_are_gaps(model, dtype, declared, rng):
    X = table()[0].astype(dtype)
    mask = rng.random(X.shape) < 0.1
    mask[:30] = False
    gaps, lazy = np.where(mask, np.nan, X), masked(X, mask, declared)
    expected = outputs(model.fit(da.from_array(gaps, lazy.chunks)), gaps)
    assert_same_outputs(outputs(model.fit(lazy), gaps), expected, 1e-12)
    assert_same_outputs(dask.compute(outputs(model, lazy))[0], expected, 1e-6)
    if hasattr(model, "impute"):
        assert_allclose(model.impute(lazy).compute(), model.impute(gaps), 1e-6)
    if type(model) is ec.Autoencoder:
        assert_allclose(model.score(lazy), model.score(gaps), 1e-6)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_masked_entry_is_named_where_gaps_are_not_allowed(cls, declared):
    X, y = table()
    mask = np.zeros(X.shape, bool)
    mask[100, 3] = True
    plain, bad = da.from_array(X, (40, 7)), masked(X, mask, declared)
    model, complete = refusing_gaps(cls), small(cls).fit(X, y)
    calls = [lambda: model.fit(bad, y), lambda: dask.compute(outputs(complete, bad))]
    if cls in (ec.DeepClassifier, ec.DeepRegressor):
        calls += [
            lambda: model.fit(X, y, X_unlabeled=bad),
            lambda: model.fit(plain, y, X_val=bad, y_val=y),
        ]
    if cls is ec.DenoisingAutoencoder:
        calls += [
            lambda: model.fit(plain, X_clean=bad),
            lambda: model.fit(X, X_clean=bad),
            lambda: model.fit(X, X_val=bad),
        ]
    for call in calls:
        with pytest.raises(ValueError, match="NaN in column 3"):
            call()


@pytest.mark.parametrize("cls", [ec.PCA, ec.Autoencoder, ec.DeepRegressor])
def test_masked_weights_are_refused(cls):
    X, y = table()
    # A whole chunk of them must not pass for a chunk of zeros.
    mask, ones = np.arange(120) >= 80, np.ones(120, "i2")
    for data in (X, da.from_array(X, (40, 7))):
        for weights in (
            np.ma.masked_array(ones, mask),
            masked(ones, mask, True),
            masked(ones, mask, False),
        ):
            with pytest.raises(ValueError, match=r"sample_weight.*masked"):
                small(cls).fit(data, y, sample_weight=weights)


def test_pca_survives_a_worker_that_dies(tmp_path):
    X, marker = table(1200)[0], tmp_path / "died"

    def die_once(chunk, block_id=None):
        if block_id[0] == 7 and not marker.exists():
            marker.touch()
            os._exit(1)
        return chunk

    model = ec.PCA(3).fit(da.from_array(X, (60, 7)).map_blocks(die_once, meta=X[:0]))
    assert marker.exists()
    assert_allclose(model.explained_variance_, ec.PCA(3).fit(X).explained_variance_, rtol=1e-10)


def test_wild_cells_are_left_out_as_in_memory(rng):
    X = rng.normal(size=(300, 4))
    spoilt, y = X.copy(), X[:, 0].copy()
    spoilt[0, 0], y[1] = -9999, 1e9
    chunks = da.from_array(spoilt, (70, -1))
    model = ec.DeepRegressor((16,), pretrain_epochs=0, random_state=0).fit(chunks, y)
    assert model.score(X, X[:, 0]) > 0.999
    assert ec.AnomalyDetector(random_state=0).fit(chunks).predict([[10, 0, 0, 0]]) == -1


def test_pictures_in_chunks_train_convolutions(digits):
    X, y = digits[0].reshape(-1, 8, 8), digits[1]
    model = ec.DeepClassifier((ec.Conv2D(16, pool=2), 32), epochs=15, random_state=0)
    assert model.fit(da.from_array(X, chunks=(600, 4, 4)), y).score(X, y) > 0.9
