"""The schema of a table: what it learns, and how columns become numbers."""

from datetime import datetime, time, timedelta

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from eigencoder._data import schema as schema_module
from eigencoder._data.chunks import map_method
from sample_frames import (
    FORMS,
    NAMES,
    essence,
    forms,
    learn,
    libraries,
    mixed,
    never,
    one,
    reloaded,
    rows_of,
    with_gaps,
)

WEEK = 7 * 86400


@forms
@pytest.mark.parametrize("rows", [60, 300])
def test_every_form_encodes_as_by_hand(form, rows):
    frame = mixed(rows)
    schema = learn(X := form(frame))
    assert [field.kind for field in schema.fields] == (
        ["levels"] * 2 + ["number"] * 4 + ["date"] * 3 + ["duration"]
    )
    levels = sorted(NAMES, key=lambda name: (-(frame.text == name).sum(), name))
    assert schema.fields[0].levels.tolist() == schema.fields[1].levels.tolist() == levels
    origins = [field.origin for field in schema.fields]
    assert origins[:6] == [0, 0, 0, 0, 0, frame.serial.min()]
    assert all(origin % WEEK == 0 and abs(origin - 1.7045e9) < 2 * WEEK for origin in origins[6:9])
    seconds = [moment.timestamp() for moment in frame.zoned]
    expected = np.column_stack(
        [
            *([levels.index(v) for v in frame[name]] for name in ("text", "category")),
            *(frame[name] for name in ("amount", "count", "flag", "serial")),
            *(seconds, seconds, np.array(seconds) // 86400 * 86400),
            frame.wait.dt.total_seconds(),
        ]
    )
    encoded = schema.encode(X, np.float32)
    assert encoded.flags.c_contiguous
    assert_array_equal(encoded, (expected - origins).astype(np.float32), strict=True)
    assert_array_equal(learn(frame).encode(X[7:8], np.float32), encoded[7:8])


def test_blocks_of_rows_change_nothing(monkeypatch):
    X = with_gaps(mixed(700))[0]
    whole = (schema := learn(X)).encode(X, np.float32)
    for name, value in {"_BLOCK_CELLS": 1, "_LEAST_BLOCK": 290, "_TILE_CELLS": 1}.items():
        monkeypatch.setattr(schema_module, name, value)
    for form in FORMS.values():
        assert_array_equal(schema.encode(form(X), np.float32), whole)


@libraries
def test_named_columns_are_levels(make):
    big = [2**60 + 1, 2**60 + 2, None] * 100
    X = make(
        {
            "n": [8, 4, 4] * 100,
            "x": [0.5, 1.5, 2.5] * 100,
            "b": [True, False, True] * 100,
            "big": pd.array(big) if make is pd.DataFrame else big,
        }
    )
    assert learn(X) is learn(X, []) is learn(X, [False] * 4) is None
    for features in (["n", "b", "big"], [0, 2, 3], np.array([True, False, True, True])):
        schema = reloaded(learn(X, features))
        levels = [field.levels.tolist() for field in schema.fields]
        assert repr(levels) == repr([[4, 8], [], [True, False], big[:2]])
    later = make({"n": [8.0, np.nan, 5.0], "x": [1, 2, 3], "b": [False] * 3, "big": [None] * 3})
    assert_array_equal(schema.encode(later, np.float32)[:, 0], [1, np.nan, -1])
    for features in (["z"], [4], [-1], [True], "n", [0.5]):
        with pytest.raises(ValueError, match="categorical_features"):
            learn(X, features)


def test_arrays_are_tables_too():
    X = np.array([[3, 0.5], [np.nan, 1.5], [3, np.nan], [7, 2], [7, 1], [7, 0]], np.float32)
    schema = learn(X, [0])
    assert_array_equal(schema.encode(X, np.float32)[:, 0], [1, np.nan, 1, 0, 0, 0])
    assert_array_equal(
        schema.filled(X, np.ones(X.shape))[1:3], np.float32([[3, 1.5], [3, 1]]), strict=True
    )
    assert reloaded(schema).decode(np.zeros((1, 2))).dtype == np.float32
    rows = [["a", 1.5], ["b", 2.5], ["b", 3.5], ["a", 4.5]]
    for X in (rows, np.array(rows), np.array(rows, object)):
        schema = learn(X)
        assert schema.encode(X, np.float32).tolist() == [[0, 1.5], [1, 2.5], [1, 3.5], [0, 4.5]]
        assert schema.decode(schema.encode(X, np.float32), X).tolist() == rows
    assert schema.filled([[None, 7], ["c", None]], np.ones((2, 2))).tolist() == [["b", 7], ["c", 1]]
    assert learn(np.ones((2, 2), object)) is learn(scipy.sparse.eye(2)) is None
    with pytest.raises(ValueError, match="sparse"):
        learn(scipy.sparse.eye(2), [0])
    with pytest.raises(ValueError, match=r"3 features.* 2"):
        schema.encode(np.ones((1, 3)), np.float32)


def test_rare_levels_share_a_code():
    schema = one([*"bbaaccc", "once"])
    assert schema.fields[0].levels.tolist() == ["c", "a", "b"]
    later = pd.DataFrame({"c": ["once", "new", "b", None]})
    assert_array_equal(schema.encode(later, np.float32).ravel(), [-1, -1, 2, np.nan])
    assert one(list("zyx")).fields[0].levels.tolist() == ["x"]
    assert one([f"v{i}" for i in range(40)] * 2 + ["v7"]).fields[0].levels.tolist() == ["v7"]
    assert one([f"v{i}" for i in range(17000)] * 3).fields[0].room == 16384


def test_a_stream_keeps_its_codes():
    first = pd.DataFrame({"c": list("cba"), "x": [np.nan] * 3, "t": pd.array([None] * 3, "string")})
    schema = learn(first, stream=True)
    batch = pd.DataFrame({"c": ["z", "z", *(f"v{i}" for i in range(300))], "x": 2.0, "t": "late"})
    longer = reloaded(schema).extended(batch)
    assert schema.fields[0].levels.tolist() == list("abc")
    assert longer.fields[0].levels[:5].tolist() == [*"abcz", "v0"]
    assert len(longer.fields[0].levels) == longer.fields[0].room == 256
    assert longer.encode(batch[:1], np.float32).tolist() == [[3, 2, 0]]
    assert essence(longer.extended(batch.assign(c="more"))) == essence(longer)


def test_an_origin_keeps_digits_but_not_rounding():
    def origin(values):
        return learn(pd.DataFrame({"t": "a", "x": values})).fields[1].origin

    assert origin([1e9 + 0.5, 1e9 + 1]) == 1e9 + 0.5
    assert origin([-1e9, -1e9 + 1]) == -1e9
    assert origin([1.0, 1 + 2e-16]) == origin(np.float32([1, 1 + 1e-7])) == origin([5, 6]) == 0


NUMBERS = [f"{i}.5" for i in range(50)] * 4


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*NUMBERS, "?"], r"mostly numbers.*'\?'"),
        ([*"123" * 9, "n/a"], "mostly numbers.*'n/a'"),
        (["1.5", "2.5", "oops"], "mostly numbers.*'oops'"),
        (["1,5", "2,5", "3"], "'1,5' has a comma"),
        (NUMBERS, "stored as text, such as '0.5'"),
        ([f"2024-03-{day:02}" for day in range(1, 30)] * 3, "dates as text.*'2024-03-01'.*Parse"),
        ([f"id{i}" for i in range(100)], "100 distinct.*'id0'"),
    ],
)
def test_text_that_is_no_category_is_refused(values, message, dtype):
    with pytest.raises(ValueError, match=f"Column 'c' of X .*{message}"):
        one(pd.Series(values, dtype=dtype))
    assert one(pd.Series(values, dtype=dtype), features=["c"]).fields[0].kind == "levels"


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3", "4+"] * 30,
        ["4", "6", "8"] * 30,
        [f"{i:05}" for i in range(2100, 2200)] * 3 + ["unknown"],
        [str(i) for i in range(94100, 94200)] * 3,
        [f"job{i}" for i in range(470)] + ["clerk"] * 530,
        [f"name{i}" for i in range(32)],
        ["only"],
    ],
)
def test_categories_that_look_odd_pass(values):
    assert set(one(values).fields[0].levels) <= set(values)


@libraries
def test_a_changed_kind_is_refused_but_gaps_have_no_kind(make):
    columns = {
        "text": ["a", "a"],
        "number": [1.5, 2.5],
        "naive": [datetime(2020, 1, 1)] * 2,
        "zoned": [pd.Timestamp("2020-01-01", tz="UTC").to_pydatetime()] * 2,
        "duration": [timedelta(1)] * 2,
    }
    schema = learn(make(columns))
    for place, name in enumerate(columns):
        for other in columns.keys() - {name}:
            with pytest.raises(ValueError, match=f"Column '{name}' of Z holds .*such as.*training"):
                schema.encode(make(columns | {name: columns[other]}), np.float32, "Z")
        for gaps in ([None] * 2, [np.nan] * 2, np.full(2, "NaT", "M8[us]")):
            X = make(columns | {name: gaps})
            assert np.isnan(schema.encode(X, np.float32)[:, place]).all()
            filled = schema.filled(X, schema.encode(make(columns), np.float64))
            assert rows_of(filled) == rows_of(make(columns))


@libraries
def test_an_empty_column_is_ignored(make):
    schema = reloaded(learn(make({"t": ["a", "a"], "e": [None, None]})))
    X = make({"t": ["a", None], "e": ["anything", None]})
    assert np.isnan(schema.encode(X, np.float32)[:, 1]).all()
    assert rows_of(schema.filled(X, np.zeros((2, 2)))) == [["a", "anything"], ["a", None]]
    assert rows_of(schema.decode(np.zeros((1, 2)))) == [["a", None]]


@libraries
@pytest.mark.parametrize("rows", [2, 300])
def test_unusable_values_name_their_column(make, rows):
    for value in ([1, 2], {"a": 1}, b"ab", time(9)):
        with pytest.raises(ValueError, match="Column 'c' of X holds values of type"):
            learn(make({"t": ["a"] * rows, "c": [value] * rows}))
    with pytest.raises(ValueError, match="Column 'c' of X contains infinity"):
        learn(make({"t": ["a"] * rows, "c": [-np.inf] * rows}))
    schema = learn(huge := make({"t": ["a"] * rows, "c": [1e300] * rows}))
    assert schema.encode(huge, np.float64)[0, 1] == 1e300
    with pytest.raises(ValueError, match=r"1e\+300, which overflows float32, in column 'c'"):
        schema.encode(huge, np.float32)
    with pytest.raises(ValueError, match="infinity in column 'c'"):
        schema.encode(make({"t": ["a"], "c": [np.inf]}), np.float64)


def test_dask_frames_give_the_same_schema_and_stay_lazy():
    frame = with_gaps(mixed())[0].drop(columns="day")
    frame.loc[:40, ["text", "naive"]] = None
    lazy = dd.from_pandas(frame, 10)
    lazy, frame = (X.query("index < 100 or index > 170") for X in (lazy, frame))
    schema = learn(lazy)
    assert essence(schema) == essence(learn(frame))

    def impute(X):
        return schema.filled(X, np.zeros(X.shape))

    with dask.config.set(scheduler=never):
        encoded = schema.encode(lazy, np.float32)
        filled = map_method(impute, lazy, schema)
        sums = map_method(lambda X: np.nansum(schema.encode(X, np.float64), 1), lazy, schema)
    assert_array_equal(encoded.compute(), schema.encode(frame, np.float32), strict=True)
    assert_allclose(sums.compute(), np.nansum(schema.encode(frame, np.float64), 1))
    assert filled.divisions == lazy.divisions
    pd.testing.assert_frame_equal(filled.compute(), impute(lazy.compute()))


def test_dask_arrays_take_categorical_features():
    X = np.random.default_rng(0).integers(0, 5, (90, 3)).astype(float)
    X[::7, 1] = np.nan
    schema = learn(lazy := da.from_array(X, (20, 2)), [1])
    assert essence(schema) == essence(learn(X, [1]))
    assert_array_equal(schema.encode(lazy, np.float32).compute(), schema.encode(X, np.float32))
    assert learn(lazy) is None
