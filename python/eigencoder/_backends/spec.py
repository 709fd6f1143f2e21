"""The seam: what estimators ask of a backend, and the values that cross it.

Data may live on the host or on a device. Everything else is a NumPy array, except that results with
one row per row of data live where the data does.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

from .._types import Array, Matrix

# An option's code is its place here, as in cpp/network/spec.hpp and in model files.
ACTIVATIONS = ("identity", "relu", "leaky_relu", "tanh", "sigmoid", "softmax")
NOISES = (None, "masking", "gaussian", "salt_and_pepper")
OPTIMIZERS = ("adam", "sgd")
LOSSES = ("squared_error", "cross_entropy", "class_entropy")
LEAKY_SLOPE = 0.01
NO_BIAS = -1


class Layer(NamedTuple):
    weights: int  # a place in Network.coefs
    bias: int = NO_BIAS  # a place in Network.intercepts
    transposed: bool = False  # a tied layer reads another's weights transposed
    activation: int = 0
    dropout: float = 0.0  # on the layer's input


# A linear model's layers. Its one matrix holds the axes as rows.
ENCODE = (Layer(0, transposed=True),)
DECODE = (Layer(0),)


# A Network's fields. A plain tuple is quicker to make, which shows in a call on one row.
NetworkFields: TypeAlias = tuple[list[Array], list[Array], tuple[Layer, ...]]


class Network(NamedTuple):
    coefs: list[Array]
    intercepts: list[Array]
    layers: tuple[Layer, ...]

    def weights_of(self, layer: Layer) -> Array:
        """The layer's weights as (fan_in, fan_out)."""
        stored = self.coefs[layer.weights]
        return stored.T if layer.transposed else stored

    def with_parameters(self, arrays: list[Array]) -> "Network":
        """The same layers with new coefs followed by new intercepts."""
        count = len(self.coefs)
        return Network(arrays[:count], [bias.reshape(-1) for bias in arrays[count:]], self.layers)


class Affine(NamedTuple):
    """Inputs become (x - shift) * factor; outputs become y * factor + shift.

    A finite input is first clamped between the limits, if there are any.
    """

    shift: Array | None = None
    factor: Array | None = None  # needs a shift
    limits: Array | None = None  # rows: lowest, highest; needs a factor

    def unlimited(self) -> "Affine":
        return Affine(self.shift, self.factor)

    def inverse(self) -> "Affine":
        return Affine(self.shift, None if self.factor is None else 1 / self.factor)


UNSCALED = Affine()


class Table(NamedTuple):
    """Matrices stacked one above the other, and their scaling."""

    parts: list[Matrix]
    scaling: Affine = UNSCALED

    @property
    def rows(self) -> int:
        return sum(part.shape[0] for part in self.parts)

    @property
    def cols(self) -> int:
        return self.parts[0].shape[1]


class Examples(NamedTuple):
    inputs: Table
    targets: Table | None = None  # None: the clean input of the first trained layer
    weights: Array | None = None


class Settings(NamedTuple):
    """See TrainingSettings in cpp/network/spec.hpp."""

    single: bool
    batch_size: int
    loss: str
    frozen_layers: int = 0
    noise: str | None = None
    noise_table: Array | None = None  # rows: the level, pepper, salt
    optimizer: str = "adam"
    momentum: float = 0.9
    weight_decay: float = 0.0
    weight_elimination: float = 0.0
    trim_fraction: float = 0.0
    gaps: bool = False
    seed: int = 0
    bfloat16: bool = False  # a backend without such products ignores it


class Moments(NamedTuple):
    """The optimizer's memory: an array per coef, then per intercept."""

    velocity: list[Array]
    energy: list[Array]


class Operand(NamedTuple):
    """The matrix M whose rows are the scaled rows times the root of their weight, or its transpose.

    With ``single``, blocks are multiplied in float32 and added up in float64.
    """

    matrix: Matrix
    scaling: Affine = UNSCALED
    weights: Array | None = None
    transposed: bool = False
    single: bool = False


class Trainer(Protocol):
    def train(self, examples: Examples, order: Array, rates: Array, steps_taken: int) -> float:
        """Takes a step per batch of ``order``; returns the sum of the rows' weighted losses."""

    def gradients(self, examples: Examples) -> tuple[float, list[Array]]:
        """The sum of the rows' weighted losses, and the gradient of their mean plus penalties."""

    def parameters(self) -> list[Array]: ...

    def moments(self) -> Moments: ...


class Backend(Protocol):
    def resident(self, matrix: Matrix) -> Matrix:
        """The matrix in the place where many passes over it are cheapest."""

    def trainer(self, network: Network, settings: Settings, moments: Moments | None) -> Trainer: ...

    def predict(
        self,
        network: NetworkFields,
        X: Matrix,
        scaling: Affine,
        single: bool,
        gaps: bool,
        undo: Affine,
        single_output: bool,
    ) -> Matrix | None:
        """The network's output, or None if the scaled input is not finite."""

    def row_losses(
        self,
        network: Network,
        examples: Examples,
        single: bool,
        gaps: bool,
        loss: str,
        column_weights: Array | None = None,
    ) -> Matrix | None:
        """Each row's unweighted loss, or None if the scaled input is not finite."""

    def column_sums(self, table: Table, weights: Array | None, origin: Array) -> Array:
        """Rows: weight, sum and sum of squares about ``origin``, lowest, highest, count of NaN."""

    def scatter(self, m: Operand, basis: Array | None = None) -> tuple[Array, Array]:
        """With Y = M @ basis: Y.T @ Y, and the weighted sum of Y's rows if M is not transposed."""

    def product(self, m: Operand, vectors: Array) -> Array:
        """M @ vectors"""

    def transposed_product(self, m: Operand, other: Array) -> Array:
        """M.T @ other"""

    def normal_product(self, m: Operand, vectors: Array) -> Array:
        """M.T @ (M @ vectors)"""

    def sparse_product(self, matrix: Matrix) -> Callable[[Array], Array]:
        """The function ``vectors -> matrix @ vectors``."""

    def eigh(self, matrix: Matrix, count: int) -> tuple[Array, Array]:
        """The largest eigenvalues, ascending, and their vectors as rows."""

    def qr(self, matrix: Array, orthonormal_factor: bool) -> Array:
        """One factor of the thin QR decomposition."""

    def cholesky(self, matrix: Array) -> Array | None:
        """The upper factor, or None if the matrix is not positive definite."""
