"""The rules of the convolutional denoiser."""

import math
from typing import NamedTuple

import numpy as np

from ..._backends import on_device
from ..._backends.spec import Settings
from ..._data.albums import Album
from ..._parameters import as_list
from ..._training.loop import Schedule
from ..._types import Array
from ..parameters import DenoiserParameters
from ..recipe.choices import Choices
from .unet import Design

# The pixels that training sees grow with the root of those in the data.
_SEEN_AT_A_MILLION, _MOST_SEEN = 75e6, 2**28
_VISITS = 30  # to a pixel in each of its turns. After about so many, its noise is known by heart
_FEWEST_STEPS = 2000  # unless the batches would be too small
_STEP_PIXELS = 2**10, 2**14
_PATCH_SIDES = {1: (256, 1024), 2: (32, 64)}
_STEPS_PER_EPOCH = 20
_WIDTH, _BLOCKS = 32, 3  # of a run that sees the most
_RATE_AT_ONE_STEP, _HIGHEST_RATE = 0.16, 0.01


class DenoiserRecipe(NamedTuple):
    choose: Choices
    design: Design
    patch: tuple[int, int]
    turns: int
    rows_per_epoch: int
    settings: Settings
    schedule: Schedule


def _typical_size(album: Album) -> Array:
    """Of the picture that a typical pixel lies in."""
    shapes = np.array([stack.shape for stack in album.stacks])
    return np.quantile(shapes[:, 1:3], 0.5, 0, method="inverted_cdf", weights=shapes.prod(axis=1))


def _turns(album: Album, paired: bool, visits: float) -> int:
    """Real noise may have a direction. So may signals and small pictures, if there are enough."""
    directed = album.ndim == 1 or _typical_size(album).max() <= _PATCH_SIDES[2][1]
    if (paired or directed) and visits <= _VISITS:
        return 1
    return 2 if paired or album.ndim == 1 else 8


def _patch(album: Album, step_pixels: float) -> tuple[int, int]:
    side = np.clip((step_pixels / 2) ** (1 / album.ndim) // 16 * 16, *_PATCH_SIDES[album.ndim])
    height, length = np.minimum(_typical_size(album), int(side)).tolist()
    return height, length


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
    choose = Choices(given, on_device(album.sources[0]))
    pixels = sum(stack.size for stack in album.stacks) / album.channels
    seen = min(_SEEN_AT_A_MILLION * (pixels / 1e6) ** 0.5, _MOST_SEEN)
    turns = _turns(album, paired, seen / pixels)
    seen = seen if given.noise else min(seen, _VISITS * turns * pixels)
    step_pixels = float(np.clip(seen / _FEWEST_STEPS, *_STEP_PIXELS))
    patch = _patch(album, step_pixels)
    batch = int(choose("batch_size", 2 * max(1, round(step_pixels / math.prod(patch) / 2))))
    step_pixels = batch * math.prod(patch)
    steps = int(
        choose("steps", math.ceil(seen / step_pixels / _STEPS_PER_EPOCH) * _STEPS_PER_EPOCH)
    )

    # A longer run repays a larger network.
    growth = (steps * step_pixels / _MOST_SEEN) ** 0.25
    width = int(choose("width", _whole_tiles(max(_WIDTH * max(growth, 1), 4 * album.channels))))
    blocks = max(1, round(_BLOCKS * growth))
    widths = min(width, _whole_tiles(width / 2)), width, 2 * width
    design = Design(album.ndim, album.channels, widths, (1, blocks, blocks))

    settings = Settings(choose("precision", "float32") != "float64", batch, "muon", seed=seed)
    rate = choose("learning_rate", min(_RATE_AT_ONE_STEP / steps**0.5, _HIGHEST_RATE))
    epochs = math.ceil(steps / _STEPS_PER_EPOCH)
    schedule, rows = Schedule(epochs, float(rate), cosine=True), batch * math.ceil(steps / epochs)
    return DenoiserRecipe(choose, design, patch, turns, rows, settings, schedule)
