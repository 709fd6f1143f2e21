import tracemalloc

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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("model", "matrices", "products"),
    [
        (ec.PCA(9), 1, 2),
        (ec.PCA(9, whiten=True, standardize=True), 1, 2),
        (ec.LinearAutoencoder(9), 1, 2),
        (small(ec.Autoencoder, tied=True), 2, 4),
        (small(ec.DenoisingAutoencoder), 4, 4),
        (small(ec.DeepClassifier), 3, 3),
        # A detector's score and its verdict are a product each.
        (small(ec.AnomalyDetector, estimator=ec.PCA(9)), 1, 4),
        (small(ec.AnomalyDetector, estimator=small(ec.Autoencoder, tied=True)), 2, 6),
    ],
    ids=repr,
)
def test_each_matrix_is_stored_once_and_each_layer_runs_once(model, matrices, products, dtype):
    X, y = table(cols=30)
    graph = ec.to_onnx(model.fit(X, y), dtype=dtype).graph
    assert sum(len(t.dims) == 2 and min(t.dims) > 1 for t in graph.initializer) == matrices
    assert sum(node.op_type == "Gemm" for node in graph.node) == products
    assert_exported(model, X.astype(dtype))


def test_whitening_leaves_an_axis_without_variance_at_zero():
    X = table()[0]
    X[:, 2] = X[:, 0] + X[:, 1]
    assert_exported(ec.PCA(whiten=True).fit(X), X)


@pytest.mark.parametrize(("tied", "width"), [(True, 2**16), (False, 2**15)])
def test_a_model_past_two_gigabytes_is_refused_before_it_is_copied(tied, width):
    X = np.random.default_rng(0).random((20, 2**13))
    model = ec.Autoencoder((2,), tied=tied, epochs=0, init="random", random_state=0).fit(X)
    wide = np.broadcast_to(np.float32(1), (2**13, width))
    model.coefs_, model.intercepts_[0] = [wide] if tied else [wide, wide.T], wide[0]
    export = ec.to_onnx
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"2\.15 GB.*limit of 2 GB"):
            export(model)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
