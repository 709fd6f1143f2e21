"""From a sample of a detector's training rows to what it compares new rows with."""

from typing import NamedTuple

import numpy as np

from .._backends.spec import Affine, Backend, Table
from .._data.scaling import Space
from .._training.dataset import scaled_values
from .._types import Array, Matrix
from .fitted import Reference
from .indicators import are_levels, expanded, fields_of, first_slots
from .memory import Remembering
from .typical import typical_rows

_IGNORED = 1e-30  # as the factor of a column without values, of which nothing is known


class Encoding(NamedTuple):
    """How rows become the slots that a model is fitted to."""

    space: Space
    slots: Array | None

    @property
    def width(self) -> int:
        return len(self.space.mean) if self.slots is None else self.slots.shape[1]

    @property
    def scaling(self) -> Affine:
        (shift, factor, limits), ones = self.space.scaling, np.ones(len(self.space.mean))
        return Affine(
            0 * ones if shift is None else shift, ones if factor is None else factor, limits
        )

    def rows(self, backend: Backend, X: Matrix) -> Matrix:
        Z = scaled_values(Table([X], self.scaling))
        return Z if self.slots is None else expanded(backend, self.slots, Z)

    def bounds(self) -> Array:
        """Each slot's lowest and highest value."""
        bounds = np.array([self.space.lowest, self.space.highest])
        if self.slots is None:
            return bounds
        return np.where(are_levels(self.slots), [[0], [1]], bounds[:, fields_of(self.slots)])

    def for_estimator(self) -> Reference:
        centres, groups = np.zeros((1, self.width)), np.zeros(1, np.int32)
        return Reference(self.scaling, centres, groups, np.ones(self.width), None, self.slots)


def remembered_rows(
    backend: Backend, encoding: Encoding, X: Array, trim: float, by_column: bool
) -> Reference:
    """The rows of X are in random order."""
    Z, (lowest, highest) = encoding.rows(backend, X), encoding.bounds()
    gaps, ranges = np.isnan(Z), highest - lowest
    # By its spread, a rare flag would outweigh all else, so it is measured by its range.
    between = (lowest + 1e-9 * ranges < Z) & (highest - 1e-9 * ranges > Z)
    flags = ~between.any(axis=0) & (ranges > 0) & by_column
    if gaps.any():
        Z = np.where(gaps, Z.sum(axis=0, where=~gaps) / np.maximum((~gaps).sum(axis=0), 1), Z)
    stretch = 1 / np.where(flags, ranges, 1)
    stretch[gaps.all(axis=0)] = _IGNORED
    Z = Z * stretch
    kept = typical_rows(backend, Z, trim)
    # Another level flips two slots.
    flips = np.where(
        flags, 1 if encoding.slots is None else 1 - are_levels(encoding.slots) / 2, np.inf
    )
    reference = Remembering(backend, flips, by_column).fit(Z[kept].astype(np.float32), gaps[kept])
    (shift, factor, limits), slots = encoding.scaling, encoding.slots
    if slots is not None:
        stretch = stretch[first_slots(slots)]
    return reference._replace(scaling=Affine(shift, factor * stretch, limits), slots=slots)
