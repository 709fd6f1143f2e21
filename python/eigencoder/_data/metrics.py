"""scikit-learn's scores. It checks and words all that is unusual, but takes long over the rest."""

import numpy as np

from .._types import Array
from .inputs import all_finite
from .labels import is_plain_column


def accuracy(y: Array, predicted: Array, weights: Array | None) -> float:
    plain = is_plain_column(y) and is_plain_column(predicted)
    if plain and weights is None and (y.dtype.kind == "U") == (predicted.dtype.kind == "U"):
        return int(np.count_nonzero(y == predicted)) / len(y)
    from sklearn.metrics import accuracy_score

    return float(accuracy_score(y, predicted, sample_weight=weights))


def r_squared(y: Array, predicted: Array, weights: Array | None) -> float:
    if weights is None and y.shape == predicted.shape and y.dtype.kind in "biuf":
        dtype = np.promote_types(y.dtype if y.dtype.kind == "f" else "f4", predicted.dtype)
        true = y.astype(dtype, copy=False)
        with np.errstate(all="ignore"):
            errors = np.square(true - predicted).sum(axis=0)
            scores = 1 - errors / np.square(true - true.mean(axis=0)).sum(axis=0)
        # One row, a constant target and an infinite one all show here.
        if all_finite(scores):
            return float(scores.mean())
    from sklearn.metrics import r2_score

    return float(r2_score(y, predicted, sample_weight=weights))
