"""How the fields of a table enter a network and leave it."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._data.fields import Field
from .._data.scaling import Space
from .._graph.ops.embed import VECTOR_LENGTH
from .._graph.ops.expand import Slots
from .._graph.ops.heads import MOST_KNOTS, Heads
from .._types import Array

_MOST_SLOTS = 32  # for the levels of one field; with more, each has a trained vector
_HIDDEN_LEVELS = 0.15  # under Gaussian noise, which means nothing to a level
_REACH = 1.5  # standard deviations in a number's own slot; its ramps see to the tails
_RAMP_HEIGHT = 0.5  # beside a level's 1: many ramps move together, and would drown the levels
_BY_RANK = 0.7  # of the spacing of knots; the rest is by distance, so a long tail gets several
_BULK = 3.0  # median distances from the median, beyond which distance counts by its logarithm
_DECIMALS = 5  # knots that float32 cannot keep well apart would make a cliff
_DAY = 86_400.0
# Each cycle of the calendar: its seconds, its parts, and the share of a part over which one fades.
_CYCLES = (_DAY, 12, 1.0), (7 * _DAY, 7, 1 / 24), (365.2425 * _DAY, 12, 1.0)


class Form(NamedTuple):
    """What a graph needs to know of a layout."""

    embeds: bool
    outputs: int
    longest: int  # of the heads
    fields: int

    @property
    def tensors(self) -> tuple[str, ...]:
        return ("vectors", "lookups", "slots", "heads")[0 if self.embeds else 2 :]


class Layout(NamedTuple):
    """The tensors of the ops Embed, Expand, FieldLoss and FieldValues, in the scaled space.

    The first slots are the numbers themselves, in the order of their lines.
    """

    slots: Array
    heads: Array
    vectors: Array | None = None
    lookups: Array | None = None

    @property
    def form(self) -> Form:
        heads = Heads.of(self.heads)
        sizes = np.maximum(heads.size, 1)
        fields = int(heads.field.max()) + 1
        return Form(self.vectors is not None, int(sizes.sum()), int(sizes.max()), fields)

    @property
    def tensors(self) -> list[Array]:
        return [a for a in (self.vectors, self.lookups, self.slots, self.heads) if a is not None]

    @property
    def numbers(self) -> Array:
        """The fields that are no levels."""
        heads = Heads.of(self.heads)
        return heads.field[heads.size == 0].astype(np.intp)

    @property
    def first_slot(self) -> int:
        """Among the first layer's inputs."""
        return 0 if self.lookups is None else VECTOR_LENGTH * self.lookups.shape[1]

    @property
    def inputs(self) -> int:
        return self.first_slot + self.slots.shape[1]

    @property
    def gap_flags(self) -> Array:
        """Their places among the first layer's inputs."""
        return self.first_slot + np.flatnonzero(Slots(*self.slots).blank)

    def require_fit(self, columns: int, fields: Sequence[Field] | None) -> None:
        """For one that was read from a file."""
        heads = Heads.of(self.heads)
        read = [self.slots[0], heads.field, *([] if self.lookups is None else self.lookups[:1])]
        levels = self.with_levels_of(fields).heads if fields else self.heads
        if set(np.concatenate(read)) != set(range(columns)) or not np.array_equal(
            levels, self.heads
        ):
            raise ValueError("the layout does not fit the columns")

    def by_input(self, values: Array, other: float) -> Array:
        """Each number's value at the place of its own slot, among the first layer's inputs."""
        spread, numbers = np.full(self.inputs, float(other)), self.numbers
        spread[self.first_slot :][: len(numbers)] = values[numbers]
        return spread

    def damage(
        self, noise: str | None, table: Array | None, dropout: float, reconstructs: bool
    ) -> list[Array]:
        """A training graph's tables of noise. Masking, dropout and noise on levels hide fields."""
        levels = np.ones(self.form.fields, bool)
        levels[self.numbers] = False
        hiding, tables = np.full((3, len(levels)), np.nan), []
        if table is None or noise == "masking":
            hiding[0] = 0 if table is None else table[0]
        else:
            tables.append(np.array([table[0] * ~levels, table[1], table[2]]))
            hiding[0] = levels * (
                _HIDDEN_LEVELS * reconstructs if noise == "gaussian" else table[0]
            )
        hiding[0] += dropout * (1 - hiding[0])
        return [*tables, hiding] if noise or dropout else []

    def rescaled(self, ratio: Array, offset: Array, periodic: bool) -> Layout:
        """The same curves, where an old scaled value is ratio * the new one + offset.

        It changes either the calendar's slots, or the heads and ramps. The numbers' own slots stay.
        """
        slots, heads = Slots(*self.slots), Heads.of(self.heads)
        moved = ((slots.period > 0) == periodic) & (
            np.arange(len(slots.field)) >= len(self.numbers)
        )
        fields = slots.field.astype(np.intp)
        times, plus = np.where(moved, ratio[fields], 1), np.where(moved, offset[fields], 0)
        slots = slots._replace(
            centre=(slots.centre - plus) / times,
            period=slots.period / times,
            rise=slots.rise * times,
            fall=slots.fall * times,
        )
        if not periodic:
            fields = heads.field.astype(np.intp)
            centre = (heads.centre - offset[fields]) / ratio[fields]
            knots = (heads.knots - offset[fields, None]) / ratio[fields, None]
            heads = heads._replace(centre=centre, width=heads.width / ratio[fields], knots=knots)
        return self._replace(slots=np.array(slots), heads=heads.table())

    def with_levels_of(self, fields: Sequence[Field]) -> Layout:
        """A stream's new levels have taken codes that were free."""
        heads = Heads.of(self.heads)
        counts = np.array([len(field.levels) for field in fields], np.float64)
        return self._replace(heads=heads._replace(levels=counts[heads.field.astype(int)]).table())


def _knots(values: Array, bounds: tuple[float, float], pieces: int) -> Array:
    """The ends of at most so many pieces of a number's range."""
    if not (pieces and len(values)):
        return np.empty(0)
    values = np.sort(values)
    offsets = values - np.median(values)
    distances = np.abs(offsets[offsets != 0])
    bent = np.arcsinh(offsets / (_BULK * np.median(distances) if len(distances) else 1))
    way = np.linspace(0, _BY_RANK, len(values))
    way += (1 - _BY_RANK) * (bent - bent[0]) / (bent[-1] - bent[0] or 1)
    inner = values[way.searchsorted(np.linspace(0, way[-1], pieces + 1)[1:-1])]
    return np.unique(np.round([*bounds, *inner], _DECIMALS))


def _number_heads(place: int, knots: Array) -> list[Heads]:
    """A line and a histogram err in different ways, so their mean beats both."""
    if len(knots) < 2:
        return [Heads(place)]
    return [Heads(place, share=0.5), Heads(place, len(knots), share=0.5, knots=knots)]


def _digit_heads(place: int, field: Field) -> list[Heads]:
    """Two digits take twice the root of the outputs that one would."""
    count = len(field.levels)
    if field.room <= 2 * _MOST_SLOTS:
        return [Heads(place, max(field.room, 1), 1, count)]
    base = math.isqrt(field.room - 1) + 1
    return [Heads(place, -(-field.room // base), base, count), Heads(place, base, 1, count)]


def _ramps(place: int, values: Array, knots: Array) -> Iterator[Slots]:
    """Any curve through the knots is a sum of them, and small weights keep it smooth."""
    if len(knots) == 2 and max(np.abs(knots)) <= _REACH:
        return  # the number's own slot is this ramp
    for start, end in pairwise(knots):
        level = -_RAMP_HEIGHT * float(np.clip((values - start) / (end - start), 0, 1).mean())
        # The outermost go on, so that a trend does not stop at the last training row.
        low = -np.inf if start == knots[0] else level
        high = np.inf if end == knots[-1] else level + _RAMP_HEIGHT
        yield Slots(place, start, 0, level, _RAMP_HEIGHT / (end - start), low=low, high=high)


def _cycles(place: int, field: Field, shift: float, factor: float) -> Iterator[Slots]:
    """The hours of the day, the days of the week and the months of the year."""
    for period, parts, fade in _CYCLES[field.step >= _DAY :]:
        part = period / parts
        for middle in (np.arange(parts) + 0.5 - fade / 2) * part - field.origin % period:
            centre, level = (middle - shift) % period * factor, (1 + 1 / fade) / 2
            fall = 1 / (fade * part * factor)
            yield Slots(place, centre, period * factor, level, fall=fall, low=0, high=1)


def _table(columns: Sequence[Any]) -> Array:
    return np.array(columns, np.float64).T.copy()


def flagging(gaps: Array) -> Layout:
    """For numbers that stay as they are, with a flag for each column that has ``gaps``."""
    places = range(len(gaps))
    flags = [Slots(place, blank=1) for place in np.flatnonzero(gaps)]
    slots = [*(Slots(place, rise=1) for place in places), *flags]
    return Layout(_table(slots), Heads.table_of([Heads(place) for place in places]))


def lay_out(
    fields: Sequence[Field], space: Space, sample: Array, ramps: int, histograms: bool, single: bool
) -> Layout:
    """From a ``sample`` of scaled rows, with at most so many ``ramps`` for a number."""
    shift, factor, _ = space.scaling
    assert shift is not None and factor is not None
    numbers, others, heads, lookups, vectors = [], [], [], [], 0
    for place, (field, column) in enumerate(zip(fields, sample.T, strict=True)):
        others.append(Slots(place, blank=1))
        if field.kind != "levels":
            values = column[~np.isnan(column)]
            numbers.append(Slots(place, rise=1, low=-_REACH, high=_REACH))
            bounds = space.lowest[place], space.highest[place]
            heads += _number_heads(place, _knots(values, bounds, (MOST_KNOTS - 1) * histograms))
            others += _ramps(place, values, _knots(values, bounds, ramps))
            if field.kind == "date":
                others += _cycles(place, field, shift[place], factor[place])
            continue
        heads += _digit_heads(place, field)
        if field.room > _MOST_SLOTS:
            lookups.append((place, vectors, field.room))
            vectors += field.room
        else:
            others += [Slots(place, code, level=1, fall=1, low=0) for code in range(field.room)]
    lines_first = sorted(heads, key=lambda head: head.size > 0)
    layout = Layout(_table(numbers + others), Heads.table_of(lines_first))
    zeros = np.zeros((vectors, VECTOR_LENGTH), np.float32 if single else np.float64)
    return layout._replace(vectors=zeros, lookups=_table(lookups)) if lookups else layout
