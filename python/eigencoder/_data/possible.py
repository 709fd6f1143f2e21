"""The values that each column can take, so that no fill is an impossible one."""

from typing import NamedTuple

import numpy as np

from .._backends import beside, namespace_of
from .._types import Array, Matrix
from .columns import ColumnStats


class Possible(NamedTuple):
    lowest: Array
    highest: Array
    whole: Array

    @classmethod
    def of(cls, stats: ColumnStats, sample: Array) -> Possible:
        """The extremes of all rows count too, since a sample may miss a column's few fractions."""
        values = np.concatenate([sample, stats.bounds])
        return cls(
            stats.lowest, stats.highest, ~(np.rint(values) != values).any(0, where=values == values)
        )

    def merge(self, other: Possible) -> Possible:
        return Possible(
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
            self.whole & other.whole,
        )

    def widened(self) -> Possible:
        """Counts and grades keep their range, an amount its sign, and a share stays one."""
        lowest, highest, whole = self
        whole = whole & (lowest <= highest)
        ceiling = np.where(highest <= 0, 0, np.where((lowest >= 0) & (highest <= 1), 1, np.inf))
        low = np.where(whole, lowest, np.where(lowest >= 0, 0, -np.inf))
        return Possible(low, np.where(whole, highest, ceiling), whole)

    def nearest(self, values: Matrix) -> Matrix:
        (low, high, whole), xp = self.widened(), namespace_of(values)
        values = xp.where(beside(values, whole), xp.rint(values), values)
        low, high = (beside(values, limit.astype(values.dtype)) for limit in (low, high))
        return xp.minimum(xp.maximum(values, low), high)
