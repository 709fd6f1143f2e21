"""How a table's numbers become columns of the user's own types again."""

import pickle
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from sample_frames import (
    essence,
    forms,
    learn,
    libraries,
    mixed,
    one,
    reloaded,
    rows_of,
    types_of,
    with_gaps,
)


@forms
def test_decoding_restores_values_and_types(form):
    schema = learn(X := form(mixed()))
    values = schema.encode(X, np.float64)
    values[:, 3:] += 0.0001
    for other in (schema, reloaded(schema), pickle.loads(pickle.dumps(schema))):
        assert essence(other) == essence(schema)
        for result in (other.decode(values, X), other.decode(values)):
            assert rows_of(result) == rows_of(X)
            assert types_of(result) == types_of(X)
    across = learn(mixed()).decode(values, X)
    assert (type(across), types_of(across), rows_of(across)) == (type(X), types_of(X), rows_of(X))


@forms
def test_only_gaps_are_filled(form):
    frame = mixed()
    holed, gaps = with_gaps(frame)
    schema, before = learn(X := form(holed)), rows_of(form(holed))
    assert_array_equal(np.isnan(schema.encode(X, np.float32)), gaps)
    filled = schema.filled(X, np.where(gaps, schema.encode(frame, np.float64), 1))
    assert (type(filled), types_of(filled)) == (type(X), types_of(X))
    assert rows_of(filled) == rows_of(form(frame))
    assert rows_of(X) == before


@libraries
def test_observed_cells_keep_every_bit(make):
    schema = learn(
        make(
            {
                "t": ["a", "a"],
                "n": [1, 2],
                "x": [1.0, 2.0],
                "d": np.zeros(2, "M8[s]").astype("M8[ns]"),
            }
        )
    )
    big = pd.array([2**60 + 1, None]) if make is pd.DataFrame else [2**60 + 1, None]
    moments = np.array([1_700_000_000_123_456_789, "NaT"], "M8[ns]")
    X = make({"t": ["new", None], "n": big, "x": [np.nan, None], "d": moments})
    filled = pa.table(schema.filled(X, np.array([[0, 5, 1.5, 9], [0, 6.7, 2.5, 86400]])))
    assert filled.drop(["d"]).to_pydict() == {
        "t": ["new", "a"],
        "n": [2**60 + 1, 7],
        "x": [1.5, 2.5],
    }
    assert filled["d"].cast("i8").to_pylist() == [1_700_000_000_123_456_789, 86400 * 10**9]


def test_index_and_labels_may_repeat_and_be_anything():
    X = pd.DataFrame([["a", 1.0, None], [None, 2.0, 3.0], ["a", None, 4.0]], [5, 5, 1], [7, 7, 2.5])
    filled = reloaded(learn(X)).filled(X, np.zeros((3, 3)))
    expected = pd.DataFrame([["a", 1.0, 0.0], ["a", 2.0, 3.0], ["a", 0.0, 4.0]], X.index, X.columns)
    pd.testing.assert_frame_equal(filled, expected)
    pd.testing.assert_frame_equal(learn(X).decode(learn(X).encode(filled, "f8"), X), expected)
    filled.iloc[0, 1] = 9
    assert X.iloc[0, 1] == 1


def test_whole_numbers_stay_in_their_range():
    X = pd.DataFrame({"t": ["a"], "u": np.ones(1, "u1"), "i": [1], "b": [True]})
    result = learn(X).decode(np.array([[0, -3, 1e30, 0.4], [0, 300, -1e30, 7]]))
    assert rows_of(result) == [["a", 0, 2**63 - 1024, False], ["a", 255, -(2**63), True]]
    X = pa.table({"t": ["a"], "d": [Decimal("1.25")]})
    assert rows_of(learn(X).decode(np.array([[0, 2.504], [0, 50]]))) == [
        ["a", Decimal("2.50")],
        ["a", Decimal("9.99")],
    ]


def test_a_fill_adds_its_category():
    schema, values = one(["a", "b"] * 2), np.ones((2, 1))
    for X in (
        pd.DataFrame({"c": pd.Categorical(["a", None])}),
        pl.DataFrame({"c": ["a", None]}, {"c": pl.Enum(["a"])}),
        pa.table({"c": pa.array(["a", None]).dictionary_encode()}),
    ):
        filled = schema.filled(X, values)
        assert rows_of(filled) == [["a"], ["b"]]
        assert pa.types.is_dictionary(pa.table(filled).schema[0].type)


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical([3, 4, 4, 3, 3]),
        pd.Categorical([True, False, False, True, True]),
        pd.cut([1, 9, 9, 1, 1], 2),
        pd.Series(["x", 4, 4, "x", "x"], dtype=object),
        pd.Categorical(pd.to_datetime(["2020-01-01", "2021-01-01"]).take([0, 1, 1, 0, 0])),
    ],
)
def test_levels_keep_their_type(values):
    X = pd.DataFrame({"c": values})
    schema = reloaded(learn(X))
    assert schema.encode(X, np.float32).ravel().tolist() == [0, 1, 1, 0, 0]
    pd.testing.assert_frame_equal(schema.decode(schema.encode(X, np.float32), X), X)


def test_dates_at_midnight_stay_so():
    schema = one(pd.to_datetime(["2024-01-04", "2024-01-05"]))
    assert schema.decode(np.array([[100_000.0]])).c[0] == pd.Timestamp(date(2024, 1, 5))


def test_polars_needs_neither_pandas_nor_arrow():
    program = """
import sys
sys.modules["pandas"] = sys.modules["pyarrow"] = None
import datetime, numpy as np, polars as pl
from eigencoder._data.inputs import as_matrix
from eigencoder._data.schema import Schema
X = pl.DataFrame({"t": ["a", None] * 200, "d": [datetime.date(2020, 1, 1), None] * 200, "n": 1})
schema = Schema.of(X, "from_dtype")
values = np.nan_to_num(schema.encode(X, np.float32))
print(schema.filled(X, values).schema == schema.decode(values).schema == X.schema)
print(as_matrix(X.select("n", b=True)).sum())
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout.split() == ["True", "800.0"], run.stderr
