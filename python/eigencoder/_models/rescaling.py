"""Rewrites a network for a new scaling, so that it computes what it did before."""

import numpy as np

from .._backends.spec import Affine
from .._data.scaling import Space
from .._training.dataset import Dataset
from .._training.judging import clearly_beats, judges_from
from .._types import Array
from .stack import Stack
from .stages import Stage

Scalings = tuple[Affine, Affine]  # of the inputs and of the outputs


def _change(old: Affine, new: Affine, loose: Array | None) -> tuple[Array, Array]:
    """(ratio, offset), where an old scaled value is ratio * the new one + offset."""
    assert old.limits is not None
    # A column that was constant had no scale of its own.
    factor = np.where(old.limits[0] < old.limits[1], np.asarray(old.factor), np.asarray(new.factor))
    ratio, offset = factor / new.factor, factor * (np.asarray(new.shift) - old.shift)
    if loose is not None:
        ratio[loose], offset[loose] = 1, 0
    return ratio, offset


def _rescaled(stack: Stack, before: Scalings, after: Scalings, loose: Array | None) -> Stack:
    """``loose`` columns of X keep their weights. A bounded output has to learn its new range."""
    coefs, intercepts, last = list(stack.coefs), list(stack.intercepts), stack.layers[-1]
    dtype = np.promote_types(coefs[0].dtype, np.float32)
    ratio, offset = _change(before[0], after[0], loose)
    if layout := stack.layout:
        # The calendar stays put, even where time runs away.
        exact = _change(before[0], after[0], None)
        stack = stack._replace(layout=layout.rescaled(ratio, offset, False).rescaled(*exact, True))
        ratio, offset = layout.by_input(ratio, 1), layout.by_input(offset, 0)
    if stack.windows:
        # Each channel has one scaling. An offset is exact except beside the zeros at the edge.
        ratio, offset = (np.resize(own, len(coefs[0])) for own in (ratio, offset))
    intercepts[0] = intercepts[0] + np.einsum("i,ij->j", offset, coefs[0])
    # With out=, no float64 copy of the weights is made.
    coefs[0] = np.multiply(coefs[0], ratio[:, None], out=np.empty(coefs[0].shape, dtype))
    if before[1].limits is not None and last.activation == "identity":
        if before[1] is not before[0] or after[1] is not after[0]:
            ratio, offset = _change(before[1], after[1], loose if after[1] is after[0] else None)
        weights = coefs[last.weights]
        divisor = np.resize(ratio, (len(weights), 1)) if last.window else ratio
        coefs[last.weights] = np.divide(weights, divisor, out=np.empty(weights.shape, dtype))
        ratio, offset = (own[: len(intercepts[-1])] for own in (ratio, offset))
        intercepts[-1] = (intercepts[-1] - offset) / ratio
    elif last.activation == "rate" and before[1].factor is not None:
        intercepts[-1] = intercepts[-1] + np.log(after[1].factor / before[1].factor)
    return stack.with_parameters([a.astype(dtype, copy=False) for a in coefs + intercepts])


def follow_scaling(
    stack: Stack,
    before: Scalings,
    after: Scalings,
    runaways: Array,
    batch: Dataset,
    stage: Stage,
    space: Space,
) -> Stack:
    """The same answers in the new scaling, but for columns that run away.

    Those move with their scale, or their weights would grow without bound, unless the batch shows
    the network to be right out there.
    """
    if stack.layers[-1].transposed:
        return stack  # tied weights cannot follow both the input and the output
    same = _rescaled(stack, before, after, None)
    if not runaways.any():
        return same
    moved = _rescaled(stack, before, after, runaways)
    networks, settings = (stage.network(same, space), stage.network(moved, space)), stage.settings
    kept = clearly_beats(*networks, judges_from(batch, settings.seed), settings.single)
    return same if kept else moved
