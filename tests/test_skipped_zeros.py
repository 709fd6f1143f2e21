"""Scatter matrices of data with many zeros, and the passes that a fit takes."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import eigencoder as ec
from eigencoder._backends.cpp import CppBackend
from eigencoder._backends.spec import Affine, Operand
from eigencoder._linear import routes, summary
from test_pca import assert_exact


def with_zeros(rng, rows, cols):
    """Whole numbers up to 127, in shuffled columns from nearly empty to full."""
    densities = rng.permutation(np.r_[0, 1, 1, np.geomspace(1e-3, 0.2, cols - 3)])
    return rng.integers(1, 128, (rows, cols)) * (rng.random((rows, cols)) < densities)


FORMS = {
    "float32": np.float32,
    "uint8": np.uint8,
    "negative int8": lambda X: np.int8(-X),
    "Fortran": lambda X: np.asfortranarray(X, float),
    "CSR": lambda X: scipy.sparse.csr_array(X.astype(float)),
}


@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(257, 256), (1000, 191), (1345, 530), (9001, 210)])
def test_whole_numbers_multiply_exactly(rng, shape, form, single):
    X = FORMS[form](with_zeros(rng, *shape))
    dense = X.toarray() if form == "CSR" else X.astype(float)
    shift = np.where(dense.all(axis=0), dense[0], 0)
    weights = None if shape[0] > 1000 else rng.choice([0.0, 1.0, 4.0], shape[0])
    product, sums = CppBackend(2).scatter(Operand(X, Affine(shift), weights, False, single))
    weighted = (dense - shift) * (1 if weights is None else weights[:, None])
    assert_array_equal(product, weighted.T @ (dense - shift))
    assert_array_equal(sums, weighted.sum(axis=0))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(700, 150), (9001, 210), (20_000, 40)])
def test_compressed_rows_with_few_entries_multiply_exactly(rng, shape, weighted):
    dense = rng.integers(-99, 99, shape) * (rng.random(shape) < 0.01) * 1.0
    dense[:, 7] = rng.integers(0, 5, shape[0])
    shift = np.zeros(shape[1])
    shift[[0, 7, -1]] = 1, 2, 3
    weights = rng.choice([0.0, 1.0, 4.0], shape[0]) if weighted else None
    m = Operand(scipy.sparse.csr_array(dense), Affine(shift), weights)
    product, sums = CppBackend(2).scatter(m)
    scaled = (dense - shift) * (weights[:, None] if weighted else 1)
    assert_array_equal(product, scaled.T @ (dense - shift))
    assert_array_equal(sums, scaled.sum(axis=0))


def test_rounding_does_not_pile_up_over_many_compressed_rows():
    rows = 1_000_000
    X = scipy.sparse.csr_array(
        (np.full(rows, 0.1), np.full(rows, 3), np.arange(rows + 1)), (rows, 300)
    )
    product, sums = CppBackend(2).scatter(Operand(X))
    assert_allclose([product[3, 3], sums[3]], [rows * 0.1**2, rows * 0.1], 1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 1e3])
@pytest.mark.parametrize("shape", [(2000, 90), (90, 2000)])
def test_sparse_matrices_on_the_direct_routes(backend, rng, shape, offset, dtype):
    X = rng.random(shape) * (rng.random(shape) < 0.03)
    X[:, 3] += offset
    X[1:, 4] += offset
    X[-1] = X[-2]
    X = scipy.sparse.csr_array(X.astype(dtype))
    for count in (30, None):
        assert_exact(ec.PCA(count, backend=backend).fit(X), X)


def test_the_bits_do_not_depend_on_layout_or_threads(rng):
    X = with_zeros(rng, 3000, 200) / 7
    expected, _ = CppBackend(1).scatter(Operand(X))
    for data in (X, np.asfortranarray(X)):
        assert_array_equal(CppBackend(3).scatter(Operand(data))[0], expected)


def hard(kind, rng, rows, cols):
    present = rng.random((rows, cols)) < 0.3
    if kind == "one value":  # its rounding errors all lean one way
        return (rng.normal(size=(rows, cols)) + 0.1 * rng.normal(size=(rows, 1)) > 0.1) * 0.1
    if kind == "shares":  # the mean lies along the weakest axis
        return present / present.sum(axis=1, keepdims=True) * rng.normal(1, 1e-3, (rows, 1))
    if kind == "one-hot":
        return np.hstack([np.eye(cols // 4)[rng.integers(cols // 4, size=rows)] for _ in range(4)])
    X = with_zeros(rng, rows, cols) / 7
    if kind == "offsets":
        return X + 1e4 * (np.arange(cols) % 20 == 0)
    X[:, 0] = 1e4 + rng.normal(size=rows)  # "misleading": zeros in just the rows that are sampled
    X[:: -(-rows // 64), 0] = 0
    return X


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["one value", "shares", "one-hot", "offsets", "misleading"])
def test_an_origin_at_zero_costs_no_accuracy(backend, rng, kind, dtype):
    X = hard(kind, rng, 4000, 128).astype(dtype)
    for count in (20, None):
        assert_exact(ec.PCA(count, backend=backend).fit(X), X)
    assert_exact(ec.PCA(backend=backend).partial_fit(X[:2500]).partial_fit(X[2500:]), X)


def test_rounding_that_leans_along_the_mean_is_noticed(backend, rng, monkeypatch):
    # As if the sample had promised that zeros are safe to keep.
    monkeypatch.setattr(summary, "_keeping_zeros", lambda _, origin, __: 0 * origin)
    X = np.float32(0.1) * (rng.normal(size=(6000, 500)) + 0.06 * rng.normal(size=(6000, 1)) > 0.1)
    expected = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    assert_allclose(ec.PCA(99, backend=backend).fit(X).explained_variance_, expected[:99], 1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bad_value_among_zeros_is_named(rng, dtype, bad):
    X = with_zeros(rng, 2000, 200).astype(dtype)
    X[1001, 77] = bad
    with pytest.raises(ValueError, match="77"):
        ec.PCA(50).fit(X)


@pytest.mark.parametrize(("kind", "single"), [("noisy", True), ("clean", False), ("binary", True)])
def test_all_components_of_float32_take_one_pass(rng, monkeypatch, kind, single):
    common, own = rng.normal(size=(8000, 1)), rng.normal(size=(8000, 200))
    kinds = {"noisy": common + own, "clean": common + own / 100, "binary": common / 9 + own > 0.2}
    X = np.float32(kinds[kind])
    passes, measure = [], routes.shifted_scatter

    def counted(*arguments):
        passes.append(arguments[-1])
        return measure(*arguments)

    monkeypatch.setattr(routes, "shifted_scatter", counted)
    model = ec.PCA().fit(X)
    assert passes == [single]
    assert_allclose(model.explained_variance_[::-1], np.linalg.eigvalsh(np.cov(X.T)), 1e-4)
