"""One run of training, with nothing left to choose."""

from typing import Any, Literal, NamedTuple

import numpy as np

from .._backends.spec import Settings
from .._data.scaling import Space
from .._graph.graph import Network
from .._parameters import is_sequence, per_item
from .._training.loop import Schedule
from .._types import Array
from .graphs import Objective
from .stack import Stack


class NoiseLevel(NamedTuple):
    """One value or one per column. Only Gaussian noise has a unit; the others are probabilities."""

    value: Any
    unit: Literal["data", "scaled", "spread"]

    def table(self, noise: str, space: Space) -> Array:
        """As the Noise op reads it."""
        table = np.array([space.spread, space.lowest, space.highest])
        levels, value = table[0], self.value
        if is_sequence(value):
            value = per_item("noise_level", value, len(levels), "columns")
        levels[:] = value
        if space.pixels:
            table[1], table[2] = space.lowest.min(), space.highest.max()
        if noise != "gaussian":
            if levels.max() >= 1:
                raise ValueError(
                    f"The noise_level of {noise} noise must be below 1; got {self.value!r}."
                )
        elif self.unit == "spread":
            levels *= np.sqrt(np.mean(space.spread**2)) if space.pixels else space.spread
        elif self.unit == "data" and space.scaling.factor is not None:
            levels *= space.scaling.factor
        return table


class Stage(NamedTuple):
    objective: Objective
    noise_level: NoiseLevel
    settings: Settings
    schedule: Schedule

    def noise_table(self, space: Space) -> Array | None:
        """``space`` describes the first trained layer's input."""
        noise = self.objective.noise
        return None if noise is None else self.noise_level.table(noise, space)

    def network(self, stack: Stack, space: Space) -> Network:
        return stack.learning(self.objective, self.noise_table(space))

    def with_settings(self, **changes: Any) -> Stage:
        return self._replace(settings=self.settings._replace(**changes))

    def lasting(self, epochs: int) -> Stage:
        return self._replace(schedule=self.schedule._replace(epochs=epochs))
