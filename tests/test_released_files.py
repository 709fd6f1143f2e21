"""Files that released versions wrote, against the answers that those versions gave.

Never regenerate these files or their records: they stand for those that users hold. Beside each
file lies a record, which release 0.2.0 made for versions 1 and 2, with these keys:

rows, columns, dtype   the input, which is a DataFrame if it has columns
parameters             as ``described`` gives them
attributes             the names of the public fitted attributes
answers                of every row method; the oldest files have theirs in outputs.json
frame                  the columns of the DataFrame that ``transform`` returns, if it returns one
targets, resumed       y for one call of ``partial_fit`` on the rows, and the answers after it
dropout                the rate that ``dropout="auto"`` stood for in that call, if it was not zero
refusal                in the place of ``resumed``: words from the error
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigencoder as ec
from support import ESTIMATORS, assert_same_outputs, outputs

FIXTURES = Path(__file__).parent / "fixtures"
FILES = sorted(FIXTURES.glob("version-*/*.safetensors"))


def record_of(path):
    record = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    if "answers" not in record:
        record["answers"] = json.loads(path.with_name("outputs.json").read_text())[path.stem]
    return record


def files_with(key):
    chosen = [path for path in FILES if key in record_of(path)]
    return pytest.mark.parametrize("path", chosen, ids=lambda p: f"{p.parent.name}/{p.stem}")


def rows_of(record):
    X = np.array(record["rows"], record["dtype"])
    return pd.DataFrame(X, columns=record["columns"]) if "columns" in record else X


def answers(model, X):
    extra = {"denoise": model.denoise(X)} if hasattr(model, "denoise") else {}
    if hasattr(model, "impute") and model.missing == "ignore":
        extra["impute"] = model.impute(X)
    if hasattr(model, "inverse_transform"):
        extra["inverse_transform"] = model.inverse_transform(model.transform(X))
    return outputs(model, X) | extra


def described(value, name="model"):
    """The repr of every parameter, defaults and those of inner estimators included."""
    if isinstance(value, np.random.Generator):
        return {name: repr(value.bit_generator.state)}
    if not hasattr(value, "get_params"):
        return {name: repr(value)}
    found = {name: type(value).__name__}
    for key, inner in value.get_params(deep=False).items():
        found |= described(inner, key if name == "model" else f"{name}.{key}")
    return found


@pytest.fixture(params=["as released", "saved again"])
def model(request, path, tmp_path):
    if request.param == "as released":
        return ec.load(path)
    ec.load(path).save(tmp_path / "model")
    return ec.load(tmp_path / "model")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_estimator_has_a_file(version):
    paths = [path for path in FILES if path.parent.name == f"version-{version}"]
    assert {type(ec.load(path)) for path in paths} == set(ESTIMATORS)


@files_with("answers")
def test_answers_are_as_recorded(path, model):
    record = record_of(path)
    X = rows_of(record)
    actual = answers(model, X)
    assert_same_outputs({k: actual[k] for k in record["answers"]}, record["answers"], 1e-5)
    assert list(getattr(actual.get("transform"), "columns", [])) == record.get("frame", [])


@files_with("parameters")
def test_parameters_and_attributes_are_as_recorded(path, model):
    record, actual = record_of(path), described(model)
    # A later release may have more of either.
    assert {name: actual[name] for name in record["parameters"]} == record["parameters"]
    assert [name for name in record["attributes"] if not hasattr(model, name)] == []
    assert list(getattr(model, "feature_names_in_", [])) == record.get("columns", [])


@files_with("resumed")
def test_partial_fit_goes_on_as_recorded(path, model):
    record = record_of(path)
    X = rows_of(record)
    # After 0.2.0, "auto" gives a stream no dropout, and the changelog says to ask for it.
    if "dropout" in record:
        model.set_params(dropout=record["dropout"])
    model.set_params(backend="cpp").partial_fit(X, record["targets"])
    assert_same_outputs(answers(model, X), record["resumed"], 1e-4)


@files_with("refusal")
def test_partial_fit_is_refused_as_recorded(path, model):
    record = record_of(path)
    with pytest.raises(ValueError, match=record["refusal"]):
        model.partial_fit(rows_of(record))
