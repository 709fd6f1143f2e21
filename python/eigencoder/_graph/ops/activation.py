"""The activations that a layer applies to its sums."""

from typing import Any

from ..._types import Matrix
from ..op import Writer

ACTIVATIONS = ("identity", "relu", "leaky_relu", "tanh", "sigmoid")
LEAKY_SLOPE = 0.01


def require_known(activation: str) -> None:
    if activation not in ACTIVATIONS:
        raise ValueError(f"unknown activation: {activation}")


def activate(xp: Any, activation: str, z: Matrix, bias: Matrix) -> Matrix:
    z = z + bias
    if activation == "relu":
        return xp.maximum(z, 0)
    if activation == "leaky_relu":
        return xp.maximum(z, z * LEAKY_SLOPE)
    if activation == "tanh":
        return xp.tanh(z)
    return 1 / (1 + xp.exp(-z)) if activation == "sigmoid" else z


def through(xp: Any, activation: str, delta: Matrix, y: Matrix) -> Matrix:
    """Carries a gradient back through the activation whose output was y."""
    if activation == "relu":
        return delta * (y > 0)
    if activation == "leaky_relu":
        return xp.where(y > 0, delta, delta * LEAKY_SLOPE)
    return delta * (1 - y * y) if activation == "tanh" else delta * y * (1 - y)


def activated_in_onnx(writer: Writer, activation: str, z: str) -> str:
    if activation == "leaky_relu":
        # ONNX Runtime has no LeakyRelu for float64.
        return writer.op("Max", z, writer.op("Mul", z, LEAKY_SLOPE))
    return z if activation == "identity" else writer.op(activation.title(), z)
