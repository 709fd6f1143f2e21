"""The best linear autoencoder, written into a network, as the rival that training must beat."""

import numpy as np

from .._backends.spec import Network, Settings
from .._training.dataset import Dataset, Source, filled_values
from .._training.judging import clearly_beats
from .._types import Array
from .initial import LinearCode, carry_code, narrowest, principal_code

_SAMPLE_ROWS, _SAMPLE_ENTRIES = 20_000, 2**25
_LEAST_NOISE = 1e-8  # as a variance, beside the noisiest column's
WORTHWHILE = 0.02  # as a share of the loss
_NEGLIGIBLE = 0.015


def _damage(clean: Array, settings: Settings) -> tuple[Array, Array, Array]:
    """(slope, offset, variance): a noisy column is slope * clean + offset + unrelated noise."""
    assert settings.noise_table is not None
    level, pepper, salt = settings.noise_table
    if settings.noise == "gaussian":
        return np.ones_like(level), np.zeros_like(level), level**2
    if settings.noise == "masking":
        pepper = salt = np.zeros_like(level)
    middle = (pepper + salt) / 2
    jump = clean.var(axis=0) + (clean.mean(axis=0) - middle) ** 2
    return 1 - level, level * middle, level * ((1 - level) * jump + ((salt - pepper) / 2) ** 2)


def _wiener_code(sample: Dataset, count: int, tied: bool, settings: Settings) -> LinearCode:
    """PCA in units of the noise, with each code shrunk by the share of it that is noise."""
    inputs, targets, weights = sample.examples
    clean = filled_values(targets or inputs)
    if targets is None:
        slope, offset, variance = _damage(clean, settings)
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


def _linear(network: Network, rows: Source, settings: Settings, units: float = 0) -> Network:
    """PCA that weighs each column by its unit to the power ``units``, or the Wiener filter."""
    network = network.with_parameters([a.copy() for a in network.coefs + network.intercepts])
    count, tied = narrowest(network, network.layers[:-1]), network.layers[-1].transposed
    size = max(64, min(_SAMPLE_ROWS, _SAMPLE_ENTRIES // len(network.coefs[0])))
    sample = rows.sample(size, settings.seed)
    inputs, targets, weights = sample.examples
    if targets is not None or settings.noise is not None:
        code = _wiener_code(sample, count, tied, settings)
    else:
        factor = inputs.scaling.factor
        factor = None if factor is None or not units else (factor.min() / factor) ** units
        code, _ = principal_code(sample.backend, filled_values(inputs), count, weights, factor)
    carry_code(network, code, decodes=True, final=True)
    return network


def linear_winner(
    network: Network, kept: Source, judges: Dataset, final: Source, settings: Settings
) -> Network | None:
    """None if the network, trained on ``kept``, clearly beats the linear model of those rows.

    Otherwise the linear model of the ``final`` rows.
    """
    linear = _linear(network, kept, settings)
    if clearly_beats(network, linear, judges, settings, WORTHWHILE):
        return None
    if settings.noise is None and not kept.has_targets and not network.layers[-1].transposed:
        # Errors are reported in the data's units, so those count as far as that costs nothing here.
        for units in (1, 2 / 3, 1 / 3):
            weighted = _linear(network, kept, settings, units)
            if clearly_beats(weighted, linear, judges, settings, -_NEGLIGIBLE):
                return _linear(network, final, settings, units)
    return linear if final is kept else _linear(network, final, settings)
