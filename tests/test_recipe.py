"""``recipe_``: what each "auto" stood for."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import eigencoder as ec
from support import NETWORKS, assert_same_outputs, outputs, small, table


def automatic(model):
    return {name for name, value in model.get_params(deep=False).items() if str(value) == "auto"}


@pytest.mark.parametrize("cls", [*NETWORKS, ec.AnomalyDetector])
def test_it_holds_each_auto_and_cannot_be_changed(cls, tmp_path):
    with pytest.raises(NotFittedError):
        dict(cls().recipe_)
    model = cls(scale="auto", random_state=0).fit(*table(90))
    assert set(model.recipe_) == automatic(model)
    assert "auto" not in model.recipe_.values()
    with pytest.raises(TypeError):
        model.recipe_["scale"] = None
    with pytest.raises(AttributeError):
        model.recipe_ = {}
    model.save(tmp_path / "model")
    for copy in (ec.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.recipe_ == model.recipe_


@pytest.mark.parametrize("pixels", [False, True])
@pytest.mark.parametrize("changes", [{}, {"noise": "gaussian"}, {"optimizer": "sgd"}], ids=str)
@pytest.mark.parametrize("cls", NETWORKS)
def test_its_values_make_the_same_model(cls, changes, pixels, digits):
    X, y = (digits[0][:300], digits[1][:300]) if pixels else table()
    # A stage of pretraining has a rate of its own under SGD.
    model = small(cls, **changes, pretrain_epochs=int("optimizer" not in changes)).fit(X, y)
    explicit = clone(model).set_params(**model.recipe_).fit(X, y)
    assert explicit.recipe_ == {}
    assert_same_outputs(outputs(explicit, X), outputs(model, X), 1e-5)


def test_its_values_follow_the_documented_rules(rng):
    X = rng.normal(size=(3600, 4)) * [1, 2, 3, 4]
    recipe = ec.DeepRegressor((64,), noise="gaussian", epochs=1).fit(X, X[:, 0]).recipe_
    expected = {"batch_size": 64, "pretrain_epochs": 41, "dropout": 0.15, "scale": "feature"}
    assert recipe.items() >= (expected | {"learning_rate": 0.003, "backend": "cpp"}).items()
    assert_allclose(recipe["weight_decay"], 2 / 3600)
    assert_allclose(recipe["noise_level"], 0.3 * X.std(axis=0))


@pytest.mark.parametrize("cls", NETWORKS)
def test_a_stream_reports_its_last_batch_and_keeps_what_the_fit_settled(cls):
    X, y = table()
    model = small(cls, epochs="auto", pretrain_epochs="auto").fit(X[:60], y[:60])
    before = dict(model.recipe_)
    after = model.partial_fit(X[60:70], y[60:70]).recipe_
    assert set(after) == automatic(model)
    assert (after["epochs"], after["batch_size"]) == (1, 10)
    assert after["learning_rate"] == before["learning_rate"] / 2
    assert all(after[name] == before[name] for name in ("init", "pretrain_epochs", "weight_decay"))


def test_a_detector_on_a_table_scales_as_with_feature():
    X = table()[0]
    scores = [
        small(ec.AnomalyDetector, scale=s).fit(X).score_samples(X) for s in ("auto", "feature")
    ]
    np.testing.assert_array_equal(*scores)
