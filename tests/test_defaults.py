"""Default settings on ordinary tables, beside the linear models that they must not lose to."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_diabetes, make_friedman1
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import eigencoder as ec
from mixed_tables import draw


def pytest_generate_tests(metafunc):
    if "problem_seed" in metafunc.fixturenames:
        metafunc.parametrize("problem_seed", range(metafunc.config.getoption("tables")))


def margin(rows):
    """Two good models' scores differ by about this much through the luck of the rows."""
    return 0.015 + 0.6 / rows**0.5


def test_supervised_networks_come_close_to_a_linear_model(problem_seed):
    X, clean, y, fresh, fresh_y, _ = draw(problem_seed)
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13))).fit(clean, y)
    ours = ec.DeepRegressor(random_state=0).fit(X, y)
    assert ours.score(fresh, fresh_y) > ridge.score(fresh, fresh_y) - margin(len(X))

    labels, fresh_labels = y > np.median(y), fresh_y > np.median(y)
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=999)).fit(clean, labels)
    ours = ec.DeepClassifier(random_state=0).fit(X, labels)
    assert ours.score(fresh, fresh_labels) > logistic.score(fresh, fresh_labels) - margin(len(X))


def test_autoencoder_does_not_lose_to_pca(problem_seed):
    X, clean, _, fresh, _, factors = draw(problem_seed)
    spread = np.where(np.ptp(clean, axis=0) > 0, clean.std(axis=0), np.inf)
    ours = ec.Autoencoder((256, factors), random_state=0).fit(X)
    linear = ec.PCA(factors, standardize=True).fit(clean)
    errors = [np.mean(((m.reconstruct(fresh) - fresh) / spread) ** 2) for m in (ours, linear)]
    assert errors[0] < 1.02 * errors[1]


def test_a_network_keeps_its_lead_where_the_signal_is_not_linear():
    X, y = make_friedman1(1500, noise=1, random_state=0)
    model = ec.DeepRegressor(random_state=0).fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > 0.88  # a linear model has 0.73


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "tanh", "sigmoid", "identity"])
def test_the_linear_model_is_carried_by_any_activation(backend, rng, activation):
    X = rng.normal(size=(300, 6))
    Y = X @ rng.normal(size=(6, 2))
    model = ec.DeepRegressor((16, 20), activation=activation, backend=backend, random_state=0)
    model.fit(X[:100], Y[:100])
    assert [coef.shape for coef in model.coefs_] == [(6, 16), (16, 20), (20, 2)]
    assert_allclose(model.predict(X), Y, atol=0.02 * np.abs(Y).max())


def test_sample_weights_reach_the_linear_model(rng):
    x = rng.normal(size=(400, 1))
    sign = np.where(np.arange(400) % 2, 1, -1)
    model = ec.DeepRegressor(random_state=0).fit(x, sign * x[:, 0], np.where(sign > 0, 9, 1))
    assert_allclose(model.predict([[-1], [1]]), [-0.8, 0.8], atol=0.1)


@pytest.mark.parametrize(
    "kind", ["survey", "counts", "binary", "one-hot", "min-max", "rate", "blocks", "spectra"]
)
def test_tables_are_not_taken_for_pictures(rng, kind):
    one_hot = np.eye(4)[rng.integers(4, size=(600, 16))].reshape(600, -1)
    noise = rng.normal(size=(600, 64))
    X = {
        "survey": rng.integers(1, 6, (600, 32)),
        "counts": rng.poisson(2, (600, 64)),
        "binary": noise + rng.normal(size=(600, 1)) > 0,
        "one-hot": one_hot,
        "min-max": (noise - noise.min(axis=0)) / np.ptp(noise, axis=0),
        "rate": np.column_stack([rng.random(600) / 100, one_hot[:, 1:]]),
        "blocks": (rng.normal(size=(600, 8)).repeat(8, axis=1) + noise).round().clip(-2, 2),
        "spectra": noise.cumsum(axis=1).clip(-2, 2),
    }[kind]
    y = X[:, :3] @ [1, 2, -1] > 0
    auto = ec.DeepClassifier(epochs=1, pretrain_epochs=1, random_state=0).fit(X, y)
    feature = ec.DeepClassifier(epochs=1, pretrain_epochs=1, random_state=0, scale="feature")
    assert_allclose(auto.predict_proba(X), feature.fit(X, y).predict_proba(X))


def test_pictures_are_recognised(digits):
    def is_picture(X):
        return (
            ec.Autoencoder(epochs=0, missing="ignore", random_state=0).fit(X)._fitted_.space.pixels
        )

    X = digits[0]
    spoilt, holed = X.copy(), np.where(np.arange(X.size).reshape(X.shape) % 7, X, np.nan)
    spoilt[[5, 900], [20, 30]] = -9999, 1e9
    colour = X.repeat(3, axis=1)
    assert all(map(is_picture, [X, X[:100], 16 - X, X / 8 - 1, spoilt, holed, colour]))
    assert not is_picture(np.column_stack([X[:, :-1], np.arange(len(X)) / 1e5]))


def test_a_survey_and_a_sum_of_pixels_are_regressed(rng, digits):
    survey = rng.integers(1, 6, (1000, 32))
    for X, y in [(survey, survey[:, :3] @ [1, 2, -1]), (digits[0], digits[0].sum(axis=1))]:
        assert ec.DeepRegressor(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.995


def test_unlabelled_rows_do_no_harm():
    X, y = load_diabetes(return_X_y=True)
    gains = []
    for seed, labels in enumerate((60, 80, 100, 60)):
        few, rest = np.split(np.random.default_rng(seed).permutation(len(X)), [labels])
        figures = []
        for extra in (None, X[rest]):
            regressor = ec.DeepRegressor(random_state=seed).fit(X[few], y[few], X_unlabeled=extra)
            model = ec.DeepClassifier(random_state=seed)
            model.fit(X[few], y[few] > 140, X_unlabeled=extra)
            loss = log_loss(y[rest] > 140, model.predict_proba(X[rest]))
            figures.append(
                [regressor.score(X[rest], y[rest]), model.score(X[rest], y[rest] > 140), -loss]
            )
        gains.append(np.subtract(figures[1], figures[0]))
    assert np.mean(gains, axis=0).min() > -0.01


@pytest.mark.parametrize(("rows", "cols", "tied"), [(500, 300, False), (40, 900, True)])
def test_an_autoencoder_that_can_only_overfit_ends_as_pca(rng, rows, cols, tied):
    X = rng.normal(size=(rows + 500, 10)) @ rng.normal(size=(10, cols))
    X += 3 * rng.normal(size=X.shape)
    ours = ec.Autoencoder((64, 10), tied=tied, random_state=0).fit(X[:rows])
    linear = ec.PCA(10).fit(X[:rows])
    errors = [model.reconstruction_error(X[rows:]).mean() for model in (ours, linear)]
    assert errors[0] < 1.02 * errors[1]


def test_mixed_units_count_alike_in_the_linear_rival():
    X = load_breast_cancer().data
    ours = ec.Autoencoder(4, activation="identity", random_state=0).fit(X)
    linear = ec.PCA(4, standardize=True).fit(X)
    assert_allclose((ours.reconstruct(X) - linear.reconstruct(X)) / X.std(axis=0), 0, atol=1e-3)


def spectra(rng, rows):
    bands = np.exp(-(((np.linspace(0, 1, 100) - np.linspace(0, 1, 6)[:, None]) / 0.25) ** 2))
    return 3 + rng.normal(size=(rows, 6)) * np.geomspace(1, 0.02, 6) @ bands


@pytest.mark.parametrize(
    ("noise", "options"),
    [
        ("gaussian", {}),
        ("gaussian", {"tied": True, "scale": "global"}),
        ("gaussian", {"activation": "tanh"}),
        ("masking", {}),
        ("pairs", {}),
    ],
)
def test_a_denoiser_is_as_good_as_the_best_linear_filter(rng, noise, options):
    X, fresh = spectra(rng, 200), spectra(rng, 1000)

    def corrupt(rows):
        if noise == "masking":
            return np.where(rng.random(rows.shape) < 0.1, X.mean(axis=0), rows)
        return rows + rng.normal(0, 0.01, rows.shape)

    model = ec.DenoisingAutoencoder((128,), random_state=0, **options)
    if noise == "pairs":
        model.fit(corrupt(X), X_clean=X)
    else:
        model.set_params(noise=noise, noise_level=0.1 if noise == "masking" else 0.01).fit(X)
    many = np.tile(X, (100, 1))
    linear, noisy = RidgeCV([1e-9]).fit(corrupt(many), many), corrupt(fresh)
    assert np.std(model.denoise(noisy) - fresh) < 1.1 * np.std(linear.predict(noisy) - fresh)
