"""The seam on NumPy or CuPy."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from .._types import Array, Matrix
from .array_network import ArrayNetwork, ArrayTrainer, Reader, slices
from .centred_sparse import CentredSparse
from .device import Host
from .spec import Affine, Examples, Moments, Network, NetworkFields, Operand, Settings, Table

# float32 holds a sum of this many products of 8-bit integers exactly.
_SINGLE_BLOCK_ROWS = 256
# Ctrl-C waits for a LAPACK call, so a long QR goes in steps of about this many products.
_STEP_WORK = 2**30


def _triangular_factor_in_steps(matrix: Array) -> Array:
    rows, cols = matrix.shape
    factor, panel = np.zeros((cols, cols), order="F"), min(cols, 32)
    for step in slices(rows, max(panel, _STEP_WORK // cols**2)):
        factor = scipy.linalg.lapack.dtpqrt(0, panel, factor, matrix[step], overwrite_a=True)[0]
    return np.ascontiguousarray(factor)


class ArrayBackend:
    def __init__(self, device: Host) -> None:
        self.device = device
        self.xp = device.xp

    def resident(self, matrix: Matrix) -> Matrix:
        return self.device.resident(matrix)

    def trainer(
        self, network: Network, settings: Settings, moments: Moments | None
    ) -> ArrayTrainer:
        return ArrayTrainer(self.device, network, settings, moments)

    def _map_rows(
        self,
        model: ArrayNetwork,
        inputs: Table,
        gaps: bool,
        shape: tuple[int, ...],
        dtype: Any,
        compute: Callable[[Matrix, slice], Matrix],
    ) -> Matrix | None:
        stays = isinstance(inputs.parts[0], self.xp.ndarray)
        result = (self.xp if stays else np).empty(shape, dtype)
        reader = Reader(self.device, inputs, model.dtype)
        finite = self.xp.ones((), bool)
        with self.device.arithmetic():
            for rows in slices(inputs.rows, model.block_rows):
                x = model.fill_gaps(reader.read(rows), gaps)
                finite &= self.xp.isfinite(x).all()
                block = compute(x, rows)
                result[rows] = block if stays else self.device.to_host(block)
        return result if bool(finite) else None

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
        network, dtype = Network(*network), np.float32 if single_output else np.float64
        projects = len(network.layers) == 1 and not network.intercepts and undo.shift is None
        if projects and scipy.sparse.issparse(X):
            axes = network.weights_of(network.layers[0]).astype(np.float64)
            with self.device.arithmetic():
                codes = CentredSparse(self, Operand(X, scaling)).times(axes).astype(dtype)
            return codes if np.isfinite(codes).all() else None
        model = ArrayNetwork(self.device, network, single)
        shift, factor, _ = (None if a is None else self.xp.asarray(a) for a in undo)

        def compute(x: Matrix, _: slice) -> Matrix:
            y = model.output(x)
            y = y if factor is None else y * factor
            return y if shift is None else y + shift

        shape = X.shape[0], network.weights_of(network.layers[-1]).shape[1]
        return self._map_rows(model, Table([X], scaling), gaps, shape, dtype, compute)

    def row_losses(
        self,
        network: Network,
        examples: Examples,
        single: bool,
        gaps: bool,
        loss: str,
        column_weights: Array | None = None,
    ) -> Matrix | None:
        model = ArrayNetwork(self.device, network, single)
        targets = Reader(self.device, examples.targets or examples.inputs, model.dtype)
        squares = None if column_weights is None else self.xp.asarray(column_weights**2)

        def compute(x: Matrix, rows: slice) -> Matrix:
            z = model.output(x, activate=False)
            terms, _ = model.loss_terms(loss, z, targets.read(rows), gaps)
            return (terms if squares is None else terms * squares).sum(axis=1)

        shape = (examples.inputs.rows,)
        return self._map_rows(model, examples.inputs, gaps, shape, np.float64, compute)

    def column_sums(self, table: Table, weights: Array | None, origin: Array) -> Array:
        xp = self.xp
        reader = Reader(self.device, table, np.float64)
        centre = xp.asarray(origin)
        weight, total, squares, gaps = (xp.zeros(table.cols) for _ in range(4))
        lowest, highest = xp.full(table.cols, np.inf), xp.full(table.cols, -np.inf)
        with self.device.arithmetic():
            for rows in slices(table.rows, self.device.block_entries // table.cols):
                x = reader.read(rows)
                w = xp.ones(len(x)) if weights is None else xp.asarray(weights[rows])
                missing = xp.isnan(x)
                deviation = xp.where(missing, 0, x - centre)
                weight += w @ (~missing).astype(np.float64)
                total += w @ deviation
                squares += w @ (deviation * deviation)
                gaps += missing.sum(axis=0)
                skipped = missing | (w == 0)[:, None]
                lowest = xp.minimum(lowest, xp.where(skipped, np.inf, x).min(axis=0))
                highest = xp.maximum(highest, xp.where(skipped, -np.inf, x).max(axis=0))
        return self.device.to_host(xp.stack([weight, total, squares, lowest, highest, gaps]))

    def _blocks(self, m: Operand) -> Iterator[tuple[slice, Matrix, Matrix]]:
        """Rows of M: their numbers, their values, and the roots of their weights."""
        dtype = np.float32 if m.single else np.float64
        reader = Reader(self.device, Table([m.matrix], m.scaling), dtype)
        height, width = m.matrix.shape[::-1] if m.transposed else m.matrix.shape
        weights = np.ones(m.matrix.shape[0]) if m.weights is None and m.transposed else m.weights
        for rows in slices(height, max(4 * _SINGLE_BLOCK_ROWS, self.device.block_entries // width)):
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

    def scatter(self, m: Operand, basis: Array | None = None) -> tuple[Array, Array]:
        right = None if basis is None else self._upload(m, basis)
        size = m.matrix.shape[0 if m.transposed else 1] if basis is None else basis.shape[1]
        product, sums = self.xp.zeros((size, size)), self.xp.zeros(size)
        with self.device.arithmetic():
            for _, block, roots in self._blocks(m):
                y = block if right is None else block @ right
                product += self._cross(y, y)
                if not m.transposed:
                    sums += self._cross(roots[:, None], y)[0]
        return self.device.to_host(product), self.device.to_host(sums)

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

    def eigh(self, matrix: Matrix, count: int) -> tuple[Array, Array]:
        with self.device.arithmetic():
            values, columns = self.xp.linalg.eigh(self.xp.asarray(matrix))
        return self.device.to_host(values[-count:]), self.device.to_host(columns[:, -count:]).T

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
