"""A linear model's fitted attributes: solved for on first use, and open to assignment."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._types import Array


def _missing(owner: type, name: str) -> AttributeError:
    return AttributeError(f"{owner.__name__!r} object has no attribute {name!r}")


class SolvedOnUse:
    """Stands behind a fitted attribute. Unlike ``__getattr__``, it slows no other look-up."""

    def __init__(self, name: str, solve: Callable[[Any], None]) -> None:
        """``solve`` sets the attribute on a model, if there is anything to solve."""
        self._name, self._solve = name, solve

    def __get__(self, model: Any, owner: type) -> Any:
        if model is not None:
            self._solve(model)
            if self._name in vars(model):
                return vars(model)[self._name]
        raise _missing(owner, self._name)


class ColumnsOfAxes:
    """Stands behind ``n_features_in_`` in a model that was made by assigning ``components_``."""

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None or not hasattr(model, "components_"):
            raise _missing(owner, "n_features_in_")
        return np.shape(model.components_)[1]


def per_column(name: str, values: Any, cols: int) -> Array:
    """An assigned attribute as a backend reads it. One number serves all columns."""
    values = np.array(values, np.float64).ravel()
    if len(values) not in (1, cols):
        raise ValueError(f"{name} has {len(values)} values, but the model has {cols} columns.")
    return values if len(values) == cols else np.full(cols, values[0])
