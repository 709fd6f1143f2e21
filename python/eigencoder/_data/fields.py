"""What a model knows of one column of a table, and how the column becomes numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._types import Array
from .cells import DATES, DURATIONS, NUMBERS, TEXT, ZONED, Cells, UnreadableError, read
from .storage import Storage

RARE = -1  # the code of a level that has none of its own
KINDS = {NUMBERS: "number", TEXT: "levels", DATES: "date", ZONED: "date", DURATIONS: "duration"}


class Field(NamedTuple):
    kind: str  # "number" (booleans too), "levels", "date" or "duration"
    origin: float = 0.0  # subtracted in float64; in seconds for dates and durations
    levels: Array = np.empty(0, object)  # code i stands for levels[i]
    room: int = 0  # how many codes the network provides for
    holds: str = NUMBERS  # see Cells. Dates that are levels are their seconds
    empty: bool = False  # no value was seen, so that each cell counts as a gap
    step: float = 0.0  # seconds, a whole number of which each date or duration is; 0 for none
    storage: Storage = Storage()
    codes: Mapping[Any, int] = {}  # of the levels

    def with_levels(self, levels: Sequence[Any]) -> Field:
        array = np.array(levels, object if self.holds == TEXT else None)
        return self._replace(levels=array, codes={level: i for i, level in enumerate(levels)})

    def require_same(self, cells: Cells) -> None:
        """Gaps suit any field, whatever type a library has given them."""
        if cells.holds == self.holds or (example := cells.example()) is None:
            return
        mixed = self.holds == TEXT and any(type(level) is not str for level in self.levels)
        if not (mixed and cells.holds == NUMBERS):
            raise UnreadableError(
                f"holds {cells.holds}, such as {example!r:.60}, but it held {self.holds} in "
                "training. Convert it to the type that it had."
            )

    def read(self, column: Any) -> Cells:
        cells = read(column, self.kind == "levels")
        self.require_same(cells)
        return cells

    def encode(self, column: Any, out: Array) -> None:
        if self.empty:
            out[:] = np.nan
            return
        cells = self.read(column)
        if self.kind == "levels":
            values, places = cells.distinct()
            codes = [self.codes.get(value, RARE) for value in values]
            out[:] = np.array([*codes, np.nan], out.dtype)[places]
        elif self.origin:
            out[:] = np.subtract(cells.numbers(), self.origin, dtype=np.float64)
        else:
            out[:] = cells.numbers()
