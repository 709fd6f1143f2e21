"""A detector's slots: one for each number, and one for each of a field's commonest levels."""

from collections.abc import Sequence

import numpy as np

from .._backends.spec import UNSCALED, Backend
from .._data.fields import Field
from .._graph.graph import Builder
from .._graph.ops import Expand, Input
from .._graph.ops.expand import Slots
from .._types import Array, Matrix

_MOST_LEVELS = 64  # of a field. The others have no slot set, and so count as one rare level

_build = Builder()
_build.add("slots", Expand("slots"), _build.add("x", Input()))
_EXPANSION = _build.graph()


def slots_for(fields: Sequence[Field], sample: Array) -> Array:
    slots = []
    for place, (field, column) in enumerate(zip(fields, sample.T, strict=True)):
        if field.kind != "levels":
            slots.append(Slots(place, rise=1, blank=np.nan))
            continue
        counts = np.bincount(column[column >= 0].astype(np.intp), minlength=1)
        count = np.clip(np.count_nonzero(counts), 1, _MOST_LEVELS)
        for code in np.argsort(-counts, kind="stable")[:count]:
            slots.append(Slots(place, code, level=1, fall=1, low=0, blank=np.nan))
    return np.array(slots, np.float64).T


def fields_of(slots: Array) -> Array:
    return Slots(*slots).field.astype(np.intp)


def first_slots(slots: Array) -> Array:
    """The place of each field's first."""
    return np.unique(fields_of(slots), return_index=True)[1]


def are_levels(slots: Array) -> Array:
    return Slots(*slots).fall > 0


def membership(slots: Array, fields: int) -> Array:
    return np.eye(fields)[fields_of(slots)]


def expanded(backend: Backend, slots: Array, Z: Matrix) -> Matrix:
    return backend.compile(_EXPANSION).run([slots], Z, UNSCALED, UNSCALED, False)


def collapsed(slots: Array, values: Array, observed: Array) -> Array:
    """Each field's value. Where a level without a slot is likeliest, the observed one will do."""
    fields, codes = fields_of(slots), Slots(*slots).centre
    result = values[:, first_slots(slots)]
    for field in np.unique(fields[are_levels(slots)]):
        shares, own, seen = values[:, fields == field], codes[fields == field], observed[:, field]
        stands = (1 - shares.sum(axis=1) > shares.max(axis=1)) & (seen >= 0) & ~np.isin(seen, own)
        result[:, field] = np.where(stands, seen, own[shares.argmax(axis=1)])
    return result
