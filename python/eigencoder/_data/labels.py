"""Reads y, in which any container's kind of missing value may stand for an unlabelled row."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import column_or_1d

from .._types import Array
from .cells import is_missing_marker
from .inputs import in_memory


def _missing(y: Array) -> Array:
    if y.dtype != object:
        return y != y
    found = (
        type(label) is not str and (label is None or is_missing_marker(label)) for label in y.flat
    )
    return np.fromiter(found, bool, y.size).reshape(y.shape)


def _as_array(y: Any) -> Array:
    """Without NumPy's changes of type around a gap: integers to floats, and NaN to text."""
    # NumPy's conversion of an Arrow dictionary even puts a label in the place of a null.
    if hasattr(y, "column_names") and any(column.null_count for column in y.columns):
        return np.column_stack([np.array(column.to_pylist(), object) for column in y.columns])
    if hasattr(y, "null_count") and hasattr(y, "to_pylist") and y.null_count:
        return np.array(y.to_pylist(), object)
    values = np.asarray(y)
    if values.dtype.kind == "T":
        return values.astype(object)
    is_column = values.ndim == 1 and hasattr(y, "to_numpy") and hasattr(y, "dtype")
    widened = is_column and getattr(y.dtype, "kind", None) != "f"
    if widened and values.dtype.kind == "f" and _missing(values).any():
        return np.array(list(y), object)
    if values.dtype.kind in "Uf" and isinstance(y, list | tuple):
        objects = np.array(y, object)
        return objects if _missing(objects).any() else values
    return values


def as_labels(y: Any) -> Array:
    """y on the host, with NaN (or NaT) for each None, null, pandas.NA and masked entry."""
    if type(y) is np.ndarray and is_plain_column(y):
        return y
    y = in_memory(y)
    values = y.toarray() if scipy.sparse.issparse(y) else _as_array(y)
    missing = _missing(values)
    if np.ma.isMaskedArray(y):
        missing |= np.ma.getmaskarray(y)
    if not missing.any():
        return values
    values = values.copy() if values.dtype.kind in "fmM" else values.astype(object)
    values[missing] = "NaT" if values.dtype.kind in "mM" else np.nan
    return values


def is_plain_column(y: Array) -> bool:
    """Whether y is a vector of a type in which every value is a valid class label."""
    return y.ndim == 1 and y.dtype.kind in "biuU"


def as_targets(y: Any, rows: int, owner: str, classes: bool) -> Array:
    """``as_labels``, for this many rows, and one column of ``classes`` as a vector."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    y = as_labels(y)
    if y.ndim == 0 or len(y) != rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {rows} rows and shape {y.shape}."
        )
    if not classes or is_plain_column(y) or (y.ndim == 2 and y.shape[1] > 1):
        return y
    # scikit-learn words the errors, but takes longer than a small batch's step.
    return column_or_1d(y, warn=True)


def _narrowed(labels: Array) -> Array:
    """Numbers that were objects only to make room for the gaps get their own type back."""
    if labels.dtype != object or any(isinstance(label, str) for label in labels.flat):
        return labels
    numbers = np.array(labels.tolist())
    return numbers if numbers.dtype.kind in "biuf" else labels


def distinct_labels(classes: Any) -> Array:
    """Sorted. A missing value, which a column's ``unique()`` includes, is no class."""
    labels = as_labels(classes)
    return np.unique(_narrowed(labels[labels == labels]))


def _marked(y: Array, marker: Any) -> Array:
    if is_missing_marker(marker):
        marked, marker = y != y, np.nan
    else:
        marked = np.asarray(y, object) == marker
    if y.dtype.kind == "U":
        marked |= y == str(marker)  # NumPy turns a list of text and -1 into text
    return marked


def labelled_rows(y: Array, marker: Any) -> tuple[Array | slice, Array]:
    """The rows of ``as_labels``' result that the marker leaves, and their labels."""
    rows: Array | slice = slice(None)
    if marker is not None:
        rows = np.flatnonzero(~_marked(y, marker).reshape(len(y), -1).all(axis=1))
        if not len(rows):
            raise ValueError(f"Every row is marked with unlabeled_label={marker!r}.")
    labels = y[rows]
    if (missing := labels != labels).any():
        row = np.arange(len(y))[rows][np.nonzero(missing)[0][0]]
        advice = (
            "A row is unlabelled only if all of its targets are missing."
            if is_missing_marker(marker)
            else "To mark rows with a missing label as unlabelled, set unlabeled_label=numpy.nan."
        )
        raise ValueError(
            f"Input y contains NaN, None or another missing value in row {row}. {advice}"
        )
    return rows, _narrowed(labels)
