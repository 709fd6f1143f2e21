"""Mixes a supervised network with a linear model, in the share that held-out rows speak for.

A network fits noise that a linear model cannot, so where the signal is nearly linear it loses. The
mix is again a plain network: a few units of each layer carry the linear model to the output.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from .._backends.spec import Affine, Operand, Settings
from .._data.heads import COUNTS, NUMBERS, Head
from .._data.scaling import Space
from .._graph.ops.poisson_deviance import deviances
from .._graph.ops.rate import rate
from .._linear import routes
from .._linear.problem import Request
from .._training.dataset import Dataset, Source, scaled_values
from .._training.loop import Schedule
from .._types import Array
from .features import as_first_layer_reads, outputs_of
from .graphs import Layer, Objective
from .initial import HEADROOM, carrier, output_bias
from .recipe import units_for_linear
from .stack import Stack

_SHARES = np.linspace(0, 1, 21)
_RIDGES = np.logspace(-7, 2, 28)  # times the columns' mean sum of squares
_SAMPLE_ENTRIES = 2**22
_STEPS, _BATCH, _RATE, _RATE_FOR_COUNTS = 600, 256, 0.1, 0.02


class Linear(NamedTuple):
    weights: Array
    bias: Array
    reach: float  # the largest size of an output in the sample, less its bias
    head: Head


def _ridge(sample: Dataset) -> tuple[Array, Array]:
    """With each target's penalty chosen by its leave-one-out error."""
    (inputs, targets, weights), backend = sample.examples, sample.backend
    assert targets is not None
    X, Y = scaled_values(inputs), scaled_values(targets)
    weights = np.ones(len(X)) if weights is None else weights
    request = Request(min(X.shape), True, False, False)
    columns, (squares, axes), _ = routes.solve(backend, X, weights, request)[0]
    codes = backend.product(Operand(X, Affine(columns.mean), weights), axes.T)
    centre = np.average(Y, axis=0, weights=weights)
    Y = (Y - centre) * np.sqrt(weights)[:, None]
    cross = backend.transposed_product(Operand(codes), Y)
    inverses = 1 / (squares + _RIDGES[:, None] * (squares.sum() / X.shape[1] or 1))
    leverages = backend.product(Operand(codes**2), inverses.T).T + weights / weights.sum()
    errors = []
    for inverse, leverage in zip(inverses, leverages.clip(max=1 - 1e-12), strict=True):
        residuals = Y - backend.product(Operand(codes), inverse[:, None] * cross)
        errors.append(np.square(residuals.T / (1 - leverage)).sum(axis=1))
    coefficients = backend.transposed_product(
        Operand(axes), inverses[np.argmin(errors, axis=0)].T * cross
    )
    return coefficients, centre - np.einsum("d,dt->t", columns.mean, coefficients)


def _generalised(
    sample: Dataset, outputs: int, head: Head, settings: Settings
) -> tuple[Array, Array]:
    """With a standard normal prior on each output's weights, or on two classes' one vector."""
    inputs, targets, _ = sample.examples
    assert targets is not None
    start = np.zeros(outputs)
    if not head.exclusive:
        start = output_bias(head.activation, scaled_values(targets).mean(axis=0))
    layer = Layer(0, 0, activation=head.activation)
    stack = Stack([np.zeros((inputs.cols, outputs))], [start], (layer,))
    # Two classes' weights are each half of that vector, and a deviance is twice a log-likelihood.
    doubled = head == COUNTS or (head.exclusive and outputs <= 2)
    batch = min(sample.rows, _BATCH)
    session = sample.session(
        stack.learning(Objective(head.loss, has_targets=True)),
        Settings(settings.single, batch, weight_decay=1 / sample.rows / (2 - doubled)),
    )
    rng, count = np.random.default_rng(settings.seed), _STEPS * batch
    order = np.concatenate([rng.permutation(sample.rows) for _ in range(count // sample.rows + 1)])
    rates = Schedule(1, _RATE_FOR_COUNTS if head == COUNTS else _RATE, cosine=True).rates(_STEPS)
    session.run_rows(order[:count], rates, lambda _: None)
    weights, bias = session.network().trained()
    return weights.astype(np.float64), bias


def _sample(data: Source, stack: Stack, seed: int) -> Dataset:
    return data.sample(max(256, min(20_000, _SAMPLE_ENTRIES // len(stack.coefs[0]))), seed)


def fit_linear(data: Source, stack: Stack, head: Head, settings: Settings) -> Linear:
    """For the same inputs, targets and loss as the network."""
    sample = as_first_layer_reads(_sample(data, stack, settings.seed), stack, settings.single)
    if head == NUMBERS:
        weights, bias = _ridge(sample)
    else:
        weights, bias = _generalised(sample, len(stack.intercepts[-1]), head, settings)
    outputs = np.einsum("nd,dk->nk", scaled_values(sample.examples.inputs), weights)
    return Linear(weights, bias, float(np.abs(outputs).max()), head)


def blend(stack: Stack, linear: Linear, shares: tuple[float, float]) -> Stack:
    """Widens each hidden layer, for an output that adds up the two models' in these shares."""
    reading, writing = linear.weights, np.eye(len(linear.bias))
    if linear.head.exclusive:
        reading, writing = reading[:, 1:] - reading[:, :1], writing[1:]
    extra = units_for_linear(len(linear.bias), linear.head)
    reach = np.full(len(writing), HEADROOM * linear.reach)
    level = np.zeros(len(reading))
    coefs, intercepts = [], []
    for layer in stack.layers:
        own = np.zeros((len(reading), stack.coefs[layer.weights].shape[1]))
        own[: len(stack.coefs[layer.weights])] = stack.coefs[layer.weights]
        bias = stack.intercepts[layer.bias]
        if layer is stack.layers[-1]:
            through = reading @ writing
            coefs.append(shares[0] * own + shares[1] * through)
            intercepts.append(shares[0] * bias + shares[1] * (linear.bias - level @ through))
            break
        spread, offset, carried, gather = carrier(layer.activation, reach, extra)
        spare = extra - len(offset)
        through = np.pad(reading @ spread, ((0, 0), (0, spare)))
        coefs.append(np.hstack([own, through]))
        intercepts.append(np.concatenate([bias, np.pad(offset, (0, spare)) - level @ through]))
        level = np.pad(carried, (len(bias), spare))
        reading = np.pad(gather, ((len(bias), spare), (0, 0)))
    dtype = stack.coefs[0].dtype
    return stack.with_parameters([a.astype(dtype) for a in coefs + intercepts])


def _last_sums(stack: Stack, sample: Dataset, single: bool) -> Array:
    """The output before its activation."""
    raw = stack._replace(
        layers=(*stack.layers[:-1], stack.layers[-1]._replace(activation="identity"))
    )
    return outputs_of(raw, sample, single)


def tempered(stack: Stack, reference: Stack, sample: Dataset, single: bool) -> Stack:
    """A classifier with the same labels, and no more confidence in them than ``reference`` gives.

    A network that learns from its own guesses grows sure of the wrong ones too.
    """
    logits = _last_sums(stack, sample, single)
    beliefs = softmax(_last_sums(reference, sample, single), axis=1)
    factor = float(
        max(_SHARES[1:], key=lambda f: (beliefs * log_softmax(f * logits, axis=1)).sum())
    )
    (*coefs, weights), (*intercepts, bias) = stack.coefs, stack.intercepts
    return stack.with_parameters([*coefs, weights * factor, *intercepts, bias * factor])


def balanced(stack: Stack, head: Head, data: Source, settings: Settings) -> Stack:
    """A model of counts whose mean is the data's. Dropout and mixing logarithms both lower it."""
    if head != COUNTS:
        return stack
    sample = _sample(data, stack, settings.seed)
    _, targets, weights = sample.examples
    assert targets is not None
    rates, Y = rate(np, _last_sums(stack, sample, settings.single)), scaled_values(targets)
    # The sample's own targets are the better guide where the model accounts for most of them.
    wanted = np.where(
        (Y - rates).var(axis=0) < rates.var(axis=0),
        np.average(Y, axis=0, weights=weights),
        Space.of(data.stats(targets=True), targets.scaling).mean,
    )
    ratio = np.where(wanted > 0, wanted / np.average(rates, axis=0, weights=weights), 1)
    *others, bias = stack.intercepts
    return stack._replace(intercepts=[*others, bias + np.log(ratio).astype(bias.dtype)])


def _surprise(head: Head, sums: Array, Y: Array, weights: Array | None) -> Array:
    """Minus the mean log-likelihood of a row, for each of several models' last ``sums``."""

    def mean(terms: Array) -> Array:
        return np.average(terms.sum(axis=2), axis=1, weights=weights)

    if head == NUMBERS:
        return np.log(mean(np.square(sums - Y)) + 1e-300) / 2
    if head == COUNTS:
        rates = rate(np, sums)
        dispersion = mean(np.square(Y - rates) / rates).min() / Y.shape[1]
        return mean(deviances(np, sums, Y)[0]) / (2 * dispersion + 1e-12)
    if head.exclusive:
        return -mean(np.take_along_axis(log_softmax(sums, axis=2), Y[None].astype(np.intp), 2))
    return mean(np.logaddexp(0, sums) - sums * Y)


def weigh(stack: Stack, linear: Linear, judges: Dataset, single: bool) -> tuple[float, float]:
    """The mean weights of the network and the linear model, given the rows of ``judges``.

    Few or undecided rows leave both near a half. A regressor's add up to one; a classifier's need
    not, which tempers a network that is too sure of itself.
    """
    inputs, targets, weights = as_first_layer_reads(judges, stack, single).examples
    assert targets is not None
    X, Y = scaled_values(inputs), scaled_values(targets)
    both = np.stack(
        [
            _last_sums(stack, judges, single),
            np.einsum("nd,dk->nk", X, linear.weights) + linear.bias,
        ]
    )
    pairs: Array = np.column_stack([_SHARES, 1 - _SHARES])
    if linear.head.classifies:
        pairs = np.array(list(product(_SHARES[::2], repeat=2)))
    losses = _surprise(linear.head, np.einsum("pm,mnk->pnk", pairs, both), Y, weights)
    first, second = np.average(pairs, axis=0, weights=softmax(-len(X) * losses))
    return float(first), float(second)
