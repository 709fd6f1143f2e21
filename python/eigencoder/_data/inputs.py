"""Turns what users pass into matrices that a backend reads, without a copy where it can."""

import sys
from typing import Any, NoReturn

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from .._backends import on_device, to_host
from .._types import Array, Matrix
from .sparse import find_fault, is_canonical_csr

READABLE = frozenset(map(np.dtype, ("f4", "f8", "u1", "?", "i1", "u2", "i2", "i4", "i8")))
FLOAT32 = np.dtype(np.float32)
_SHORT_FRAME = 1000  # rows


def result_type(X: Matrix) -> Any:
    return np.float32 if X.dtype == FLOAT32 else np.float64


def all_finite(values: Array) -> bool:
    # On a short array, counting takes a third of the time of all().
    return np.count_nonzero(np.isfinite(values)) == values.size


def is_dask(X: Any) -> bool:
    return type(X) is not np.ndarray and _is_instance(X, "dask.array", "Array")


def _is_instance(X: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(X, getattr(sys.modules[module], name))


def _refuse_column(name: str, column: Any, dtype: Any) -> NoReturn:
    raise ValueError(
        f"Column {column!r} of {name} has type {dtype}, which is not numeric. "
        "Drop it, or encode it as numbers."
    )


def _from_pandas(frame: Any, name: str) -> Array:
    if len(frame) <= _SHORT_FRAME:
        # Converting is quicker than listing the types. Only float32 can hide a mix that matters,
        # and a read-only result is a view of columns of one type.
        values = frame.to_numpy()
        if values.dtype in READABLE and not (values.dtype == FLOAT32 and values.flags.writeable):
            return values
    dtypes = frame.dtypes.tolist()
    if READABLE.issuperset(distinct := set(dtypes)):
        return frame.to_numpy(None if len(distinct) == 1 else np.float64)
    from pandas.api.types import infer_dtype

    numeric = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
    for place, dtype in enumerate(dtypes):
        if dtype.kind not in "biuf" and infer_dtype(frame.iloc[:, place].to_numpy()) not in numeric:
            _refuse_column(name, frame.columns[place], dtype)
    single = all(getattr(dtype, "numpy_dtype", dtype) == FLOAT32 for dtype in dtypes)
    result = np.empty(frame.shape, np.float32 if single else np.float64, order="F")
    for place in range(len(dtypes)):
        column = frame.iloc[:, place]
        if column.dtype.kind not in "biuf":
            column = column.astype(object)
        result[:, place] = column.to_numpy(result.dtype, na_value=np.nan)
    return result


def _from_polars(frame: Any, name: str) -> Array:
    polars = sys.modules["polars"]
    dtypes = frame.dtypes
    if dtypes and dtypes[0] in (polars.Float32, polars.Float64) and len(set(dtypes)) == 1:
        return frame.to_numpy()
    for column, dtype in zip(frame.columns, dtypes, strict=True):
        if not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null)):
            _refuse_column(name, column, dtype)
    return frame.cast(polars.Float64).to_numpy()


def _from_arrow(table: Any, name: str) -> Array:
    arrow = sys.modules["pyarrow"]
    kinds = arrow.types
    numeric = kinds.is_floating, kinds.is_integer, kinds.is_boolean, kinds.is_decimal, kinds.is_null
    dtypes = table.schema.types
    single = all(map(kinds.is_float32, dtypes))
    wanted = arrow.float32() if single else arrow.float64()
    result = np.empty(table.shape, np.float32 if single else np.float64, order="F")
    for place, (column, dtype) in enumerate(zip(table.columns, dtypes, strict=True)):
        values = dtype.value_type if kinds.is_dictionary(dtype) else dtype
        if not any(is_kind(values) for is_kind in numeric):
            _refuse_column(name, table.column_names[place], dtype)
        # "Unsafe" only lets integers above 2**53 round, as they do from any other source.
        floats = column if dtype == wanted else column.cast(wanted, safe=False)
        result[:, place] = floats.to_numpy(zero_copy_only=False)
    return result


def _is_arrow(X: Any) -> bool:
    return _is_instance(X, "pyarrow", "Table") or _is_instance(X, "pyarrow", "RecordBatch")


def frame_like(X: Any, values: Matrix) -> Any:
    """``values`` as the kind of frame that X is, with its labels; unchanged if X is no frame."""
    if _is_instance(X, "pandas", "DataFrame"):
        return type(X)(values, index=X.index, columns=X.columns)
    if _is_instance(X, "polars", "DataFrame"):
        return type(X)(values, schema=X.columns, orient="row")
    if _is_arrow(X):
        return type(X).from_arrays(list(values.T), names=X.column_names)
    return values


def for_sklearn(frame: Any) -> Any:
    """scikit-learn finds the column names of an Arrow table, but not those of a record batch."""
    is_batch = _is_instance(frame, "pyarrow", "RecordBatch")
    return sys.modules["pyarrow"].Table.from_batches([frame]) if is_batch else frame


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
    if columns is None:
        return []
    if type(columns) is list and _is_arrow(X):
        return X.column_names
    if hasattr(columns, "dtype") and columns.dtype.kind == "i":
        return []
    return columns.tolist() if hasattr(columns, "tolist") else list(columns)


def as_matrix(X: Any, name: str = "X") -> Matrix:
    """A 2-D array of a readable type, a canonical CSR matrix, or a device or Dask array.

    Values are checked later, in the pass that reads them anyway.
    """
    if _is_readable(X) or _is_readable_csr(X):
        return X
    if on_device(X) or is_dask(X):
        if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must be a non-empty 2D array of real numbers; got shape {X.shape} "
                f"and type {X.dtype}."
            )
        return unmask(X)
    if _is_instance(X, "pandas", "DataFrame"):
        X = _from_pandas(X, name)
    elif _is_instance(X, "polars", "DataFrame"):
        X = _from_polars(X, name)
    elif _is_arrow(X):
        X = _from_arrow(X, name)
    elif isinstance(X, np.ndarray):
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
