"""Missing labels in every container, and many classes."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.base import clone

import eigencoder as ec
from support import small, table

TEXT, INTEGERS, FLAGS = ["nan", "b", "<NA>"], [2**60 + 1, 2**60, -3], [True, False, True]


def with_gaps(gap):
    return lambda labels: [gap if label is None else label for label in labels]


def masked(labels):
    hidden = next(label for label in labels if label is not None)
    return np.ma.masked_array(with_gaps(hidden)(labels), [label is None for label in labels])


FOR_ANY_TYPE = {
    "None": list,
    "NaN": with_gaps(np.nan),
    "NA": with_gaps(pd.NA),
    "masked": masked,
    "dask": lambda labels: da.from_array(masked(labels), 50),
    "nullable": lambda labels: pd.Series(pd.array(labels)),
    "pandas array": pd.array,
    "categorical": lambda labels: pd.Series(pd.array(labels), dtype="category"),
    "pandas arrow": lambda labels: pa.array(labels).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow dictionary": lambda labels: pa.chunked_array([labels]).dictionary_encode(),
}
FOR_TEXT = {
    "pandas text": pd.Series,
    "polars categorical": lambda labels: pl.Series(labels, dtype=pl.Categorical),
    "numpy text": lambda labels: np.array(labels, np.dtypes.StringDType(na_object=None)),
}
CASES = [
    pytest.param(container, names, id=f"{name}-{type(names[0]).__name__}")
    for names in (TEXT, INTEGERS, FLAGS)
    for name, container in (FOR_ANY_TYPE | FOR_TEXT if names is TEXT else FOR_ANY_TYPE).items()
]


def partly_labelled(names):
    X, y = table()
    known = np.arange(len(y)) % 4 != 2
    return X, y, known, [names[i] if k else None for i, k in zip(y, known, strict=True)]


@pytest.mark.parametrize(("container", "names"), CASES)
def test_missing_labels_are_refused_with_advice_that_works(container, names):
    X, y, known, labels = partly_labelled(names)
    labels, complete = container(labels), np.array(names)[y]
    classes, codes = np.unique(complete, return_inverse=True)
    for marker in (None, -1):
        model = small(ec.DeepClassifier, unlabeled_label=marker).fit(X, complete)
        for method in (model.fit, model.partial_fit, model.score):
            with pytest.raises(ValueError, match=r"row 2\. .*set unlabeled_label=numpy\.nan"):
                method(X, labels)

    codes = np.where(known, codes, -1)
    for marker in (np.nan, pd.NA):
        model, reference = (small(ec.DeepClassifier, unlabeled_label=m) for m in (marker, -1))
        pairs = [
            (clone(model).fit(X, labels), clone(reference).fit(X, codes)),
            (
                model.partial_fit(X, labels, classes=labels).partial_fit(X, labels),
                reference.partial_fit(X, codes, np.arange(len(classes))).partial_fit(X, codes),
            ),
        ]
        for actual, expected in pairs:
            assert repr(actual.classes_.tolist()) == repr(classes.tolist())
            assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))
            assert actual.score(X, labels) == expected.score(X, codes)


@pytest.mark.parametrize("marker", [np.nan, pd.NA, pd.NaT], ids=str)
def test_a_model_with_a_missing_marker_saves_and_loads(marker, backend, tmp_path):
    X, _, _, labels = partly_labelled(TEXT)
    labels = pd.Series(labels, dtype="string")
    model = small(ec.DeepClassifier, unlabeled_label=marker, backend=backend).fit(X, labels)
    model.save(tmp_path / "model")
    loaded = ec.load(tmp_path / "model").set_params(backend=backend)
    assert loaded.score(X, labels) == model.score(X, labels)
    assert_array_equal(loaded.fit(X, labels).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("container", FOR_ANY_TYPE.values(), ids=FOR_ANY_TYPE)
def test_missing_targets_of_a_regressor(container):
    X, y, known, targets = partly_labelled([10, 20, 40])
    with pytest.raises(ValueError, match=r"unlabeled_label=numpy\.nan"):
        small(ec.DeepRegressor).fit(X, container(targets))
    model = small(ec.DeepRegressor, unlabeled_label=np.nan)
    expected = model.fit(X, np.where(known, 10 * 2**y, np.nan)).predict(X)
    assert_array_equal(model.fit(X, container(targets)).predict(X), expected)


@pytest.mark.parametrize(
    "frame",
    [
        lambda c: pd.DataFrame(c, dtype="Int64"),
        pl.DataFrame,
        pa.table,
        lambda c: pa.table({name: pa.array(v).dictionary_encode() for name, v in c.items()}),
    ],
)
def test_a_row_of_several_targets_is_labelled_or_not_as_a_whole(frame):
    X, _, _, targets = partly_labelled([10, 20, 40])
    model = small(ec.DeepRegressor, unlabeled_label=pd.NA)
    expected = model.fit(X, np.array([targets, targets], float).T).predict(X)
    assert_array_equal(model.fit(X, frame({"a": targets, "b": targets})).predict(X), expected)
    with pytest.raises(ValueError, match=r"row 5\. .*all of its targets"):
        model.fit(X, frame({"a": targets, "b": [*targets[:5], None, *targets[6:]]}))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_predict_holds_the_probabilities_of_a_block_of_rows_only(form, backend, rng):
    X = rng.normal(size=(8009, 7))
    model = small(
        ec.DeepClassifier, epochs=0, pretrain_epochs=0, activation="tanh", backend=backend
    )
    model.fit(X[:4000], np.arange(4000) // 2 * 3)
    tracemalloc.start()
    try:
        labels = model.predict(form(X))
        assert model.score(form(X), labels) == 1
        assert tracemalloc.get_traced_memory()[1] < len(X) * 2000 * 8 / 2
    finally:
        tracemalloc.stop()
    probabilities = model.predict_proba(X[::10])
    chosen = probabilities[np.arange(len(probabilities)), labels[::10] // 3]
    np.testing.assert_allclose(chosen, probabilities.max(axis=1), 1e-6)


@pytest.mark.parametrize("names", [TEXT, INTEGERS])
def test_blocks_of_device_rows_are_joined_on_the_device(names, cupy, monkeypatch):
    X, y = table()
    model = small(ec.DeepClassifier).fit(X, np.array(names)[y])
    expected = model.predict(cupy.asarray(X))
    monkeypatch.setattr("eigencoder.supervised._BLOCK_PROBABILITIES", 100)
    actual = model.predict(cupy.asarray(X))
    assert isinstance(actual, np.ndarray if names is TEXT else cupy.ndarray)
    assert_array_equal(cupy.asnumpy(actual), cupy.asnumpy(expected))
