"""Turns what users pass into matrices that a backend reads, without a copy where it can."""

import sys
from typing import Any, NoReturn

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from narwhals.dependencies import is_polars_lazyframe
from sklearn.utils import check_array

from .._backends import namespace_of, on_device, to_host
from .._types import Array, Matrix
from .cells import NOTHING, NUMBERS, NUMPY_TYPES, UnreadableError, is_categorical, native_type, read
from .frames import Frame, is_dask_frame, labels_of, library_of, unbatched
from .sparse import find_fault, is_canonical_csr

READABLE = frozenset(map(np.dtype, ("f4", "f8", "u1", "?", "i1", "u2", "i2", "i4", "i8")))
FLOAT32 = np.dtype(np.float32)
_READABLE_NAMES = frozenset(map(str, READABLE))
_SHORT_FRAME = 1000  # rows


def result_type(X: Matrix) -> Any:
    return np.float32 if X.dtype == FLOAT32 else np.float64


def all_finite(values: Array) -> bool:
    # On a short array, counting takes a third of the time of all().
    return np.count_nonzero(np.isfinite(values)) == values.size


def has_gaps(X: Matrix) -> bool:
    values = X.data if scipy.sparse.issparse(X) else X
    return bool(namespace_of(values).isnan(values).any())


def is_dask(X: Any) -> bool:
    if type(X) is np.ndarray or "dask.array" not in sys.modules:
        return False
    return isinstance(X, sys.modules["dask.array"].Array)


def is_lazy(X: Any) -> bool:
    return is_dask(X) or is_dask_frame(X)


def _refuse_column(name: str, column: Any, dtype: Any) -> NoReturn:
    raise ValueError(
        f"Column {column!r} of {name} has type {dtype}, which is not numeric. "
        "Drop it, or encode it as numbers."
    )


def _at_once(X: Any, library: str) -> Array | None:
    """The library's own conversion where it is sure to be right: a view, if it can give one.

    Asking narwhals for the types of the columns would take longer than a row's prediction.
    """
    if library == "pandas" and len(X) <= _SHORT_FRAME:
        # pandas turns nothing else into numbers. Only float32 can hide a mix that matters, and a
        # read-only result is a view of columns of one type.
        values = X.to_numpy()
        if values.dtype in READABLE and not (values.dtype == FLOAT32 and values.flags.writeable):
            return values
    if len(dtypes := set(getattr(X, "dtypes", ()))) == 1:
        (dtype,) = dtypes
        if str(dtype) in _READABLE_NAMES or (library == "polars" and dtype.is_float()):
            return X.to_numpy()
    return None


def _from_frame(X: Any, library: str, name: str) -> Array:
    if (values := _at_once(X, library)) is not None:
        return values
    frame = Frame.of(X)
    dtypes = set(map(type, frame.data.schema.values()))
    wanted = np.float32 if dtypes == {nw.Float32} else np.float64
    if dtypes and frame.rows <= _SHORT_FRAME and dtypes <= NUMPY_TYPES.keys() - {nw.UInt64}:
        values = frame.data.to_numpy()
        if values.dtype != object:
            return values.astype(wanted, copy=False)
    result = np.empty(frame.data.shape, wanted, order="F")
    for place, column in enumerate(frame.columns()):
        try:
            cells = read(column)
        except UnreadableError:
            cells = None
        if cells is None or not (cells.holds == NUMBERS or cells.gaps().all()):
            _refuse_column(name, frame.names[place], native_type(column))
        result[:, place] = cells.numbers()
    return result


def _from_partition(frame: Any, name: str, dtype: Any) -> Array:
    return _from_frame(frame, "pandas", name).astype(dtype, copy=False)


def _from_dask_frame(X: Any, name: str) -> Any:
    for place, column in enumerate(Frame.of(X._meta).columns()):
        if not is_categorical(column) and read(column).holds not in (NUMBERS, NOTHING):
            _refuse_column(name, X.columns[place], native_type(column))
    single = all(str(dtype).lower() in ("float32", "float[pyarrow]") for dtype in X.dtypes)
    empty = np.empty((0, len(X.columns)), np.float32 if single else np.float64)
    return X.map_partitions(_from_partition, name, empty.dtype, meta=empty)


def for_sklearn(frame: Any) -> Any:
    """A frame in which scikit-learn finds the column names, without computing anything."""
    return frame._meta if is_dask_frame(frame) else unbatched(frame)


def unmask(X: Any) -> Any:
    """A masked array, in memory or in Dask, with NaN for its masked entries. Others pass."""
    if np.ma.isMaskedArray(X):
        return np.ma.filled(X.astype(result_type(X)), np.nan)
    # A Dask array need not declare that its chunks are masked, so whatever reads one asks again.
    return float_chunks(X) if is_dask(X) and np.ma.isMaskedArray(X._meta) else X


def _float_chunk(chunk: Any) -> Matrix:
    return unmask(chunk).astype(result_type(chunk), copy=False)


def float_chunks(X: Any) -> Any:
    """A Dask array without masks, which Dask can drop when it picks rows from several chunks."""
    return X.map_blocks(_float_chunk, meta=_float_chunk(X._meta))


def _is_readable(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in READABLE


def _is_readable_csr(X: Any) -> bool:
    return is_canonical_csr(X) and X.data.dtype in READABLE


def require_valid_sparse(X: Any, name: str) -> None:
    """SciPy's conversions trust a matrix's arrays, and write out of bounds if they are wrong."""
    if X.ndim != 2:
        raise ValueError(f"{name} must be a 2D array; got a sparse one of shape {X.shape}.")
    if fault := find_fault(X):
        raise ValueError(
            f"{name} is not a valid {X.format.upper()} matrix of shape {X.shape}: {fault}."
        )


def column_labels(X: Any) -> list[Any]:
    """Empty if the columns are only numbered."""
    columns = getattr(X, "columns", None)
    if columns is None or (hasattr(columns, "dtype") and columns.dtype.kind == "i"):
        return []
    return labels_of(X)


def as_matrix(X: Any, name: str = "X") -> Matrix:
    """A 2-D array of a readable type, a canonical CSR matrix, or a device or Dask array.

    Values are checked later, in the pass that reads them anyway.
    """
    if _is_readable(X) or _is_readable_csr(X):
        return X
    if library := library_of(X):
        X = _from_frame(X, library, name)
        if _is_readable(X):
            return X
    elif is_dask_frame(X):
        X = _from_dask_frame(X, name)
    if (sparse := sys.modules.get("cupyx.scipy.sparse")) and sparse.issparse(X):
        X = X.get()  # every backend reads sparse rows from the host
    if on_device(X) or is_dask(X):
        if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must be a non-empty 2D array of real numbers; got shape {X.shape} "
                f"and type {X.dtype}."
            )
        return unmask(X)
    if is_polars_lazyframe(X):
        raise TypeError(f"{name} is a Polars LazyFrame. Call collect() on it first.")
    if isinstance(X, np.ndarray):
        X = np.asarray(unmask(X))
    elif scipy.sparse.issparse(X):
        require_valid_sparse(X, name)
        X = X.tocsr()
    elif type(X) is list and _is_readable(values := np.asarray(X)):
        return values
    # scikit-learn converts the rest and words the errors, but takes as long as a thousand rows.
    if _is_readable(X) or _is_readable_csr(X):
        return X
    X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name=name)
    if scipy.sparse.issparse(X):
        X = scipy.sparse.csr_array(X)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        return X
    if X.dtype.kind in "mM":
        _refuse_column(name, 0, X.dtype)
    if X.dtype in READABLE:
        return X
    native = X.dtype.newbyteorder("=")
    return X.astype(native if native in READABLE else np.float64)


def in_memory(values: Any) -> Any:
    """Unlike NumPy's conversion, this keeps the mask of a Dask array."""
    if not is_dask(values):
        return to_host(values)
    # Apart, because a cluster cannot send a masked array of small integers.
    da = sys.modules["dask.array"]
    data, mask = da.compute(da.ma.getdata(values), da.ma.getmaskarray(values))
    return np.ma.masked_array(data, mask) if mask.any() else data


def as_weights(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.array(unmask(in_memory(sample_weight)), np.float64)
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({rows},).")
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise ValueError(
            "sample_weight must be finite and not negative, and none may be missing or masked."
        )
    if not weights.any():
        raise ValueError(
            "sample_weight is zero for all rows: at least one weight must be non-zero."
        )
    return weights


def take_rows(X: Matrix, rows: Array | slice) -> Array:
    """Some rows, as a dense array on the host."""
    if type(X) is np.ndarray:
        return X[rows]
    if is_dask(X):
        return take_rows(unmask(X[rows].compute()), slice(None))
    if on_device(X) and not isinstance(rows, slice):
        rows = sys.modules["cupy"].asarray(rows)
    return X[rows].toarray() if scipy.sparse.issparse(X) else to_host(X[rows])
