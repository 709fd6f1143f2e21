"""What a file holds of a table's schema. The keys in quotes are the format."""

import math
from typing import Any

import numpy as np

from .._data.cells import TEXT
from .._data.fields import KINDS, Field
from .._data.frames import LIBRARIES
from .._data.schema import Schema
from .._data.storage import Storage
from .kinds import Kind, Many, Record, Value
from .values import Reading, Writing

_TEXT, _NUMBER = Value(str), Value(int | float)
_MOST_CODES = 2**24  # that float32 tells apart
# The file's own words for what a column holds, so that those of the errors may change.
_HOLDS = dict(zip(("numbers", "text", "dates", "instants", "durations"), KINDS, strict=True))
_ELEMENTS = {"numbers": "biuf", "text": "O", "dates": "M", "instants": "M", "durations": "m"}


class _Holds:
    def write(self, value: Any, path: str, file: Writing) -> Any:
        return next(word for word, holds in _HOLDS.items() if holds == value)

    def read(self, node: Any, file: Reading) -> Any:
        return node


def _checked_field(holds: str, levels: Any, **parts: Any) -> Field:
    field = Field(holds=_HOLDS[holds], **parts).with_levels(levels.tolist())
    allowed = (str, int, float, bool) if field.holds == TEXT else (int, float, bool)
    least, most = (1 - field.empty, _MOST_CODES) if field.kind == "levels" else (0, 0)
    faults = {
        "kind": field.kind not in ("levels", KINDS[field.holds]),
        "origin or step": not (math.isfinite(field.origin) and 0 <= field.step < math.inf),
        "number of levels": not least <= len(levels) <= field.room <= most,
        "set of levels": len(field.codes) < len(levels)
        or not all(type(level) in allowed and level == level for level in field.codes),
        "type": np.dtype(field.storage.element).kind not in _ELEMENTS[holds] and not field.empty,
    }
    for part, wrong in faults.items():
        if wrong:
            raise ValueError(f"a column has an impossible {part}")
    return field


_FIELD = Record(
    _checked_field,
    kind=("kind", _TEXT),
    origin=("origin", _NUMBER),
    levels=("levels", Value(np.ndarray)),
    room=("room", Value(int)),
    holds=("holds", _Holds()),
    empty=("empty", Value(bool)),
    step=("step", _NUMBER),
    storage=(
        "type",
        Record(
            Storage,
            element=("element", _TEXT),
            name=("name", _TEXT),
            options=("options", Value(tuple)),
        ),
    ),
)
_SCHEMA = Record(
    Schema,
    names=("names", Many(Value(), tuple)),
    fields=("fields", Many(_FIELD, tuple)),
    library=("library", _TEXT),
)


def _label(name: Any) -> Any:
    """pandas allows any object as a column's label. A file holds the text of an unusual one."""
    if isinstance(name, tuple):
        return tuple(map(_label, name))
    return name if name is None or isinstance(name, str | int | float) else str(name)


class _CheckedSchema:
    def write(self, value: Any, path: str, file: Writing) -> Any:
        return _SCHEMA.write(value._replace(names=_label(value.names)), path, file)

    def read(self, node: Any, file: Reading) -> Any:
        schema, columns = _SCHEMA.read(node, file), file.sizes["columns"]
        if not len(schema.names) == len(schema.fields) == columns:
            raise ValueError(f"the schema has {len(schema.fields)} columns, not {columns}")
        if schema.library not in LIBRARIES:
            raise ValueError(f"the schema names the unknown library {schema.library!r}")
        return schema


SCHEMA: Kind = _CheckedSchema()
