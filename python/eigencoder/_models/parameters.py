"""The networks' parameters. What "auto" means for each is in recipe/."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._graph.ops.activation import ACTIVATIONS
from .._graph.ops.noise import NOISES
from .._layers import Conv
from .._parameters import (
    ANYTHING,
    AUTO,
    FLAG,
    NONE,
    RANDOM_STATE,
    CommonParameters,
    Rule,
    integer,
    is_integer,
    is_sequence,
    number,
    one_of,
    one_or_more,
    parameter,
)

ACTIVATION = one_of(*ACTIVATIONS)
NOISE = one_of(None, *NOISES)
RATE = number(0, 1)
MISSING = one_of("auto", "error", "ignore")
COLUMNS = one_of("from_dtype", None) | Rule(is_sequence, "a list of names, indices or booleans")
_PRECISION = one_of("auto", "float32", "float64", "bfloat16")
_LAYERS = one_or_more(
    integer(1) | Rule(lambda value: isinstance(value, Conv), "a Conv1D or Conv2D")
)
_WEIGHT_PER_CLASS = Rule(
    lambda value: isinstance(value, dict) and all(map(number(0).accepts, value.values())),
    "a dict of weights by label",
)


@dataclass(eq=False, repr=False, init=False)
class NetworkParameters(CommonParameters):
    """Those that all four networks have."""

    hidden_layer_sizes: Sequence[int | Conv] | int | Conv = parameter(
        (256, 32), _LAYERS, positional=True
    )
    input_shape: Sequence[int] | int | None = parameter(None, NONE | one_or_more(integer(1)))
    activation: str | Sequence[str] = parameter("relu", one_or_more(ACTIVATION))
    pretrain_epochs: int | str = parameter(0, AUTO | integer(0))
    epochs: int | str = parameter("auto", AUTO | integer(0))
    noise: str | None = parameter(None, NOISE)
    noise_level: Any = parameter("auto", AUTO | one_or_more(number(0)))
    hidden_noise_level: Any = parameter("auto", AUTO | one_or_more(number(0)))
    init: str = parameter("auto", one_of("auto", "random", "pca"))
    optimizer: str = parameter("auto", one_of("auto", "adam", "muon", "sgd"))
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
    categorical_features: Any = parameter("from_dtype", COLUMNS)
    missing: str = parameter("auto", MISSING)
    precision: str = parameter("auto", _PRECISION)
    random_state: Any = parameter(None, RANDOM_STATE)


@dataclass(eq=False, repr=False, init=False)
class AutoencoderParameters(NetworkParameters):
    """Of the two autoencoders."""

    tied: bool = parameter(False, FLAG)
    code_activation: str = parameter("auto", AUTO | ACTIVATION)
    output_activation: str = parameter("auto", AUTO | ACTIVATION)
    loss: str = parameter("squared_error", one_of("squared_error", "cross_entropy"))
    trim_fraction: float = parameter(0.0, RATE)


@dataclass(eq=False, repr=False, init=False)
class SupervisedParameters(NetworkParameters):
    """Of the classifier and the regressor."""

    hidden_layer_sizes: Sequence[int | Conv] | int | Conv = parameter(
        (128, 128), _LAYERS, positional=True
    )
    pretrain_epochs: int | str = parameter("auto", AUTO | integer(0))
    noise: str | None = parameter("masking", NOISE)
    max_shift: int | str = parameter("auto", AUTO | integer(0))
    input_noise: float = parameter(0.0, number(0))
    encoder: Any = parameter(None, ANYTHING)
    unlabeled_label: Any = parameter(None, ANYTHING)


@dataclass(eq=False, repr=False, init=False)
class ClassifierParameters(SupervisedParameters):
    """Of the classifier alone."""

    class_weight: Any = parameter(None, one_of(None, "balanced") | _WEIGHT_PER_CLASS)
    self_training: bool = parameter(True, FLAG)


@dataclass(eq=False, repr=False, init=False)
class RegressorParameters(SupervisedParameters):
    """Of the regressor alone."""

    loss: str = parameter("squared_error", one_of("squared_error", "poisson"))


@dataclass(eq=False, repr=False, init=False)
class DenoiserParameters(CommonParameters):
    """Of the convolutional denoiser."""

    ndim: int = parameter(
        2, Rule(lambda n: is_integer(n) and n in (1, 2), "1 or 2"), positional=True
    )
    channel_axis: int | None = parameter(None, NONE | integer(-3))
    noise: str | None = parameter(None, one_of(None, "gaussian", "poisson", "salt_and_pepper"))
    noise_level: Any = parameter("auto", AUTO | one_or_more(number(0)))
    steps: int | str = parameter("auto", AUTO | integer(1))
    width: int | str = parameter("auto", AUTO | integer(1))
    batch_size: int | str = parameter("auto", AUTO | integer(1))
    learning_rate: float | str = parameter("auto", AUTO | number(0, exclusive=True))
    precision: str = parameter("auto", _PRECISION)
    random_state: Any = parameter(None, RANDOM_STATE)
