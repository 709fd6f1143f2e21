import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

from eigencoder import PCA
from eigencoder._backends import choose_backend
from eigencoder._linear import krylov
from eigencoder._native import core
from eigencoder.linalg import eigh

SPECTRA = {
    "flat": lambda n, rng: rng.normal(size=n),
    "negative": lambda n, rng: -1 - rng.random(n),
    "repeated": lambda n, rng: np.arange(n) % 3 - 1.0,
    "clustered": lambda n, rng: 1 + 1e-13 * rng.normal(size=n) + np.arange(n) % 2,
    "graded": lambda n, rng: 0.7 ** np.arange(n),
    "low rank": lambda n, rng: (np.arange(n) < 3) * 5.0,
    "zero": lambda n, rng: np.zeros(n),
    "huge": lambda n, rng: 1e30 * rng.normal(size=n),
}


def rotated(values, rng):
    Q = np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]
    A = (Q * values) @ Q.T
    return (A + A.T) / 2


def assert_top_pairs(A, values, vectors):
    tolerance = 2e-5 if A.dtype == np.float32 else 1e-11
    A = A.astype(float)
    expected = np.linalg.eigvalsh(A)
    norm = np.abs(expected).max()
    assert_allclose(values, expected[-len(values) :], rtol=0, atol=tolerance * norm)
    assert_allclose(A @ vectors, vectors * values, rtol=0, atol=tolerance * norm)
    assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", SPECTRA)
@pytest.mark.parametrize("size", [1, 2, 17, 65, 210])
def test_any_spectrum(backend, rng, size, kind, dtype):
    A = rotated(SPECTRA[kind](size, rng), rng).astype(dtype)
    for k in {None, 1, min(size, 30)}:
        values, vectors = eigh(A, k, backend=backend)
        assert (values.dtype, vectors.shape) == (dtype, (size, k or size))
        assert_top_pairs(A, values, vectors)


@pytest.mark.parametrize("kind", SPECTRA)
def test_reduction_needs_no_help_from_lapack(rng, kind):
    values = SPECTRA[kind](300, rng)
    wilkinson = np.diag(np.abs(np.arange(-50.0, 51))) + np.eye(101, k=1) + np.eye(101, k=-1)
    for A in (rotated(values, rng), np.diag(values), wilkinson):
        found, rows = core.largest_eigenpairs(A, 60, 2)
        assert_top_pairs(A, found, rows.T)


def decaying(size, rng):
    return rotated(1 / np.arange(1.0, size + 1) ** 2, rng)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 4, 25])
def test_stopping_the_reduction_early_misses_no_pair(rng, count, dtype):
    near, far = decaying(200, rng), decaying(130, rng)
    faint_link = block_diag(0.3 * far, near)
    faint_link[0, -1] = faint_link[-1, 0] = 1e-9
    matrices = [
        near,
        -near,
        near - np.eye(200),
        near + np.eye(200),
        np.kron(np.eye(3), far),
        np.kron(far, np.eye(3)),
        faint_link,
        # The reduction starts from the last row, and these pairs cannot be reached from there.
        *(block_diag(1.001 / rank**2, near) for rank in (1, count)),
        block_diag(near, 1e-3 * far),
    ]
    for A in matrices:
        values, rows = core.largest_eigenpairs(A.astype(dtype), count, 2)
        assert_top_pairs(A.astype(dtype), values, rows.T)


@pytest.mark.parametrize("size", [9, 70, 260])
def test_rows_of_zeros(rng, size):
    A = rotated(rng.normal(size=size), rng)
    empty = rng.random(size) < 0.3
    A[empty] = A[:, empty] = 0
    np.fill_diagonal(A[: size // 2], 0)
    for count in (2, size):
        values, rows = core.largest_eigenpairs(A, count, 2)
        assert_top_pairs(A, values, rows.T)
    assert_array_equal(np.sort(rows[values == 0].argmax(axis=1)), np.flatnonzero(empty))
    assert not rows[values != 0][:, empty].any()


@pytest.mark.parametrize("size", [1, 30, 190])
def test_vectors_on_demand(backend, rng, size):
    A = block_diag(rotated(rng.normal(size=size), rng), decaying(size, rng))
    values, vectors_of = choose_backend(backend, 2, A).spectrum(A)
    for count in (1, 2 * size, size):
        assert_top_pairs(A, values[-count:], vectors_of(count).T)


@pytest.mark.parametrize("size", [6, 30])
def test_small_eigenvalues_of_a_graded_matrix_in_any_order(rng, size):
    core_part, units = rotated(1 + rng.random(size), rng), np.logspace(-5, 0, size)
    for ordered in (units, units[::-1], rng.permutation(units)):
        both = np.outer(ordered, ordered)
        expected = 1 / np.linalg.eigvalsh(np.linalg.inv(core_part) / both)[-1]
        assert_allclose(eigh(core_part * both)[0][0], expected, 1e-10)


@pytest.mark.parametrize("fraction", [0.9, 1 - 1e-9])
def test_a_fraction_of_the_variance_among_strong_and_drowned_values(backend, rng, fraction):
    X = rng.normal(size=(300, 90)) * rng.permutation(np.logspace(-6, 0, 90))
    squares = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    count = np.count_nonzero(np.cumsum(squares) <= fraction * squares.sum()) + 1
    model = PCA(fraction, backend=backend).fit(X)
    assert_allclose(model.singular_values_**2, squares[:count], 1e-8)


def test_a_matrix_beyond_the_cache(rng):
    A = rotated(rng.normal(size=1100), rng)
    A[-1, :-1] = A[:-1, -1] = 0
    values, rows = core.largest_eigenpairs(A, 20, 3)
    assert_top_pairs(A, values, rows.T)
    assert_array_equal(core.largest_eigenpairs(A, 20, 1)[1], rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 15, 150])
def test_measures_of_symmetry(backend, rng, size, dtype):
    A = rng.normal(size=(size, 2 * size)).astype(dtype)[::-1, ::2]
    exact = A.astype(float)
    expected = np.linalg.norm(exact), np.abs(exact - exact.T).max(), np.abs(A.diagonal()).min()
    assert_allclose(choose_backend(backend, 2, A).symmetry(A), expected, 1e-13)


def tridiagonal(diagonal, coupling):
    return np.diag(diagonal * 1.0) + np.diag(coupling, 1) + np.diag(coupling, -1)


@pytest.mark.parametrize("size", [1, 2, 23, 25, 49, 64, 129, 300])
def test_whole_spectra_need_no_help_from_lapack(rng, size):
    steps, noise = np.arange(size), rng.normal(size=(size, size))
    grades = np.logspace(-150, 0, size)
    matrices = [
        *(rotated(spectrum(size, rng), rng) for spectrum in SPECTRA.values()),
        tridiagonal(np.abs(steps - size // 2), np.ones(size - 1)),
        tridiagonal(np.abs(steps % 21 - 10), np.where(steps[1:] % 21, 1, 1e-9)),
        tridiagonal(steps % 3, rng.normal(size=size - 1) * 10.0 ** rng.integers(-18, 1, size - 1)),
        (noise + noise.T) * np.outer(grades, grades),
        (noise + noise.T) * np.outer(grades[::-1], grades[::-1]),
    ]
    for A in matrices:
        values, rows = core.largest_eigenpairs(A, size, 3)
        tolerance = 1e-13 * np.abs(values).max()
        assert_allclose(values, np.linalg.eigvalsh(A), rtol=0, atol=tolerance)
        assert_allclose(rows @ A, values[:, None] * rows, rtol=0, atol=tolerance)
        assert_allclose(rows @ rows.T, np.eye(size), atol=1e-13)
        half = size // 2 + 1
        assert_array_equal(core.largest_eigenpairs(A, half, 1)[1], rows[-half:])


@pytest.mark.parametrize("kind", SPECTRA)
def test_large_matrices(rng, kind):
    A = rotated(SPECTRA[kind](1300, rng), rng)
    assert_top_pairs(A, *eigh(A, 12))


def test_failure_to_converge_is_an_exception(rng):
    backend, A = choose_backend("cpp", 1, None), np.diag(rng.normal(size=30))
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        krylov.iterated_pairs(backend, A.__matmul__, 30, 1, 2, lambda *_: 2.0, np.inf)


@pytest.mark.parametrize(
    ("A", "k", "message"),
    [
        (np.ones((2, 3)), None, "square"),
        ([[1, 2], [0, 1]], None, "symmetric"),
        ([[1, np.nan], [np.nan, 1]], None, "NaN"),
        ([[1, np.nan], [0, 1]], None, "NaN"),
        ([[1, np.inf], [0, 1]], None, "(?i)inf"),
        (np.eye(2), 0, "between 1 and 2"),
        (np.eye(2), 3, "between 1 and 2"),
        (np.eye(2), True, "between 1 and 2"),
    ],
)
def test_bad_input(A, k, message):
    with pytest.raises(ValueError, match=message):
        eigh(A, k)
