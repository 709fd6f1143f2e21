"""The register tile in float32 and float64, through each kind of product that runs on it.

A tile is up to 6 rows by one panel, or 12 by half of one. A panel holds 4 to 64 numbers,
as the instruction set has it.
"""

import itertools

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import eigencoder as ec
from eigencoder._native import core

# Up to 36 rows split in every way that tiles share a remainder; callers cut at 24, 48 and 64.
HEIGHTS = [*range(1, 38), 47, 48, 49, 63, 64, 65]
WIDTHS = [*range(1, 66), 127, 128, 129]
# Depth is read panel by panel, in equal blocks of at most 256, or in blocks of 252 if transposed.
DEPTHS = [
    *range(1, 67),
    *(edge + step for edge in (128, 252, 256, 504, 512, 768) for step in (-1, 0, 1)),
]
WIDEST_IN_PLACE = 32


def operand(matrix, shift=None):
    return matrix, (shift, None, None), None, False, matrix.dtype == np.float32


def packed(a, b):
    """multiply, on copies of both factors. A shift makes even a narrow product copy a."""
    return core.product(operand(a, np.zeros(a.shape[1])), b, 1)


def rows_in_place(a, b):
    """multiply_in_place, which takes narrow right factors only."""
    strips = np.split(b, range(WIDEST_IN_PLACE, b.shape[1], WIDEST_IN_PLACE), axis=1)
    return np.hstack([core.product(operand(a), strip, 1) for strip in strips])


def weights_in_place(a, b):
    """multiply, on a right factor that it reads where it lies, up to its ragged edge."""
    model = ec.LinearAutoencoder(backend="cpp", n_threads=1)
    model.components_ = b
    return model.inverse_transform(a)


def transposed(a, b):
    """multiply_transposed."""
    return core.transposed_product(operand(a.T), b, 1)


ON_THE_CORE = [packed, rows_in_place, transposed]
every_product = pytest.mark.parametrize("multiply", [*ON_THE_CORE, weights_in_place])


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture(params=["integers", "reals"])
def draw(request, rng, dtype):
    if request.param == "reals":
        return lambda *shape: rng.normal(size=shape).astype(dtype)
    # Without zeros, every term shows in its sum.
    return lambda *shape: rng.choice([-4, -3, -2, -1, 1, 2, 3, 4], shape).astype(dtype)


def reference(a, b):
    """The product in extended precision, and how far each entry may lie from it."""
    exact = a.astype(np.longdouble) @ b.astype(np.longdouble)
    if (a == a.round()).all() and (b == b.round()).all():
        return exact, np.zeros(exact.shape)
    # No partial sum exceeds the product of the norms, and their roundings add up as a random walk.
    norms = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=0))
    return exact, 2 * len(b) ** 0.5 * np.finfo(a.dtype).eps * norms


def assert_within(actual, exact, limit, case):
    assert actual.shape == exact.shape, case
    assert (np.abs(actual - exact) <= limit).all(), case


def amid_nan(matrix, margin):
    """The same values, as a view with NaN on every side."""
    rows, cols = matrix.shape
    return np.pad(matrix, (margin, 64), constant_values=np.nan)[margin:, margin:][:rows, :cols]


@every_product
def test_every_height_and_width(multiply, draw):
    a, b = draw(max(HEIGHTS), 67), draw(67, max(WIDTHS))
    exact, limit = reference(a, b)
    for rows, cols in itertools.product(HEIGHTS, WIDTHS):
        actual = multiply(a[:rows], b[:, :cols])
        assert_within(actual, exact[:rows, :cols], limit[:rows, :cols], (rows, cols))


@every_product
@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (6, 64), (13, 37)])
def test_every_depth(multiply, draw, rows, cols):
    for depth in DEPTHS:
        a, b = draw(rows, depth), draw(depth, cols)
        assert_within(multiply(a, b), *reference(a, b), depth)


@pytest.mark.parametrize("depth", [1, 7, 257])
def test_scatter_matrices_of_every_width(draw, depth):
    """A square on the diagonal is made of two products, of which one starts inside a panel."""
    X = draw(depth, max(WIDTHS))
    exact, limit = reference(X.T, X)
    sums, sums_limit = reference(np.ones_like(X[:, :1].T), X)
    for cols in WIDTHS:
        matrix, totals = core.scatter(operand(X[:, :cols]), None, 1)
        assert_within(matrix, exact[:cols, :cols], limit[:cols, :cols], cols)
        assert_within(totals, sums[:, :cols], sums_limit[:, :cols], cols)
        assert_array_equal(matrix, matrix.T)


def test_one_product_feeds_the_next_without_its_padding(rng, dtype):
    for rows, depth, cols in itertools.product([1, 7, 253], [1, 17, 65], [1, 5, 33, 65]):
        a, b = rng.integers(-3, 4, (rows, depth)), rng.integers(-3, 4, (depth, cols))
        left, right = operand(amid_nan(a.astype(dtype), 1)), amid_nan(b.astype(dtype), 1)
        assert_array_equal(core.normal_product(left, right, 1), a.T @ (a @ b))
        assert_array_equal(core.scatter(left, right, 1)[0], (a @ b).T @ (a @ b))


@every_product
@pytest.mark.parametrize("depth", [5, 67, 530])
def test_bits_do_not_depend_on_the_neighbours(multiply, rng, dtype, depth):
    a, b = (rng.normal(size=shape).astype(dtype) for shape in ((100, depth), (depth, 140)))
    whole = multiply(a, b)
    for height, width in zip(itertools.cycle(HEIGHTS), WIDTHS):
        rows, cols = rng.permutation(100)[:height], rng.permutation(140)[:width]
        part = multiply(a[rows], np.ascontiguousarray(b[:, cols]))
        assert_array_equal(part, whole[np.ix_(rows, cols)])


@pytest.mark.parametrize("depth", [5, 67, 530])
def test_bits_do_not_depend_on_which_factor_is_copied(rng, dtype, depth):
    a, b = (rng.normal(size=shape).astype(dtype) for shape in ((29, depth), (depth, 71)))
    expected = packed(a, b)
    assert_array_equal(rows_in_place(a, b), expected)
    assert_array_equal(weights_in_place(a, b), expected)
    assert_array_equal(weights_in_place(a, np.asfortranarray(b)), expected)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_few_rows_have_the_bits_of_many(rng, dtype, order, rows):
    """They sweep the right factor in the order of its memory."""
    for depth, cols in zip(itertools.cycle(DEPTHS), [*WIDTHS, *WIDTHS, 1100, 2500]):
        a, b = (rng.normal(size=shape).astype(dtype) for shape in ((rows, depth), (depth, cols)))
        laid_out = np.asarray(b, order=order)
        for view in (laid_out, laid_out[::-1].copy(order)[::-1], amid_nan(laid_out, 1)):
            assert_array_equal(weights_in_place(a, view), packed(a, b), (depth, cols))


@pytest.mark.parametrize("multiply", ON_THE_CORE)
def test_nan_stays_in_its_row_and_column(multiply, rng, dtype):
    for rows, cols in zip(itertools.cycle(HEIGHTS), WIDTHS):
        a, b = (rng.normal(size=shape).astype(dtype) for shape in ((rows, 67), (67, cols)))
        expected = multiply(a, b)
        row, col = rng.integers(rows), rng.integers(cols)
        a[row] = b[:, col] = expected[row] = expected[:, col] = np.nan
        assert_array_equal(multiply(a, b), expected)


@every_product
@pytest.mark.parametrize("depth", [1, 19, 257])
def test_nan_around_a_view_stays_outside(multiply, rng, dtype, depth):
    for rows, cols in zip(itertools.cycle(HEIGHTS), WIDTHS):
        a, b = (rng.normal(size=shape).astype(dtype) for shape in ((rows, depth), (depth, cols)))
        expected, margin = multiply(a, b), 1 + cols % 3
        assert_array_equal(multiply(amid_nan(a, margin), amid_nan(b, margin)), expected)
        assert_array_equal(multiply(amid_nan(a.T, margin).T, amid_nan(b.T, margin).T), expected)


def test_sparse_rows_read_no_other_row_of_the_right_factor(rng):
    a = rng.integers(-4, 5, (70, 30)) * (rng.random((70, 30)) < 0.3)
    a[:, 11] = 0
    rows = scipy.sparse.csr_array(a, dtype=float)
    parts = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int64), 30
    for cols in WIDTHS:
        b = rng.integers(-4, 5, (30, cols)).astype(float)
        expected, b[11] = a @ b, np.nan
        assert_array_equal(core.sparse_product(parts, amid_nan(b, 1), 1), expected)
