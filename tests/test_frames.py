"""Arrow tables, and the names of a frame's columns."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import eigencoder as ec
from support import ESTIMATORS, assert_same_outputs, outputs, small, table

NAMES = list("abcdefg")
arrow_kinds = pytest.mark.parametrize("kind", [pa.Table, pa.RecordBatch])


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
    for column, message in [
        ([None, *X[1:, 2]], "NaN in column 'c'"),
        (pa.array([None, *range(119)]).dictionary_encode(), "NaN in column 'c'"),
        (pa.nulls(120), "NaN in column 'c'"),
        (["1.5"] * 120, "Column 'c' of X has type string"),
        (pa.array(["low"] * 120).dictionary_encode(), "Column 'c'"),
        (np.arange(120).astype("M8[s]"), "Column 'c'"),
        ([[1.0]] * 120, "Column 'c'"),
    ]:
        with pytest.raises(ValueError, match=message):
            small(cls).fit(arrow(kind, X, c=column), y)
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
