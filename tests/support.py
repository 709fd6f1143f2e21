"""Data and small models that many tests share."""

import os
import subprocess
import sys
import textwrap

import numpy as np

import eigencoder as ec

NETWORKS = [ec.Autoencoder, ec.DenoisingAutoencoder, ec.DeepClassifier, ec.DeepRegressor]
LINEAR = [ec.PCA, ec.LinearAutoencoder]
ESTIMATORS = [*NETWORKS, *LINEAR, ec.AnomalyDetector]
ROW_METHODS = """transform predict predict_proba reconstruct reconstruction_error score_samples
decision_function p_values explain""".split()


def small(cls, **parameters):
    if cls in NETWORKS:
        quick = {"epochs": 3, "pretrain_epochs": 1, "random_state": 0}
        return cls((12, 3)).set_params(**quick | parameters)
    if cls is ec.AnomalyDetector:
        return cls(random_state=0).set_params(**parameters)
    return cls(3).set_params(**parameters)


def refusing_gaps(cls, **parameters):
    model = small(cls, **parameters)
    return model.set_params(missing="error") if hasattr(model, "missing") else model


def table(rows=120, cols=7, seed=0):
    """Small whole numbers, which every dtype holds exactly, and labels that follow from them."""
    rng = np.random.default_rng(seed)
    X = (
        rng.normal(size=(rows, 3)) @ rng.normal(size=(3, cols)) * 8
        + rng.normal(size=(rows, cols)) * 3
        + 60
    )
    X = X.round().clip(0, 127)
    return X, (X[:, 0] > 60).astype(int) + (X[:, -1] > 65)


def outputs(model, X):
    return {name: getattr(model, name)(X) for name in ROW_METHODS if hasattr(model, name)}


def assert_same_outputs(first, second, tolerance=0.0):
    assert first.keys() == second.keys()
    for name, expected in second.items():
        actual, expected = np.asarray(first[name]), np.asarray(expected)
        if expected.dtype.kind == "f":
            atol = tolerance * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name)


def run_python(code, **environment):
    """Runs code in a new interpreter, and returns what it printed."""
    environment = os.environ | environment
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
