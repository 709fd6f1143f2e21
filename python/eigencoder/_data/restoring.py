"""Turns a model's numbers back into columns of the user's own types."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._types import Array
from .cells import NUMBERS, TEXT, ZONED, Cells, UnreadableError, native_type, without_views
from .fields import Field
from .frames import Frame, assemble
from .storage import cast_like, new_column, stored_type


def _whole(numbers: Array, element: np.dtype[Any], margin: int = 0) -> Array:
    limits = np.iinfo(element)
    # The largest int64 is no float64, and rounds up to one that overflows.
    highest = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
    return np.clip(np.rint(numbers), limits.min + margin, highest).astype(element)


def _as_element(numbers: Array, element: np.dtype[Any]) -> Array:
    if element.kind == "b":
        return numbers > 0.5
    if element.kind in "iu":
        return _whole(numbers, element)
    if element.kind == "f":
        return np.clip(numbers, np.finfo(element).min, np.finfo(element).max).astype(element)
    unit, count = np.datetime_data(element)
    ticks = numbers * (np.timedelta64(1, "s") / np.timedelta64(count, unit))  # type: ignore[call-overload]
    return _whole(ticks, np.dtype(np.int64), margin=1024).view(element)  # the lowest is NaT


def _picked(parts: list[Any], rows: Array) -> Any:
    """These rows of native columns of one type, taken end to end."""
    series = (without_views(nw.from_native(part, series_only=True)) for part in parts)
    whole = nw.concat([part.alias("all").to_frame() for part in series])
    return cast_like(whole.get_column("all")[rows].to_native(), parts[0])


def _native(column: Any) -> Any:
    return column if isinstance(column, np.ndarray) else column.to_native()


def _restored(field: Field, values: Array, library: str, element: np.dtype[Any], dtype: Any) -> Any:
    zoned = field.holds == ZONED
    if field.kind != "levels":
        numbers = values.astype(np.float64) + field.origin
        if field.step:
            numbers = np.rint(numbers / field.step) * field.step
        decimal = getattr(dtype, "pyarrow_dtype", dtype)
        if hasattr(decimal, "precision"):
            most = 10.0 ** (decimal.precision - decimal.scale) * (1 - 1e-15) - 10.0**-decimal.scale
            numbers = np.clip(numbers, -most, most)
        return new_column(_as_element(numbers, element), library, dtype, zoned)
    codes = values.astype(np.intp)
    used = np.bincount(codes, minlength=len(field.levels)) > 0
    levels, places = field.levels[used], (np.cumsum(used) - 1)[codes]
    if field.holds not in (NUMBERS, TEXT):
        levels = _as_element(levels, element)
    column = new_column(levels, library, dtype, zoned)
    return column[places] if library == "numpy" else _picked([column], places)


def _own_type(field: Field, column: Any, cells: Cells) -> tuple[np.dtype[Any], Any] | None:
    """None if the column's type, as that of a column of gaps may, cannot hold the field."""
    if cells.holds != field.holds:
        return None
    fractions = (
        field.kind == "levels" and field.levels.dtype.kind == "f" and (field.levels % 1).any()
    )
    if fractions and cells.element.kind in "biu":
        return None
    return cells.element, native_type(column)


def _training_type(field: Field, library: str, trained_on: str) -> tuple[np.dtype[Any], Any]:
    dtype = stored_type(field.storage, library) if library == trained_on else None
    return np.dtype(field.storage.element), dtype


def decoded(
    fields: Sequence[Field],
    names: Sequence[Any],
    trained_on: str,
    values: Array,
    like: Frame | None,
) -> Any:
    library = like.library if like else trained_on
    models = like.columns() if like else [None] * len(fields)
    columns = []
    for place, (field, model) in enumerate(zip(fields, models, strict=True)):
        element, dtype = _training_type(field, library, trained_on)
        if field.empty:
            gaps = np.full(len(values), np.nan if library == "numpy" else None)
            columns.append(new_column(gaps, library, dtype))
            continue
        if like:
            cells = _read(field, model, like.names[place])
            element, dtype = _own_type(field, model, cells) or (element, dtype)
        columns.append(_restored(field, values[:, place], library, element, dtype))
    return assemble(columns, library, like.names if like else names, like and like.native)


def _read(field: Field, column: Any, name: Any) -> Cells:
    try:
        return field.read(column)
    except UnreadableError as error:
        raise error.naming(name, "X") from None


def _merged(column: Any, fills: Any, gaps: Array) -> Any:
    """By picking rows, which every type allows and which changes no value."""
    if isinstance(column, np.ndarray):
        merged = column.astype(fills.dtype)
        merged[gaps] = fills
        return merged
    rows = np.arange(len(gaps))
    rows[gaps] = len(gaps) + np.arange(len(fills))
    return _picked([cast_like(column, fills), fills], rows)


def with_gaps_filled(fields: Sequence[Field], trained_on: str, frame: Frame, values: Array) -> Any:
    columns = []
    for place, (field, column) in enumerate(zip(fields, frame.columns(), strict=True)):
        result = _native(column)
        if not field.empty:
            cells = _read(field, column, frame.names[place])
            if (gaps := cells.gaps()).any():
                own = _own_type(field, column, cells)
                element, dtype = own or _training_type(field, frame.library, trained_on)
                fills = _restored(field, values[gaps, place], frame.library, element, dtype)
                result = fills if gaps.all() else _merged(result, fills, gaps)
        columns.append(result)
    return assemble(columns, frame.library, frame.names, frame.native)


def fill_gaps(X: Any, values: Array) -> Any:
    """A copy of a frame of numbers with its gaps taken from ``values``, and its types kept."""
    frame = Frame.of(X)
    return with_gaps_filled([Field("number")] * len(frame.names), "", frame, values)
