"""The best linear autoencoder, written into a network, as the rival that training must beat."""

import numpy as np

from .._data.scaling import Space
from .._training.dataset import Dataset, Source, filled_values
from .._training.judging import clearly_beats
from .._types import Array
from .initial import LinearCode, carry_code, narrowest, principal_code
from .stack import Stack
from .stages import Stage

_SAMPLE_ROWS, _SAMPLE_ENTRIES = 20_000, 2**25
_LEAST_NOISE = 1e-8  # as a variance, beside the noisiest column's
WORTHWHILE = 0.02  # as a share of the loss
_NEGLIGIBLE = 0.015


def _damage(clean: Array, noise: str | None, table: Array | None) -> tuple[Array, Array, Array]:
    """(slope, offset, variance): a noisy column is slope * clean + offset + unrelated noise."""
    assert table is not None
    level, pepper, salt = table
    if noise == "gaussian":
        return np.ones_like(level), np.zeros_like(level), level**2
    if noise == "masking":
        pepper = salt = np.zeros_like(level)
    middle = (pepper + salt) / 2
    jump = clean.var(axis=0) + (clean.mean(axis=0) - middle) ** 2
    return 1 - level, level * middle, level * ((1 - level) * jump + ((salt - pepper) / 2) ** 2)


def _wiener_code(sample: Dataset, count: int, tied: bool, stage: Stage, space: Space) -> LinearCode:
    """PCA in units of the noise, with each code shrunk by the share of it that is noise."""
    inputs, targets, weights = sample.examples
    clean = filled_values(targets or inputs)
    if targets is None:
        slope, offset, variance = _damage(clean, stage.objective.noise, stage.noise_table(space))
    else:
        errors = filled_values(inputs) - clean
        slope, offset, variance = np.ones(inputs.cols), errors.mean(axis=0), errors.var(axis=0)
    noise = np.maximum(variance / slope**2, _LEAST_NOISE * float(variance.max()) or 1e-30)
    # Tied weights write as they read, so they must treat all columns alike.
    factor = None if tied else np.sqrt(noise.mean() / noise)
    code, variances = principal_code(sample.backend, clean, count, weights, factor)
    gain = np.sqrt(variances / (variances + noise.mean()))
    return LinearCode(
        level=slope * code.mean + offset,
        reading=code.reading * gain / (np.sqrt(slope.mean()) if tied else slope[:, None]),
        writing=code.writing * gain[:, None],
        mean=code.mean,
        reach=code.reach + 3 * np.sqrt(noise.mean()),
    )


def _linear(stack: Stack, rows: Source, stage: Stage, space: Space, units: float = 0) -> Stack:
    """PCA that weighs each column by its unit to the power ``units``, or the Wiener filter."""
    stack = stack.with_parameters([a.copy() for a in stack.coefs + stack.intercepts])
    count, tied = narrowest(stack, stack.layers[:-1]), stack.layers[-1].transposed
    size = max(64, min(_SAMPLE_ROWS, _SAMPLE_ENTRIES // len(stack.coefs[0])))
    sample = rows.sample(size, stage.settings.seed)
    inputs, targets, weights = sample.examples
    if targets is not None or stage.objective.noise is not None:
        code = _wiener_code(sample, count, tied, stage, space)
    else:
        factor = inputs.scaling.factor
        factor = None if factor is None or not units else (factor.min() / factor) ** units
        code, _ = principal_code(sample.backend, filled_values(inputs), count, weights, factor)
    carry_code(stack, code, decodes=True, final=True)
    return stack


def linear_winner(
    stack: Stack, kept: Source, judges: Dataset, final: Source, stage: Stage, space: Space
) -> Stack | None:
    """None if the network, trained on ``kept``, clearly beats the linear model of those rows.

    Otherwise the linear model of the ``final`` rows.
    """

    def beats(first: Stack, second: Stack, margin: float) -> bool:
        networks = stage.network(first, space), stage.network(second, space)
        return clearly_beats(*networks, judges, stage.settings.single, margin)

    linear = _linear(stack, kept, stage, space)
    if beats(stack, linear, WORTHWHILE):
        return None
    if stage.objective.noise is None and not kept.has_targets and not stack.layers[-1].transposed:
        # Errors are reported in the data's units, so those count as far as that costs nothing here.
        for units in (1, 2 / 3, 1 / 3):
            if beats(_linear(stack, kept, stage, space, units), linear, -_NEGLIGIBLE):
                return _linear(stack, final, stage, space, units)
    return linear if final is kept else _linear(stack, final, stage, space)
