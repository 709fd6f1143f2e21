"""Starting weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.spec import Affine, Backend, Operand
from .._graph.ops.activation import LEAKY_SLOPE
from .._linear import routes
from .._linear.bases import with_fixed_signs
from .._linear.problem import Request
from .._native.machine import require_memory
from .._types import Array
from .graphs import FIELDS, Layer
from .layout import Layout
from .stack import Stack
from .windows import Window

HEADROOM = 8  # for new rows, beyond the range of a sample
_RECTIFIERS = ("relu", "leaky_relu")


def random_weights(
    shape: tuple[int, int], fan: float, activation: str, single: bool, rng: np.random.Generator
) -> Array:
    """Uniform, with a variance of the activation's gain over ``fan``."""
    gain = 2.0 if activation in _RECTIFIERS else 4.0 if activation == "sigmoid" else 1.0
    # Drawn in one precision, so that both start from the same point.
    weights = rng.random(shape, dtype=np.float32)
    weights -= 0.5
    weights *= 2 * (3 * gain / fan) ** 0.5
    return weights if single else weights.astype(np.float64)


def random_stack(
    widths: list[int],
    activations: list[str],
    tied: bool,
    mean: Array,
    layout: Layout | None,
    single: bool,
    seed: int,
    windows: Sequence[Window | None],
) -> Stack:
    """With ``tied``, the second half of the layers mirrors the first. ``mean`` is the input's.

    A table's outputs are not its inputs, so the layer that writes them is never tied.
    """
    shapes = [
        (window.taps * window.channels, window.units) if window else (widths[i], widths[i + 1])
        for i, window in enumerate(windows)
    ]
    # Training also holds the pictures of two rows at least, with some of their deltas.
    count = sum(a * b for a, b in shapes) + sum(own.units * own.positions for own in windows if own)
    require_memory(count * (20 if single else 40), f"A network of layer sizes {widths}")
    rng = np.random.default_rng(seed)
    coefs: list[Array] = []
    intercepts, layers = [], []
    for i, (activation, window) in enumerate(zip(activations, windows, strict=True)):
        mirrors = tied and 2 * i >= len(activations) and activation != FIELDS
        if not mirrors:
            fan = window.fan_in if window else sum(shapes[i]) / 2  # He's rule, and Glorot's
            coefs.append(random_weights(shapes[i], fan, activation, single, rng))
        intercepts.append(np.zeros(window.output[2] if window else widths[i + 1], coefs[0].dtype))
        place = len(activations) - 1 - i if mirrors else len(coefs) - 1
        layers.append(Layer(place, i, mirrors, activation, window))
    if layout:
        coefs[0][layout.gap_flags] = 0  # training may never set one
    else:
        # Inputs that are not centred would start whole units on or off.
        intercepts[0] -= np.einsum("i,ij->j", np.resize(mean, len(coefs[0])), coefs[0])
    return Stack(coefs, intercepts, tuple(layers), layout)


def unit_means(mean: Array, window: Window | None) -> Array:
    """Of a layer's outputs, for each of its biases."""
    return mean.reshape(-1, window.output[2]).mean(axis=0) if window else mean


def output_bias(activation: str, mean: Array) -> Array:
    """Starts an output at its target's mean."""
    if activation == "rate":
        return np.log(np.where(mean > 0, mean, 0.01))
    if activation != "sigmoid":
        return mean
    inside = np.minimum(np.maximum(mean, 0.01), 0.99)
    return np.log(inside / (1 - inside))


class LinearCode(NamedTuple):
    """Rows become codes (x - level) @ reading, and codes become rows z @ writing + mean."""

    level: Array
    reading: Array
    writing: Array
    mean: Array
    reach: Array  # each code's largest size in the sample


def principal_code(
    backend: Backend,
    sample: Array,
    count: int,
    weights: Array | None = None,
    factor: Array | None = None,
) -> tuple[LinearCode, Array]:
    """PCA of the columns times ``factor``, and the codes' variances."""
    scaled = sample if factor is None else sample * factor.astype(sample.dtype)
    request = Request(min(count, *sample.shape), True, False, True)
    spectrum, _ = routes.solve(backend, scaled, weights, request)
    mean, axes = spectrum.columns.mean, with_fixed_signs(spectrum.pairs.vectors, request.tolerance)
    reach = np.abs(backend.product(Operand(scaled, Affine(mean)), axes.T)).max(axis=0)
    factor = np.ones(len(mean)) if factor is None else factor
    code = LinearCode(mean / factor, (axes * factor).T, axes / factor, mean / factor, reach)
    return code, spectrum.pairs.values / spectrum.columns.weight


def narrowest(stack: Stack, layers: tuple[Layer, ...]) -> int:
    return min(stack.weights_of(layer).shape[1] for layer in layers)


def carrier(activation: str, reach: Array, room: int) -> tuple[Array, Array, Array, Array]:
    """How a layer's first units pass on a signal s within ``reach`` of zero.

    They use pairs if ``room`` units allow it. Given s @ spread + bias, they put out a y for which
    s is close to (y - level) @ gather. Returns (spread, bias, level, gather).
    """
    identity, zero = np.eye(len(reach)), np.zeros(len(reach))
    if activation == "identity":
        return identity, zero, zero, identity
    if activation in _RECTIFIERS and room >= 2 * len(reach):
        # A unit for each sign is exact however far a new row lies.
        pairs, zeros = np.hstack([identity, -identity]), np.zeros(2 * len(reach))
        return pairs, zeros, zeros, pairs.T / (1 + LEAKY_SLOPE * (activation == "leaky_relu"))
    if activation in _RECTIFIERS:
        return identity, reach, reach, identity
    gain = 0.5 / (float(reach.max()) or 1.0)
    if activation == "tanh":
        return gain * identity, zero, zero, identity / gain
    return 2 * gain * identity, zero, zero + 0.5, 2 * identity / gain


def carry_code(stack: Stack, code: LinearCode, decodes: bool, final: bool = False) -> None:
    """Rewrites random weights so that the first units of each layer carry a linear code.

    The other units keep their random input but start with no say in those units or the output, so
    an autoencoder starts as the linear model and adds what is not linear. A ``final`` network
    is not to be trained, and is made exact far beyond the sample's range.
    """
    # A lone layer has no other units to catch a new row beyond the sample's range.
    reach = code.reach * (HEADROOM if final else 1.05 if len(stack.layers) - decodes > 1 else 2)
    # The signal is (input of the layer - level) @ reading.
    level, reading = code.level, code.reading
    for layer in stack.layers:
        weights, bias = stack.weights_of(layer), stack.intercepts[layer.bias]
        activation = layer.activation
        if decodes and layer is stack.layers[-1]:
            # A sigmoid is matched in value and slope at the mean.
            centre = np.clip(code.mean, 0.01, 0.99)
            slope = np.maximum(centre * (1 - centre), 0.1) if activation == "sigmoid" else 1
            if not layer.transposed:
                weights[:] = reading @ code.writing / slope
            bias[:] = output_bias(activation, code.mean) - level @ weights
            return
        spread, offset, carried, gather = carrier(activation, reach, len(bias) * final)
        count = len(offset)
        if not layer.transposed:
            weights[:, :count] = reading @ spread
            if decodes and any(other.transposed for other in stack.layers):
                # Tied weights also lead out, so the other units cannot be cut off, only kept quiet.
                weights[:, count:] *= 1e-3 if final else 0.1
        bias[:] = -level @ weights
        bias[:count] += offset
        level, reading = np.zeros(len(bias)), np.zeros((len(bias), len(reach)))
        level[:count], reading[:count] = carried, gather


def start_from_pca(backend: Backend, stack: Stack, sample: Array, decodes: bool) -> None:
    count = narrowest(stack, stack.layers[: -1 if decodes else None])
    carry_code(stack, principal_code(backend, sample, count)[0], decodes)
