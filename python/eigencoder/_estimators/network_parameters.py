"""The parameters that all four networks share, and what "auto" means for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends.spec import ACTIVATIONS, NOISES, OPTIMIZERS, Network
from .._parameters import (
    AUTO,
    FLAG,
    NONE,
    RANDOM_STATE,
    integer,
    is_sequence,
    number,
    one_of,
    one_or_more,
    parameter,
    per_item,
)
from .._training.loop import Schedule
from .base import Encoder

ACTIVATION = one_of(*ACTIVATIONS[:-1])
RATE = number(0, 1)


@dataclass(eq=False, repr=False)
class NetworkParameters(Encoder):
    hidden_layer_sizes: Sequence[int] | int = parameter(
        (256, 32), one_or_more(integer(1)), positional=True
    )
    activation: str | Sequence[str] = parameter("relu", one_or_more(ACTIVATION))
    pretrain_epochs: int | str = parameter(0, AUTO | integer(0))
    epochs: int | str = parameter("auto", AUTO | integer(0))
    noise: str | None = parameter(None, one_of(*NOISES))
    noise_level: Any = parameter("auto", AUTO | one_or_more(number(0)))
    hidden_noise_level: Any = parameter("auto", AUTO | one_or_more(number(0)))
    init: str = parameter("auto", one_of("auto", "random", "pca"))
    optimizer: str = parameter("adam", one_of(*OPTIMIZERS))
    learning_rate: float | str = parameter("auto", AUTO | number(0, exclusive=True))
    momentum: float = parameter(0.9, RATE)
    schedule: str = parameter("cosine", one_of("cosine", "constant"))
    batch_size: int | str = parameter("auto", AUTO | integer(1))
    weight_decay: float | str = parameter("auto", AUTO | number(0))
    weight_elimination: float = parameter(0.0, number(0))
    dropout: float | str = parameter("auto", AUTO | RATE)
    input_dropout: float | str = parameter("auto", AUTO | RATE)
    early_stopping: bool = parameter(False, FLAG)
    validation_fraction: float = parameter(0.1, number(0, 1, exclusive=True))
    patience: int = parameter(10, integer(1))
    scale: str | None = parameter("auto", one_of("auto", "feature", "global") | NONE)
    precision: str = parameter("float32", one_of("float32", "float64", "bfloat16"))
    random_state: Any = parameter(None, RANDOM_STATE)

    @property
    def _gaps(self) -> bool:
        return self.__dict__.get("missing") == "ignore"

    def _widths(self) -> list[int]:
        sizes: Any = self.hidden_layer_sizes
        return [self.n_features_in_, *map(int, sizes if is_sequence(sizes) else [sizes])]

    def _activations(self) -> list[str]:
        return per_item("activation", self.activation, len(self._widths()) - 1, "hidden layers")

    def _batch_size(self, rows: int) -> int:
        if self.batch_size != "auto":
            return min(int(self.batch_size), rows)
        return min(rows, 32 if rows < 3000 else 64 if rows < 20000 else 128)

    def _rate(self, outputs: int, constant: bool) -> float:
        if self.learning_rate != "auto":
            return float(self.learning_rate)
        widest = max(self._widths())
        if self.optimizer == "sgd":
            # The loss sums over the outputs, so its curvature grows with them.
            return 0.3 * (1 - self.momentum) / max(10, outputs, widest / 10)
        return self._adam_rate(widest) * (0.5 if constant else 1)

    def _adam_rate(self, widest: int) -> float:
        return min(3e-3, 1.0 / widest)

    def _schedule(self, epochs: int, network: Network) -> Schedule:
        cosine = self.schedule == "cosine"
        outputs = network.weights_of(network.layers[-1]).shape[1]
        return Schedule(epochs, self._rate(outputs, not cosine), cosine)

    def _hidden_levels(self) -> Any:
        """A level for every layer is accepted too; the first layer's is ``noise_level``."""
        levels = self.hidden_noise_level
        return levels[1:] if is_sequence(levels) and len(levels) == self._depth_ else levels

    def _pretraining_epochs(self, rows: int) -> int:
        if self.pretrain_epochs != "auto":
            return int(self.pretrain_epochs)
        return int(np.clip(2500 / rows**0.5, 1, 60))
