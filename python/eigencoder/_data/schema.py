"""The columns of a table with levels, dates or durations: learned in fit, and kept by the model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .._backends import on_device, to_host
from .._types import Array, Matrix
from .cells import NOTHING, NUMBERS, NUMPY_TYPES, UnreadableError, read
from .fields import Field
from .frames import Frame, is_dask_frame, library_of
from .inputs import is_dask, is_lazy, unmask
from .restoring import decoded, with_gaps_filled
from .tally import Tally

_BLOCK_CELLS, _LEAST_BLOCK = 1_500_000, 5000  # few enough calls to the library for each column
_FEW_ROWS = 4
_TILE_CELLS = 30_000  # transposed within the cache

Tallies = list[Tally | None]


def _open(X: Any, name: str = "X", columns: int | None = None) -> Frame:
    """Of a Dask collection, only the columns and their types."""
    if is_dask_frame(X):
        X = X._meta
    elif is_dask(X):
        X = np.empty((0, *X.shape[1:]), X.dtype)
    elif scipy.sparse.issparse(X) or on_device(X):
        raise ValueError(
            f"{name} is {'on a GPU' if on_device(X) else 'sparse'}, but categorical columns need "
            "a frame or a dense NumPy array."
        )
    if library_of(X) is None:
        X = _as_array(X)
        if X.ndim != 2:
            raise ValueError(f"{name} must be a frame or a 2D array; got shape {X.shape}.")
    frame = Frame.of(X)
    if columns is not None and len(frame.names) != columns:
        raise ValueError(
            f"{name} has {len(frame.names)} features, but the model is expecting {columns} "
            "features as input."
        )
    return frame


def _as_array(X: Any) -> Array:
    if np.ma.isMaskedArray(X) and X.dtype.kind not in "biuf":
        return np.where(np.ma.getmaskarray(X), None, np.ma.getdata(X))  # type: ignore[call-overload]
    values = np.asarray(unmask(X))
    # NumPy would turn the numbers in a list of rows into text.
    as_objects = isinstance(X, list | tuple) and values.dtype.kind == "U"
    return np.array(X, object) if as_objects else values


def _may_need_schema(X: Any) -> bool:
    """By the types alone."""
    if library_of(X) or is_dask_frame(X):
        return not all(type(dtype) in NUMPY_TYPES for dtype in _open(X).data.schema.values())
    if not isinstance(X, np.ndarray | list | tuple):
        return is_dask(X) and X.dtype.kind in "OUT"
    values = _as_array(X)
    if values.ndim != 2 or values.dtype.kind not in "OUT":
        return False
    try:
        values.astype(np.float64)
    except TypeError, ValueError:
        return any(isinstance(value, str) for value in values.flat)
    return False


def _declared(features: Any, names: Sequence[Any]) -> list[bool]:
    """Whether ``categorical_features`` names each column."""
    mask = np.zeros(len(names), bool)
    chosen = np.asarray(features if _names_any(features) else [])
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biuOU"):
        raise ValueError(
            "categorical_features must be 'from_dtype', or a list of column names, of indices or "
            f"of one boolean for each column; got {features!r}."
        )
    if chosen.dtype.kind == "b":
        if len(chosen) != len(names):
            raise ValueError(
                f"categorical_features is a mask of {len(chosen)} columns, but X has {len(names)}."
            )
        return chosen.tolist()
    for item in chosen.tolist():
        if isinstance(item, int) and 0 <= item < len(names):
            mask[item] = True
        elif isinstance(item, int) or item not in names:
            raise ValueError(
                f"categorical_features holds {item!r}, which is neither the name nor the index of "
                f"one of the {len(names)} columns of X."
            )
        else:
            mask |= [name == item for name in names]
    return mask.tolist()


def _names_any(features: Any) -> bool:
    return not (features is None or (isinstance(features, str) and features == "from_dtype"))


def declares_levels(categorical_features: Any) -> bool:
    return _names_any(categorical_features) and np.size(categorical_features) > 0


def _each(function: Callable[..., Any], names: Sequence[Any], table: str, *lists: Any) -> list[Any]:
    """Maps a function over the columns, so that its errors name them."""
    results: list[Any] = []
    try:
        for arguments in zip(*lists, strict=True):
            results.append(function(*arguments))
    except UnreadableError as error:
        raise error.naming(names[len(results)], table) from None
    return results


def _first_tally(library: str, column: Any, declared: bool) -> Tally:
    return Tally.of(column, read(column, declared), library, declared)


def _later_tally(library: str, column: Any, field: Field) -> Tally | None:
    """None where the field has nothing to learn."""
    as_levels = field.kind == "levels"
    if not field.empty:
        settled = field.room == len(field.levels) if as_levels else not field.step
        return None if settled else Tally.of(column, field.read(column), library, as_levels)
    try:
        cells = read(column, as_levels)
    except UnreadableError:
        return None
    suits = as_levels or cells.holds == field.holds
    tally = Tally.of(column, cells, library, as_levels) if suits else None
    return tally if tally and (tally.counts is not None) == as_levels else None


def _further_tally(library: str, column: Any, first: Tally) -> Tally:
    as_levels = first.counts is not None
    return Tally.of(column, read(column, as_levels), library, as_levels)


def _tally_rows(tally: Callable[..., Any], settings: Sequence[Any], name: str, X: Any) -> Tallies:
    frame = _open(X, name)
    return _each(partial(tally, frame.library), frame.names, name, frame.columns(), settings)


def _merge_tallies(names: Sequence[Any], table: str, first: Tallies, second: Tallies) -> Tallies:
    return _each(lambda a, b: a.merge(b) if a and b else a or b, names, table, first, second)


def _tallies(
    X: Any, names: Sequence[Any], tally: Callable[..., Any], settings: Any, name: str = "X"
) -> Any:
    of_rows = partial(_tally_rows, tally, settings, name)
    if not is_lazy(X):
        return of_rows(X)
    from .chunks import reduce_rows

    return reduce_rows(of_rows, partial(_merge_tallies, names, name), X)


class Schema(NamedTuple):
    names: tuple[Any, ...]  # an array's columns have their numbers
    fields: tuple[Field, ...]
    library: str  # of the training data: "pandas", "polars", "pyarrow" or "numpy"

    @classmethod
    def of(
        cls,
        X: Any,
        categorical_features: Any,
        stream: bool = False,
        further: Mapping[str, Any] = {},
    ) -> Schema | None:
        """None if X has only numbers. A ``stream`` leaves room for levels to come.

        ``further`` tables to train on, by name, add their levels.
        """
        if not declares_levels(categorical_features) and not _may_need_schema(X):
            return None
        frame = _open(X)
        declared = _declared(categorical_features, frame.names)
        tallies = _tallies(X, frame.names, _first_tally, declared)
        for name, table in further.items():
            other = _open(table, name, len(tallies))
            # Columns with other names are refused when the table is encoded.
            if other.names == frame.names or "numpy" in (other.library, frame.library):
                found = _tallies(table, other.names, _further_tally, tallies, name)
                found = found if other.library == frame.library else map(Tally.untyped, found)
                tallies = list(map(Tally.beside, tallies, found, strict=True))
        if all(own.holds in (NUMBERS, NOTHING) and own.counts is None for own in tallies):
            return None
        fields = _each(Tally.field, frame.names, "X", tallies, [stream] * len(tallies), declared)
        return cls(tuple(frame.names), tuple(fields), frame.library)

    def extended(self, X: Any) -> Schema:
        """After a stream's next batch: new levels take the free codes, the commonest first."""
        frame = _open(X, "X", len(self.fields))
        tallies = _tallies(X, frame.names, _later_tally, self.fields)
        fields = []
        for field, tally in zip(self.fields, tallies, strict=True):
            if tally and frame.library != self.library:
                tally = tally.untyped()
            fields.append(tally.added_to(field) if tally else field)
        return self._replace(fields=tuple(fields))

    def encode(self, X: Any, dtype: Any, name: str = "X") -> Matrix:
        """One column for each field: NaN for a gap, and -1 for a level without a code."""
        frame, width = _open(X, name, len(self.fields)), len(self.fields)
        if frame.library == "pandas" and 0 < frame.rows <= _FEW_ROWS:
            # pandas takes longer to hand out a column than to box a few rows.
            frame = Frame.of(X.to_numpy(object))._replace(names=frame.names)
        if is_lazy(X):
            from .chunks import map_rows

            encode = partial(self.encode, dtype=dtype, name=name)
            return map_rows(encode, X, np.empty((0, width), dtype))
        if not (rows := frame.rows):
            raise ValueError(f"{name} has no rows; at least 1 is required.")
        result = np.empty((rows, width), dtype)
        size, tile = max(_BLOCK_CELLS // width, _LEAST_BLOCK), max(_TILE_CELLS // width, 16)
        # Whole columns would each pass through all of the result's memory.
        scratch = np.empty((width, min(rows, size)), dtype)
        for start in range(0, rows, size):
            target = result[start : start + size]
            block = scratch[:, : len(target)]
            columns = frame.columns(slice(start, start + size) if rows > size else None)
            with np.errstate(over="ignore"):
                _each(Field.encode, frame.names, name, self.fields, columns, block)
            if (infinite := np.isinf(block)).any():
                place, row = np.argwhere(infinite)[0]
                value = read(columns[place]).numbers()[row]
                fault = "infinity" if np.isinf(value) else f"{value:.3g}, which overflows float32,"
                raise ValueError(f"Input {name} contains {fault} in column {frame.names[place]!r}.")
            for first in range(0, len(target), tile):
                target[first : first + tile] = block[:, first : first + tile].T
        return result

    def decode(self, values: Matrix, like: Any = None) -> Any:
        """The inverse of ``encode``, in the form of ``like`` or else of the training data.

        A column that was empty in training stays so.
        """
        model = None if like is None else _open(like, "X", len(self.fields))
        return decoded(self.fields, self.names, self.library, to_host(values), model)

    def filled(self, X: Any, values: Matrix) -> Any:
        """A copy of X with only its gaps taken from the encoded ``values``."""
        frame = _open(X, "X", len(self.fields))
        return with_gaps_filled(self.fields, self.library, frame, to_host(values))
