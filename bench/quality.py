"""How good the models are. The full run takes about half an hour on two cores; see --only."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import KNNImputer
from sklearn.model_selection import KFold, cross_val_score, train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import eigencoder as ec
from harness import images, start

Figures = dict[str, float]
TASKS: dict[str, Callable[[Path | None, int], Figures]] = {}
ONE_SEED = ("pca_mnist", "deep_autoencoder")


def task(function: Callable[[Path | None, int], Figures]) -> Any:
    TASKS[function.__name__] = function
    return function


def timed(call: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    begin = time.perf_counter()
    return call(*args), time.perf_counter() - begin


def wine_quality(folder: Path | None) -> tuple[Any, Any]:
    if folder:
        table = np.loadtxt(folder / "tables" / "winequality-red.csv", delimiter=";", skiprows=1)
        return table[:, :-1], table[:, -1]
    X, y = datasets.fetch_openml("wine-quality-red", version=1, return_X_y=True, as_frame=False)
    return X, y.astype(float)


def error_percent(model: Any, name: str, folder: Path | None) -> Figures:
    X, y, X_test, y_test = images(name, folder)
    return {"test error, %": 100 * (1 - model.fit(X, y).score(X_test, y_test))}


@task
def default_mnist(folder: Path | None, seed: int) -> Figures:
    return error_percent(ec.DeepClassifier((500, 500), random_state=seed), "mnist", folder)


@task
def default_fashion(folder: Path | None, seed: int) -> Figures:
    return error_percent(ec.DeepClassifier((500, 500), random_state=seed), "fashion", folder)


@task
def convolutional_mnist(folder: Path | None, seed: int) -> Figures:
    layers = ec.Conv2D(32, pool=2), ec.Conv2D(64), ec.Conv2D(64, pool=2), 128
    model = ec.DeepClassifier(layers, input_shape=(28, 28), random_state=seed)
    return error_percent(model, "mnist", folder)


@task
def convolutional_fashion(folder: Path | None, seed: int) -> Figures:
    layers = ec.Conv2D(32), ec.Conv2D(32, pool=2), ec.Conv2D(64), ec.Conv2D(64, pool=2), 128
    model = ec.DeepClassifier(layers, input_shape=(28, 28), random_state=seed)
    return error_percent(model, "fashion", folder)


@task
def stacked_mnist(folder: Path | None, seed: int) -> Figures:
    model = ec.DeepClassifier(
        (800, 400, 400),
        pretrain_epochs=4,
        epochs=170,
        noise_level=0.35,
        hidden_noise_level=0.2,
        input_noise=0.4,
        input_dropout=0,
        dropout=0.1,
        batch_size=256,
        learning_rate=2e-3,
        weight_decay=4e-5,
        precision="bfloat16",
        random_state=seed,
    )
    return error_percent(model, "mnist", folder)


@task
def few_labels(folder: Path | None, seed: int) -> Figures:
    X, y, X_test, y_test = images("mnist", folder)
    model = ec.DeepClassifier((400, 400), pretrain_epochs=6, epochs=25, random_state=seed)
    model.fit(X[:1000], y[:1000], X_unlabeled=X[1000:])
    return {"test error, %": 100 * (1 - model.score(X_test, y_test))}


@task
def self_training(folder: Path | None, seed: int) -> Figures:
    wine, grades = wine_quality(folder)
    problems = {
        "USPS": (*images("usps", folder)[2:], 100),
        "Fashion-MNIST": (*images("fashion", folder)[2:], 500),
        "digits": (*datasets.load_digits(return_X_y=True), 60),
        "breast cancer": (*datasets.load_breast_cancer(return_X_y=True), 30),
        "wine quality": (wine, grades, 100),
    }
    figures = {}
    for name, (X, y, labels) in problems.items():
        few, rest, known, truth = train_test_split(X, y, train_size=labels, random_state=seed)
        for on in (True, False):
            model = ec.DeepClassifier(self_training=on, random_state=seed)
            accuracy = model.fit(few, known, X_unlabeled=rest).score(rest, truth)
            figures[f"{name}, {'on' if on else 'off'}, error %"] = 100 * (1 - accuracy)
    return figures


def squared_error_per_image(model: Any, folder: Path | None) -> Figures:
    X, _, X_test, _ = images("mnist", folder)
    model.fit(X / np.float32(255))
    return {"squared error per test image": model.reconstruction_error(X_test / 255).mean()}


@task
def pca_mnist(folder: Path | None, seed: int) -> Figures:
    return squared_error_per_image(ec.PCA(30), folder)


@task
def deep_autoencoder(folder: Path | None, seed: int) -> Figures:
    model = ec.Autoencoder(
        (1000, 500, 250, 30),
        tied=True,
        loss="cross_entropy",
        epochs=170,
        learning_rate=2e-3,
        weight_decay=3e-4,
        random_state=seed,
    )
    return squared_error_per_image(model, folder)


def denoising(name: str, folder: Path | None, seed: int, width: int) -> Figures:
    X, _, clean, _ = (part / np.float32(255) for part in images(name, folder))
    model = ec.DenoisingAutoencoder((width,), noise="gaussian", noise_level=0.5, random_state=seed)
    noisy = clean + 0.5 * np.random.default_rng(seed).standard_normal(clean.shape)
    return {"PSNR, dB": -10 * np.log10(np.mean((model.fit(X).denoise(noisy) - clean) ** 2))}


@task
def denoise_mnist(folder: Path | None, seed: int) -> Figures:
    return denoising("mnist", folder, seed, 2048)


@task
def denoise_fashion(folder: Path | None, seed: int) -> Figures:
    return denoising("fashion", folder, seed, 2048)


@task
def imputation(folder: Path | None, seed: int) -> Figures:
    X = images("usps", folder)[0]
    gaps = np.random.default_rng(seed).random(X.shape) < 0.2
    holed, figures = np.where(gaps, np.nan, X), {}
    model = ec.Autoencoder(missing="ignore", random_state=seed)
    for name, fill in (
        ("ours", lambda X: model.fit(X).impute(X)),
        ("KNNImputer", KNNImputer().fit_transform),
    ):
        filled, figures[f"{name}, seconds"] = timed(fill, holed)
        figures[f"{name}, RMSE"] = np.sqrt(np.mean((filled - X)[gaps] ** 2))
    return figures


@task
def against_pca(folder: Path | None, seed: int) -> Figures:
    sets = {
        "digits": train_test_split(datasets.load_digits().data, random_state=seed),
        "USPS": images("usps", folder)[::2],
        "MNIST": images("mnist", folder)[::2],
        "wine quality": train_test_split(wine_quality(folder)[0], random_state=seed),
    }
    figures = {}
    for name, (train, test) in sets.items():
        unit = train.std(axis=0) if name == "wine quality" else 1
        for size in (8, 2 if name == "wine quality" else 32):
            models = (
                ec.Autoencoder((256, size), random_state=seed),
                ec.PCA(size, standardize=name == "wine quality"),
            )
            ours, linear = (
                (((m.fit(train).reconstruct(test) - test) / unit) ** 2).mean() for m in models
            )
            figures[f"{name}, code {size}, over PCA"] = ours / linear
    return figures


@task
def tables(folder: Path | None, seed: int) -> Figures:
    wine = wine_quality(folder)
    classifiers = (
        ec.DeepClassifier(random_state=seed),
        make_pipeline(StandardScaler(), MLPClassifier(random_state=seed)),
    )
    scaled = make_pipeline(StandardScaler(), MLPRegressor(random_state=seed))
    regressors = (
        ec.DeepRegressor(random_state=seed),
        TransformedTargetRegressor(scaled, transformer=StandardScaler()),
    )
    problems = {
        name: (getattr(datasets, f"load_{name}")(return_X_y=True), classifiers)
        for name in ("iris", "wine", "breast_cancer", "digits")
    }
    problems["wine quality, accuracy"] = wine, classifiers
    problems["wine quality, R²"] = wine, regressors
    problems["diabetes, R²"] = datasets.load_diabetes(return_X_y=True, scaled=False), regressors
    folds = KFold(5, shuffle=True, random_state=seed)
    return {
        f"{name}: {who}": cross_val_score(model, *data, cv=folds).mean()
        for name, (data, models) in problems.items()
        for who, model in zip(("ours", "MLP"), models, strict=True)
    }


def main() -> None:
    options = start(
        __doc__,
        lambda parser: parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2]),
    )
    warnings.simplefilter("ignore")  # the peers' convergence warnings
    for name, run in TASKS.items():
        if options.only not in name:
            continue
        seeds = options.seeds[:1] if name in ONE_SEED else options.seeds
        results, seconds = zip(*(timed(run, options.data, seed) for seed in seeds), strict=True)
        print(f"\n{name}, seeds {seeds}, {np.mean(seconds):.0f} s each")
        for figure in results[0]:
            values = [result[figure] for result in results]
            each = ", ".join(f"{value:.4g}" for value in values)
            print(f"  {figure:36}{np.mean(values):9.4g}   ({each})", flush=True)


if __name__ == "__main__":
    main()
