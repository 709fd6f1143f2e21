"""What a sample of rows tells about a pass over all of them."""

import numpy as np

from .._backends import to_host
from .._backends.spec import Backend
from .._types import Array, Matrix
from .problem import Request
from .summary import shifted_scatter

# A sample repays only beside a pass of several times its rows, and of this many multiply-adds.
_SMALLEST_STEP = 5
_SMALLEST_WORK = 1e8


def single_is_hopeless(
    backend: Backend, X: Matrix, weights: Array | None, request: Request
) -> bool:
    """Whether all eigenvalues are wanted, and float32's rounding would drown the last one.

    A wrong answer costs only time, since every pass is checked.
    """
    rows, cols = X.shape
    if not (request.whole_spectrum or request.wanted == cols):
        return False
    step = rows // (2 * cols + 256)
    if step < _SMALLEST_STEP or rows * cols * cols / 2 < _SMALLEST_WORK:
        return False
    if weights is not None and np.count_nonzero(weights := weights[::step]) <= cols:
        return False
    measured = shifted_scatter(backend, X[::step], weights, request.centre, single=True)
    if measured is None:
        return True
    summary, scatter = measured
    rounded = to_host(scatter.rounded)
    squares = rounded.diagonal()
    varying = np.flatnonzero(squares)
    if not len(varying):
        return False
    # An axis that is spread over all columns errs least: by their typical correlation.
    units = 1 / np.where(squares > 0, squares, np.inf)
    correlation = (np.einsum("ij,j", np.square(rounded), units) * units).sum() ** 0.5
    errors = squares[varying] * (scatter.rounding * correlation / len(varying))
    # A sample's last eigenvalue is too low by this factor, by the Marchenko-Pastur law.
    tolerance = request.tolerance / (1 - (cols / summary.rows) ** 0.5) ** 2
    return not scatter.exceeds(backend, tolerance, varying, errors / tolerance)
