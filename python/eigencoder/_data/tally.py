"""What a field is learned from: a summary of a column, which merges with those of further rows."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .cells import DURATIONS, NOTHING, NUMBERS, TEXT, Cells, UnreadableError, is_categorical
from .fields import KINDS, Field
from .storage import Storage, describe
from .text_checks import require_levels

_DAY, _WEEK = 86400.0, 7 * 86400.0
_FEW_LEVELS, _MOST_LEVELS, _STREAM_ROOM = 32, 16384, 256
_NARROW = 1e-3  # a spread, as a share of the size, under which float32 keeps too few digits
_ROUNDINGS = 16  # a spread of so many is still a constant


class Tally(NamedTuple):
    holds: str
    storage: Storage
    seen: int = 0  # cells that are no gaps
    counts: Counter[Any] | None = None  # of each value, in a column of levels
    lowest: float = np.inf
    highest: float = -np.inf
    weeks: int = 0  # the sum of the dates' whole weeks, which no order of the rows changes
    step: float = _DAY

    @classmethod
    def of(cls, column: Any, cells: Cells, library: str, as_levels: bool) -> Tally:
        blank = cls(cells.holds, describe(column, library, cells.element))
        if as_levels or cells.holds == TEXT or is_categorical(column):
            values, codes = cells.distinct()
            counts: Counter[Any] = Counter()
            for value, count in zip(values, np.bincount(codes + 1)[1:].tolist(), strict=True):
                counts[value] += count
            if np.inf in counts or -np.inf in counts:
                raise UnreadableError("contains infinity.")
            return blank._replace(seen=counts.total(), counts=counts)
        numbers = cells.numbers()
        if not (seen := len(numbers) - int(np.count_nonzero(cells.gaps()))):
            return blank
        lowest, highest = float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))
        if np.isinf(lowest) or np.isinf(highest):
            raise UnreadableError("contains infinity.")
        tally = blank._replace(seen=seen, lowest=lowest, highest=highest)
        if cells.holds == NUMBERS:
            return tally
        steps = (s for s in (_DAY, 1.0) if not (np.floor(numbers / s) * s < numbers).any())
        weeks = int(np.nansum(np.floor(numbers / _WEEK)))
        return tally._replace(weeks=weeks, step=next(steps, 0.0))

    def merge(self, other: Tally) -> Tally:
        if not (self.seen and other.seen):
            return other if other.seen or self.holds == NOTHING else self
        if self.holds != other.holds or (self.counts is None) != (other.counts is None):
            raise UnreadableError(
                f"holds {self.holds} ({self.storage.name}) in some partitions, and {other.holds} "
                f"({other.storage.name}) in others. Give it one type."
            )
        # A partition of integers says nothing about the fractions in another.
        storage = other.storage if other.storage.element == "float64" else self.storage
        return Tally(
            self.holds,
            storage,
            self.seen + other.seen,
            self.counts and other.counts and self.counts + other.counts,
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
            self.weeks + other.weeks,
            min(self.step, other.step),
        )

    def untyped(self) -> Tally:
        """Without the name of its type, which means nothing to another library."""
        return self._replace(storage=Storage(self.storage.element))

    def beside(self, other: Tally) -> Tally:
        """With the same column of another table, which may repeat this one's rows.

        A column of another kind adds nothing here, and is refused when it is encoded.
        """
        if not self.seen:
            return self.merge(other)
        if self.holds != other.holds or (self.counts is None) != (other.counts is None):
            return self
        counts = self.counts and self.counts | (other.counts or Counter())
        return self.merge(other)._replace(storage=self.storage, counts=counts)

    def _origin(self) -> float:
        if self.holds not in (NUMBERS, DURATIONS):
            return self.weeks // self.seen * _WEEK
        element = np.dtype(self.storage.element)
        rounding = _ROUNDINGS * float(np.finfo(element).eps) if element.kind == "f" else 0.0
        spread, size = self.highest - self.lowest, max(self.highest, -self.lowest)
        return self.lowest if rounding * size < spread < _NARROW * size else 0.0

    def _ranked(self) -> list[Any]:
        counts = self.counts or Counter()
        return sorted(counts, key=lambda value: (-counts[value], type(value) is str, value))

    def _step(self) -> float:
        return 0.0 if self.holds in (NUMBERS, TEXT) else self.step

    def field(self, stream: bool, declared: bool) -> Field:
        """``declared`` says that the user has named the column as categorical."""
        if not self.seen and not stream:
            return Field("number", empty=True, storage=self.storage)
        holds = NUMBERS if self.holds == NOTHING and self.counts is None else self.holds
        holds = TEXT if holds == NOTHING else holds
        kind = KINDS[holds] if self.counts is None else "levels"
        blank = Field(kind, holds=holds, empty=True, storage=self.storage)
        if self.counts is None:
            return self.added_to(blank)
        if not declared:
            require_levels(self.counts, holds == TEXT, stream)
        if stream:
            room = max(_STREAM_ROOM, 4 * min(len(self.counts), _MOST_LEVELS))
            return self.added_to(blank._replace(room=room))
        least = 2 if len(self.counts) <= _FEW_LEVELS else 3
        common = sum(count >= least for count in self.counts.values())
        return self.added_to(blank._replace(room=min(max(common, 1), _MOST_LEVELS)))

    def added_to(self, field: Field) -> Field:
        """The field after these further rows. No code changes, and no origin that was in use."""
        if not self.seen:
            return field
        if field.empty:
            origin = 0.0 if field.kind == "levels" else self._origin()
            field = field._replace(
                origin=origin,
                holds=self.holds,
                empty=False,
                step=self._step(),
                storage=self.storage,
            )
        if field.kind != "levels":
            return field._replace(step=min(field.step, self._step()))
        new = [value for value in self._ranked() if value not in field.codes]
        new = new[: field.room - len(field.levels)]
        return field.with_levels([*field.codes, *new]) if new else field
