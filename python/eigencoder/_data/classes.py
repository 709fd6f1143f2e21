"""A classifier's targets."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets

from .._backends.spec import UNSCALED, Affine
from .._types import Array
from .heads import CLASSES, INDICATORS, Head
from .labels import is_plain_column


class Classes(NamedTuple):
    labels: Array  # sorted
    weights: Array | None = None

    @classmethod
    def of(cls, y: Array, weights: Array | None, class_weight: Any, labels: Any) -> Classes:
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
    def head(self) -> Head:
        return CLASSES

    @property
    def outputs(self) -> int:
        return len(self.labels)

    @property
    def scaling(self) -> Affine:
        return UNSCALED

    def require(self, labels: Array) -> None:
        """``labels`` are the classes that a stream names."""
        if not np.array_equal(labels, self.labels):
            raise ValueError(f"classes={labels} is not the same as before: {self.labels}.")

    def encode(self, y: Array) -> Array:
        if y.ndim > 1:
            raise ValueError(f"y has shape {y.shape}, but the model has one label per row.")
        codes = self.labels[:-1].searchsorted(y)
        unknown = self.labels[codes] != y
        if unknown.any():
            raise ValueError(f"y has the label {y[unknown][0]!r}, which is not among the classes.")
        return codes.astype(np.int32)[:, None]


class Indicators(Classes):
    """A row has any number of labels. Each is a column of y, and goes by its number."""

    @classmethod
    def of(cls, y: Array, weights: Array | None, class_weight: Any, labels: Any) -> Classes:
        if class_weight is not None:
            raise ValueError(
                "class_weight needs one label per row, but y is a multilabel matrix. Use "
                "sample_weight, or choose a threshold for predict_proba."
            )
        indicators = cls(np.arange(y.shape[1]))
        if labels is not None:
            indicators.require(labels)
        return indicators

    @property
    def head(self) -> Head:
        return INDICATORS

    def require(self, labels: Array) -> None:
        if labels.tolist() not in (self.labels.tolist(), [0, 1]):
            raise ValueError(
                f"classes={labels} does not number the columns of a multilabel y; expected "
                f"range({self.outputs})."
            )

    def encode(self, y: Array) -> Array:
        if y.shape[1:] != self.labels.shape:
            raise ValueError(f"y has shape {y.shape}; expected {self.outputs} columns of 0 and 1.")
        present = y == 1
        if (others := ~present & (y != 0)).any():
            raise ValueError(
                "A y of several columns must be a multilabel matrix of 0 and 1, but column "
                f"{np.nonzero(others)[1][0]} has {y[others][:1].tolist()[0]!r}. For several "
                "targets with classes of their own, use sklearn's MultiOutputClassifier."
            )
        return present.astype(np.int8)
