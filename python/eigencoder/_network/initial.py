"""Starting weights."""

import numpy as np

from .._backends.spec import ACTIVATIONS, Array, Backend, Network, Operand
from .._spectrum import routes
from .._spectrum.problem import Request

_RECTIFIERS = ("relu", "leaky_relu")


def random_weights(
    fan_in: int, fan_out: int, activation: str, single: bool, rng: np.random.Generator
) -> Array:
    """Uniform, with Glorot's variance times the activation's gain."""
    gain = 2.0 if activation in _RECTIFIERS else 4.0 if activation == "sigmoid" else 1.0
    # Drawn in one precision, so that both start from the same point.
    weights = rng.random((fan_in, fan_out), dtype=np.float32)
    weights -= 0.5
    weights *= 2 * (6 * gain / (fan_in + fan_out)) ** 0.5
    return weights if single else weights.astype(np.float64)


def output_bias(activation: str, mean: Array) -> Array:
    """Starts an output at its target's mean."""
    if activation != "sigmoid":
        return mean
    inside = np.clip(mean, 0.01, 0.99)
    return np.log(inside / (1 - inside))


def principal_axes(backend: Backend, sample: Array, count: int) -> tuple[Array, Array]:
    """The mean, and the axes as rows."""
    count = min(count, *sample.shape)
    spectrum, _ = routes.solve(backend, sample, None, Request(count, True, False, True))
    return spectrum.columns.mean, spectrum.pairs.vectors


def _linear_range(activation: str, reach: Array) -> tuple[float, Array, Array, float]:
    """How a unit passes on a signal s within ``reach`` of zero.

    With input gain * s + bias its output is close to slope * s + level.
    Returns (gain, bias, level, slope).
    """
    zero = np.zeros_like(reach)
    if activation in _RECTIFIERS:
        return 1.0, reach, reach, 1.0
    if activation == "identity":
        return 1.0, zero, zero, 1.0
    gain = 0.5 / (float(reach.max()) or 1.0)
    return (
        (gain, zero, zero, gain) if activation == "tanh" else (2 * gain, zero, zero + 0.5, gain / 2)
    )


def start_from_pca(backend: Backend, network: Network, sample: Array, decodes: bool) -> None:
    """Rewrites random weights so that the first units of each layer carry the principal codes.

    The other units keep their random input but start with no say in those units or the output, so
    an autoencoder starts as PCA and adds what is not linear.
    """
    hidden = network.layers[:-1] if decodes else network.layers
    width = min(network.weights_of(layer).shape[1] for layer in hidden)
    mean, axes = principal_axes(backend, sample, width)
    count = len(axes)
    codes = backend.product(Operand(sample - mean), axes.T)
    # A lone layer has no other units to catch a new row beyond the sample's range.
    reach = np.abs(codes).max(axis=0) * (1.05 if len(hidden) > 1 else 2.0)

    # The signal is (input of the layer - level) @ reading.
    level, reading = mean, axes.T
    for layer in network.layers:
        weights, bias = network.weights_of(layer), network.intercepts[layer.bias]
        activation = ACTIVATIONS[layer.activation]
        if decodes and layer is network.layers[-1]:
            # A sigmoid is matched in value and slope at the mean.
            squashed = activation == "sigmoid"
            centre = np.clip(mean, 0.01, 0.99)
            if not layer.transposed:
                weights[:] = (
                    reading @ axes / (np.maximum(centre * (1 - centre), 0.1) if squashed else 1)
                )
            bias[:] = output_bias(activation, mean) - level @ weights
            return
        gain, offset, carried, slope = _linear_range(activation, reach)
        if not layer.transposed:
            weights[:, :count] = gain * reading
            if decodes and any(other.transposed for other in network.layers):
                # Tied weights also lead out, so the other units cannot be cut off, only kept quiet.
                weights[:, count:] *= 0.1
        bias[:] = -level @ weights
        bias[:count] += offset
        level = np.zeros(len(bias))
        level[:count] = carried
        reading = np.eye(len(bias), count) / slope
