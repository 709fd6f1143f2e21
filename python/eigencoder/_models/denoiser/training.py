"""How a denoiser is trained: on clean examples, on real pairs, or on noisy pictures alone."""

from collections.abc import Callable

import numpy as np

from ..._backends.spec import Backend, Examples, Table
from ..._data.albums import Album
from ..._graph.graph import Network
from ..._training.loop import train
from ..._training.patches import FreshRows, Patches
from ..._types import Array
from ..parameters import DenoiserParameters
from .fitted import FittedDenoiser
from .noise import FoundNoise, damaged
from .recipe import DenoiserRecipe, for_denoiser, noise_levels
from .unet import first_tensors, training_graph
from .units import Units, tamed, wild_limits

_SAMPLE_ENTRIES, _NOISE_SAMPLE_ENTRIES = 2**19, 2**23
# From a count of patches to the noisy ones and their targets.
type Pairs = Callable[[int], tuple[Array, Array]]


def _sample_count(patches: Patches, album: Album, entries: int) -> int:
    return max(8, entries // (patches.size[0] * patches.size[1] * album.channels))


def _real_pairs(patches: Patches, rng: np.random.Generator) -> Pairs:
    def draw(count: int) -> tuple[Array, Array]:
        (noisy, clean), _ = patches.draw(count, rng)
        return noisy, clean

    return draw


def _made_pairs(
    given: DenoiserParameters,
    recipe: DenoiserRecipe,
    album: Album,
    patches: Patches,
    rng: np.random.Generator,
) -> Pairs:
    noise = str(given.noise)
    lowest = np.min([stack.min(axis=(0, 1, 2)) for stack in album.stacks], axis=0)
    highest = np.max([stack.max(axis=(0, 1, 2)) for stack in album.stacks], axis=0)
    if noise == "poisson" and lowest.min() < 0:
        raise ValueError(f"Poisson noise needs values from 0 up, but X has {lowest.min():.6g}.")
    (sample,), _ = patches.draw(_sample_count(patches, album, _SAMPLE_ENTRIES), rng)
    levels = noise_levels(given, recipe.choose, tamed(sample))

    def draw(count: int) -> tuple[Array, Array]:
        (clean,), _ = patches.draw(count, rng)
        return damaged(clean, noise, levels, np.array([lowest, highest]), rng), clean

    return draw


def _pairs_from_noise(found: FoundNoise, patches: Patches, rng: np.random.Generator) -> Pairs:
    def draw(count: int) -> tuple[Array, Array]:
        (noisy,), pictures = patches.draw(count, rng)
        return found.pair(noisy, pictures, rng)

    return draw


def _tamed(pairs: Pairs, limits: list[Array]) -> Pairs:
    def draw(count: int) -> tuple[Array, Array]:
        noisy, target = pairs(count)
        return noisy.clip(*limits[0]), target.clip(*limits[1])

    return draw


def fit(
    given: DenoiserParameters, backend: Backend, album: Album, clean: Album | None, seed: int
) -> FittedDenoiser:
    recipe, rng = for_denoiser(given, album, clean is not None, seed), np.random.default_rng(seed)
    twins = [album.stacks, clean.stacks] if clean else [album.stacks]
    patches, found, ndim = Patches(twins, recipe.patch, recipe.turns), None, album.ndim
    if clean:
        pairs = _real_pairs(patches, rng)
    elif given.noise:
        pairs = _made_pairs(given, recipe, album, patches, rng)
    else:
        entries = min(_NOISE_SAMPLE_ENTRIES, 4 * sum(stack.size for stack in album.stacks))
        (sample,), pictures = patches.draw(_sample_count(patches, album, entries), rng)
        found = FoundNoise.of(tamed(sample), pictures, patches.pictures)
        pairs = _pairs_from_noise(found, patches, rng)
    count = _sample_count(patches, album, _SAMPLE_ENTRIES)
    limits = [np.array(wild_limits(sample), sample.dtype) for sample in pairs(count)]
    if given.noise == "salt_and_pepper":
        limits[0][0], limits[0][1] = -np.inf, np.inf  # which are meant to be wild
    pairs = _tamed(pairs, limits)
    units = Units.of(*pairs(count), limits[0], ndim, bool(clean))
    if found:
        units = units._replace(correction=found.typical)
    level = units.correction / np.where(units.gain == 0, 1, np.abs(units.gain))

    def draw() -> Examples:
        noisy, target = pairs(recipe.rows_per_epoch)
        return Examples(Table([units.features(noisy, ndim)]), Table([units.targets(noisy, target)]))

    tensors = first_tensors(recipe.design, recipe.settings.single, rng)
    start = Network(training_graph(recipe.design, recipe.patch), tensors)
    session = FreshRows(backend, draw, start, recipe.settings)
    network, losses, _ = train(
        session.data, session, recipe.schedule, None, "train", recipe.choose.bars
    )
    units = found.for_own_noise(units) if found else units
    entries = recipe.patch[0] * recipe.patch[1] * album.channels
    losses, chosen = [loss / entries for loss in losses], recipe.choose.made
    return FittedDenoiser(
        recipe.design, network.tensors, units, album.channel_axis, level, losses, chosen
    )
