"""A column's exact type, in a form that a model file holds, and new columns of that type.

narwhals' own types leave out what users notice: whether a column is nullable, and its categories.
"""

from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from .._types import Array
from .cells import as_level, is_categorical, native_type

_ARROW_BACKED = "[pyarrow]"
_ARROW_OPTIONS = {
    "timestamp": ("unit", "tz"),
    "decimal128": ("precision", "scale"),
    "decimal256": ("precision", "scale"),
}
_POLARS_OPTIONS = "time_unit", "time_zone", "precision", "scale"


class Storage(NamedTuple):
    element: str = "float64"  # see Cells
    name: str = ""  # of the type in its own library; empty to leave the choice to the library
    options: tuple[Any, ...] = ()


def _describe_arrow(dtype: Any) -> tuple[str, tuple[Any, ...]]:
    text = str(dtype)
    if text.startswith("dictionary"):
        return "dictionary", (
            str(dtype.index_type),
            _describe_arrow(dtype.value_type),
            dtype.ordered,
        )
    for name, options in _ARROW_OPTIONS.items():
        if text.startswith(name):
            return name, tuple(getattr(dtype, option) for option in options)
    return text, ()


def _arrow_type(name: str, options: tuple[Any, ...]) -> Any:
    arrow = import_module("pyarrow")
    if name == "dictionary":
        indices, values, ordered = options
        return arrow.dictionary(arrow.type_for_alias(indices), _arrow_type(*values), ordered)
    return getattr(arrow, name)(*options) if name in _ARROW_OPTIONS else arrow.type_for_alias(name)


def describe(column: Any, library: str, element: np.dtype[Any]) -> Storage:
    dtype = native_type(column)
    name, options = str(dtype), ()
    if library == "numpy":
        name = name if dtype.kind in "biufmM" else "object"
    elif library == "pyarrow":
        return Storage(str(element), *_describe_arrow(dtype))
    elif library == "polars":
        name = dtype.base_type().__name__
        own = [getattr(dtype, option) for option in _POLARS_OPTIONS if hasattr(dtype, option)]
        return Storage(
            str(element), name, tuple([list(dtype.categories)] if name == "Enum" else own)
        )
    elif is_categorical(column):
        categories = list(map(as_level, dtype.categories)) if element.kind not in "mM" else None
        return Storage(str(element), name, (categories, dtype.ordered))
    elif hasattr(dtype, "pyarrow_dtype"):
        return Storage(str(element), _ARROW_BACKED, _describe_arrow(dtype.pyarrow_dtype))
    return Storage(str(element), name, options)


def stored_type(storage: Storage, library: str) -> Any:
    """The type that ``describe`` was given. None for one that its description cannot rebuild."""
    _, name, options = storage
    module = import_module(library)
    with suppress(TypeError, ValueError):  # such as a time zone that has no name
        if library == "numpy":
            return np.dtype(name)
        if library == "pyarrow":
            return _arrow_type(name, options)
        if library == "polars":
            dtype = getattr(module, name, None)
            return dtype(*options) if issubclass(dtype, module.DataType) else None  # type: ignore[arg-type,misc]
        if name == _ARROW_BACKED:
            return module.ArrowDtype(_arrow_type(*options))
        if name == "category":
            return module.CategoricalDtype(*options)
        return module.api.types.pandas_dtype(name)
    return None


def _pandas_column(values: Array, dtype: Any, zoned: bool) -> Any:
    pandas = import_module("pandas")
    if str(dtype) == "object" and not zoned:
        values = values.astype(object)
    keep = object if values.dtype == object and dtype is not None else None
    column = pandas.Series(values, dtype=keep)
    column = column.dt.tz_localize("UTC") if zoned else column
    if hasattr(dtype, "pyarrow_dtype"):
        cast = _arrow_column(values, dtype.pyarrow_dtype, zoned)
        return pandas.Series(pandas.arrays.ArrowExtensionArray(cast))
    if str(dtype) == "category" and dtype.categories is not None:
        if values.dtype == object:
            # Such categories as the intervals of pandas.cut are known by their text.
            own = {as_level(category): category for category in dtype.categories}
            column = pandas.Series([own.get(value, value) for value in values], dtype=object)
        new = column[~column.isin(dtype.categories)].dropna().drop_duplicates().tolist()
        if new:
            dtype = pandas.CategoricalDtype([*dtype.categories, *new], dtype.ordered)
    return column if dtype is None else column.astype(dtype)


def _polars_column(values: Array, dtype: Any, zoned: bool) -> Any:
    polars = import_module("polars")
    if dtype == polars.Object:
        return polars.Series(values.tolist(), dtype=dtype)
    items = values.tolist() if values.dtype == object else values
    column = polars.Series(items, strict=False)
    column = column.dt.replace_time_zone("UTC") if zoned else column
    if dtype == polars.Enum:
        dtype = polars.Enum(list(dict.fromkeys([*dtype.categories, *column.drop_nulls()])))
    return column if dtype is None else column.cast(dtype)


def _arrow_column(values: Array, dtype: Any, zoned: bool) -> Any:
    arrow = import_module("pyarrow")
    mixed = values.dtype == object and len(set(map(type, values))) > 1
    column = arrow.array(values.astype(str) if mixed else values)
    column = column.cast(arrow.timestamp(column.type.unit, "UTC")) if zoned else column
    return _arrow_cast(arrow.chunked_array([column]), dtype)


def _arrow_cast(column: Any, dtype: Any) -> Any:
    if dtype is None or column.type == dtype:
        return column
    if str(dtype).startswith("dictionary") and not str(column.type).startswith("dictionary"):
        column = column.cast(dtype.value_type).dictionary_encode()
    return column.cast(dtype)


def new_column(values: Array, library: str, dtype: Any, zoned: bool = False) -> Any:
    """A native column of this type, with further categories if the values need them.

    ``zoned`` says that the values are instants in UTC.
    """
    if library == "numpy":
        numeric = dtype is not None and dtype.kind in "biufmM"
        return values.astype(dtype if numeric else object)
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "s":
        values = values.astype(f"{values.dtype.kind}8[ms]")  # Polars has no seconds
    build = {"pandas": _pandas_column, "polars": _polars_column, "pyarrow": _arrow_column}
    return build[library](values, dtype, zoned)


def cast_like(column: Any, model: Any) -> Any:
    """A native column in the type of another."""
    if not hasattr(model, "dtype"):
        return _arrow_cast(column, model.type)
    return column.astype(model.dtype) if hasattr(model, "astype") else column.cast(model.dtype)
