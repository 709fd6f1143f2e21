"""Multilabel classification and Poisson regression."""

import dask.array as da
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import d2_tweedie_score, log_loss, mean_poisson_deviance
from sklearn.multiclass import OneVsRestClassifier

import eigencoder as ec

_rng = np.random.default_rng(0)
X, FRESH = _rng.normal(size=(2, 600, 6))


def labels_of(X):
    return np.column_stack([X[:, 0] > 0, X[:, 1] + X[:, 2] > 1, X[:, 3] * X[:, 4] > 0]).astype(int)


def rates_of(X):
    return np.exp(0.7 * X[:, 0] - 0.4 * X[:, 1])


Y = labels_of(X)
COUNTS = _rng.poisson(np.column_stack([3 * rates_of(X), 500 / rates_of(X)]))


def classifier(**options):
    return ec.DeepClassifier(**{"hidden_layer_sizes": 32, "random_state": 0, **options})


def poisson(**options):
    return ec.DeepRegressor(
        **{"hidden_layer_sizes": 32, "loss": "poisson", "random_state": 0, **options}
    )


def share_explained(y, predicted):
    return d2_tweedie_score(y, predicted, power=1)


each_kind = pytest.mark.parametrize(
    ("make", "y"), [(classifier, Y), (poisson, COUNTS)], ids=["multilabel", "poisson"]
)


@pytest.mark.parametrize("options", [{}, {"early_stopping": True, "epochs": 60}])
def test_each_label_is_learned(options):
    model = classifier(**options).fit(X, Y)
    predicted, truth = model.predict(FRESH), labels_of(FRESH)
    assert_array_equal(model.classes_, [0, 1, 2])
    assert_array_equal(predicted, (model.predict_proba(FRESH) > 0.5).astype(int), strict=True)
    assert model.score(FRESH, truth) == (predicted == truth).all(axis=1).mean() > 0.8


@pytest.mark.parametrize(
    "form",
    [
        lambda Y: Y.astype(bool),
        lambda Y: Y.astype(np.float32),
        np.ndarray.tolist,
        scipy.sparse.csr_matrix,
        scipy.sparse.coo_array,
        pl.DataFrame,
        lambda Y: pd.DataFrame(Y).astype({0: bool, 1: "Int8"}),
    ],
)
def test_any_form_of_indicator_matrix(form):
    model, expected = (classifier(epochs=2, pretrain_epochs=0).fit(X, y) for y in (form(Y), Y))
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert model.score(X, form(Y)) == expected.score(X, Y)


def test_bad_indicator_matrices():
    with pytest.raises(ValueError, match="0 and 1, but column 1 has 2"):
        classifier().fit(X, Y * [1, 2, 1])
    with pytest.raises(ValueError, match="0 and 1, but column 0 has 'no'"):
        classifier().fit(X, np.full(Y.shape, "no"))
    with pytest.raises(ValueError, match="class_weight needs one label per row"):
        classifier(class_weight="balanced").fit(X, Y)
    with pytest.raises(ValueError, match=r"expected range\(3\)"):
        classifier().partial_fit(X, Y, classes=range(4))
    with pytest.raises(ValueError, match="expected 3 columns"):
        classifier().partial_fit(X, Y, classes=range(3)).partial_fit(X, Y[:, 0])
    with pytest.raises(ValueError, match="one label per row"):
        classifier().partial_fit(X, Y[:, 0], classes=[0, 1]).partial_fit(X, Y)


def test_multilabel_stream():
    model = classifier(learning_rate=0.01)
    for rows in np.array_split(np.arange(20 * len(X)) % len(X), 60):
        model.partial_fit(X[rows], Y[rows], classes=range(3))
    assert model.score(FRESH, labels_of(FRESH)) > 0.85


@each_kind
@pytest.mark.parametrize("marker", [-1, np.nan])
def test_unlabelled_rows_count_as_inputs_only(make, y, marker):
    marked = np.where(np.arange(len(X))[:, None] < 200, y, marker)
    model = make(unlabeled_label=marker, epochs=5, pretrain_epochs=2).fit(X, marked)
    apart = make(epochs=5, pretrain_epochs=2).fit(X[:200], y[:200], X_unlabeled=X[200:])
    assert model.n_iter_ == 5
    assert_allclose(model.transform(X), apart.transform(X), atol=1e-3)


def test_weights_move_the_probabilities():
    noise = np.random.default_rng(1).integers(0, 2, (len(X), 2))
    model = classifier(epochs=20).fit(X, noise, sample_weight=1 + 3 * noise[:, 0])
    assert_allclose(model.predict_proba(FRESH).mean(axis=0), [0.8, 0.5], atol=0.06)


def test_defaults_hold_beside_linear_models(rng):
    wide, slopes = rng.normal(size=(3300, 20)), rng.normal(size=(20, 3)) * 0.3
    labels, counts = rng.binomial(1, expit(wide @ slopes)), rng.poisson(rates_of(wide))
    losses = [
        log_loss(
            labels[300:].ravel(), m.fit(wide[:300], labels[:300]).predict_proba(wide[300:]).ravel()
        )
        for m in (ec.DeepClassifier(random_state=0), OneVsRestClassifier(LogisticRegression()))
    ]
    assert losses[0] < 1.03 * losses[1]
    losses = [
        mean_poisson_deviance(counts[300:], m.fit(wide[:300], counts[:300]).predict(wide[300:]))
        for m in (poisson(hidden_layer_sizes=(128, 128)), PoissonRegressor(alpha=1 / 300))
    ]
    assert losses[0] < 1.05 * losses[1]


@pytest.mark.parametrize(("mean", "rows"), [(0.01, 20_000), (3, 600), (1e6, 600)])
def test_counts_of_any_size(mean, rows, rng):
    X = rng.normal(size=(rows, 6))
    y = rng.poisson(mean * rates_of(X))
    model = poisson(epochs=10 if rows > 600 else "auto").fit(X, y)
    assert share_explained(mean * rates_of(FRESH), model.predict(FRESH)) > 0.8
    assert_allclose(model.predict(X).mean(), y.mean(), 1e-3)


def test_a_few_large_counts_are_a_part_of_the_mean():
    y = COUNTS[:, 0].copy()
    y[:3] = 2000
    assert_allclose(poisson().fit(X, y).predict(X).mean(), y.mean(), 1e-3)


def test_exposure_as_weights(rng):
    exposure = 10 ** rng.uniform(-2, 2, len(X))
    claims = rng.poisson(exposure * rates_of(X))
    model = poisson().fit(X, claims / exposure, sample_weight=exposure)
    assert_allclose(model.predict(X) @ exposure, claims.sum(), 1e-3)
    assert share_explained(rates_of(FRESH), model.predict(FRESH)) > 0.97


@pytest.mark.parametrize("scale", ["auto", None])
def test_rates_stay_positive_and_finite(scale, backend):
    y = np.column_stack([COUNTS, np.zeros(len(X))])
    model = poisson(scale=scale, epochs=3, pretrain_epochs=0, backend=backend).fit(X, y)
    far = model.predict(np.float32(FRESH * 1e12))
    assert np.isfinite(far).all()
    assert far.min() > 0
    assert model.predict(X)[:, 2].mean() < 0.02
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X * np.nan)


def test_bad_counts():
    with pytest.raises(ValueError, match="no negative targets, but y has -1"):
        poisson().fit(X, COUNTS - 1)
    with pytest.raises(ValueError, match="not the loss of the earlier rows"):
        poisson().partial_fit(X, COUNTS).set_params(loss="squared_error").partial_fit(X, COUNTS)


@pytest.mark.parametrize("first", [1, 3, 100])
def test_a_stream_of_counts(first):
    model = poisson(learning_rate=0.005).partial_fit(X[:first], COUNTS[:first])
    for rows in np.array_split(np.arange(10 * len(X)) % len(X), 60):
        model.partial_fit(X[rows], COUNTS[rows])
    predicted = model.predict(FRESH)
    assert share_explained(3 * rates_of(FRESH), predicted[:, 0]) > 0.85
    assert share_explained(500 / rates_of(FRESH), predicted[:, 1]) > 0.85


def test_a_new_scaling_leaves_the_rates_as_they_were():
    model = poisson(epochs=5).fit(X, COUNTS)
    before = model.predict(FRESH)
    model.set_params(learning_rate=1e-9).partial_fit(X, 10 * COUNTS)
    assert_allclose(model.predict(FRESH), before, 1e-4)


@each_kind
def test_loss_and_gradients(make, y, backend):
    options = {"epochs": 1, "pretrain_epochs": 0, "scale": None, "precision": "float64"}
    model = make(backend=backend, **options).fit(X, y)
    loss, _, intercepts = model.loss_and_gradients(X, y)
    if make is poisson:
        outputs, factor = model.predict(X), 2
        expected = mean_poisson_deviance(y.ravel(), outputs.ravel())
    else:
        outputs, factor = model.predict_proba(X), 1
        expected = log_loss(y.ravel(), outputs.ravel())
    assert_allclose(loss, expected * y.shape[1])
    assert_allclose(intercepts[-1], factor * (outputs - y).mean(axis=0), atol=1e-9)


@each_kind
def test_files_and_onnx(make, y, tmp_path):
    model = make(pretrain_epochs=0).fit(X[:200], y[:200])
    model.save(tmp_path / "model")
    loaded = ec.load(tmp_path / "model")
    assert_array_equal(*(m.partial_fit(X, y).predict(FRESH) for m in (model, loaded)), strict=True)
    for dtype in (np.float32, np.float64):
        session = onnxruntime.InferenceSession(ec.to_onnx(model, dtype=dtype).SerializeToString())
        rows = FRESH.astype(dtype)
        for output, found in zip(
            session.get_outputs(), session.run(None, {"X": rows}), strict=True
        ):
            assert_allclose(found, getattr(model, output.name)(rows), 1e-4, 1e-6, strict=True)


@each_kind
def test_dask(make, y):
    lazy = da.from_array(X, (300, 6))
    with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50):
        model = make(pretrain_epochs=0, epochs=20, learning_rate=0.02)
        predicted = model.fit(lazy, da.from_array(y, (300, -1))).predict(lazy).compute()
    assert_array_equal(predicted, model.predict(X), strict=True)
    assert model.score(X, y) > 0.7
