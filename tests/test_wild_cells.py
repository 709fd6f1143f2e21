"""A few wild cells must not matter, while heavy tails and rare values must."""

import numpy as np
import onnxruntime
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import eigencoder as ec
from eigencoder._data.limits import find_limits
from support import NETWORKS, assert_same_outputs, outputs, small, table

ROWS = 600


@pytest.fixture
def X(rng):
    return rng.normal(size=(2 * ROWS, 5))


def spoilt(values, wild):
    values = values[:ROWS].copy()
    values.reshape(ROWS, -1)[: np.size(wild), 0] = wild
    return values


def regressor(**options):
    return ec.DeepRegressor((32,), random_state=0, **options)


WILD = [-9999, 1e9, -3e38, [-9999, 1e9, 5e4], [-9999] * 8]


@pytest.mark.parametrize("wild", WILD)
@pytest.mark.parametrize("epochs", ["auto", 40])
def test_supervised_networks_ignore_them(X, wild, epochs):
    y, model = X[:, 0] + 0.3 * X[:, 1], regressor(epochs=epochs)
    assert model.fit(spoilt(X, wild), y[:ROWS]).score(X[ROWS:], y[ROWS:]) > 0.98
    assert model.fit(X[:ROWS], spoilt(y, wild)).score(X[ROWS:], y[ROWS:]) > 0.98
    model = ec.DeepClassifier((32,), epochs=epochs, random_state=0)
    assert model.fit(spoilt(X, wild), y[:ROWS] > 0).score(X[ROWS:], y[ROWS:] > 0) > 0.97


def test_whole_wild_rows_do_not_vouch_for_themselves(X):
    y, rows = X[:, 0].copy(), X[:ROWS].copy()
    rows[:4] = y[:4] = -9999
    assert regressor().fit(rows, y[:ROWS]).score(X[ROWS:], y[ROWS:]) > 0.99


@pytest.mark.parametrize("wild", WILD)
def test_autoencoders_ignore_them(rng, wild):
    X = rng.normal(size=(2 * ROWS, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.1, (2 * ROWS, 6))
    for model in (ec.Autoencoder((16, 2)), ec.DenoisingAutoencoder((16,), epochs=30)):
        model.set_params(random_state=0)
        clean, dirty = (
            model.fit(rows).reconstruction_error(X[ROWS:]).mean() / X.var(axis=0).sum()
            for rows in (X[:ROWS], spoilt(X, wild))
        )
        assert dirty < clean + 0.02


def test_they_may_be_in_any_argument(X):
    y, noisy = X[:ROWS, 0], X[:ROWS] + 0.1 * X[ROWS:]
    row = np.vstack([X[ROWS:], np.full(5, 1e9)])
    model = regressor().fit(X[:ROWS], y, X_unlabeled=row, X_val=row, y_val=row[:, 0])
    assert model.score(X, X[:, 0]) > 0.98
    model = ec.DenoisingAutoencoder((16,), epochs=60, random_state=0)
    for pair in [(spoilt(noisy, 1e9), X[:ROWS]), (noisy, spoilt(X, 1e9))]:
        assert np.std(model.fit(pair[0], X_clean=pair[1]).denoise(X) - X) < 0.15


@pytest.mark.parametrize("estimator", [None, ec.PCA(1), ec.Autoencoder((8, 1), epochs=5)])
@pytest.mark.parametrize("wild", [-9999, [1e9] * 30])
def test_the_detector_ignores_them_and_flags_them(X, wild, estimator):
    X[:, 1:3] += 3 * X[:, 3:4]
    model = ec.AnomalyDetector(estimator, random_state=0).fit(spoilt(X, wild))
    assert (model.predict(X[ROWS:] + 10 * np.eye(5)[0]) == -1).mean() > 0.98
    assert 0.01 < (model.predict(X[ROWS:]) == -1).mean() < 0.11
    assert model.score_samples(spoilt(X, wild))[0] < -1e6


@pytest.mark.parametrize("kind", ["lognormal", "Cauchy", "flag", "amount", "spikes"])
def test_heavy_tails_and_rare_values_count(X, rng, kind):
    rare = np.arange(len(X)) % 120 == 0
    X[:, 0] = {
        "lognormal": np.exp(2 * X[:, 0]),
        "Cauchy": rng.standard_cauchy(len(X)),
        "flag": rare,
        "amount": rare * rng.exponential(100, len(X)),
        "spikes": rare * rng.uniform(50, 150, len(X)) + X[:, 0] / 100,
    }[kind]
    y = 100 * X[:, 0] + X[:, 1]
    assert regressor().fit(X[:ROWS], y[:ROWS]).score(X[ROWS:], y[ROWS:]) > 0.99


def test_a_far_group_is_reconstructed(X):
    X[::40, :3] += 500
    model = ec.Autoencoder((16, 4), random_state=0).fit(X[:ROWS])
    assert np.abs(model.reconstruct(X[ROWS:]) - X[ROWS:]).max() < 10


@pytest.mark.parametrize("cls", [*NETWORKS, ec.AnomalyDetector])
def test_every_path_limits_them_alike(cls, backend, tmp_path):
    X, y = table()
    X[3, 0], X[:, 1] = -9999, X[:, 1] + 1e5
    X[9, 1] = 0  # in a sparse matrix, a wild cell that is not stored
    model = small(cls, backend=backend).fit(X, y)
    fresh = X[:12].copy()
    fresh[5, 2] = 1e7
    expected = outputs(model, fresh)
    sparse = scipy.sparse.csr_array
    assert_same_outputs(outputs(model, sparse(fresh)), expected, 1e-5)
    assert_same_outputs(
        outputs(small(cls, backend=backend).fit(sparse(X), y), fresh), expected, 1e-3
    )
    model.save(tmp_path / "model")
    loaded = ec.load(tmp_path / "model").set_params(backend="cpp")
    for dtype in (np.int32, np.float32):
        assert_same_outputs(outputs(loaded, np.asfortranarray(fresh, dtype)), expected, 1e-5)
    session = onnxruntime.InferenceSession(ec.to_onnx(model, dtype=np.float64).SerializeToString())
    names = [output.name for output in session.get_outputs()]
    exported = dict(zip(names, session.run(None, {"X": fresh}), strict=True))
    assert_same_outputs(exported, {name: expected[name] for name in names}, 1e-5)
    fresh[5, 2] = np.inf
    for rows in (fresh, sparse(fresh)):
        with pytest.raises(ValueError, match="infinity in column 2"):
            outputs(model, rows)


def test_a_new_wild_cell_gives_a_bounded_answer_and_its_true_error(X):
    model = ec.Autoencoder((8, 2), epochs=3, random_state=0).fit(X)
    rows = np.diag([1e4, 1e9, -1e30, 0, 0])
    rebuilt = model.reconstruct(rows)
    assert np.abs(rebuilt).max() < 300
    assert_allclose(model.reconstruction_error(rows[:2]), ((rebuilt - rows)[:2] ** 2).sum(1), 1e-5)


@pytest.mark.parametrize("cls", [*NETWORKS, ec.AnomalyDetector])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_is_constant_up_to_rounding_is_constant(cls, dtype, rng):
    X, y = table()
    shares = rng.random((len(X), 9)).astype(dtype)
    total = (shares / shares.sum(axis=1, keepdims=True)).sum(axis=1)
    assert np.ptp(total) > 0
    rounded, exact = (np.column_stack([X, column]).astype(dtype) for column in (total, 0 * y + 1))
    fresh = np.column_stack([X, rng.normal(1, 1e-7, len(X))])
    models = small(cls).fit(rounded, y), small(cls).fit(exact, y)
    assert_same_outputs(outputs(models[0], fresh), outputs(models[1], fresh), 1e-4)


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
def test_tied_scores_are_flagged_alike_in_any_precision(rng, share):
    X = (rng.random((1000, 3)) < 0.4).astype(np.float32)
    model = ec.AnomalyDetector(contamination=share, random_state=0).fit(X)
    flags = model.predict(X)
    assert_array_equal(model.predict(X.astype(np.float64)), flags)
    session = onnxruntime.InferenceSession(ec.to_onnx(model).SerializeToString())
    assert_array_equal(session.run(["predict"], {"X": X})[0], flags)
    assert abs((flags == -1).mean() - share) < 0.08


@pytest.mark.parametrize("cls", [*NETWORKS, ec.AnomalyDetector])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int8])
def test_narrow_integers_have_them_too(cls, dtype):
    X, y = table()
    X[:, :2] = X[:, :2] // 30 + [0, 120]
    X[:2, :2] = [[127, 0], [126, 1]]
    narrow = small(cls).fit(X.astype(dtype), y)
    assert_same_outputs(outputs(narrow, X), outputs(small(cls).fit(X, y), X), 1e-4)


def test_a_frequent_code_is_learned_as_one(X):
    y, coded = X[:, 0] + X[:, 1], np.arange(len(X)) % 25 == 0
    X[coded, 0], y[coded] = -9999, X[coded, 1] + 2
    model = ec.DeepRegressor(random_state=0).fit(X[:ROWS], y[:ROWS])
    assert model.score(X[ROWS:], y[ROWS:]) > 0.97


def test_a_stray_row_changes_nothing(X):
    y = X[:ROWS, 0]
    without = regressor(epochs=5).fit(X[1:ROWS], y[1:]).predict(X)
    assert_allclose(regressor(epochs=5).fit(spoilt(X, -9999), y).predict(X), without, atol=0.02)


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_limits_of_rare_values_do_not_depend_on_the_other_columns_or_an_offset(rng, share):
    X = rng.standard_cauchy((500, 600)).round() * (rng.random((500, 600)) < share)

    def limits(table):
        return find_limits(table, table.min(axis=0), table.max(axis=0), len(table))

    together = limits(X)
    assert (together[1] < X.max(axis=0)).any()
    assert_allclose(limits(X + 7) - 7, together, rtol=1e-9)
    assert_allclose(limits(X[:, -1:]), together[:, -1:], rtol=1e-9)
