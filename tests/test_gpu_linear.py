"""The GPU's own passes over data and its eigensolver, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eigencoder as ec
from eigencoder._backends import choose_backend
from eigencoder._backends.device import Gpu
from eigencoder._backends.spec import Affine, Operand, Table
from eigencoder._linear.filtering import filtered_pairs

each_layout = pytest.mark.parametrize(
    ("dtype", "rows", "cols", "block"),
    [("f4", 531, 36, 10**6), ("f8", 13, 67, 10**6), ("u1", 1, 4, 10**6), ("i2", 50, 3, 60)],
)


@each_layout
@pytest.mark.parametrize("weighted", [False, True])
def test_column_sums(gpu, rng, monkeypatch, dtype, rows, cols, block, weighted):
    monkeypatch.setattr(Gpu, "block_entries", block)
    X, origin = rng.uniform(0, 99, (rows, cols)).astype(dtype), rng.normal(size=cols)
    if X.dtype.kind == "f":
        X[rng.random(X.shape) < 0.1], X[:, 2], X[5, 1] = np.nan, np.nan, np.inf
    weights = rng.integers(0, 3, rows).astype(float) if weighted else None
    ours = choose_backend("cupy", 1, None).column_sums(Table([gpu.asarray(X)]), weights, origin)
    assert_allclose(ours, choose_backend("numpy", 1, X).column_sums(Table([X]), weights, origin))


@each_layout
def test_scatter(gpu, rng, monkeypatch, dtype, rows, cols, block):
    monkeypatch.setattr(Gpu, "block_entries", block)
    X, shift = rng.uniform(0, 99, (rows, cols)).astype(dtype), rng.uniform(40, 60, cols)
    product, sums = choose_backend("cupy", 1, None).scatter(Operand(gpu.asarray(X), Affine(shift)))
    assert_allclose(product, (X - shift).T @ (X - shift), 1e-12, 1e-9)
    assert_allclose(sums, (X - shift).sum(axis=0), 1e-12, 1e-9)


PLACES = np.arange(1.0, 601)
SPECTRA = {
    "power law": PLACES**-1.3,
    "steep": 0.7**PLACES + 1e-14,
    "one huge": np.r_[1e5, 1 / PLACES[1:]],
    "repeated": np.r_[np.full(25, 3.0), 1 / PLACES[25:]],
    "in huge units": 1e250 / PLACES,
}


def with_spectrum(values, rng):
    axes = np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]
    matrix = axes * values @ axes.T
    return (matrix + matrix.T) / 2


@pytest.mark.parametrize("values", SPECTRA.values(), ids=SPECTRA)
@pytest.mark.parametrize("tolerance", [1e-4, 1e-8])
def test_filtering_finds_the_leading_pairs(cupy, rng, values, tolerance):
    matrix, backend = with_spectrum(values, rng), choose_backend("cupy", 1, None)
    found, vectors = filtered_pairs(backend, cupy.asarray(matrix), 20, tolerance)
    assert_allclose(found, values[:20], tolerance)
    assert_allclose(vectors @ vectors.T, np.eye(20), atol=1e-13)
    residuals = vectors @ matrix / found[:, None] - vectors
    assert np.linalg.norm(residuals, axis=1).max() <= 1.01 * tolerance


@pytest.mark.parametrize("values", [1 + 1e-6 / PLACES, 1.0 * (PLACES < 5), 0 * PLACES])
def test_filtering_gives_way_on_a_flat_or_short_spectrum(cupy, rng, values):
    matrix, backend = cupy.asarray(with_spectrum(values, rng)), choose_backend("cupy", 1, None)
    assert filtered_pairs(backend, matrix, 20, 1e-8) is None


@pytest.mark.parametrize("shape", [(900, 300), (300, 900)])
@pytest.mark.parametrize("count", [10, 0.5, None])
@pytest.mark.parametrize("standardize", [False, True])
def test_pca_whose_matrix_stays_on_the_device(cupy, rng, shape, count, standardize):
    X = rng.normal(size=(shape[0], 200)) / PLACES[:200] @ rng.normal(size=(200, shape[1])) + 5
    model = ec.PCA(count, standardize=standardize).fit(cupy.asarray(X))
    expected = ec.PCA(count, standardize=standardize).fit(X)
    assert_allclose(model.explained_variance_, expected.explained_variance_, 1e-8, 1e-20)
    assert_allclose(model.components_[:10], expected.components_[:10], atol=1e-6)
    if shape[0] > shape[1] and count == 10:
        model.partial_fit(cupy.asarray(X)), expected.partial_fit(X)
        assert_allclose(model.explained_variance_, expected.explained_variance_, 1e-8)
