"""The seam: what estimators ask of a backend, and the values that cross it.

Data may live on the host or on a device. Everything else is a NumPy array, except that results with
one row per row of data live where the data does.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from .._graph.graph import Graph, Network
from .._types import Array, Matrix

# Training leaves bfloat16 for good once its rounding makes up this share of the squared residuals.
MOST_ROUNDING = 0.003
# For Muon, which is meant for hidden layers, and whose cost is cubic in the width.
_NARROWEST, _WIDEST = 16, 256


class Affine(NamedTuple):
    """Inputs become (x - shift) * factor; outputs become y * factor + shift.

    A finite input is first clamped between the limits, if there are any.
    """

    shift: Array | None = None
    factor: Array | None = None  # needs a shift
    limits: Array | None = None  # rows: lowest, highest; needs a factor

    def unlimited(self) -> Affine:
        return Affine(self.shift, self.factor)

    def inverse(self) -> Affine:
        return self if self.factor is None else Affine(self.shift, 1 / self.factor)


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
    targets: Table | None = None
    weights: Array | None = None


class Settings(NamedTuple):
    """See TrainingSettings in cpp/network/spec.hpp."""

    single: bool  # compute in float32
    batch_size: int
    optimizer: str = "adam"
    momentum: float = 0.9
    weight_decay: float = 0.0
    weight_elimination: float = 0.0
    trim_fraction: float = 0.0
    seed: int = 0
    bfloat16: bool = False  # a backend without such products ignores it

    def orthogonal(self, network: Network) -> list[int]:
        """The places of the tensors that take Muon's steps. The others take Adam's."""
        if self.optimizer != "muon":
            return []
        shapes = ((place, network.tensors[place].shape) for place in network.graph.penalised)
        return [i for i, shape in shapes if min(shape) >= _NARROWEST and shape[1] <= _WIDEST]


class OptimizerState(NamedTuple):
    """Each has an array per trained tensor."""

    velocity: list[Array]
    mean_square: list[Array]  # of the gradient, for Adam


class Operand(NamedTuple):
    """The matrix M whose rows are the scaled rows times the root of their weight, or its transpose.

    With ``single``, blocks are multiplied in float32 and added up in float64.
    """

    matrix: Matrix
    scaling: Affine = UNSCALED
    weights: Array | None = None
    transposed: bool = False
    single: bool = False


class Gaussians(NamedTuple):
    """One in each row. A symmetric matrix is its lower triangle, row by row."""

    means: Array
    covariances: Array  # without rows, unless they were asked for
    log_determinants: Array  # of the precisions, as a column


class Program(Protocol):
    """A compiled graph. It reads the tensors at each call, so that edits to them take effect.

    Both methods give the graph's result for each row, or None if a value was not finite.
    """

    def run(
        self, tensors: list[Array], X: Matrix, scaling: Affine, undo: Affine, single: bool | None
    ) -> Matrix | None:
        """With ``undo`` applied; float32 if X is. ``single=None`` computes in that type too."""

    def measure(
        self, tensors: list[Array], examples: Examples, single: bool, seed: int = 0
    ) -> Matrix | None:
        """In float64, for a graph that may read targets and draw random numbers."""


class Trainer(Protocol):
    """Its lists have an array per trained tensor."""

    def train(self, examples: Examples, order: Array, rates: Array, steps_taken: int) -> Any:
        """Takes a step per batch of ``order``; returns the sum of the rows' weighted losses.

        That number may be on a device, which is still working on it.
        """

    def gradients(self, examples: Examples) -> tuple[float, list[Array]]:
        """The sum of the rows' weighted losses, and the gradient of their mean plus penalties."""

    def values(self) -> list[Array]: ...

    def state(self) -> OptimizerState: ...


class Backend(Protocol):
    step_cost: float  # the multiply-adds that it could do while an iteration's step waits

    @property
    def single_repays(self) -> bool:
        """Whether float32 products are faster than float64 ones."""

    def resident(self, matrix: Matrix) -> Matrix:
        """The matrix in the place where many passes over it are cheapest."""

    def compile(self, graph: Graph) -> Program: ...

    def trainer(
        self, network: Network, examples: Examples, settings: Settings, state: OptimizerState | None
    ) -> Trainer:
        """For examples with the same columns as these."""

    def column_sums(self, table: Table, weights: Array | None, origin: Array) -> Array:
        """Rows: weight, sum and sum of squares about ``origin``, lowest, highest, count of NaN."""

    def scatter(self, m: Operand, basis: Array | None = None) -> tuple[Array, Array]:
        """With Y = M @ basis: Y.T @ Y, and the weighted sum of Y's rows if M is not transposed."""

    def resident_scatter(self, m: Operand) -> tuple[Matrix, Array]:
        """The same, with the matrix left where it is best decomposed."""

    def product(self, m: Operand, vectors: Array) -> Array:
        """M @ vectors"""

    def transposed_product(self, m: Operand, other: Array) -> Array:
        """M.T @ other"""

    def normal_product(self, m: Operand, vectors: Array) -> Array:
        """M.T @ (M @ vectors)"""

    def sparse_product(self, matrix: Matrix) -> Callable[[Array], Array]:
        """The function ``vectors -> matrix @ vectors``."""

    def symmetry(self, matrix: Matrix) -> tuple[float, float, float]:
        """The Frobenius norm, the largest of |A - A.T|, and the smallest of |diagonal|."""

    def eigh(self, matrix: Matrix, count: int) -> tuple[Array, Array]:
        """The largest eigenvalues, ascending, and their vectors as rows."""

    def spectrum(self, matrix: Matrix) -> tuple[Array, Callable[[int], Array]]:
        """All eigenvalues, ascending, and a function from a count to the vectors of ``eigh``."""

    def qr(self, matrix: Array, orthonormal_factor: bool) -> Array:
        """One factor of the thin QR decomposition."""

    def cholesky(self, matrix: Array) -> Array | None:
        """The upper factor, or None if the matrix is not positive definite."""

    def gaussians(self, precisions: Array, pulls: Array, inverted: bool) -> Gaussians:
        """Solves precision @ mean = pull in each row. No row's result depends on the others."""
