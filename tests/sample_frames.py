"""Frames with every kind of column, in every library, and ways to compare and export them."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from eigencoder._data.schema import Schema
from eigencoder._files.fields import SCHEMA
from eigencoder._files.values import Reading, Writing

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


def onnx_session(model):
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString())


def run_onnx(session, columns):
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
        elif name in ("text", "category", "town"):
            yield column.astype(object).fillna("")
        else:
            yield column.to_numpy(float, na_value=np.nan)


def never(*args, **kwargs):
    raise AssertionError("computed")
