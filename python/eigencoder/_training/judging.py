"""Choices between models are made on rows that none of them has seen."""

import numpy as np

from .._backends.spec import Network, Settings
from .dataset import Dataset, Source

_SHARE = 0.15
_FEWEST, _MOST = 2, 400


def can_spare_judges(rows: int) -> bool:
    return rows > 2 * _FEWEST


def hold_out(data: Source, seed: int, stratify: bool) -> tuple[Source, Source]:
    """The rows to train on, and those to judge by."""
    return data.split(np.clip(_SHARE * data.rows, _FEWEST, _MOST) / data.rows, seed, stratify)


def judges_from(data: Source, seed: int) -> Dataset:
    return data.sample(_MOST, seed)


def clearly_beats(
    first: Network, second: Network, judges: Dataset, settings: Settings, margin: float = 0
) -> bool:
    """By more than the standard error of the difference in their losses, and a ``margin``."""
    gains = (1 - margin) * judges.weighted_losses(second, settings) - judges.weighted_losses(
        first, settings
    )
    return bool(gains.mean() > gains.std() / np.sqrt(max(len(gains) - 1, 1)))
