"""The schema of a table: what it learns, and how columns become numbers and come back."""

import json
import pickle
import subprocess
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from eigencoder._backends.spec import Affine
from eigencoder._data import schema as schema_module
from eigencoder._data.chunks import map_method
from eigencoder._data.schema import Schema
from eigencoder._files.fields import SCHEMA
from eigencoder._files.onnx import write_onnx
from eigencoder._files.values import Reading, Writing
from eigencoder._graph.graph import Builder, Export, Network, Output
from eigencoder._graph.ops import Input
from eigencoder._models.export import RESULT, in_user_units

WEEK = 7 * 86400
NAMES = ["007", "NaN", "=1+1", "größe"]


def mixed(rows=300):
    rng = np.random.default_rng(0)
    text = np.array(NAMES, object)[rng.choice(4, rows, p=[0.1, 0.2, 0.3, 0.4])]
    moments = np.datetime64("2024-01-01") + rng.integers(0, 10**6, rows).astype("m8[s]")
    return pd.DataFrame(
        {
            "text": text.tolist(),
            "category": pd.Categorical(text[::-1], ["unused", *NAMES], ordered=True),
            "amount": rng.normal(size=rows),
            "count": rng.integers(0, 200, rows).astype("u1"),
            "flag": rng.random(rows) < 0.3,
            "serial": 10**12 + rng.integers(0, 1000, rows),
            "naive": moments.astype("M8[ns]"),
            "zoned": pd.DatetimeIndex(moments.astype("M8[us]"), tz="UTC").tz_convert("Asia/Tokyo"),
            "day": moments.astype("M8[D]").astype(object),
            "wait": rng.integers(0, 5000, rows).astype("m8[s]").astype("m8[ms]"),
        }
    )


def as_arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def as_objects(frame):
    return frame.astype(dict.fromkeys(frame.columns.drop("zoned"), object))


FORMS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "objects": as_objects,
    "arrow-backed": lambda frame: as_arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda frame: pl.from_arrow(as_arrow(frame)),
    "enum": lambda frame: pl.from_arrow(as_arrow(frame)).cast({"text": pl.Enum(NAMES)}),
    "arrow": as_arrow,
    "views": lambda frame: pa.table(pl.from_arrow(as_arrow(frame))),
    "batch": lambda frame: as_arrow(frame).to_batches()[0],
}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
libraries = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])


def learn(X, features="from_dtype", stream=False):
    return Schema.of(X, features, stream)


def one(values, **options):
    return learn(pd.DataFrame({"c": values}), **options)


def rows_of(frame):
    if isinstance(frame, pd.DataFrame):
        return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return [list(row.values()) for row in pa.table(frame).to_pylist()]


def types_of(frame):
    return frame.dtypes.tolist() if isinstance(frame, pd.DataFrame) else frame.schema


def essence(schema):
    return [(f.kind, f.origin, f.levels.tolist(), f.room, f.empty) for f in schema.fields]


def written(schema):
    file = Writing(None)
    return json.loads(json.dumps(SCHEMA.write(schema, "s", file), allow_nan=False)), file.tensors


def reloaded(schema):
    node, tensors = written(schema)
    return SCHEMA.read(node, Reading(None, tensors, {"columns": len(schema.fields)}))


def with_gaps(frame):
    gaps = np.random.default_rng(1).random(frame.shape) < 0.2
    nullable = frame.astype({"count": "UInt8", "flag": "boolean", "serial": "Int64"})
    return nullable.mask(gaps), gaps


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


def test_blocks_of_rows_change_nothing(monkeypatch):
    X = with_gaps(mixed(700))[0]
    whole = (schema := learn(X)).encode(X, np.float32)
    for name, value in {"_BLOCK_CELLS": 1, "_LEAST_BLOCK": 290, "_TILE_CELLS": 1}.items():
        monkeypatch.setattr(schema_module, name, value)
    for form in FORMS.values():
        assert_array_equal(schema.encode(form(X), np.float32), whole)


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


def test_dates_at_midnight_stay_so():
    schema = one(pd.to_datetime(["2024-01-04", "2024-01-05"]))
    assert schema.decode(np.array([[100_000.0]])).c[0] == pd.Timestamp(date(2024, 1, 5))


@pytest.mark.parametrize(
    ("place", "key", "value"),
    [
        (0, "room", 1),
        (0, "kind", "date"),
        (0, "holds", "dates"),
        (0, "levels", {"type": "labels", "dtype": "|O", "items": ["a", "a"]}),
        (0, "levels", {"type": "labels", "dtype": "|O", "items": []}),
        (2, "origin", {"type": "float", "value": "nan"}),
        (2, "room", 5),
        (2, "type", {"element": "M8[s]", "name": "", "options": {"type": "tuple", "items": []}}),
    ],
)
def test_a_damaged_schema_is_refused(place, key, value):
    node, tensors = written(learn(mixed()))
    with pytest.raises(ValueError, match="10 columns, not 9"):
        SCHEMA.read(node, Reading(None, tensors, {"columns": 9}))
    node["fields"][place][key] = value
    with pytest.raises(ValueError, match=r"impossible|convert"):
        SCHEMA.read(node, Reading(None, tensors, {"columns": 10}))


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


def exported(schema, dtype):
    """A graph that returns the encoded table, whole and as columns."""
    build = Builder()
    build.add("rows", Input())
    network = in_user_units(Network(build.graph(), []), Affine(np.zeros(len(schema.fields))))
    outputs = Output("transform", RESULT), Output("reconstruct", RESULT, fields=True)
    model = write_onnx(Export(network, outputs, None, schema), "m", dtype, len(schema.fields))
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString())


def run(session, columns):
    types = {"tensor(string)": object, "tensor(float)": "f4", "tensor(double)": "f8"}
    feed = {
        own.name: np.array(column, types[own.type]).reshape(-1, 1)
        for own, column in zip(session.get_inputs(), columns, strict=True)
    }
    names = [output.name for output in session.get_outputs()]
    return feed, dict(zip(names, session.run(None, feed), strict=True))


def as_plain_columns(frame):
    for name, column in frame.items():
        if name in ("naive", "zoned", "day"):
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        if column.dtype.kind == "m":
            yield column.dt.total_seconds()
        elif name in ("text", "category"):
            yield column.astype(object).fillna("")
        else:
            yield column.to_numpy(float, na_value=np.nan)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnx_encodes_and_decodes_alike(dtype):
    frame = mixed().assign(cylinders=[0, 4, 8] * 100, nothing=np.nan)
    schema = learn(frame, ["cylinders"])
    session = exported(schema, dtype)
    feed, results = run(session, as_plain_columns(frame))
    assert list(feed) == list(frame)
    assert [feed[name].dtype for name in ("count", "serial", "cylinders")] == [dtype, "f8", "f8"]
    for name, column in feed.items():
        assert_array_equal(results[f"reconstruct.{name}"], column, strict=True)
    later = with_gaps(frame)[0]
    later.loc[:2, ["text", "cylinders", "nothing"]] = [
        ["new", 5, 1],
        ["007", -0.0, 1],
        [None, 4, 1],
    ]
    encoded = run(session, as_plain_columns(later))[1]["transform"]
    assert_array_equal(encoded, schema.encode(later, dtype), strict=True)


def test_onnx_names_do_not_collide():
    names = ["transform", "transform_", "a", "reconstruct.a", "a", "", "c0", "cast_1", "X", 5]
    frame = pd.DataFrame([["", *range(9)]] * 2, columns=names)
    feed, results = run(exported(learn(frame), np.float32), frame.to_numpy().T)
    renamed = ["transform__", "transform_", "a", "reconstruct.a_", "a__", "_"]
    assert list(feed) == [*renamed, "c0", "cast_1", "X", "5"]
    assert results["transform"].tolist() == [[0, *range(9)]] * 2
    for name, column in feed.items():
        assert_array_equal(results[f"reconstruct.{name}"], column)


def never(*args, **kwargs):
    raise AssertionError("computed")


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
