"""Opens the frames of pandas, Polars and Arrow through narwhals, and puts results in their form."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import (
    get_pyarrow,
    is_dask_dataframe,
    is_pandas_dataframe,
    is_polars_dataframe,
    is_pyarrow_table,
)

from .._backends import to_host
from .._types import Array, Matrix

LIBRARIES = "numpy", "pandas", "polars", "pyarrow"


def is_dask_frame(X: Any) -> bool:
    return type(X) is not np.ndarray and is_dask_dataframe(X)


def _is_batch(X: Any) -> bool:
    return (arrow := get_pyarrow()) is not None and isinstance(X, arrow.RecordBatch)


def library_of(X: Any) -> str | None:
    """None if X is no frame in memory."""
    if is_pandas_dataframe(X):
        return "pandas"
    if is_polars_dataframe(X):
        return "polars"
    return "pyarrow" if is_pyarrow_table(X) or _is_batch(X) else None


def unbatched(X: Any) -> Any:
    """narwhals and scikit-learn read an Arrow table, but not a record batch."""
    return get_pyarrow().Table.from_batches([X]) if _is_batch(X) else X


def labels_of(X: Any) -> list[Any]:
    columns = X.column_names if hasattr(type(X), "column_names") else X.columns
    return columns.tolist() if hasattr(columns, "tolist") else list(columns)


class Frame(NamedTuple):
    """A frame or a 2-D array, as columns that are known by their place."""

    native: Any
    library: str
    names: list[Any]
    data: Any  # a narwhals DataFrame, or the array

    @classmethod
    def of(cls, X: Any) -> Frame:
        if (library := library_of(X)) is None:
            return cls(X, "numpy", list(range(X.shape[1])), X)
        names, data = labels_of(X), unbatched(X)
        if len(set(names)) < len(names):
            places = list(map(str, range(len(names))))
            is_pandas = library == "pandas"
            data = data.set_axis(places, axis=1) if is_pandas else data.rename_columns(places)
        return cls(X, library, names, nw.from_native(data, eager_only=True))

    @property
    def rows(self) -> int:
        return len(self.data)

    def columns(self, rows: slice | None = None) -> list[Any]:
        """Each is a narwhals Series, or a vector."""
        data = self.data if rows is None else self.data[rows]
        return list(data.T if self.library == "numpy" else data.iter_columns())


def assemble(columns: Sequence[Any], library: str, names: Sequence[Any], like: Any = None) -> Any:
    """A frame of these native columns. It has the index of ``like``, if that is as long."""
    if library == "numpy":
        same = len({column.dtype for column in columns}) == 1
        return np.stack(columns, axis=1, dtype=None if same else object)
    module = import_module(library)
    if library == "polars":
        return module.DataFrame(dict(zip(map(str, names), columns, strict=True)))
    if library == "pyarrow":
        metadata = like.schema.metadata if library_of(like) == library else None
        if _is_batch(like):
            whole = [module.chunked_array(column).combine_chunks() for column in columns]
            return module.record_batch(whole, list(map(str, names)), metadata=metadata)
        return module.table(list(columns), list(map(str, names)), metadata=metadata)
    frame = module.concat([column.reset_index(drop=True) for column in columns], axis=1)
    return _labelled(frame, names, like)


def _labelled(frame: Any, names: Sequence[Any], like: Any) -> Any:
    frame.columns = list(names)
    if is_pandas_dataframe(like):
        if labels_of(like) == list(names):
            frame.columns = like.columns
        if len(like) == len(frame):
            frame.index = like.index
    return frame


def as_frame(values: Array, like: Any, library: str, names: Sequence[Any]) -> Any:
    """Numbers as ``set_output`` wraps them, with the index of ``like`` if it has one."""
    if library == "pandas":
        return _labelled(import_module(library).DataFrame(values, copy=False), names, like)
    if library == "polars":
        return import_module(library).DataFrame(values, list(map(str, names)), orient="row")
    return assemble([get_pyarrow().array(column) for column in values.T], library, names, like)


def in_library(rows: Any, library: str, like: Any, names: Sequence[Any]) -> Any:
    """A frame or an array as a frame of "pandas" or "polars"."""
    if (own := library_of(rows)) is None:
        return as_frame(to_host(rows), like, library, names)
    if own == library:
        return rows
    frame = nw.from_native(unbatched(rows), eager_only=True)
    return frame.to_pandas() if library == "pandas" else frame.to_polars()


def with_index_of(like: Any, rows: Any) -> Any:
    return _labelled(rows, labels_of(rows), like) if is_pandas_dataframe(rows) else rows


def frame_like(X: Any, values: Matrix) -> Any:
    """``values`` as the kind of frame that X is, with its labels; unchanged if X is no frame."""
    library = library_of(X)
    return values if library is None else as_frame(values, X, library, labels_of(X))
