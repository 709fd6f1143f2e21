"""The seam on the C++ core."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._graph.graph import Graph, Network, remembered
from .._native import core
from .._native.machine import default_threads
from .._types import Array, Matrix
from .spec import (
    MOST_ROUNDING,
    Affine,
    Examples,
    Gaussians,
    Operand,
    OptimizerState,
    Settings,
    Table,
)

_STEPS_PER_LOOK = 128  # a look costs about one step


def _aligned(matrix: Array) -> Array:
    return matrix if matrix.flags.c_contiguous and matrix.flags.aligned else matrix.copy()


def _spectrum_from_lapack(matrix: Array) -> tuple[Array, Callable[[int], Array]]:
    """For a matrix on which the core does not converge."""
    values, columns = np.linalg.eigh(matrix)
    return values, lambda count: columns.T[-count:]


def _part(matrix: Matrix) -> Any:
    if isinstance(matrix, np.ndarray):
        return matrix
    return (
        np.ascontiguousarray(matrix.data, np.float64),
        np.ascontiguousarray(matrix.indices, np.int32),
        np.ascontiguousarray(matrix.indptr, np.int64),
        matrix.shape[1],
    )


def _table(table: Table) -> tuple[Any, Affine]:
    return list(map(_part, table.parts)), table.scaling


def _examples(examples: Examples) -> Any:
    inputs, targets, weights = examples
    return _table(inputs), targets and _table(targets), weights


def _operand(m: Operand) -> Any:
    return [_part(m.matrix)], m.scaling, m.weights, m.transposed, m.single


class CppProgram:
    def __init__(self, graph: Graph, n_threads: int | None) -> None:
        nodes = {node.name: place for place, node in enumerate(graph.nodes)}
        tensors = {name: place for place, name in enumerate(graph.tensors)}
        described = [
            (
                op.name,
                [nodes[name] for name in inputs],
                op.options() | {key: tensors[name] for key, name in op.tensors().items()},
            )
            for _, op, inputs in graph.nodes
        ]
        self.handle = core.compile(described, n_threads or default_threads)

    def run(
        self, tensors: list[Array], X: Matrix, scaling: Affine, undo: Affine, single: bool | None
    ) -> Matrix | None:
        narrow = X.dtype == np.float32
        single = narrow if single is None else single
        return self.handle.run(tensors, [_part(X)], scaling, undo, single, narrow)

    def measure(
        self, tensors: list[Array], examples: Examples, single: bool, seed: int = 0
    ) -> Matrix | None:
        return self.handle.measure(tensors, _examples(examples), single, seed)


_compiled = remembered(CppProgram)


@remembered
def array_runner(graph: Graph, n_threads: int | None) -> Callable[..., Array | None]:
    """Program.run for NumPy arrays, without a Python call: each takes a tenth of one row's time."""
    return _compiled(graph, n_threads).handle.runner()


class CppTrainer:
    def __init__(
        self,
        network: Network,
        examples: Examples,
        settings: Settings,
        state: OptimizerState | None,
        threads: int,
    ) -> None:
        self._network, self._settings, self._threads = network, settings, threads
        self._shapes = [tensor.shape for tensor in network.trained()]
        self._rounded_steps = 0
        self._start(examples, state)

    def _start(self, examples: Examples, state: OptimizerState | None) -> None:
        (graph, tensors), settings = self._network, self._settings
        # The core takes the seed's 64 bits as a signed integer.
        options = settings._asdict() | {"seed": (settings.seed + 2**63) % 2**64 - 2**63}
        roles = list(graph.trained), list(graph.penalised), settings.orthogonal(self._network)
        handle = _compiled(graph, None).handle
        self._trainer = handle.trainer(tensors, *roles, _examples(examples), options)
        if state is not None:
            self._trainer.set_moments(*state)

    def _go_on_in_float32(self, examples: Examples) -> None:
        self._network, state = self._network.with_trained(self.values()), self.state()
        self._settings = self._settings._replace(bfloat16=False)
        del self._trainer  # so that its memory serves the next
        self._start(examples, state)

    def _shaped(self, matrices: list[Array]) -> list[Array]:
        return list(map(np.ndarray.reshape, matrices, self._shapes, strict=True))

    def train(self, examples: Examples, order: Array, rates: Array, steps_taken: int) -> float:
        given, batch, loss = _examples(examples), self._settings.batch_size, 0.0
        while len(order):
            count = len(rates)
            if self._settings.bfloat16:
                since_look = self._rounded_steps % _STEPS_PER_LOOK
                if not since_look and (
                    self._trainer.rounding_share(given, order, self._threads) > MOST_ROUNDING
                ):
                    self._go_on_in_float32(examples)
                count = min(count, _STEPS_PER_LOOK - since_look)
                self._rounded_steps += count
            rows, order = order[: count * batch], order[count * batch :]
            loss += self._trainer.train(given, rows, rates[:count], steps_taken, self._threads)
            rates, steps_taken = rates[count:], steps_taken + count
        return loss

    def gradients(self, examples: Examples) -> tuple[float, list[Array]]:
        loss, gradients = self._trainer.gradients(_examples(examples), self._threads)
        return loss, self._shaped(gradients)

    def values(self) -> list[Array]:
        return self._shaped(self._trainer.values())

    def state(self) -> OptimizerState:
        velocity, mean_square = self._trainer.velocity(), self._trainer.mean_square()
        return OptimizerState(self._shaped(velocity), self._shaped(mean_square))


class CppBackend:
    step_cost = 0.0
    single_repays = True

    def __init__(self, n_threads: int | None) -> None:
        self._n_threads = n_threads

    def _threads(self, entries: int = 2**62) -> int:
        return 1 if entries < 2048 else self._n_threads or default_threads()

    def resident(self, matrix: Matrix) -> Matrix:
        return matrix

    def compile(self, graph: Graph) -> CppProgram:
        return _compiled(graph, self._n_threads)

    def trainer(
        self, network: Network, examples: Examples, settings: Settings, state: OptimizerState | None
    ) -> CppTrainer:
        return CppTrainer(network, examples, settings, state, self._threads())

    def column_sums(self, table: Table, weights: Array | None, origin: Array) -> Array:
        operand = (*_table(table), weights, False, False)
        return core.column_sums(operand, origin, self._threads(table.rows * table.cols))

    def scatter(self, m: Operand, basis: Array | None = None) -> tuple[Array, Array]:
        rows, cols = m.matrix.shape
        product, sums = core.scatter(_operand(m), basis, self._threads(rows * cols))
        return product, sums[0]

    resident_scatter = scatter

    def product(self, m: Operand, vectors: Array) -> Array:
        return core.product(_operand(m), vectors, self._threads())

    def transposed_product(self, m: Operand, other: Array) -> Array:
        return core.transposed_product(_operand(m), other, self._threads())

    def normal_product(self, m: Operand, vectors: Array) -> Array:
        return core.normal_product(_operand(m), vectors, self._threads())

    def sparse_product(self, matrix: Matrix) -> Callable[[Array], Array]:
        part, threads = _part(matrix), self._threads()
        return lambda vectors: core.sparse_product(part, vectors, threads)

    def symmetry(self, matrix: Matrix) -> tuple[float, float, float]:
        return core.symmetry(matrix, self._threads(matrix.size))

    def eigh(self, matrix: Matrix, count: int) -> tuple[Array, Array]:
        pairs = core.largest_eigenpairs(_aligned(matrix), count, self._threads(matrix.size))
        if pairs is not None:
            return pairs
        values, vectors_of = _spectrum_from_lapack(matrix)
        return values[-count:], vectors_of(count)

    def spectrum(self, matrix: Matrix) -> tuple[Array, Callable[[int], Array]]:
        found = core.all_eigenpairs(_aligned(matrix), self._threads(matrix.size))
        return found or _spectrum_from_lapack(matrix)

    def qr(self, matrix: Array, orthonormal_factor: bool) -> Array:
        return core.qr(np.ascontiguousarray(matrix), orthonormal_factor)

    def cholesky(self, matrix: Array) -> Array | None:
        return core.cholesky(np.ascontiguousarray(matrix))

    def gaussians(self, precisions: Array, pulls: Array, inverted: bool) -> Gaussians:
        threads = self._threads(precisions.size)
        return Gaussians(*core.gaussians(_aligned(precisions), _aligned(pulls), inverted, threads))
