"""A linear model's fitted attributes: solved for on first use, and open to assignment."""

import functools
import weakref
from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar

import numpy as np

from .._backends.spec import Affine
from .._types import Array

Result = TypeVar("Result")


def _missing(owner: type, name: str) -> AttributeError:
    return AttributeError(f"{owner.__name__!r} object has no attribute {name!r}")


class SolvedOnUse:
    """Stands behind a fitted attribute. Unlike ``__getattr__``, it slows no other look-up."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None or vars(model).get("_summary_") is None:
            raise _missing(owner, self._name)
        model._solve_summary()
        return vars(model)[self._name]


class ColumnsOfAxes:
    """Stands behind ``n_features_in_`` in a model that was made by assigning ``components_``."""

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None or "components_" not in vars(model):
            raise _missing(owner, "n_features_in_")
        return np.shape(model.components_)[1]


class CurrentScaling:
    """Stores ``_scaling_`` as it was fitted, and reads it as the public attributes now say."""

    def __get__(self, model: Any, owner: type) -> Affine:
        if model is None:
            raise _missing(owner, "_scaling_")
        return model._current_scaling()

    def __set__(self, model: Any, scaling: Affine) -> None:
        vars(model)["_scaling_"] = scaling


def until_changed(*names: str) -> Callable[[Callable[[Any], Result]], Callable[[Any], Result]]:
    """Keeps a method's result until the next fit, or until a named attribute's values change.

    Deriving it again would take longer than encoding one row.
    """

    def decorate(method: Callable[[Any], Result]) -> Callable[[Any], Result]:
        # Outside the models, so that using one changes nothing in it.
        kept: MutableMapping[Any, tuple[Any, bytes, Result]] = weakref.WeakKeyDictionary()

        @functools.wraps(method)
        def run(model: Any) -> Result:
            state, contents = model.__dict__, b""
            for name in names:
                if (value := state.get(name)) is not None:
                    contents += np.asarray(value).tobytes()
            known = kept.get(model)
            if known is not None and known[0] is state.get("_columns_") and known[1] == contents:
                return known[2]
            result = method(model)
            kept[model] = state.get("_columns_"), contents, result
            return result

        return run

    return decorate


def is_rounding_of(public: Any, precise: Array | None) -> bool:
    if precise is None or type(public) is not np.ndarray or public.dtype.kind != "f":
        return False
    return public.tobytes() == precise.astype(public.dtype, copy=False).tobytes()


def per_column(name: str, values: Any, cols: int) -> Array:
    """An assigned attribute as a backend reads it. One number serves all columns."""
    values = np.array(values, np.float64).ravel()
    if len(values) not in (1, cols):
        raise ValueError(f"{name} has {len(values)} values, but the model has {cols} columns.")
    return values if len(values) == cols else np.full(cols, values[0])
