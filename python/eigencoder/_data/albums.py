"""Pictures or signals of any sizes, as the user holds them and as stacks with the channels last."""

from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from .._backends import beside
from .._types import Array
from .inputs import in_memory, unmask

_MOST_COLOURS = 4


def _as_array(X: Any, name: str) -> Array:
    array = np.asarray(unmask(in_memory(X)))
    if array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(
            f"{name} must hold real numbers; got shape {array.shape} and type {array.dtype}."
        )
    return array


def _extreme(function: Any, stack: Array) -> Array:
    # Down the columns first, since NumPy is slow along a few channels.
    lines = function(stack, axis=1, keepdims=True) if stack.shape[1] > 1 else stack
    return function(lines, axis=2, keepdims=True)


def _from_the_end(axis: int, shape: tuple[int, ...], own_axes: int) -> int:
    """A stack's axis 0, or one between height and width, is taken as that axis of a picture."""
    in_stack = len(shape) > own_axes and axis != 0 and (axis, own_axes) != (2, 3)
    counted = axis if axis < 0 else axis - own_axes - in_stack
    if not -own_axes <= counted < 0:
        raise ValueError(f"channel_axis={axis} is no axis of a picture in the shape {shape}.")
    return counted


class Album(NamedTuple):
    """Each stack is a view of shape (pictures, height, length, channels). A signal is one line."""

    stacks: list[Array]
    given: list[Array]
    sources: list[Any]  # of those, as the user holds them
    ndim: int
    channel_axis: int | None  # counted from the end
    listed: bool

    @classmethod
    def of(cls, X: Any, ndim: int, channel_axis: int | None, name: str = "X") -> Album:
        axes = ndim + (channel_axis is not None)
        several = isinstance(X, list | tuple) and len(X) > 0
        listed = several and any(len(np.shape(item)) >= axes for item in X)
        sources = list(X) if listed else [X]
        given = [_as_array(item, name) for item in sources]
        for shape in (array.shape for array in given):
            if len(shape) not in (axes, axes + 1 - listed):
                raise ValueError(
                    f"With ndim={ndim} and channel_axis={channel_axis}, {name} must be an array of "
                    f"{axes} dimensions, or a stack or list of those; got shape {shape}."
                )
            if channel_axis is None and len(shape) > axes and shape[-1] <= _MOST_COLOURS < shape[0]:
                raise ValueError(
                    f"{name} has shape {shape}. If the last axis holds channels, fit with "
                    "channel_axis=-1. If not, pass a list."
                )
        if channel_axis is not None:
            channel_axis = _from_the_end(channel_axis, given[0].shape, axes)
        album = cls([], given, sources, ndim, channel_axis, listed)
        album.stacks.extend(map(album.as_stack, given))
        album.require_channels(album.channels, name)
        return album

    def as_stack(self, array: Array) -> Array:
        axis = self.channel_axis
        view = array[..., None] if axis is None else np.moveaxis(array, axis, -1)
        view = view[..., None, :, :] if self.ndim == 1 else view
        return view[None] if view.ndim == 3 else view

    @property
    def channels(self) -> int:
        return self.stacks[0].shape[-1]

    def require_channels(self, count: int, name: str = "X") -> None:
        for array, stack in zip(self.given, self.stacks, strict=True):
            if stack.shape[-1] != count:
                raise ValueError(
                    f"{name} has an array of shape {array.shape} with {stack.shape[-1]} channels, "
                    f"where {count} are expected."
                )

    def paired_with(self, clean: Album) -> tuple[Album, Album]:
        """Both with the same stacks, where one is a list and the other is not."""
        pair = self, clean
        if self.listed != clean.listed:
            first, second = (
                own._replace(stacks=[a[None] for s in own.stacks for a in s]) for own in pair
            )
            pair = first, second
        for ours, theirs in zip_longest(*([stack.shape for stack in own.stacks] for own in pair)):
            if ours != theirs:
                raise ValueError(
                    "X and X_clean differ in shape. As (pictures, height, width, channels), X has "
                    f"{ours} where X_clean has {theirs}."
                )
        return pair

    def ranges(self, name: str = "X") -> list[Array]:
        """Of each channel of each picture, by stack. It refuses what is not finite."""
        ranges = []
        for array, stack in zip(self.given, self.stacks, strict=True):
            low, high = _extreme(np.min, stack), _extreme(np.max, stack)
            if not (np.isfinite(low) & np.isfinite(high)).all():
                fault = "NaN" if np.isnan(low).any() else "infinity"
                raise ValueError(
                    f"Input {name} contains {fault}, in an array of shape {array.shape}."
                )
            ranges.append(high.astype(np.float64) - low)
        return ranges

    def like_sources(self, results: list[Array]) -> Any:
        """In their structure, and on their device."""
        placed = list(map(beside, self.sources, results, strict=True))
        return placed if self.listed else placed[0]
