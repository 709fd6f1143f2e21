"""A table's columns in ONNX: the twins of ``Schema.encode`` and ``Schema.decode``."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from onnx import numpy_helper

from .._data.cells import TEXT
from .._data.fields import RARE, Field
from .._data.possible import Possible

ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 4


class Writer(Protocol):
    def op(self, operator: str, *inputs: Any, **attributes: Any) -> str: ...

    def cast(self, value: str, dtype: Any) -> str: ...


def column_names(labels: Sequence[Any], reserved: Iterable[str], split: Sequence[str]) -> list[str]:
    """One name space holds inputs and outputs, so a label that is taken gains underscores.

    ``split`` are the methods that have an output for each column.
    """
    taken, wanted, names = {"", *reserved}, set(map(str, labels)), []
    for label in map(str, labels):
        name = label
        while taken & (uses := {name, *(f"{method}.{name}" for method in split)}) or (
            name != label and name in wanted
        ):
            name += "_"
        taken |= uses
        names.append(name)
    return names


def column_type(field: Field, dtype: Any) -> Any:
    if field.holds == TEXT:
        return object
    return dtype if field.kind == "number" and not field.origin else np.float64


def _number(value: float) -> Any:
    return np.array(value, np.float64)


def _gaps_like(writer: Writer, column: str) -> str:
    return writer.op("Expand", _number(np.nan), writer.op("Shape", column))


def _looked_up(writer: Writer, column: str, codes: dict[Any, Any], keys: Any) -> str:
    return writer.op(
        "LabelEncoder",
        column,
        domain=ML_DOMAIN,
        keys_tensor=numpy_helper.from_array(np.array(list(codes), keys)),
        values_tensor=numpy_helper.from_array(np.array(list(codes.values()), np.float64)),
        default_tensor=numpy_helper.from_array(np.array([RARE], np.float64)),
    )


def encoded(writer: Writer, field: Field, column: str) -> str:
    """In float64."""
    if field.empty:
        return _gaps_like(writer, column)
    # Reversed, so that of two levels with one key, such as 1 and "1", the commoner has it.
    levels = reversed(list(field.codes.items()))
    if field.holds == TEXT:
        by_text = {"": np.nan} | {str(level): code for level, code in levels}
        return _looked_up(writer, column, by_text, object)
    numbers = writer.cast(column, np.float64)
    if field.kind == "levels":
        codes = {np.nan: np.nan} | {float(level): code for level, code in levels}
        return _looked_up(writer, numbers, codes, np.float64)
    return writer.op("Sub", numbers, _number(field.origin)) if field.origin else numbers


def _rounded(writer: Writer, field: Field, numbers: str) -> str:
    element = np.dtype(field.storage.element)
    if field.step:
        steps = writer.op("Round", writer.op("Div", numbers, _number(field.step)))
        return writer.op("Mul", steps, _number(field.step))
    if element.kind not in "biu":
        return numbers
    limits = (0, 1) if element.kind == "b" else (np.iinfo(element).min, np.iinfo(element).max)
    return writer.op("Clip", writer.op("Round", numbers), *map(_number, limits))


def nearest_possible(writer: Writer, possible: Possible, table: str) -> str:
    """The twin of ``Possible.nearest``."""
    (low, high, whole), table = possible.widened(), writer.cast(table, np.float64)
    table = writer.op("Where", whole, writer.op("Round", table), table)
    return writer.op("Min", writer.op("Max", table, low), high)


def decoded(writer: Writer, field: Field, table: str, place: int, dtype: Any) -> str:
    """One column of an encoded table, in the type of that column's input."""
    column = writer.cast(writer.op("Gather", table, [place], axis=1), np.float64)
    own = column_type(field, dtype)
    if field.empty and own is object:
        return writer.op("Expand", np.array([""], object), writer.op("Shape", column))
    if field.empty:
        return writer.cast(_gaps_like(writer, column), own)
    if field.kind == "levels":
        levels = np.array(list(map(str if own is object else float, field.codes)), own)
        codes = writer.op("Clip", writer.cast(column, np.int64), 0, len(levels) - 1)
        return writer.op("Gather", levels, codes)
    numbers = writer.op("Add", column, _number(field.origin)) if field.origin else column
    return writer.cast(_rounded(writer, field, numbers), own)
