"""Choices between models are made on rows that none of them has seen."""

import numpy as np

from .._graph.graph import Network
from .dataset import Dataset, Source

_SHARE = 0.15
_FEWEST, _MOST, _MOST_FOR_A_CLOSE_CALL = 2, 400, 2000


def can_spare_judges(rows: int) -> bool:
    return rows > 2 * _FEWEST


def held_out_rows(rows: int, close_call: bool) -> int:
    """It takes more rows to tell one penalty from another than a network from a linear model."""
    return round(min(max(_SHARE * rows, _FEWEST), _MOST_FOR_A_CLOSE_CALL if close_call else _MOST))


def hold_out(data: Source, count: int, seed: int, stratify: bool) -> tuple[Source, Source]:
    """The rows to train on, and those to judge by."""
    return data.split(count / data.rows, seed, stratify)


def judges_from(data: Source, seed: int, count: int = 0) -> Dataset:
    return data.sample(max(count, _MOST), seed)


def clearly_beats(
    first: Network, second: Network, judges: Dataset, single: bool, margin: float = 0
) -> bool:
    """By more than the standard error of the difference in their losses, and a ``margin``."""
    gains = (1 - margin) * judges.weighted_losses(second, single) - judges.weighted_losses(
        first, single
    )
    return bool(gains.mean() > gains.std() / np.sqrt(max(len(gains) - 1, 1)))
