"""The seam on NumPy or CuPy."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce

import numpy as np
import scipy.linalg
import scipy.sparse

from .._graph.graph import Graph, Network
from .._types import Array, Matrix
from .array_graph import ArrayProgram
from .array_trainer import ArrayTrainer
from .device import Host
from .reader import Reader, slices
from .spec import Examples, Gaussians, Operand, OptimizerState, Settings, Table

# float32 holds a sum of this many products of 8-bit integers exactly.
_SINGLE_BLOCK_ROWS = 256
# Ctrl-C waits for a LAPACK call, so a long QR goes in steps of about this many products.
_STEP_WORK = 2**30
_MIRRORED_ROWS = 128
_LEAST_PIVOT = 1e-15  # beside its diagonal entry; a smaller one is rounding


def _triangular_factor_in_steps(matrix: Array) -> Array:
    rows, cols = matrix.shape
    factor, panel = np.zeros((cols, cols), order="F"), min(cols, 32)
    for step in slices(rows, max(panel, _STEP_WORK // cols**2)):
        factor = scipy.linalg.lapack.dtpqrt(0, panel, factor, matrix[step], overwrite_a=True)[0]
    return np.ascontiguousarray(factor)


def _joined_sums(first: Array, second: Array) -> Array:
    joined = first + second
    joined[3], joined[4] = np.minimum(first[3], second[3]), np.maximum(first[4], second[4])
    return joined


class ArrayBackend:
    step_cost = 0.0

    def __init__(self, device: Host) -> None:
        self.device = device
        self.xp = device.xp

    @property
    def single_repays(self) -> bool:
        return True

    def resident(self, matrix: Matrix) -> Matrix:
        return self.device.resident(matrix)

    def compile(self, graph: Graph) -> ArrayProgram:
        return ArrayProgram(self, self.device, graph)

    def trainer(
        self, network: Network, examples: Examples, settings: Settings, state: OptimizerState | None
    ) -> ArrayTrainer:
        return ArrayTrainer(self.device, network, examples, settings, state)

    def block_rows(self, cols: int) -> int:
        return self.device.block_entries // cols

    def _column_sums(self, table: Table, weights: Array | None, origin: Matrix) -> Iterable[Array]:
        """Of each block of rows."""
        xp, reader = self.xp, Reader(self.device, table, np.float64)
        for rows in slices(table.rows, self.block_rows(table.cols)):
            x = reader.read(rows)
            w = xp.ones(len(x)) if weights is None else xp.asarray(weights[rows])
            missing = xp.isnan(x)
            deviation = xp.where(missing, 0, x - origin)
            skipped = missing | (w == 0)[:, None]
            sums = w @ (~missing).astype(np.float64), w @ deviation, w @ (deviation * deviation)
            lowest = xp.where(skipped, np.inf, x).min(axis=0)
            highest = xp.where(skipped, -np.inf, x).max(axis=0)
            yield self.device.to_host(xp.stack([*sums, lowest, highest, missing.sum(axis=0)]))

    def column_sums(self, table: Table, weights: Array | None, origin: Array) -> Array:
        with np.errstate(all="ignore"):
            blocks = self._column_sums(table, weights, self.xp.asarray(origin, float))
            return reduce(_joined_sums, blocks)

    def _blocks(self, m: Operand) -> Iterator[tuple[slice, Matrix, Matrix]]:
        """Rows of M: their numbers, their values, and the roots of their weights."""
        dtype = np.float32 if m.single else np.float64
        reader = Reader(self.device, Table([m.matrix], m.scaling), dtype)
        height, width = m.matrix.shape[::-1] if m.transposed else m.matrix.shape
        weights = np.ones(m.matrix.shape[0]) if m.weights is None and m.transposed else m.weights
        for rows in slices(height, max(4 * _SINGLE_BLOCK_ROWS, self.block_rows(width))):
            own = slice(None) if m.transposed else rows
            block = reader.read(own, rows if m.transposed else slice(None))
            if weights is None:
                roots = self.xp.ones(len(block), dtype)
            else:
                roots = self.xp.asarray(np.sqrt(weights[own]), dtype=dtype)
                block = block * roots[:, None]
            yield rows, block.T if m.transposed else block, roots

    def _cross(self, left: Matrix, right: Matrix) -> Matrix:
        """left.T @ right in float64, with float32 sums kept as short as the core's."""
        if left.dtype == np.float64:
            return left.T @ right
        xp, step = self.xp, _SINGLE_BLOCK_ROWS
        whole = len(left) // step * step
        total = (left[whole:].T @ right[whole:]).astype(np.float64)
        group = max(1, self.device.block_entries // total.size) * step
        for rows in slices(whole, group):
            a, b = (side[rows].reshape(-1, step, side.shape[1]) for side in (left, right))
            total += xp.matmul(a.transpose(0, 2, 1), b).sum(axis=0, dtype=np.float64)
        return total

    def _upload(self, m: Operand, array: Array) -> Matrix:
        return self.xp.asarray(array, dtype=np.float32 if m.single else np.float64)

    def _scatter(self, m: Operand, basis: Array | None) -> tuple[Matrix, Array]:
        right = None if basis is None else self._upload(m, basis)
        size = m.matrix.shape[0 if m.transposed else 1] if basis is None else basis.shape[1]
        product, sums = self.xp.zeros((size, size)), self.xp.zeros(size)
        with self.device.arithmetic():
            for _, block, roots in self._blocks(m):
                y = block if right is None else block @ right
                product += self._cross(y, y)
                if not m.transposed:
                    sums += self._cross(roots[:, None], y)[0]
        return product, self.device.to_host(sums)

    def resident_scatter(self, m: Operand) -> tuple[Matrix, Array]:
        return self._scatter(m, None)

    def scatter(self, m: Operand, basis: Array | None = None) -> tuple[Array, Array]:
        product, sums = self.resident_scatter(m) if basis is None else self._scatter(m, basis)
        return self.device.to_host(product), sums

    def product(self, m: Operand, vectors: Array) -> Array:
        right = self._upload(m, vectors)
        with self.device.arithmetic():
            blocks = [self.device.to_host(block @ right) for _, block, _ in self._blocks(m)]
        return np.concatenate(blocks, dtype=np.float64)

    def _sum_over_blocks(self, m: Operand, right: Callable[[slice, Matrix], Matrix]) -> Array:
        with self.device.arithmetic():
            terms = (self._cross(block, right(rows, block)) for rows, block, _ in self._blocks(m))
            return self.device.to_host(sum(terms))

    def transposed_product(self, m: Operand, other: Array) -> Array:
        return self._sum_over_blocks(m, lambda rows, _: self._upload(m, other[rows]))

    def normal_product(self, m: Operand, vectors: Array) -> Array:
        right = self._upload(m, vectors)
        return self._sum_over_blocks(m, lambda _, block: block @ right)

    def sparse_product(self, matrix: Matrix) -> Callable[[Array], Array]:
        resident = self.device.sparse.csr_matrix(matrix)
        return lambda vectors: self.device.to_host(resident @ self.xp.asarray(vectors))

    def symmetry(self, matrix: Matrix) -> tuple[float, float, float]:
        xp, squares, gap, least = self.xp, 0.0, 0.0, np.inf
        with self.device.arithmetic():
            for first in range(0, len(matrix), _MIRRORED_ROWS):
                part = slice(first, first + _MIRRORED_ROWS)
                rows = xp.asarray(matrix[part]).astype(np.float64, copy=False)
                squares += float((rows * rows).sum())
                gap = max(gap, float(xp.absolute(rows - xp.asarray(matrix[:, part]).T).max()))
                least = min(least, float(xp.absolute(rows[:, part].diagonal()).min()))
        return squares**0.5, gap, least

    def eigh(self, matrix: Matrix, count: int) -> tuple[Array, Array]:
        values, vectors_of = self.spectrum(matrix)
        return values[-count:], vectors_of(count)

    def spectrum(self, matrix: Matrix) -> tuple[Array, Callable[[int], Array]]:
        with self.device.arithmetic():
            values, columns = self.xp.linalg.eigh(self.xp.asarray(matrix))
        to_host = self.device.to_host
        return to_host(values), lambda count: to_host(columns[:, -count:]).T

    def qr(self, matrix: Array, orthonormal_factor: bool) -> Array:
        rows, cols = matrix.shape
        if self.xp is np and not orthonormal_factor and rows >= cols > _STEP_WORK / matrix.size:
            return _triangular_factor_in_steps(matrix)
        with self.device.arithmetic():
            factors = self.xp.linalg.qr(
                self.xp.asarray(matrix), "reduced" if orthonormal_factor else "r"
            )
        return self.device.to_host(factors[0] if orthonormal_factor else factors)

    def cholesky(self, matrix: Array) -> Array | None:
        try:
            with self.device.arithmetic():
                return self.device.to_host(self.xp.linalg.cholesky(self.xp.asarray(matrix))).T
        except np.linalg.LinAlgError:
            return None

    def gaussians(self, precisions: Array, pulls: Array, inverted: bool) -> Gaussians:
        """On the host: the systems are small, and their results are used there."""
        size = pulls.shape[1]
        first, second = np.tril_indices(size)
        matrices = np.empty((len(pulls), size, size))
        matrices[:, first, second] = matrices[:, second, first] = precisions
        # With a unit diagonal, pivoting does not depend on the units.
        roots = np.sqrt(matrices.diagonal(0, 1, 2))
        matrices = matrices / roots[:, None] / roots[..., None] + _LEAST_PIVOT * np.eye(size)
        means = np.linalg.solve(matrices, (pulls / roots)[..., None])[..., 0] / roots
        logs = np.linalg.slogdet(matrices)[1] + 2 * np.log(roots).sum(axis=1)
        if not inverted:
            return Gaussians(means, precisions[:0], logs[:, None])
        inverses = np.linalg.inv(matrices) / roots[:, None] / roots[..., None]
        symmetric = (inverses[:, first, second] + inverses[:, second, first]) / 2
        return Gaussians(means, symmetric, logs[:, None])
