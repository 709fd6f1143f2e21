import numpy as np
import onnx
import onnxruntime
import pytest

import eigencoder as ec
from support import ESTIMATORS, assert_same_outputs, small, table

MODELS = [
    *map(small, ESTIMATORS),
    small(ec.Autoencoder, tied=True, activation=("leaky_relu", "sigmoid"), precision="float64"),
    small(ec.Autoencoder, activation="tanh", missing="ignore", scale=None),
    small(ec.PCA, whiten=True, standardize=True),
    small(ec.AnomalyDetector, missing="ignore"),
    small(ec.AnomalyDetector, estimator=ec.PCA(2)),
]


def assert_exported(model, X):
    graph = ec.to_onnx(model, dtype=X.dtype)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    assert names[0] == ("predict" if hasattr(model, "predict") else "transform")
    actual = dict(zip(names, session.run(None, {"X": X}), strict=True))
    expected = {name: getattr(model, name)(X) for name in names}
    assert all(actual[name].shape == expected[name].shape for name in names)
    assert_same_outputs(actual, expected, 2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_matches_onnx_runtime(model, dtype, rng):
    X, y = table(400)
    X[:120] += 300
    X += 1e4
    if getattr(model, "missing", None) == "ignore":
        X = np.where(rng.random(X.shape) < 0.1, np.nan, X - 1e4)
    assert_exported(model.fit(X[::2], y[::2]), X[1::2].astype(dtype))


def test_text_labels_and_several_targets():
    X, y = table()
    assert_exported(small(ec.DeepClassifier).fit(X, np.array(["007", "é", "b"])[y]), X)
    assert_exported(small(ec.DeepRegressor).fit(X, X[:, :2] * 3), X)
