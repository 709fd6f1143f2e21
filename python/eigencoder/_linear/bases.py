"""Operations on sets of vectors that keep tiny entries accurate beside large ones."""

import numpy as np
import scipy.linalg

from .._backends.spec import Backend, Operand
from .._types import Array, Matrix


def unit_of(block: Array, axis: int | None = None) -> Array:
    """A power of two near the largest entry: dividing by it is exact, and makes squaring safe."""
    largest = np.abs(block).max(axis=axis)
    if not np.isfinite(largest).all():
        raise np.linalg.LinAlgError("A product with the matrix overflowed.")
    return np.ldexp(0.5, np.frexp(largest)[1])


def orthonormal_columns(backend: Backend, block: Array) -> Array:
    """Gram-Schmidt in order, to rounding. Dependent columns become arbitrary new directions."""
    for _ in range(3):
        gram, _ = backend.scatter(Operand(block))
        if not 1e-280 < gram.diagonal().min() <= gram.diagonal().max() < 1e280:
            block = block / unit_of(block, axis=0)
            gram, _ = backend.scatter(Operand(block))
        norms = np.sqrt(gram.diagonal())
        factor = backend.cholesky(gram / norms / norms[:, None]) if norms.all() else None
        if factor is None or not factor.diagonal().min() > 1e-6:
            break
        inverse = scipy.linalg.lapack.dtrtri(factor)[0]
        block = backend.product(Operand(block), inverse / norms[:, None])
        # A round leaves an error of epsilon times the squared condition number.
        if np.abs(inverse).max() < 10:
            return block
    return backend.qr(block, True)


def without(backend: Backend, block: Array, basis: Matrix) -> tuple[Array, Array]:
    """The block less its part in the span of orthonormal columns, and that part's coordinates."""
    overlap = backend.transposed_product(Operand(basis), block)
    return block - backend.product(Operand(basis), overlap), overlap


def with_fixed_signs(axes: Array, tolerance: float) -> Array:
    """Makes each axis's largest entry positive. Near-ties go to the lowest index."""
    sizes = np.abs(axes)
    leaders = (sizes >= np.maximum.reduce(sizes, 1, keepdims=True) * (1 - tolerance)).argmax(1)
    return np.multiply(axes, np.sign(axes[np.arange(len(axes)), leaders, None]), order="C")


def unit_vectors(size: int, places: Array) -> Array:
    vectors = np.zeros((size, len(places)))
    vectors[places, np.arange(len(places))] = 1
    return vectors


def echelon_form(axes: Array) -> tuple[Array, Array]:
    """A pivot column for each row, and rows with the same span that are the identity there."""
    pivots = scipy.linalg.qr(axes, mode="r", pivoting=True)[1][: len(axes)]
    # SciPy's solver too, since the threads of NumPy's own BLAS would spin against SciPy's.
    return pivots, scipy.linalg.lapack.dgesv(axes[:, pivots], axes)[2]
