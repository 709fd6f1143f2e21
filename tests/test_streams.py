"""partial_fit, whose scaling follows the stream."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eigencoder as ec
from support import NETWORKS, small, table

ROWS = 5000
TIME = np.arange(ROWS, dtype=float)


@pytest.fixture
def X(rng):
    return rng.normal(size=(ROWS, 5))


def streamed(model, X, y, batch, first=None, **options):
    """The last 200 rows are left for scoring."""
    for rows in np.split(np.arange(ROWS - 200), range(first or batch, ROWS - 200, batch)):
        model.partial_fit(X[rows], y[rows], **options)
    return model


def latest_score(X, y, batch, first=None):
    model = streamed(ec.DeepRegressor(random_state=0), X, y, batch, first)
    return model.score(X[-200:], y[-200:])


@pytest.mark.parametrize("column", [TIME, 1.7e9 + TIME**2, TIME // 1000, 1e4 * (TIME > 2500)])
@pytest.mark.parametrize("batch", [20, 400])
def test_an_irrelevant_column_may_rise(X, column, batch):
    X[:, 4] = column
    assert latest_score(X, X[:, :3] @ [1, 2, -1], batch) > 0.9


def test_a_rising_column_spares_a_classifier_and_an_autoencoder(X):
    X[:, 3], X[:, 4] = X[:, 0], TIME
    y = X[:, 0] > 0
    model = streamed(ec.DeepClassifier(random_state=0), X, y, 100, classes=[False, True])
    assert model.score(X[-200:], y[-200:]) > 0.95
    for tied in (False, True):
        model = streamed(ec.Autoencoder((64, 4), tied=tied, random_state=0), X, y, 20)
        assert np.mean((model.reconstruct(X[-200:]) - X[-200:])[:, :4] ** 2) < 0.1


@pytest.mark.parametrize("first", [1, 3])
def test_the_first_batch_may_be_tiny(X, first):
    X *= [1, 1e3, 1e-3, 1, 1]
    assert latest_score(X, 1e4 + X[:, :3] @ [50, 0.1, -5e4], 50, first) > 0.9
    bounded = {"loss": "cross_entropy", "scale": "feature"}  # has to learn its growing range
    for options, most in (({}, 0.1), ({"tied": True}, 0.1), (bounded, 0.2)):
        model = streamed(ec.Autoencoder((64,), random_state=0, **options), X, TIME, 10, first)
        assert np.mean(((model.reconstruct(X) - X) / X.std(axis=0)) ** 2) < most


@pytest.mark.parametrize("batch", [5, 300])
def test_wild_cells_do_not_move_the_scale(X, batch):
    y = X[:, 0] + X[:, 1]
    X[150:-200:150, 0], y[220:-200:220] = -9999, 1e9
    assert latest_score(X, y, batch) > 0.9


def test_a_lasting_jump_is_followed_in_small_batches(X):
    X[1000:, 0] += 500
    model = streamed(ec.Autoencoder((32,), random_state=0), X, TIME, 5)
    assert_allclose(model.reconstruct(X[-200:])[:, 0], 500, atol=50)


@pytest.mark.parametrize("cls", NETWORKS)
def test_moving_the_scale_leaves_the_answers(cls, backend):
    X, y = table()
    model = small(cls, backend=backend).fit(X, y).set_params(learning_rate=1e-12)
    answer = getattr(model, "predict_proba", None) or getattr(model, "predict", None)
    answer = answer or model.reconstruct
    before, shift = answer(X), model._fitted_.space.scaling.shift
    model.partial_fit(1.5 * X - 20, y if cls is ec.DeepClassifier else 2 * y + 1)
    assert np.abs(model._fitted_.space.scaling.shift - shift).min() > 3
    assert_allclose(answer(X), before, atol=1e-4)


def test_a_stream_goes_on_from_a_default_fit(X):
    y = X[:, :3] @ [1, 2, -1]
    model = ec.DeepRegressor(random_state=0).fit(X[:300], y[:300])
    assert streamed(model, X, y, 500).score(X[-200:], y[-200:]) > 0.995


def test_a_wild_target_in_the_first_batch_does_not_open_the_way_for_more(X):
    y = X[:, 0] + X[:, 1]
    y[7:-200:100] = 1e9
    assert latest_score(X, y, 100) > 0.9


def test_a_column_whose_first_cells_come_late_and_wild_gets_a_range(rng):
    X = rng.normal(size=(600, 3))
    X[:200, 1], X[250, 1] = np.nan, -1e9
    model = ec.Autoencoder((4,), missing="ignore", random_state=0)
    for batch in np.split(X, 3):
        space = model.partial_fit(batch).__eigencoder_state__().space
        assert np.isfinite([space.lowest, space.highest]).all()
