"""Declares an estimator's parameter together with the rule that its values must meet."""

import dataclasses
import functools
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ._backends import BACKENDS

# A union that is written inside isinstance is built anew at each call.
_SEQUENCE = list, tuple, range
_OPTION = str, type(None)
_NUMBER = float, int, Real  # the abstract class is slow to ask


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    description: str

    def __or__(self, other: Rule) -> Rule:
        return Rule(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.description}, or {other.description}",
        )

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.description}; got {value!r}.")


def is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def is_sequence(value: Any) -> bool:
    return isinstance(value, _SEQUENCE) or getattr(value, "ndim", 0) == 1


def as_list(value: Any) -> list[Any]:
    return list(value) if is_sequence(value) else [value]


def one_of(*options: str | None) -> Rule:
    return Rule(
        lambda value: isinstance(value, _OPTION) and value in options,
        " or ".join(map(repr, options)),
    )


def integer(lowest: int) -> Rule:
    return Rule(lambda value: is_integer(value) and value >= lowest, f"an integer from {lowest} up")


def number(lowest: float, limit: float = math.inf, *, exclusive: bool = False) -> Rule:
    def accepts(value: Any) -> bool:
        if not isinstance(value, _NUMBER) or isinstance(value, bool):
            return False
        return lowest <= float(value) < limit and not (exclusive and value == lowest)

    return Rule(accepts, f"a number in {'(' if exclusive else '['}{lowest}, {limit})")


def one_or_more(rule: Rule) -> Rule:
    return rule | Rule(
        lambda value: is_sequence(value) and len(value) > 0 and all(map(rule.accepts, value)),
        "a non-empty sequence of those",
    )


AUTO = one_of("auto")
NONE = one_of(None)
FLAG = Rule(lambda value: isinstance(value, bool | np.bool_), "True or False")
ANYTHING = Rule(lambda value: True, "anything")
RANDOM_STATE = (NONE | integer(0)) | Rule(
    lambda value: isinstance(value, np.random.RandomState | np.random.Generator),
    "a NumPy random generator",
)


def parameter(default: Any, rule: Rule, *, positional: bool = False) -> Any:
    return dataclasses.field(default=default, kw_only=not positional, metadata={"rule": rule})


@functools.cache
def declared(cls: Any) -> tuple[tuple[str, Any, Rule], ...]:
    """Each parameter's name, default and rule."""
    return tuple((f.name, f.default, f.metadata["rule"]) for f in dataclasses.fields(cls))


def per_item(name: str, value: Any, count: int, items: str) -> list[Any]:
    """One value repeated, or a sequence of the right length."""
    if not is_sequence(value):
        return [value] * count
    if len(value) != count:
        raise ValueError(
            f"{name} needs one value, or one for each of {count} {items}; got {value!r}."
        )
    return list(value)


@dataclasses.dataclass(eq=False, repr=False, init=False)
class CommonParameters:
    """Those of every estimator. Each public class makes the constructor of its own."""

    backend: str = parameter("auto", one_of(*BACKENDS))
    n_threads: int | None = parameter(None, NONE | integer(1))
    verbose: bool | int | str = parameter("auto", AUTO | FLAG | integer(0))


def draw_seed(random_state: Any) -> int:
    if is_integer(random_state):
        return int(random_state) % 2**63
    # Without a random_state, NumPy's global state is used, as in scikit-learn.
    return int.from_bytes((random_state or np.random).bytes(7), "little")
