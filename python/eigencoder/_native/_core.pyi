"""The interface of every _core_<instruction set> module.

Functions that return None have met a value that is not finite, or have not converged.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Layers: TypeAlias = tuple[tuple[int, int, bool, int, float], ...]
_Network: TypeAlias = tuple[list[_Array], list[_Array], _Layers]
_Scaling: TypeAlias = tuple[_Array | None, _Array | None, _Array | None]
_Sparse: TypeAlias = tuple[_Array, _Array, _Array, int]
_Parts: TypeAlias = _Array | list[_Array | _Sparse]
_Table: TypeAlias = tuple[_Parts, _Scaling]
_Operand: TypeAlias = tuple[_Parts, _Scaling, _Array | None, bool, bool]

class Trainer:
    def train(
        self,
        parts: _Parts,
        scaling: _Scaling,
        targets: _Table | None,
        weights: _Array | None,
        order: _Array,
        rates: _Array,
        steps_taken: int,
        threads: int,
        /,
    ) -> float: ...
    def gradients(
        self,
        parts: _Parts,
        scaling: _Scaling,
        targets: _Table | None,
        weights: _Array | None,
        threads: int,
        /,
    ) -> tuple[float, list[_Array]]: ...
    def read(self, slot: int, /) -> list[_Array]: ...
    def set_moments(self, velocity: list[_Array], energy: list[_Array], /) -> None: ...

def trainer(network: _Network, settings: dict[str, Any], /) -> Trainer: ...
def predict(
    network: _Network,
    parts: _Parts,
    scaling: _Scaling,
    single: bool,
    gaps: bool,
    output_scaling: _Scaling,
    single_output: bool,
    threads: int | Callable[[], int],
    /,
) -> _Array | None: ...
def row_losses(
    network: _Network,
    parts: _Parts,
    scaling: _Scaling,
    single: bool,
    gaps: bool,
    targets: _Table | None,
    loss: int,
    column_weights: _Array | None,
    threads: int | Callable[[], int],
    /,
) -> _Array | None: ...
def column_sums(operand: _Operand, origin: _Array, threads: int, /) -> _Array: ...
def scatter(operand: _Operand, basis: _Array | None, threads: int, /) -> tuple[_Array, _Array]: ...
def product(operand: _Operand, vectors: _Array, threads: int, /) -> _Array: ...
def transposed_product(operand: _Operand, other: _Array, threads: int, /) -> _Array: ...
def normal_product(operand: _Operand, vectors: _Array, threads: int, /) -> _Array: ...
def is_canonical(matrix: _Sparse, /) -> bool: ...
def sparse_product(matrix: _Sparse, vectors: _Array, threads: int, /) -> _Array: ...
def all_eigenpairs(matrix: _Array, /) -> tuple[_Array, _Array] | None: ...
def largest_eigenpairs(
    matrix: _Array, count: int, threads: int, /
) -> tuple[_Array, _Array] | None: ...
def qr(matrix: _Array, orthonormal_factor: bool, /) -> _Array: ...
def cholesky(matrix: _Array, /) -> _Array | None: ...
def eigen_version() -> str: ...
def peak_flops(threads: int, /) -> float: ...
