"""The scores are scikit-learn's, and an autoencoder's is the same with and without weights."""

import numpy as np
import pytest
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import accuracy_score, r2_score

import eigencoder as ec
from support import small, table


@pytest.mark.parametrize("dtype", [int, bool, str, float, object])
def test_accuracy(dtype):
    X = table()[0]
    y = np.arange(len(X)) % 3
    y = (y.astype(str) if dtype is object else y).astype(dtype)
    model = small(ec.DeepClassifier).fit(X, y)
    score = model.score(X, y)
    assert type(score) is float
    assert score == accuracy_score(y, model.predict(X))


def test_labels_of_another_kind_are_refused():
    X = table()[0]
    y = np.arange(len(X)) % 3
    model = small(ec.DeepClassifier).fit(X, y)
    with pytest.raises(ValueError, match="string and number"):
        model.score(X, y.astype(str))
    with pytest.raises(ValueError, match="continuous"):
        model.score(X, y + 0.5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("columns", [0, [0], [0, 1]])
def test_r_squared(dtype, columns):
    X = table()[0].astype(dtype)
    y = X[:, columns]
    model = small(ec.DeepRegressor).fit(X, y)
    for targets in (y, y.astype(int), y.astype("f8"), np.ones_like(y)):
        assert model.score(X, targets) == pytest.approx(r2_score(targets, model.predict(X)), 1e-6)
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(model.score(X[:1], y[:1]))
    with pytest.raises(ValueError, match="infinity"):
        model.score(X, y + np.inf)


@pytest.mark.parametrize("options", [{}, {"loss": "cross_entropy", "scale": "feature"}])
def test_equal_weights_do_not_change_the_mean_loss(options, backend):
    X = table()[0]
    model = small(ec.Autoencoder, backend=backend, **options).fit(X)
    assert model.score(X) == pytest.approx(model.score(X, sample_weight=2.0), 1e-12)
