"""The element-wise mathematics of a network. On a GPU each function compiles to one kernel.

Numbers passed as arguments have the arrays' type, so that no kernel widens to float64.
"""

import functools
from collections.abc import Callable
from typing import Any

from .._types import Matrix
from .spec import LEAKY_SLOPE

ENERGY_DECAY = 0.999
EPSILON = 1e-8


class Formulas:
    def __init__(self, xp: Any, fuse: Callable[[Any], Any]) -> None:
        def sigmoid(z: Matrix) -> Matrix:
            return 1 / (1 + xp.exp(-z))

        activations: dict[str, Callable[[Matrix], Matrix]] = {
            "identity": lambda z: z,
            "relu": lambda z: xp.maximum(z, 0),
            "leaky_relu": lambda z: xp.maximum(z, z * LEAKY_SLOPE),
            "tanh": xp.tanh,
            "sigmoid": sigmoid,
        }
        # A gradient g, carried back through the activation whose output was y.
        backward: dict[str, Callable[[Matrix, Matrix], Matrix]] = {
            "identity": lambda g, y: g * 1,
            "relu": lambda g, y: g * (y > 0),
            "leaky_relu": lambda g, y: xp.where(y > 0, g, g * LEAKY_SLOPE),
            "tanh": lambda g, y: g * (1 - y * y),
            "sigmoid": lambda g, y: g * y * (1 - y),
        }

        def with_bias(activate: Callable[[Matrix], Matrix]) -> Any:
            return fuse(lambda z, bias: activate(z + bias))

        def squared_error(name: str) -> Any:
            def terms(z: Matrix, target: Matrix) -> tuple[Matrix, Matrix]:
                y = activations[name](z)
                error = y - target
                return error * error, backward[name](error + error, y)

            return fuse(terms)

        def cross_entropy(z: Matrix, target: Matrix) -> tuple[Matrix, Matrix]:
            softplus = xp.maximum(z, 0) + xp.log1p(xp.exp(-xp.absolute(z)))
            return softplus - z * target, sigmoid(z) - target

        def penalty_gradient(w: Matrix, decay: Any, elimination: Any) -> Matrix:
            spread = 1 + w * w
            return 2 * w * (decay + elimination / (spread * spread))

        def sgd(w: Matrix, g: Matrix, velocity: Matrix, rate: Any, momentum: Any) -> None:
            velocity *= momentum
            velocity += g
            w -= rate * velocity

        def adam(
            w: Matrix,
            g: Matrix,
            velocity: Matrix,
            energy: Matrix,
            rate: Any,
            momentum: Any,
            epsilon: Any,
        ) -> None:
            velocity -= g
            velocity *= momentum
            velocity += g
            energy *= ENERGY_DECAY
            energy += (1 - ENERGY_DECAY) * g * g
            w -= rate * velocity / (xp.sqrt(energy) + epsilon)

        def salt_and_pepper(
            x: Matrix, draw: Matrix, level: Matrix, pepper: Matrix, salt: Matrix
        ) -> Matrix:
            return xp.where(draw < level, xp.where(draw + draw < level, pepper, salt), x)

        def limit(x: Matrix, lowest: Matrix, highest: Matrix) -> Matrix:
            # Infinity and NaN pass, so that they are still found.
            return xp.where(xp.isfinite(x), xp.minimum(xp.maximum(x, lowest), highest), x)

        self.xp = xp
        self.activate = {name: with_bias(function) for name, function in activations.items()}
        self.backward = {name: fuse(function) for name, function in backward.items()}
        self.squared_error = {name: squared_error(name) for name in activations}
        self.cross_entropy = fuse(cross_entropy)
        self.penalty_gradient = fuse(penalty_gradient)
        self.sgd = fuse(sgd)
        self.adam = fuse(adam)
        self.limit = fuse(limit)
        self.scale = fuse(lambda x, shift, factor: (x - shift) * factor)
        self.zero_where_nan = fuse(lambda x, marks: xp.where(xp.isnan(marks), 0, x))
        self.drop = fuse(lambda x, draw, rate, boost: x * (draw >= rate) * boost)
        self._masking = fuse(lambda x, draw, level: x * (draw >= level))
        self._gaussian = fuse(lambda x, draw, level: x + draw * level)
        self._salt_and_pepper = fuse(salt_and_pepper)

    def corrupt(self, x: Matrix, noise: str | None, table: Matrix, generator: Any) -> Matrix:
        if noise is None:
            return x
        if noise == "gaussian":
            return self._gaussian(x, generator.standard_normal(x.shape, dtype=x.dtype), table[0])
        draw = generator.random(x.shape, dtype=x.dtype)
        if noise == "masking":
            return self._masking(x, draw, table[0])
        return self._salt_and_pepper(x, draw, table[0], table[1], table[2])


# Kept, because a fused function holds its compiled kernels.
formulas_for = functools.cache(Formulas)
