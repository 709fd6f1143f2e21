"""All that a denoiser's fit leaves behind."""

from typing import Any, NamedTuple

from ..._types import Array
from .unet import Design
from .units import Units


class FittedDenoiser(NamedTuple):
    design: Design
    tensors: list[Array]  # each layer's weights and bias
    units: Units
    channel_axis: int | None  # counted from the end
    noise_level: Array  # each channel's typical standard deviation in training
    losses: list[float]
    chosen: dict[str, Any]
