"""The seam on the C++ core."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._native import core
from .._native.machine import default_threads
from .._types import Array, Matrix
from .spec import (
    LOSSES,
    NOISES,
    OPTIMIZERS,
    Affine,
    Examples,
    Moments,
    Network,
    NetworkFields,
    Operand,
    Settings,
    Table,
)

_VALUE, _VELOCITY, _ENERGY = range(3)
# Up to this size Eigen's QR algorithm is fastest; to twice that, if most of the spectrum is wanted.
LARGEST_SMALL_SPECTRUM = 20
# Above this size, LAPACK's divide and conquer is, if most of the spectrum is wanted.
_LARGEST_OWN_SPECTRUM = 128


def _part(matrix: Matrix) -> Any:
    if isinstance(matrix, np.ndarray):
        return matrix
    return (
        np.ascontiguousarray(matrix.data, np.float64),
        np.ascontiguousarray(matrix.indices, np.int32),
        np.ascontiguousarray(matrix.indptr, np.int64),
        matrix.shape[1],
    )


def is_canonical(matrix: Matrix) -> bool:
    """Whether a CSR matrix's indices are in range, ascending and distinct, found in one pass."""
    return matrix.indices.dtype == np.int32 and core.is_canonical(_part(matrix))


def _table(table: Table) -> tuple[Any, Affine]:
    return [_part(part) for part in table.parts], table.scaling


def _targets(examples: Examples) -> Any:
    return None if examples.targets is None else _table(examples.targets)


def _operand(m: Operand) -> Any:
    return [_part(m.matrix)], m.scaling, m.weights, m.transposed, m.single


class CppTrainer:
    def __init__(
        self, network: Network, settings: Settings, moments: Moments | None, threads: int
    ) -> None:
        codes = {
            "loss": LOSSES.index(settings.loss),
            "noise": NOISES.index(settings.noise),
            "optimizer": OPTIMIZERS.index(settings.optimizer),
        }
        self._trainer = core.trainer(network, settings._asdict() | codes)
        self._threads = threads
        if moments is not None:
            self._trainer.set_moments(*moments)

    def train(self, examples: Examples, order: Array, rates: Array, steps_taken: int) -> float:
        return self._trainer.train(
            *_table(examples.inputs),
            _targets(examples),
            examples.weights,
            order,
            rates,
            steps_taken,
            self._threads,
        )

    def gradients(self, examples: Examples) -> tuple[float, list[Array]]:
        return self._trainer.gradients(
            *_table(examples.inputs), _targets(examples), examples.weights, self._threads
        )

    def parameters(self) -> list[Array]:
        return self._trainer.read(_VALUE)

    def moments(self) -> Moments:
        return Moments(self._trainer.read(_VELOCITY), self._trainer.read(_ENERGY))


class CppBackend:
    def __init__(self, n_threads: int | None) -> None:
        self._n_threads = n_threads

    def _threads(self, entries: int = 2**62) -> int:
        return 1 if entries < 2048 else self._n_threads or default_threads()

    def resident(self, matrix: Matrix) -> Matrix:
        return matrix

    def trainer(self, network: Network, settings: Settings, moments: Moments | None) -> CppTrainer:
        return CppTrainer(network, settings, moments, self._threads())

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
        parts = X if type(X) is np.ndarray else [_part(X)]
        threads = self._n_threads or default_threads
        return core.predict(network, parts, scaling, single, gaps, undo, single_output, threads)

    def row_losses(
        self,
        network: Network,
        examples: Examples,
        single: bool,
        gaps: bool,
        loss: str,
        column_weights: Array | None = None,
    ) -> Matrix | None:
        return core.row_losses(
            network,
            *_table(examples.inputs),
            single,
            gaps,
            _targets(examples),
            LOSSES.index(loss),
            column_weights,
            self._n_threads or default_threads,
        )

    def column_sums(self, table: Table, weights: Array | None, origin: Array) -> Array:
        operand = (*_table(table), weights, False, False)
        return core.column_sums(operand, origin, self._threads(table.rows * table.cols))

    def scatter(self, m: Operand, basis: Array | None = None) -> tuple[Array, Array]:
        rows, cols = m.matrix.shape
        product, sums = core.scatter(_operand(m), basis, self._threads(rows * cols))
        return product, sums[0]

    def product(self, m: Operand, vectors: Array) -> Array:
        return core.product(_operand(m), vectors, self._threads())

    def transposed_product(self, m: Operand, other: Array) -> Array:
        return core.transposed_product(_operand(m), other, self._threads())

    def normal_product(self, m: Operand, vectors: Array) -> Array:
        return core.normal_product(_operand(m), vectors, self._threads())

    def sparse_product(self, matrix: Matrix) -> Callable[[Array], Array]:
        part, threads = _part(matrix), self._threads()
        return lambda vectors: core.sparse_product(part, vectors, threads)

    def eigh(self, matrix: Matrix, count: int) -> tuple[Array, Array]:
        size = len(matrix)
        pairs = None
        if size <= LARGEST_SMALL_SPECTRUM * (1 + (2 * count > size)):
            pairs = core.all_eigenpairs(matrix.astype(np.float64, order="C"))
        elif size <= _LARGEST_OWN_SPECTRUM or 3 * count <= size:
            # Like NumPy, this finds the bulk of a spectrum in float64, whatever the input.
            matrix = np.require(matrix, None if 3 * count <= size else np.float64, ["C", "A"])
            pairs = core.largest_eigenpairs(matrix, count, self._threads())
        if pairs is None:
            values, columns = np.linalg.eigh(matrix)
            pairs = values, columns.T
        return pairs[0][-count:], pairs[1][-count:]

    def qr(self, matrix: Array, orthonormal_factor: bool) -> Array:
        return core.qr(np.ascontiguousarray(matrix), orthonormal_factor)

    def cholesky(self, matrix: Array) -> Array | None:
        return core.cholesky(np.ascontiguousarray(matrix))
