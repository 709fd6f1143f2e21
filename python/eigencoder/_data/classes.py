"""A classifier's targets."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from .._backends.spec import UNSCALED, Affine
from .._types import Array
from .labels import is_plain_column


class Classes(NamedTuple):
    labels: Array  # sorted
    weights: Array | None = None

    @classmethod
    def of(cls, y: Array, weights: Array | None, class_weight: Any, labels: Any) -> "Classes":
        """``weights`` are the rows'. ``labels`` is None if y shows all classes."""
        distinct = np.unique(y) if is_plain_column(y) else y
        # scikit-learn is slow to find no fault in plain labels. It warns if most are distinct.
        if 2 * len(distinct) > len(y):
            check_classification_targets(
                check_array(y, ensure_2d=False, dtype=None, input_name="y")
            )
            distinct = np.unique(distinct)
        plain = cls(distinct if labels is None else labels)
        if isinstance(class_weight, dict):
            named, present = set(class_weight), set(plain.labels.tolist())
            # A fold may lack a class, but a stray name beside a missing one is a mistake.
            if named - present and present - named:
                raise ValueError(f"class_weight names labels that are not in y: {named - present}.")
            given = [class_weight.get(label, 1) for label in plain.labels.tolist()]
            return cls(plain.labels, np.array(given, np.float64))
        if class_weight == "balanced":
            totals = np.bincount(plain.encode(y)[:, 0], weights, plain.outputs)
            return cls(plain.labels, totals.mean() / np.where(totals > 0, totals, totals.mean()))
        return plain

    @property
    def outputs(self) -> int:
        return len(self.labels)

    @property
    def scaling(self) -> Affine:
        return UNSCALED

    def encode(self, y: Array) -> Array:
        codes = self.labels[:-1].searchsorted(y)
        unknown = self.labels[codes] != y
        if unknown.any():
            raise ValueError(f"y has the label {y[unknown][0]!r}, which is not among the classes.")
        return codes.astype(np.int32)[:, None]
