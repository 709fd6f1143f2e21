"""Frames of numbers, and the names of their columns."""

from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eigencoder as ec
from eigencoder._data.chunks import map_method
from eigencoder._data.frames import as_frame
from eigencoder._data.inputs import as_matrix
from eigencoder._data.restoring import fill_gaps
from support import (
    ESTIMATORS,
    LINEAR,
    assert_same_outputs,
    outputs,
    refusing_gaps,
    small,
    table,
)

NAMES = list("abcdefg")
arrow_kinds = pytest.mark.parametrize("kind", [pa.Table, pa.RecordBatch])


def types_of(frame):
    return frame.schema if hasattr(frame, "schema") else frame.dtypes.tolist()


def arrow(kind, X, **replaced):
    return kind.from_pydict(dict(zip(NAMES, X.T, strict=True)) | replaced)


@arrow_kinds
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_arrow_gives_the_clean_result(cls, kind, backend):
    X, y = table()
    X[:, 1], X[:, 4] = X[:, 1] > 60, X[:, 4] * 2**54
    data = arrow(
        kind,
        X,
        a=X[:, 0].astype("u1"),
        b=X[:, 1].astype(bool),
        c=[Decimal(value) for value in X[:, 2]],
        d=pa.array(X[:, 3]).dictionary_encode(),
        e=X[:, 4].astype("i8"),
        f=X[:, 5].astype("f2"),
    )
    model = small(cls, backend=backend).fit(data, y)
    assert model.feature_names_in_.tolist() == NAMES
    expected = outputs(small(cls, backend=backend).fit(X, y), X[5:])
    assert_same_outputs(outputs(model, data[5:]), expected, 1e-5)


@arrow_kinds
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_arrow_errors_name_the_column(cls, kind):
    X, y = table()
    fitted = small(cls).fit(pd.DataFrame(X, columns=NAMES), y)
    refused = [
        ([None, *X[1:, 2]], "NaN in column 'c'"),
        (pa.array([None, *range(119)]).dictionary_encode(), "NaN in column 'c'"),
        (pa.nulls(120), "NaN in column 'c'"),
        ([[1.0]] * 120, "Column 'c'"),
    ]
    other_kinds = [
        (["1.5"] * 120, "Column 'c' of X has type string"),
        (pa.array(["low"] * 120).dictionary_encode(), "Column 'c'"),
        (np.arange(120).astype("M8[s]"), "Column 'c'"),
    ]
    for column, message in refused + other_kinds * (cls in LINEAR):
        with pytest.raises(ValueError, match=message):
            refusing_gaps(cls).fit(arrow(kind, X, c=column), y)
    for column, message in refused + other_kinds:
        with pytest.raises(ValueError, match=message):
            outputs(fitted, arrow(kind, X, c=column))
    with pytest.raises(ValueError, match="'g' in the place of 'a'"):
        outputs(fitted, arrow(kind, X).select(NAMES[::-1]))
    with pytest.raises(ValueError, match="unseen at fit time:\n- z"):
        outputs(fitted, arrow(kind, X).rename_columns(list("abcdefz")))


@arrow_kinds
def test_nulls_are_gaps_and_explain_keeps_the_kind_of_table(kind):
    X = table()[0].astype(np.float32)
    X[::7, 2] = np.nan
    data = arrow(kind, X, c=pa.array(X[:, 2], from_pandas=True))
    if kind is pa.Table:
        data = pa.concat_tables([data[:50], data[50:]])
    parts = small(ec.AnomalyDetector, missing="ignore").fit(data).explain(data)
    assert type(parts) is kind
    assert parts.schema == data.schema
    assert_array_equal(parts, small(ec.AnomalyDetector, missing="ignore").fit(X).explain(X))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize(
    "cls", [ec.PCA, ec.LinearAutoencoder, ec.Autoencoder, ec.DenoisingAutoencoder]
)
def test_codes_in_another_order_are_refused(cls, frame, backend):
    X = table()[0]
    model = small(cls, backend=backend).fit(X)
    codes, (first, second, third) = model.transform(X), model.get_feature_names_out()

    def decode(*names):
        return model.inverse_transform(frame(dict(zip(names, codes.T, strict=True))))

    counted_from_one = second, third, third.replace("2", "3")
    for names in (
        (first, second, third),
        ("z", "y", "x"),
        (first, "mine", third),
        counted_from_one,
    ):
        np.testing.assert_allclose(decode(*names), model.inverse_transform(codes), 1e-6)
    for names in ((first, third, second), (third, second, first), (third, "mine", second)):
        with pytest.raises(ValueError, match=f"order.*'{third}' before '{second}'"):
            decode(*names)


@pytest.mark.parametrize("rows", [3, 1500])
def test_only_a_frame_of_float32_columns_gives_float32(rows):
    X = table(1500)[0].astype(np.float32)
    model, frame = ec.PCA(2).fit(X), pd.DataFrame(X[:rows])
    in_pieces = pd.concat([frame[column] for column in frame], axis=1)
    assert model.transform(frame).dtype == model.transform(in_pieces).dtype == np.float32
    assert model.transform(frame.astype({0: "u1"})).dtype == np.float64


@pytest.mark.parametrize("rows", [3, 1500])
def test_frames_of_one_type_are_not_copied(rows):
    X = np.asfortranarray(np.random.default_rng(0).random((rows, 4), np.float32))
    for frame in (pd.DataFrame(X), pl.DataFrame(X)):
        assert np.shares_memory(as_matrix(frame), as_matrix(frame))
        assert_array_equal(as_matrix(frame), X, strict=True)


@pytest.mark.parametrize("repeats", [1, 600])
def test_any_column_of_numbers_is_read(repeats):
    def frame(make, *columns):
        return make({f"c{i}": column for i, column in enumerate(columns)})

    values, flags = [1, None, 0] * repeats, [True, None, False] * repeats
    decimals = [Decimal(1), None, Decimal(0)] * repeats
    pandas = frame(
        pd.DataFrame,
        *(pd.array(values, dtype) for dtype in ("Int8", "Float32", "int64[pyarrow]", object)),
        *(pd.array(flags, dtype) for dtype in ("boolean", "bool[pyarrow]", object)),
        *(decimals, pd.Categorical(values), pd.arrays.SparseArray(np.array(values, float))),
    )
    for X in (
        pandas,
        pandas.set_axis([0] * 10, axis=1),
        pandas[["c0", "c1", "c4"]],
        frame(pl.DataFrame, pl.Series(values, dtype=pl.Int8)),
        frame(pl.DataFrame, pl.Series(values, dtype=pl.Int8), flags),
        frame(pl.DataFrame, pl.Series(values, dtype=pl.Int128), flags, decimals),
        frame(pa.table, values, flags).rename_columns(["same"] * 2),
        frame(pa.table, decimals, pa.array(values).dictionary_encode()),
    ):
        expected = np.array([values] * X.shape[1], float).T
        assert_array_equal(as_matrix(X), expected, strict=True)
        if not isinstance(X, pd.DataFrame) or X.shape[1] < 10:
            filled = fill_gaps(X, np.full(X.shape, 0.9))
            assert_allclose(as_matrix(filled)[1], 1, 0.11)
            assert types_of(filled) == types_of(X)


def test_dates_beside_numbers_are_refused():
    days = np.arange(3).astype("M8[D]")
    for make in (pd.DataFrame, pl.DataFrame, pa.table):
        with pytest.raises(ValueError, match="Column 'day'"):
            as_matrix(make({"x": [1.0, 2.0, 3.0], "day": days}))


def test_results_are_wrapped_as_set_output_would():
    like, values = pd.DataFrame({"a": [1, 2]}, index=[7, 7]), np.arange(4.0).reshape(2, 2)
    expected = pd.DataFrame(values, [7, 7], ["p", "q"])
    pd.testing.assert_frame_equal(as_frame(values, like, "pandas", ["p", "q"]), expected)
    assert as_frame(values, values, "pandas", ["p", "q"]).index.tolist() == [0, 1]
    assert as_frame(values, like, "polars", ["p", "q"])["q"].to_list() == [1, 3]


def test_a_dask_frame_of_numbers_stays_lazy():
    X = table()[0]
    frame = pd.DataFrame(X, columns=NAMES).astype({"a": "Int64"})
    lazy = dd.from_pandas(frame, 4)
    model = ec.PCA(2).fit(lazy)
    assert model.feature_names_in_.tolist() == NAMES
    assert_allclose(model.components_, ec.PCA(2).fit(X).components_, atol=1e-9)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        matrix, codes = as_matrix(lazy), map_method(model.transform, lazy)
        with pytest.raises(ValueError, match="Column 'b'"):
            as_matrix(lazy.astype({"b": "string"}))
    assert_array_equal(matrix.compute(), X, strict=True)
    assert_allclose(codes.compute(), model.transform(frame), atol=1e-9)
