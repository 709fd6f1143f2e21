"""The seam on CuPy, where it differs from the array backend."""

from collections.abc import Callable
from functools import reduce
from operator import iadd

import numpy as np
import scipy.sparse

from .._cuda import passes
from .._graph.graph import Network
from .._types import Array, Matrix
from .array import ArrayBackend
from .cpp import CppBackend
from .device import Gpu
from .reader import Reader, slices
from .recorded_trainer import RecordedTrainer
from .spec import UNSCALED, Examples, Operand, OptimizerState, Settings, Table

# Up to about this size, cuSOLVER's launches should take longer than the core's whole solve.
_LARGEST_FOR_CORE = 192
_CORE = CppBackend(1)


class GpuBackend(ArrayBackend):
    device: Gpu
    step_cost = 5e10  # an estimate: two milliseconds of launches and waits

    @property
    def single_repays(self) -> bool:
        return not self.device.has_float64_tensor_cores()

    def trainer(
        self, network: Network, examples: Examples, settings: Settings, state: OptimizerState | None
    ) -> RecordedTrainer:
        return RecordedTrainer(self.device, network, examples, settings, state)

    def _row_blocks(self, table: Table) -> list[slice]:
        """All rows at once, if a kernel can read them where they lie."""
        first, *others = table.parts
        in_place = (
            not others
            and isinstance(first, self.xp.ndarray)
            and first.flags.c_contiguous
            and first.dtype in passes.READABLE
            and table.scaling.shift is None
        )
        return list(slices(table.rows, table.rows if in_place else self.block_rows(table.cols)))

    def _readable(self, table: Table) -> Callable[[slice], Matrix]:
        dtype = table.parts[0].dtype
        as_it_is = dtype in passes.READABLE and len(table.parts) == 1 and table.scaling is UNSCALED
        reader = Reader(self.device, table, dtype if as_it_is else np.float64)
        return lambda rows: self.xp.ascontiguousarray(reader.read(rows))

    def _column_sums(self, table: Table, weights: Array | None, origin: Matrix) -> list[Array]:
        xp, read = self.xp, self._readable(table)
        return [
            passes.column_sums(
                xp, read(rows), None if weights is None else xp.asarray(weights[rows]), origin
            )
            for rows in self._row_blocks(table)
        ]

    def resident_scatter(self, m: Operand) -> tuple[Matrix, Array]:
        (shift, factor, _), table = m.scaling, Table([m.matrix])
        plain = factor is None and m.weights is None and not m.transposed
        if plain and not self.single_repays and not scipy.sparse.issparse(m.matrix):
            read = self._readable(table)
            shift = self.xp.zeros(table.cols) if shift is None else self.xp.asarray(shift, float)
            terms = (passes.scatter(self.xp, read(rows), shift) for rows in self._row_blocks(table))
            total = reduce(iadd, terms)
            product, sums = total[:-1], total[-1].get()
        else:
            product, sums = self._scatter(m, None)
        return product.get() if len(product) <= _LARGEST_FOR_CORE else product, sums

    def spectrum(self, matrix: Matrix) -> tuple[Array, Callable[[int], Array]]:
        if len(matrix) <= _LARGEST_FOR_CORE:
            return _CORE.spectrum(self.device.to_host(matrix))
        return super().spectrum(matrix)

    def cholesky(self, matrix: Array) -> Array | None:
        small = len(matrix) <= _LARGEST_FOR_CORE
        return _CORE.cholesky(matrix) if small else super().cholesky(matrix)
