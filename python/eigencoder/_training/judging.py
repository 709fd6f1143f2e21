"""Choices between models are made on rows that none of them has seen."""

import numpy as np

from .._graph.graph import Network
from .dataset import Dataset, Source

_SHARE = 0.15
_FEWEST, _MOST = 2, 400


def can_spare_judges(rows: int) -> bool:
    return rows > 2 * _FEWEST


def held_out_rows(rows: int) -> int:
    return round(min(max(_SHARE * rows, _FEWEST), _MOST))


def hold_out(data: Source, seed: int, stratify: bool) -> tuple[Source, Source]:
    """The rows to train on, and those to judge by."""
    return data.split(held_out_rows(data.rows) / data.rows, seed, stratify)


def judges_from(data: Source, seed: int) -> Dataset:
    return data.sample(_MOST, seed)


def clearly_beats(
    first: Network, second: Network, judges: Dataset, single: bool, margin: float = 0
) -> bool:
    """By more than the standard error of the difference in their losses, and a ``margin``."""
    gains = (1 - margin) * judges.weighted_losses(second, single) - judges.weighted_losses(
        first, single
    )
    return bool(gains.mean() > gains.std() / np.sqrt(max(len(gains) - 1, 1)))
