"""Reads one column of any library and type into NumPy, as numbers or as codes of its values."""

import sys
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import narwhals.stable.v2 as nw
import numpy as np

from .._types import Array

# What a column holds, in the words of the errors.
NUMBERS, TEXT, DURATIONS, NOTHING = "numbers", "text", "durations", "no values"
DATES, ZONED = "dates without a time zone", "dates with a time zone"

# The narwhals types that NumPy has too.
NUMPY_TYPES: dict[Any, np.dtype[Any]] = {
    getattr(nw, name): np.dtype(name.lower())
    for name in "Float32 Float64 Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64".split()
} | {nw.Boolean: np.dtype(bool)}
_FLOAT, _OBJECT = np.dtype(np.float64), np.dtype(object)
_EPOCH, _SECOND = datetime(1970, 1, 1), np.timedelta64(1, "s")
_SHORT = 200  # rows, up to which a dict finds the distinct values sooner than a library does


class Cells(NamedTuple):
    holds: str
    element: np.dtype[Any]  # the NumPy type that is nearest to the column's own
    values: Any  # each row's number; or, with codes, a list of the distinct values
    codes: Array | None = None  # each row's place in that list, or -1 for a gap

    def numbers(self) -> Array:
        """NaN for a gap. Dates and durations are in seconds."""
        if self.codes is None:
            return self.values
        return np.array([*self.values, np.nan], np.float64)[self.codes]

    def distinct(self) -> tuple[list[Any], Array]:
        if self.codes is not None:
            return self.values, self.codes
        values, codes = np.unique(self.values, return_inverse=True)
        codes[self.gaps()] = -1
        return values[values == values].tolist(), codes

    def gaps(self) -> Array:
        return self.values != self.values if self.codes is None else self.codes < 0

    def example(self) -> Any:
        """A value to show in an error, or None if there are only gaps."""
        values = self.distinct()[0]
        if values and self.holds in (DATES, ZONED):
            return str(np.datetime64(int(values[0]), "s"))
        return next((value for value in values if type(value) is str), (values or [None])[0])


class UnreadableError(ValueError):
    """Its text says what is wrong with a column, and goes after the column's name."""

    def naming(self, column: Any, table: str) -> ValueError:
        return ValueError(f"Column {column!r} of {table} {self}")


def is_missing_marker(value: Any) -> bool:
    """NaN, NaT or pandas.NA: the values that are not equal to themselves."""
    pandas = sys.modules.get("pandas")
    return bool((pandas and value is pandas.NA) or value != value)


def native_type(column: Any) -> Any:
    native: Any = column if isinstance(column, np.ndarray) else column.to_native()
    return native.dtype if hasattr(native, "dtype") else native.type


def is_categorical(column: Any) -> bool:
    """Whether the user has declared it so. To Arrow, a dictionary is only a way to save memory."""
    return getattr(native_type(column), "name", None) == "category"


def without_views(column: Any) -> Any:
    """Arrow can neither search its string views nor pick from them. Polars exports such text."""
    if "string_view" not in str(dtype := native_type(column)) or column.implementation.is_pandas():
        return column
    chunks = column.to_native().chunks
    if hasattr(dtype, "value_type"):
        parts = [chunk.dictionary.cast("large_string").take(chunk.indices) for chunk in chunks]
    else:
        parts = [chunk.cast("large_string") for chunk in chunks]
    return nw.from_native(
        sys.modules["pyarrow"].chunked_array(parts, "large_string"), series_only=True
    )


def _refuse(value: Any) -> NoReturn:
    raise UnreadableError(
        f"holds values of type {type(value).__name__}, such as {value!r:.60}. A column must hold "
        "numbers, text, categories, dates or durations: convert it to one of these, or drop it."
    )


def _factorized(items: list[Any]) -> tuple[list[Any], Array]:
    try:
        places = {value: place for place, value in enumerate(dict.fromkeys(items))}
    except TypeError:
        _refuse(
            next(item for item in items if isinstance(item, Collection) and type(item) is not str)
        )
    return list(places), np.fromiter(map(places.__getitem__, items), np.intp, len(items))


def _distinct(column: Any, dtype: Any) -> tuple[list[Any], Array]:
    if len(column) > _SHORT and column.implementation.is_pandas():
        # narwhals has no such method, and its nearest takes up to ten times as long.
        with suppress(TypeError, NotImplementedError):  # a list, which _factorized shows
            codes, values = column.to_native().factorize()
            return values.tolist(), codes
    elif len(column) > _SHORT and dtype in (nw.String, nw.Categorical, nw.Enum):
        text = without_views(column)
        values = [value for value in text.unique().to_list() if value is not None]
        if values and type(values[0]) is str:
            places = list(range(len(values)))
            codes = text.replace_strict(values, places, default=-1, return_dtype=nw.Int32)
            return values, codes.to_numpy()
    return _factorized(column.to_list())


def as_level(value: Any) -> Any:
    """Text or a Python number: what a model file can hold."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Real | Decimal):
        return float(value)
    if isinstance(value, Collection) and not isinstance(value, str):
        _refuse(value)
    return str(value)


def _seconds(value: date | timedelta) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, datetime):
        return (value - _EPOCH.date()).total_seconds()
    epoch = _EPOCH if value.tzinfo is None else _EPOCH.replace(tzinfo=UTC)
    return (value - epoch).total_seconds()


def _from_objects(values: list[Any], codes: Array, as_levels: bool) -> Cells:
    """The distinct values of a column whose type does not say what it holds."""
    if (types := set(map(type, values))) == {str}:
        return Cells(TEXT, _OBJECT, values, codes)
    present = [not (value is None or is_missing_marker(value)) for value in values]
    if not all(present):
        values = [value for value, kept in zip(values, present, strict=True) if kept]
        codes = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)[codes]
        types = set(map(type, values))

    def all_are(*kinds: Any) -> bool:
        return all(issubclass(own, kinds) for own in types)

    if not values:
        return Cells(NOTHING, _FLOAT, values, codes)
    if all_are(np.datetime64) or all_are(np.timedelta64):
        times = _from_times(np.array(values), DATES)
        return times._replace(values=times.values.tolist(), codes=codes)
    if all_are(timedelta):
        return Cells(DURATIONS, np.dtype("m8[us]"), list(map(_seconds, values)), codes)
    if all_are(date):
        naive = {getattr(value, "tzinfo", None) is None for value in values}
        if len(naive) > 1:
            raise UnreadableError(f"mixes dates with and without a time zone, as in {values[0]}.")
        element = np.dtype("M8[D]" if types == {date} else "M8[us]")
        return Cells(DATES if naive.pop() else ZONED, element, list(map(_seconds, values)), codes)
    levels = values if types <= {int, float, bool} else list(map(as_level, values))
    if all_are(Real, Decimal, np.bool_):
        element = np.array(levels).dtype
        return Cells(NUMBERS, _FLOAT if element == _OBJECT else element, levels, codes)
    if not as_levels and not any(issubclass(own, str) for own in types):
        _refuse(next(value for value in values if not isinstance(value, Real)))
    return Cells(TEXT, _OBJECT, levels, codes)


def _from_times(values: Array, dates: str) -> Cells:
    if values.dtype.kind == "m":
        return Cells(DURATIONS, values.dtype, values / _SECOND)
    return Cells(dates, values.dtype, (values - np.datetime64(0, "s")) / _SECOND)


def _from_vector(values: Array, as_levels: bool) -> Cells:
    if values.dtype.kind in "biuf":
        return Cells(NUMBERS, values.dtype, values)
    if values.dtype.kind in "mM":
        return _from_times(values, DATES)
    if values.dtype.kind in "UT" and not as_levels:
        # NumPy has turned the numbers of a table into text.
        with suppress(ValueError):
            return Cells(NUMBERS, _FLOAT, values.astype(np.float64))
    items = values.tolist()
    if not as_levels and (types := set(map(type, items))) in ({float}, {int}, {bool}):
        numbers = np.array(items)
        # A column of NaN may be one of any kind, and integers may be too large for NumPy.
        if numbers.dtype != _OBJECT and (float not in types or items[0] == items[0]):
            return Cells(NUMBERS, numbers.dtype, numbers)
    return _from_objects(*_factorized(items), as_levels)


def read(column: Any, as_levels: bool = False) -> Cells:
    """``as_levels`` keeps large integers exact beside gaps, and takes any object by its text."""
    if isinstance(column, np.ndarray):
        return _from_vector(column, as_levels)
    dtype = column.dtype
    if (element := NUMPY_TYPES.get(type(dtype))) is not None:
        if as_levels:
            cells = _from_objects(*_distinct(column, dtype), as_levels)
            return cells._replace(holds=NUMBERS, element=element)
        values = column.to_numpy()
        if values.dtype == _OBJECT:
            values = column.cast(nw.Float64).to_numpy()
        return Cells(NUMBERS, element, values)
    if dtype.is_numeric():
        element = np.dtype(np.int64) if dtype.is_integer() else _FLOAT
        return Cells(NUMBERS, element, column.cast(nw.Float64).to_numpy())
    if dtype == nw.Date:
        days = _from_times(column.cast(nw.Datetime("ms")).to_numpy(), DATES)
        return days._replace(element=np.dtype("M8[D]"))
    if dtype in (nw.Datetime, nw.Duration):
        return _from_times(column.to_numpy(), ZONED if getattr(dtype, "time_zone", None) else DATES)
    cells = _from_objects(*_distinct(column, dtype), as_levels or is_categorical(column))
    is_text = dtype in (nw.String, nw.Categorical, nw.Enum)
    if cells.holds == NOTHING and is_text and str(native_type(column)) != "object":
        return cells._replace(holds=TEXT, element=_OBJECT)
    return cells
