"""The network's mathematics, against finite differences and against the other backend."""

import copy
import itertools

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import eigencoder as ec

ACTIVATIONS = ["relu", "leaky_relu", "tanh", "sigmoid", "identity"]
PENALTIES = [
    {},
    {"weight_decay": 0.03},
    {"weight_elimination": 0.05},
    {"weight_decay": 0.01, "weight_elimination": 0.02},
]
PLAIN = {
    "epochs": 0,
    "pretrain_epochs": 0,
    "scale": None,
    "precision": "float64",
    "init": "random",
    "dropout": 0,
    "input_dropout": 0,
    "schedule": "constant",
    "random_state": 0,
}


def parameters(model):
    return model.coefs_ + model.intercepts_


def untrained(model, X, y=None, **changes):
    model.set_params(**PLAIN | changes).fit(X, y)
    rng = np.random.default_rng(1)
    for bias in model.intercepts_:
        bias += rng.normal(0, 0.2, bias.shape)
    return model


def assert_matches_finite_differences(model, X, y=None):
    _, coef_gradients, intercept_gradients = model.loss_and_gradients(X, y)
    rng = np.random.default_rng(2)
    for value, gradient in zip(
        parameters(model), coef_gradients + intercept_gradients, strict=True
    ):
        start, direction = value.copy(), rng.normal(size=value.shape)
        losses = []
        for step in (1e-6, -1e-6, 0):
            value[:] = start + step * direction
            losses.append(model.loss_and_gradients(X, y)[0])
        assert_allclose((gradient * direction).sum(), (losses[0] - losses[1]) / 2e-6, 1e-6, 1e-7)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("loss", ["squared_error", "cross_entropy"])
@pytest.mark.parametrize("tied", [False, True])
def test_autoencoder_gradients(backend, rng, tied, loss, activation):
    X = rng.random((9, 7))
    for penalty in PENALTIES:
        model = ec.Autoencoder(
            (10, 5, 3),
            tied=tied,
            loss=loss,
            activation=activation,
            code_activation=activation,
            backend=backend,
            **penalty,
        )
        assert_matches_finite_differences(untrained(model, X), X)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_supervised_gradients(backend, rng, activation):
    X = rng.normal(size=(11, 6))
    tasks = (ec.DeepClassifier, np.arange(11) % 3), (ec.DeepRegressor, rng.normal(size=(11, 2)))
    for (cls, y), penalty in itertools.product(tasks, PENALTIES):
        model = cls((9, 4), activation=activation, backend=backend, **penalty)
        assert_matches_finite_differences(untrained(model, X, y), X, y)


@pytest.mark.parametrize("output", ACTIVATIONS)
def test_gradients_with_gaps_and_output_activations(backend, rng, output):
    X = np.where(rng.random((12, 5)) < 0.3, np.nan, rng.random((12, 5)))
    model = ec.Autoencoder((6, 2), missing="ignore", output_activation=output, backend=backend)
    assert_matches_finite_differences(untrained(model, X), X)


def test_loss_is_the_mean_of_row_sums_plus_penalties(backend, rng):
    X = rng.normal(size=(20, 4))
    model = ec.Autoencoder(
        (3,), tied=True, activation="tanh", weight_decay=0.1, weight_elimination=0.2
    )
    (W,), (b, c) = untrained(model, X, backend=backend).coefs_, model.intercepts_
    errors = np.tanh(X @ W + b) @ W.T + c - X
    penalty = 0.1 * (W**2).sum() + 0.2 * (W**2 / (1 + W**2)).sum()
    assert_allclose(model.loss_and_gradients(X)[0], (errors**2).sum(1).mean() + penalty)
    assert_allclose(model.score(X), -(errors**2).sum(1).mean())


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("rows", "sizes"), [(1, (5,)), (17, (65, 17)), (700, (9, 3)), (300, (270, 70))]
)
def test_one_sgd_step_is_the_rate_times_the_gradient(backend, rng, rows, sizes, tied):
    X = rng.random((rows, 67))
    model = ec.Autoencoder(sizes, tied=tied, optimizer="sgd", learning_rate=0.01, batch_size=rows)
    untrained(model, X, backend=backend, **PENALTIES[-1])
    _, coef_gradients, intercept_gradients = model.loss_and_gradients(X)
    before = copy.deepcopy(parameters(model))
    model.partial_fit(X)
    gradients = coef_gradients + intercept_gradients
    for old, new, gradient in zip(before, parameters(model), gradients, strict=True):
        assert_allclose(new, old - 0.01 * gradient, rtol=0, atol=1e-14)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_optimizers_follow_their_definitions(backend, rng, optimizer):
    X = rng.normal(size=(30, 5))
    model = ec.Autoencoder(
        (4,), optimizer=optimizer, learning_rate=0.02, momentum=0.8, batch_size=30
    )
    untrained(model, X, backend=backend)
    first = second = 0
    for step in range(1, 5):
        weights, gradient = model.coefs_[0].copy(), model.loss_and_gradients(X)[1][0]
        if optimizer == "sgd":
            direction = first = 0.8 * first + gradient
        else:
            first, second = 0.8 * first + 0.2 * gradient, 0.999 * second + 0.001 * gradient**2
            direction = first / (1 - 0.8**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        assert_allclose(model.partial_fit(X).coefs_[0], weights - 0.02 * direction, atol=1e-12)


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize(
    ("cols", "sizes", "batch"),
    [(1, (1,), 1), (17, (65, 1), 16), (65, (17, 65, 17), 64), (129, (260, 33), 32), (9, (5,), 300)],
)
def test_cpp_matches_numpy_at_awkward_sizes(rng, cols, sizes, batch, precision):
    rows = 2 * batch + 1
    X, weights = rng.random((rows, cols)), rng.random(rows) + 0.5
    models = [
        (ec.Autoencoder(tied=True, loss="cross_entropy", activation="tanh"), None),
        (ec.Autoencoder(activation="sigmoid", trim_fraction=0.2, weight_decay=1e-3), None),
        (ec.DeepClassifier(noise=None, activation="leaky_relu"), np.arange(rows) % 3),
        (ec.DeepRegressor(noise=None), X[:, :2] ** 2),
    ]
    common = PLAIN | {
        "hidden_layer_sizes": sizes,
        "batch_size": batch,
        "epochs": 2,
        "pretrain_epochs": 1,
        "precision": precision,
        "optimizer": "sgd",
        "learning_rate": 1e-3,
    }
    tolerance = 1e-11 if precision == "float64" else 1e-4
    for model, y in models:
        cpp, numpy = (
            copy.deepcopy(model).set_params(**common, backend=name).fit(X, y, sample_weight=weights)
            for name in ("cpp", "numpy")
        )
        assert_allclose(cpp.loss_curve_, numpy.loss_curve_, tolerance)
        assert_allclose(cpp.transform(X), numpy.transform(X), tolerance, tolerance)
        for ours, reference in zip(parameters(cpp), parameters(numpy), strict=True):
            assert_allclose(ours, reference, tolerance, tolerance)


@pytest.mark.parametrize("noise", ["masking", "gaussian", "salt_and_pepper"])
@pytest.mark.parametrize("cls", [ec.DenoisingAutoencoder, ec.DeepClassifier, ec.DeepRegressor])
def test_one_seed_gives_one_model_on_every_backend(backend, rng, cls, noise):
    X, y = rng.normal(size=(700, 11)), np.arange(700) % 3
    options = {"epochs": 2, "pretrain_epochs": 1, "batch_size": 300, "early_stopping": True}
    options |= {"noise": noise, "dropout": 0.2, "input_dropout": 0.1, "precision": "float64"}
    ours, other = (
        cls((19, 5), backend=name, random_state=0, **options).fit(X, y).partial_fit(X, y)
        for name in (backend, "numpy" if backend == "cpp" else "cpp")
    )
    assert_allclose(ours.validation_curve_, other.validation_curve_, 1e-9)
    for first, second in zip(parameters(ours), parameters(other), strict=True):
        assert_allclose(first, second, atol=1e-9)


def test_dropout_step_is_the_gradient_of_the_thinned_network(backend, rng):
    X, y = rng.normal(size=(1, 40)), np.array([0.7])
    model = ec.DeepRegressor((50,), activation="tanh", optimizer="sgd", learning_rate=1e-3)
    untrained(model, X, y, backend=backend, dropout=0.4, input_dropout=0.25)
    (W, V), (b, c) = copy.deepcopy((model.coefs_, model.intercepts_))
    model.partial_fit(X, y)
    inputs, units = (model.coefs_[0] != W).any(1), model.coefs_[1][:, 0] != V[:, 0]
    assert 20 < inputs.sum() < 40
    assert 18 < units.sum() < 42
    x = X[0] * inputs / 0.75
    hidden = np.tanh(x @ W + b)
    delta = 2 * ((hidden * units / 0.6) @ V + c - y)
    gradient = np.outer(x, V @ delta * units / 0.6 * (1 - hidden**2))
    assert_allclose(model.coefs_[0], W - 1e-3 * gradient, atol=1e-14)


def noise_seen_in_training(backend, noise, level, rounds=150):
    """With zero encoder weights, an SGD step writes the corrupted row into them."""
    X = np.tile([[0.0], [4.0]], (6, 200))
    model = ec.DenoisingAutoencoder((1,), activation="identity", noise=noise, noise_level=level)
    untrained(model, X, backend=backend, optimizer="sgd", momentum=0, learning_rate=1e-7)
    seen = []
    for _ in range(rounds):
        for value in parameters(model):
            value[:] = 0
        model.coefs_[1][:] = 1
        model.partial_fit(np.ones((1, 200)))
        seen.append(model.coefs_[0][:, 0] / model.intercepts_[0])
    return np.array(seen).round(9)


def test_noise_has_the_stated_distribution(backend):
    masked = noise_seen_in_training(backend, "masking", 0.3)
    assert set(np.unique(masked)) == {0, 1}
    assert abs((masked == 0).mean() - 0.3) < 0.01
    salted = noise_seen_in_training(backend, "salt_and_pepper", 0.2)
    assert_allclose([(salted == v).mean() for v in (0, 1, 4)], [0.1, 0.8, 0.1], atol=0.01)
    levels = np.linspace(0.5, 2, 200)
    z = (noise_seen_in_training(backend, "gaussian", levels) - 1) / levels
    assert_allclose([z.mean(), z.std(), (z**4).mean() / 3], [0, 1, 1], atol=0.04)
    assert scipy.stats.kstest(z.ravel(), "norm").pvalue > 0.01
    assert max(abs((z[1:] * z[:-1]).mean()), abs((z[:, 1:] * z[:, :-1]).mean())) < 0.02
