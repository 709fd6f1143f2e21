"""Every usual form of input, and every bad one, on every estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition

import eigencoder as ec
from support import (
    ESTIMATORS,
    LINEAR,
    NETWORKS,
    assert_same_outputs,
    outputs,
    refusing_gaps,
    small,
    table,
)

NAMES = ["age", "größe", "a b", "$x$", "=1+1", "007", "last"]


def packed_field(X):
    records = np.zeros(len(X), [("flag", "u1"), ("values", "f8", X.shape[1])])
    records["values"] = X
    return records["values"]


def with_duplicates(X):
    half = scipy.sparse.csr_array(X / 2)
    return scipy.sparse.csr_array((half.data.repeat(2), half.indices.repeat(2), half.indptr * 2))


class Tensor:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)


FORMS = {
    "fortran": np.asfortranarray,
    "negative strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "odd strides": lambda X: X.repeat(3, axis=1)[:, ::3],
    "packed record": packed_field,
    "big-endian": lambda X: X.astype(">f8"),
    "lists": lambda X: X.tolist(),
    "objects": lambda X: X.astype(object),
    "tensor": Tensor,
    "csr": scipy.sparse.csr_matrix,
    "csc": scipy.sparse.csc_array,
    "64-bit indices": lambda X: scipy.sparse.csr_array((X[X != 0], X.nonzero()), X.shape),
    "duplicate entries": with_duplicates,
    "nullable": lambda X: pd.DataFrame(X, columns=NAMES).convert_dtypes(),
    "arrow": lambda X: pd.DataFrame(X, columns=NAMES).astype("float64[pyarrow]"),
    "mixed frame": lambda X: pd.DataFrame(X, columns=NAMES).astype({"age": "u1", "last": object}),
    "polars": lambda X: pl.DataFrame(X.astype(int), schema=NAMES, orient="row"),
    **{name: lambda X, name=name: X.astype(name) for name in "f2 u1 i1 u2 i2 i4 u4 i8 u8".split()},
}


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_usual_forms_give_the_clean_result(cls, backend):
    X, y = table()
    expected = outputs(small(cls, backend=backend).fit(X, y), X)
    for name, convert in FORMS.items():
        if cls is ec.AnomalyDetector and backend != "cpp" and name not in ("csr", "u1"):
            continue  # its default model takes too many steps to repeat for each form
        data = convert(X)
        actual = outputs(small(cls, backend=backend).fit(data, y), data)
        assert all(np.asarray(v).dtype != np.float32 for v in actual.values()), name
        assert_same_outputs(actual, expected, 1e-5)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_read_only_memmap_in_float32(cls, tmp_path):
    X, y = table()
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    actual = outputs(small(cls).fit(mapped, y), mapped)
    assert all(v.dtype == np.float32 for v in actual.values() if v.dtype.kind == "f")
    assert_same_outputs(actual, outputs(small(cls).fit(X, y), X), 1e-4)


@given(
    rows=st.integers(2, 70),
    cols=st.integers(1, 70),
    row_step=st.sampled_from([1, -1, 3]),
    col_step=st.sampled_from([1, -1, 2]),
    order=st.sampled_from("CF"),
    dtype=st.sampled_from("? u1 i1 u2 i2 i4 i8 f4 f8".split()),
    width=st.integers(1, 70),
)
def test_any_shape_stride_and_type(rows, cols, row_step, col_step, order, dtype, width):
    values = np.random.default_rng(rows).integers(-3, 4, (3 * rows, 2 * cols)) % 100
    X = values.astype(dtype, order=order)[::row_step, ::col_step][:rows, :cols]
    model = ec.Autoencoder(
        (width,), activation="tanh", scale=None, epochs=1, precision="float64", random_state=0
    ).fit(X)
    (W, V), (b, c) = model.coefs_, model.intercepts_
    assert_allclose(model.reconstruct(X), np.tanh(X @ W + b) @ V + c, rtol=1e-6, atol=1e-9)
    variance = ec.PCA(1).fit(X).explained_variance_
    assert_allclose(
        variance, np.linalg.norm(X - X.mean(0, float), 2) ** 2 / (rows - 1), 1e-6, 1e-20
    )


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_errors_name_the_column(cls, backend):
    X, y = table()
    frame = pd.DataFrame(X, columns=NAMES)
    fitted = small(cls, backend=backend).fit(frame, y)
    apply = fitted.predict if hasattr(fitted, "predict") else fitted.transform

    def spoiled(value, dtype=float):
        return frame.assign(größe=pd.array([*X[1:, 1], value], dtype=dtype))

    refused = [
        (spoiled(np.nan), "NaN.*größe"),
        (spoiled(None, "Float64"), "NaN.*größe"),
        (pl.from_pandas(spoiled(np.nan)), "NaN.*größe"),
        (spoiled(-np.inf), "infinity.*größe"),
    ]
    other_kinds = [
        (frame.assign(größe="tall"), "größe"),
        (frame.assign(größe=pd.Categorical(["a", "b"] * 60)), "größe"),
        (frame.assign(größe=pd.Timestamp("2020-01-01")), "größe"),
        (pl.from_pandas(frame.assign(größe="1.5")), "größe"),
    ]
    for data, message in refused + other_kinds * (cls in LINEAR):
        with pytest.raises(ValueError, match=message):
            refusing_gaps(cls, backend=backend).fit(data, y)
    for data, message in refused + other_kinds:
        with pytest.raises(ValueError, match=message):
            apply(data)
    with pytest.raises(ValueError, match="'last' in the place of 'age'"):
        apply(frame[NAMES[::-1]])
    with pytest.raises(ValueError, match="NaN in column 2"):
        refusing_gaps(cls).fit(np.ma.masked_array(X, np.arange(X.size).reshape(X.shape) == 2), y)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_row_alone_gets_what_it_gets_in_a_batch(cls):
    X, y = table(cols=70)
    model = small(cls).fit(X, y)
    together = outputs(model, X)
    for row in (0, 77, 119):
        alone = outputs(model, X[row : row + 1])
        tolerance = 1e-12 if cls is ec.PCA else 0
        assert_same_outputs(alone, {k: v[row : row + 1] for k, v in together.items()}, tolerance)


@pytest.mark.parametrize("cls", [*NETWORKS, ec.PCA, ec.AnomalyDetector])
def test_an_offset_changes_nothing(cls, backend):
    X, y = table()
    moved = X + np.array([1.7e12, 0, 0, 1e4, 0, 0, 0])
    plain, shifted = (small(cls, backend=backend).fit(data, y) for data in (X, moved))
    method = "transform" if hasattr(plain, "transform") else "score_samples"
    assert_allclose(getattr(shifted, method)(moved), getattr(plain, method)(X), 1e-2, 1e-3)


def finite_outputs(model, X):
    results = outputs(model, X)
    assert all(np.isfinite(values).all() for values in results.values())
    return results


@pytest.mark.parametrize("cls", [*NETWORKS, ec.AnomalyDetector])
def test_the_value_of_a_constant_column_changes_nothing(cls):
    X, y = table()
    X[:, 2] = 0
    constant = 0.1 * np.eye(7)[2]  # its mean and spread round, which those of zero do not
    actual = finite_outputs(small(cls).fit(X + constant, y), X + constant)
    expected = outputs(small(cls).fit(X, y), X)
    if "reconstruct" in expected:
        expected["reconstruct"] += constant
    assert_same_outputs(actual, expected, 1e-5)


def test_linear_models_of_a_constant_column():
    X = table()[0]
    X[:, 2] = 0.1
    actual = finite_outputs(ec.PCA(3).fit(X), X)
    theirs = decomposition.PCA(3, svd_solver="full").fit(X)
    assert_allclose(actual["transform"], theirs.transform(X), atol=1e-9)
    assert_allclose(actual["reconstruct"], theirs.inverse_transform(theirs.transform(X)))
    assert_allclose(actual["score_samples"], theirs.score_samples(X))
    actual = finite_outputs(ec.LinearAutoencoder(3).fit(X), X)
    axes = np.linalg.svd(X, full_matrices=False)[2][:3]
    assert_allclose(actual["reconstruct"], X @ axes.T @ axes)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_equal_rows_get_the_only_sensible_answer(cls):
    X, y = np.full((120, 7), 0.1), table()[1]
    results = finite_outputs(small(cls).fit(X, y), X)
    for values in results.values():
        assert_allclose(values, np.broadcast_to(values[0], values.shape), atol=1e-12)
    if cls is ec.AnomalyDetector:
        assert_array_equal([results["predict"], results["p_values"]], 1)
        assert_allclose(results["score_samples"], 0, atol=1e-3)
    elif cls is ec.DeepClassifier:
        model = small(cls, epochs=40, learning_rate=0.03).fit(X, y)
        assert_allclose(model.predict_proba(X)[0], np.bincount(y) / len(y), atol=0.02)
    elif cls is ec.DeepRegressor:
        model = small(cls, epochs=40, learning_rate=0.03).fit(X, y)
        assert_allclose(model.predict(X), y.mean(), atol=0.02)
    else:
        assert_allclose(results["reconstruct"], X, 1e-6)
        assert_allclose(results["reconstruction_error"], 0, atol=1e-12)


@pytest.mark.parametrize("size", [1e20, 1e-20])
def test_networks_take_extreme_scales(size):
    X = table()[0]
    scaled = np.float32(X * size)
    expected = small(ec.Autoencoder).fit(X).reconstruct(X)
    assert_allclose(small(ec.Autoencoder).fit(scaled).reconstruct(scaled) / size, expected, 1e-3)


def test_both_signs_are_reconstructed(rng):
    X = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 6))
    assert_allclose(ec.Autoencoder(random_state=0).fit(X).reconstruct(X), X, atol=0.3)


@pytest.mark.parametrize("scale", ["auto", None])
def test_cross_entropy_names_the_range(rng, scale):
    with pytest.raises(ValueError, match=r"range \[0, 1\].*from -"):
        ec.Autoencoder(loss="cross_entropy", scale=scale).fit(rng.normal(size=(50, 4)))


@pytest.mark.parametrize("cls", NETWORKS)
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_divergence_is_an_error_and_keeps_the_earlier_model(cls, backend, optimizer, activation):
    X, y = table()
    model = small(cls, optimizer=optimizer, activation=activation, backend=backend).fit(X, y)
    before = outputs(model, X)
    model.set_params(learning_rate=1e6)
    for changes in (
        {},
        {"pretrain_epochs": 0},
        {"early_stopping": True},
        {"epochs": 1, "batch_size": 999},
    ):
        with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
            model.set_params(**changes).fit(X[:, :5], y)
    with pytest.raises(ValueError, match="diverged"):
        model.partial_fit(X, y)
    assert_same_outputs(outputs(model, X), before)


def test_layers_that_cannot_fit_in_memory_are_refused():
    with pytest.raises(MemoryError, match=r"10000000.*GiB"):
        ec.Autoencoder((10**7, 10**7)).fit(table()[0])


@pytest.mark.parametrize(
    "labels",
    [["b", "a", "007"], [-5, 10**12, 3], [1.0, 2.0, 3.0], np.array(["x", "é", ""], object)],
)
def test_labels_keep_their_type(labels):
    X, y = table()
    y = np.asarray(labels)[y]
    model = small(ec.DeepClassifier).fit(X, pd.Series(y))
    classes, codes = np.unique(y, return_inverse=True)
    assert_array_equal(model.classes_, classes)
    expected = classes[small(ec.DeepClassifier).fit(X, codes).predict(X)]
    assert repr(model.predict(X).tolist()) == repr(expected.tolist())


@pytest.mark.parametrize("container", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_sparse_rows_with_a_timestamp_match_dense_ones(cls, backend, container, rng):
    X = rng.normal(size=(150, 40)) * (rng.random((150, 40)) < 0.1)
    X[:, 7] = 1.7e9 + rng.normal(size=150)
    model = small(cls, backend=backend).fit(container(X), np.arange(150) % 2)
    assert_same_outputs(outputs(model, container(X)), outputs(model, X), 1e-5)
    if backend == "cpp" and hasattr(model, "transform"):
        # Rows that lack the timestamp must not cost the others their digits.
        X[1:, 7] = 0
        assert_allclose(model.transform(container(X))[0], model.transform(X[:1])[0], atol=1e-5)


@pytest.mark.parametrize("offset", [1.7e9, -3e4, 2.0**130])
def test_an_offset_costs_no_digits_at_any_width(offset, backend, rng):
    for cols in (*range(1, 70), 1100):
        X = offset + rng.normal(size=(40, cols)) * max(1, offset * 1e-10)
        model = ec.Autoencoder((3,), code_activation="identity", epochs=0, backend=backend)
        model.set_params(scale="feature", init="random").fit(X)
        expected = (X - X.mean(axis=0)) / X.std(axis=0) @ model.coefs_[0] + model.intercepts_[0]
        assert_allclose(model.transform(X), expected, atol=1e-4)


def test_sparse_gaps_and_bad_values(backend, rng):
    X = rng.normal(size=(100, 30)) * (rng.random((100, 30)) < 0.2)
    strict = small(ec.Autoencoder, backend=backend).fit(X), ec.PCA(2, backend=backend).fit(X)
    X[rng.integers(100, size=20), 4] = np.nan
    model = small(ec.Autoencoder, missing="ignore", backend=backend).fit(X)
    assert_same_outputs(outputs(model, scipy.sparse.csr_array(X)), outputs(model, X), 1e-5)
    for model in strict:
        with pytest.raises(ValueError, match="NaN in column 4"):
            model.transform(scipy.sparse.csr_array(X))


def test_unsorted_and_repeated_sparse_entries_are_summed():
    X = table()[0]
    parts = np.array([1.0, 2, 3, 4]), np.int32([5, 0, 2, 2]), np.int32([0, 2, 2, 4])
    rows, model = scipy.sparse.csr_array(parts, shape=(3, 7)), ec.PCA(3).fit(X)
    assert_allclose(model.transform(rows), model.transform(rows.toarray()))
    assert_array_equal(rows.indices, [5, 0, 2, 2])


@pytest.mark.parametrize("cls", [ec.Autoencoder, ec.DenoisingAutoencoder])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_losses_name_a_bad_value(cls, backend, value, word, dtype):
    X = table()[0].astype(dtype)
    model = small(cls, backend=backend).fit(X)
    X[5, 2] = value
    for method in (model.score, model.loss_and_gradients):
        with pytest.raises(ValueError, match=f"{word} in column 2"):
            method(X)
