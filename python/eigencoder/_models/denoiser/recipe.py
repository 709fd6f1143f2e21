"""The rules of the convolutional denoiser."""

import math
from typing import NamedTuple

import numpy as np

from ..._backends.spec import Settings
from ..._data.albums import Album
from ..._parameters import as_list
from ..._training.loop import Schedule
from ..._types import Array
from ..parameters import DenoiserParameters
from ..recipe.choices import Choices
from .unet import Design

_STEP_PIXELS = 2**14
_PATCHES = {1: (1, 1024), 2: (64, 64)}
_STEPS_PER_EPOCH = 20
# Steps grow with the root of the data: few pixels are soon learned by heart.
_STEPS_AT_A_MILLION, _MOST_STEPS = 5000, 16_000
_WIDTH, _BLOCKS = 32, 3  # at that many steps
_RATE = 2e-3


class DenoiserRecipe(NamedTuple):
    choose: Choices
    design: Design
    patch: tuple[int, int]
    turns: int
    rows_per_epoch: int
    settings: Settings
    schedule: Schedule


def _patch(album: Album) -> tuple[tuple[int, int], bool]:
    """No larger than the picture of a typical pixel; and whether it is all of that."""
    shapes = np.array([stack.shape for stack in album.stacks])
    typical = np.quantile(
        shapes[:, 1:3], 0.5, 0, method="inverted_cdf", weights=shapes.prod(axis=1)
    )
    height, length = np.minimum(typical, _PATCHES[album.ndim]).tolist()
    return (height, length), typical.tolist() == [height, length]


def _whole_tiles(channels: float) -> int:
    return 16 * max(1, int(channels / 16 + 0.5))


def noise_levels(given: DenoiserParameters, choose: Choices, clean: Array) -> tuple[float, float]:
    """Without a level, a range from no noise to heavy noise; or for Poisson noise, plain counts."""
    spread = float(np.sqrt(clean.var(axis=(0, 1, 2), dtype=np.float64).mean()))
    usual = {"gaussian": (0.0, spread), "poisson": 1.0, "salt_and_pepper": (0.0, 0.3)}
    levels = [*map(float, as_list(choose("noise_level", usual[str(given.noise)])))]
    if len(levels) > 2 or levels[0] > levels[-1]:
        raise ValueError(
            f"noise_level must be a level or a pair (low, high); got {given.noise_level}."
        )
    if given.noise == "salt_and_pepper" and levels[-1] >= 1:
        raise ValueError(f"The noise_level of salt and pepper must be below 1; got {levels[-1]}.")
    if given.noise == "poisson" and levels[0] == 0:
        raise ValueError("The noise_level of Poisson noise is one count's size, and cannot be 0.")
    return levels[0], levels[-1]


def for_denoiser(
    given: DenoiserParameters, album: Album, paired: bool, seed: int
) -> DenoiserRecipe:
    choose, (patch, whole) = Choices(given, False), _patch(album)
    pixels = sum(stack.size for stack in album.stacks) / album.channels
    usual = min(_STEPS_AT_A_MILLION * (pixels / 1e6) ** 0.5, _MOST_STEPS)
    steps = int(choose("steps", math.ceil(usual / _STEPS_PER_EPOCH) * _STEPS_PER_EPOCH))
    # A longer run repays a larger network.
    growth = (steps / _MOST_STEPS) ** 0.25
    width = int(choose("width", _whole_tiles(max(_WIDTH * max(growth, 1), 4 * album.channels))))
    blocks = max(1, round(_BLOCKS * growth))
    widths = min(width, _whole_tiles(width / 2)), width, 2 * width
    design = Design(album.ndim, album.channels, widths, (1, blocks, blocks))
    batch = int(choose("batch_size", 2 * math.ceil(_STEP_PIXELS / math.prod(patch) / 2)))
    epochs = math.ceil(steps / _STEPS_PER_EPOCH)
    # Signals and whole pictures have a direction, and real noise may have one.
    turns = 1 if whole or album.ndim == 1 else 2 if paired else 8
    single = choose("precision", "float32") != "float64"
    settings = Settings(single, batch, "muon", seed=seed)
    schedule = Schedule(epochs, float(choose("learning_rate", _RATE)), cosine=True)
    rows = batch * math.ceil(steps / epochs)
    return DenoiserRecipe(choose, design, patch, turns, rows, settings, schedule)
