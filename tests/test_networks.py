"""What training does for a user."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import eigencoder as ec
from eigencoder._training.dataset import shuffled_windows
from support import NETWORKS, small, table


def test_classifier_learns_digits(backend, digits):
    X, y = digits
    model = ec.DeepClassifier((64,), epochs=15, pretrain_epochs=3, backend=backend, random_state=0)
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.92
    assert_allclose(model.predict_proba(X).sum(axis=1), 1, atol=1e-12)
    assert [len(curve) for curve in (*model.pretrain_curves_, model.loss_curve_)] == [3, 15]


def test_input_noise_acts_as_ridge_regression_and_spares_validation(backend, rng):
    x = rng.normal(size=(4000, 1)) * 50
    model = ec.DeepRegressor(
        (8,), activation="identity", dropout=0, weight_decay=0, pretrain_epochs=0, epochs=20
    )
    model.set_params(input_noise=1, backend=backend, random_state=0)
    model.fit(x, x[:, 0], X_val=x, y_val=x[:, 0])
    # Noise as large as the signal halves the best slope.
    assert_allclose(np.diff(model.predict([[0], [100]])), 50, atol=2)
    assert_allclose([model.loss_curve_[-1], model.validation_curve_[-1]], [0.5, 0.25], atol=0.03)


def test_regressor_predicts_in_the_targets_units(backend, rng):
    X = rng.normal(size=(400, 3)) * [1, 1e4, 1e-4] + 1e3
    y = np.column_stack([1e6 + 5 * X[:, 0], 1e-3 * np.abs(X[:, 1] - 1e3)])
    model = ec.DeepRegressor((32,), epochs=60, pretrain_epochs=2, backend=backend, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("tied", [False, True])
def test_default_autoencoder_beats_pca(digits, tied):
    train, test = digits[0][::2], digits[0][1::2]
    linear = ec.PCA(8).fit(train).reconstruction_error(test).mean()
    model = ec.Autoencoder((128, 8), tied=tied, random_state=0).fit(train)
    assert model.reconstruction_error(test).mean() < 0.75 * linear
    assert len(model.coefs_) == (2 if tied else 4)
    assert len(model.intercepts_) == 4
    assert_allclose(
        model.inverse_transform(model.transform(test)), model.reconstruct(test), atol=1e-4
    )
    errors = ((model.reconstruct(test) - test) ** 2).sum(axis=1)
    assert_allclose(model.reconstruction_error(test), errors, rtol=1e-4)


@pytest.mark.parametrize("tied", [False, True])
def test_pca_start_is_pca(backend, digits, tied):
    X = digits[0]
    model = ec.Autoencoder((20, 5), init="pca", epochs=0, tied=tied, backend=backend).fit(X)
    assert_allclose(model.reconstruct(X), ec.PCA(5).fit(X).reconstruct(X), atol=0.01)


def test_tied_linear_network_reaches_the_closed_form(rng):
    X = (
        rng.normal(size=(500, 8))
        * [5, 4, 3, 1, 1, 0.5, 0.5, 0.1]
        @ np.linalg.qr(rng.normal(size=(8, 8)))[0]
    )
    X -= X.mean(axis=0)
    network = ec.Autoencoder(
        (3,),
        tied=True,
        activation="identity",
        scale=None,
        init="random",
        epochs=1500,
        batch_size=500,
        learning_rate=0.02,
        random_state=0,
    ).fit(X)
    exact = ec.LinearAutoencoder(3).fit(X)
    W = network.coefs_[0]
    assert_allclose(W @ W.T, exact.components_.T @ exact.components_, atol=1e-3)
    assert_allclose(network.score(X), exact.score(X), rtol=1e-4)


@pytest.mark.parametrize("loss", ["squared_error", "cross_entropy"])
def test_denoising_removes_noise(digits, rng, loss):
    X = digits[0]
    noisy = X + rng.normal(0, 5, X.shape)
    model = ec.DenoisingAutoencoder(
        (96,), noise="gaussian", noise_level=5, loss=loss, epochs=40, random_state=0
    )
    assert ((model.fit(X).denoise(noisy) - X) ** 2).mean() < 0.3 * 25
    paired = clone(model).fit(noisy, X_clean=X)
    assert ((paired.denoise(noisy) - X) ** 2).mean() < 0.3 * 25
    assert paired.score(noisy, X_clean=X) > paired.score(noisy, X_clean=X[::-1])


def test_default_denoiser_bounds_pixels_but_not_tables(digits, rng):
    X = digits[0]
    noisy = X + rng.normal(0, 5, X.shape)
    model = ec.DenoisingAutoencoder(64, noise="gaussian", noise_level=5, epochs=40, random_state=0)
    linear = clone(model).set_params(output_activation="identity")
    cleaned = model.fit(X).denoise(noisy)
    assert 0 <= cleaned.min() < cleaned.max() <= 16
    assert np.std(cleaned - X) < 0.95 * np.std(linear.fit(X).denoise(noisy) - X)
    rows = rng.normal(size=(500, 1)) * np.ones(40)
    model.set_params(noise_level=0.1).fit(rows)
    assert model.denoise(2 * rows).max() > 1.5 * rows.max()


def test_tuning_the_noise_does_not_pick_the_least(digits):
    model = ec.DenoisingAutoencoder((64,), epochs=20, random_state=0)
    search = GridSearchCV(model, {"noise_level": [0.0, 0.3]}, cv=2).fit(digits[0])
    assert search.best_params_ == {"noise_level": 0.3}


def test_pretraining_freezes_the_lower_layers(backend, digits):
    X = digits[0][:300]
    options = {"pretrain_epochs": 3, "epochs": 0, "backend": backend, "random_state": 0}
    options |= {"learning_rate": 2e-3, "code_activation": "relu", "tied": True}
    one = ec.DenoisingAutoencoder((30,), **options).fit(X)
    three = ec.DenoisingAutoencoder((30, 20, 10), hidden_noise_level=(0.1, 0.2), **options).fit(X)
    assert_array_equal(three.coefs_[0], one.coefs_[0])
    assert all(curve[-1] < curve[0] for curve in three.pretrain_curves_)
    assert (three.n_iter_, len(three.pretrain_curves_)) == (0, 3)


def test_unlabelled_rows_help(rng):
    """Two clusters among many columns of noise: 12 labels cannot find the way between them."""
    y = np.arange(1500) % 2
    X = rng.normal(size=(1500, 100)) + 0.4 * y[:, None]
    model = ec.DeepClassifier((64,), epochs=30, random_state=0)
    assert clone(model).fit(X[:12], y[:12]).score(X, y) < 0.9
    assert clone(model).fit(X[:12], y[:12], X_unlabeled=X[12:]).score(X, y) > 0.94
    model.set_params(unlabeled_label=-1).fit(X, np.where(np.arange(len(y)) < 12, y, -1))
    assert_array_equal(model.classes_, [0, 1])
    assert model.score(X, y) > 0.94


def test_self_training_keeps_unequal_classes_unequal(rng):
    """Few labels say little about the shares, so they must not be forced on the other rows."""
    y = np.concatenate([np.arange(20) % 2, rng.random(1000) < 0.15])
    X = rng.normal(size=(len(y), 10)) + 2 * y[:, None]
    model = ec.DeepClassifier((32,), random_state=0).fit(X[:20], y[:20], X_unlabeled=X[20:])
    assert model.score(X, y) > 0.97


def test_regressor_takes_nan_as_the_unlabelled_mark():
    X, known = table()[0], np.arange(120) % 2 == 1
    y = 1000 + X[:, 0] - X[:, 1]
    model = ec.DeepRegressor((32,), unlabeled_label=np.nan, random_state=0)
    predicted = model.fit(X, np.where(known, y, np.nan)).predict(X)
    assert np.sqrt(np.mean((predicted - y)[~known] ** 2)) < 0.1 * y.std()
    model.set_params(unlabeled_label=-1).fit(X, np.where(known, y, -1))
    assert_array_equal(model.predict(X), predicted)


def test_fit_arguments_that_missed_the_pipelines_scaler_are_refused():
    X, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), small(ec.DeepClassifier))
    with pytest.raises(ValueError, match=r"X_unlabeled.*scale.*transform_input"):
        pipeline.fit(X, y, deepclassifier__X_unlabeled=X)
    with pytest.raises(ValueError, match=r"X_val.*scale"):
        small(ec.Autoencoder).fit(X, X_val=X / 255)
    with pytest.raises(ValueError, match=r"X_clean.*scale"):
        small(ec.DenoisingAutoencoder).fit(X, X_clean=X * 255)


def test_encoder_is_a_starting_point_and_stays_unchanged(digits):
    X, y = digits
    encoder = ec.DenoisingAutoencoder((40, 20), epochs=5, random_state=0).fit(X)
    before = copy.deepcopy(encoder.coefs_)
    assert_array_equal(
        ec.DeepClassifier(encoder=encoder, epochs=0).fit(X, y).transform(X), encoder.transform(X)
    )
    model = ec.DeepClassifier(encoder=FrozenEstimator(encoder), epochs=10, random_state=0)
    assert cross_val_score(model, X, y, cv=2).mean() > 0.8
    for old, new in zip(before, encoder.coefs_, strict=True):
        assert_array_equal(old, new)
    with pytest.raises(ValueError, match="FrozenEstimator"):
        clone(ec.DeepClassifier(encoder=encoder)).fit(X, y)


def test_early_stopping_keeps_the_best_weights(backend, rng):
    X, y = rng.normal(size=(160, 20)), rng.normal(size=160)
    model = ec.DeepRegressor((64,), epochs=200, pretrain_epochs=0, early_stopping=True, patience=3)
    model.set_params(schedule="constant", weight_decay=0, backend=backend, random_state=0)
    model.fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:])
    assert model.n_iter_ == np.argmin(model.validation_curve_) + 4 < 200
    assert_allclose(model.loss_and_gradients(X[80:], y[80:])[0], min(model.validation_curve_), 1e-5)
    for cls in NETWORKS:
        assert (
            len(small(cls, early_stopping=True, backend=backend).fit(*table()).validation_curve_)
            == 3
        )


@pytest.mark.parametrize("cls", NETWORKS)
def test_held_out_rows_have_about_the_loss_of_the_others(cls, backend):
    X, y = table(2000)
    # Weights that barely move have the same expected loss on any rows, noise included.
    model = small(cls, early_stopping=True, validation_fraction=0.5, backend=backend)
    model.set_params(learning_rate=1e-9, dropout=0, weight_decay=0).fit(X, y)
    assert_allclose(model.validation_curve_, model.loss_curve_, rtol=0.2)


@pytest.mark.parametrize("cls", NETWORKS)
def test_rows_of_weight_zero_have_no_effect(cls):
    X, y = table()
    padded = np.vstack([X, np.full((30, X.shape[1]), 1e6)]), np.r_[y, np.zeros(30, int)]
    weighted = small(cls).fit(*padded, sample_weight=np.arange(150) < 120)
    assert_allclose(weighted.transform(X), small(cls).fit(X, y).transform(X), atol=1e-4)


def test_class_weight_shifts_predictions(rng):
    X, y = rng.normal(size=(600, 2)), np.where(rng.random(600) < 0.1, "rare", "common")
    for weight, share in ((None, 0.1), ("balanced", 0.5), ({"rare": 81}, 0.9)):
        model = small(ec.DeepClassifier, class_weight=weight, epochs=40, learning_rate=0.02).fit(
            X, y
        )
        assert abs(model.predict_proba(X)[:, 1].mean() - share) < 0.07


def test_impute_fills_gaps_better_than_means(backend, digits, rng):
    X = digits[0]
    gaps = rng.random(X.shape) < 0.2
    holed = np.where(gaps, np.nan, X)
    model = ec.Autoencoder((128, 24), missing="ignore", epochs=15, backend=backend, random_state=0)
    filled = model.fit(holed).impute(holed)
    assert_array_equal(filled[~gaps], X[~gaps])
    assert ((filled - X) ** 2).mean() < 0.6 * (
        (SimpleImputer().fit_transform(holed) - X) ** 2
    ).mean()
    errors = np.nansum((model.reconstruct(holed) - holed) ** 2, axis=1)
    assert_allclose(model.reconstruction_error(holed), errors, rtol=1e-4)


@pytest.mark.parametrize(("sizes", "batch"), [((300, 70), 50), ((8, 4), 1000), ((300,), 600)])
def test_same_bits_on_any_number_of_threads(rng, sizes, batch):
    X = rng.random((2000, 150), dtype=np.float32)
    model = ec.DenoisingAutoencoder(
        sizes, tied=True, epochs=3, batch_size=batch, dropout=0.1, random_state=0
    )
    first, *others = (clone(model).set_params(n_threads=n).fit(X) for n in (1, 2, 5))
    for other in others:
        assert other.loss_curve_ == first.loss_curve_
        assert_array_equal(other.reconstruct(X), first.reconstruct(X))


def test_editing_coefs_takes_effect():
    X, y = table()
    model = small(ec.DeepClassifier).fit(X, y)
    model.coefs_[-1][:] = 0
    model.intercepts_[-1] = np.log([0.2, 0.3, 0.5])
    assert_allclose(model.predict_proba(X[:2]), [[0.2, 0.3, 0.5]] * 2, rtol=1e-6)
    model.coefs_[1] = np.zeros((5, 5))
    with pytest.raises(ValueError, match="coefs_"):
        model.predict(X)


def test_partial_fit_needs_all_classes():
    X, y = table()
    with pytest.raises(ValueError, match="classes"):
        ec.DeepClassifier().partial_fit(X, y)
    model = ec.DeepClassifier(random_state=0).partial_fit(X[y < 2], y[y < 2], classes=[0, 1, 2])
    assert_array_equal(model.partial_fit(X[:1], y[:1]).classes_, [0, 1, 2])
    for _ in range(30):
        model.partial_fit(X, y)
    assert model.score(X[y == 2], y[y == 2]) > 0.7  # the class that the first batch lacked
    with pytest.raises(ValueError, match="label"):
        model.partial_fit(X[:1], [7])


@pytest.mark.parametrize("rows", [1, 1000, 700_001])
def test_shuffling_visits_every_row_once_in_whole_batches(rng, rows):
    windows = list(shuffled_windows(rows, 1000, 48, rng))
    assert_array_equal(np.sort(np.concatenate(windows)), np.arange(rows))
    assert all(len(window) % 48 == 0 and len(window) < 70_000 for window in windows[:-1])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_training_does_not_copy_the_data(tmp_path, rng, dtype):
    X = np.memmap(tmp_path / "rows", dtype, "w+", shape=(400_000, 256))
    X.reshape(400, -1)[:] = rng.integers(0, 256, 256_000)
    tracemalloc.start()
    ec.DenoisingAutoencoder((4, 2), pretrain_epochs=1, epochs=1, batch_size=512).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_progress_bars_are_silent_unless_asked_for(capsys):
    small(ec.DeepClassifier).fit(*table())
    assert capsys.readouterr() == ("", "")
    small(ec.DeepClassifier, verbose=True).fit(*table())
    assert "pretrain layer 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    "bad",
    [
        {"hidden_layer_sizes": ()},
        {"hidden_layer_sizes": (4, 0)},
        {"activation": "swish"},
        {"activation": ("relu",) * 3},
        {"epochs": -1},
        {"epochs": 2.5},
        {"batch_size": True},
        {"learning_rate": 0},
        {"learning_rate": np.nan},
        {"dropout": 1},
        {"noise_level": 1.5},
        {"noise_level": [0.1, 0.2]},
        {"hidden_noise_level": [0.1] * 5},
        {"scale": "unit"},
        {"backend": "tpu"},
        {"n_threads": 0},
        {"precision": "float16"},
        {"random_state": "seed"},
    ],
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        small(ec.DenoisingAutoencoder, **bad).fit(table()[0])
