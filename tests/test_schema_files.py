"""The schema of a table in model files and in ONNX."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from eigencoder._backends.spec import Affine
from eigencoder._files.fields import SCHEMA
from eigencoder._files.onnx import write_onnx
from eigencoder._files.values import Reading
from eigencoder._graph.graph import Builder, Export, Network, Output
from eigencoder._graph.ops import Input
from eigencoder._models.export import RESULT, in_user_units
from sample_frames import (
    as_plain_columns,
    learn,
    mixed,
    onnx_session,
    run_onnx,
    with_gaps,
    written,
)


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


def exported(schema, dtype):
    """A graph that returns the encoded table, whole and as columns."""
    build = Builder()
    build.add("rows", Input())
    network = in_user_units(Network(build.graph(), []), Affine(np.zeros(len(schema.fields))))
    outputs = Output("transform", RESULT), Output("reconstruct", RESULT, fields=True)
    export = Export(network, outputs, None, schema)
    return onnx_session(write_onnx(export, "m", dtype, len(schema.fields)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnx_encodes_and_decodes_alike(dtype):
    frame = mixed().assign(cylinders=[0, 4, 8] * 100, nothing=np.nan)
    schema = learn(frame, ["cylinders"])
    session = exported(schema, dtype)
    feed, results = run_onnx(session, as_plain_columns(frame))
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
    encoded = run_onnx(session, as_plain_columns(later))[1]["transform"]
    assert_array_equal(encoded, schema.encode(later, dtype), strict=True)


def test_onnx_names_do_not_collide():
    names = ["transform", "transform_", "a", "reconstruct.a", "a", "", "c0", "cast_1", "X", 5]
    frame = pd.DataFrame([["", *range(9)]] * 2, columns=names)
    feed, results = run_onnx(exported(learn(frame), np.float32), frame.to_numpy().T)
    renamed = ["transform__", "transform_", "a", "reconstruct.a_", "a__", "_"]
    assert list(feed) == [*renamed, "c0", "cast_1", "X", "5"]
    assert results["transform"].tolist() == [[0, *range(9)]] * 2
    for name, column in feed.items():
        assert_array_equal(results[f"reconstruct.{name}"], column)
