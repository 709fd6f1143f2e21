"""PCA against a float64 SVD and against scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import NotFittedError

import eigencoder as ec
from eigencoder._linear import routes

T = np.array([[3, 0], [-3, 0], [0, 1], [0, -1]], float)


def centred(X):
    X = X.toarray() if scipy.sparse.issparse(X) else X
    X = X - X[0].astype(float)
    return X - X.mean(axis=0)


def assert_exact(model, X, allowance=True):
    """The promised accuracy of every variance, and orthonormal axes that carry those variances."""
    single, count = X.dtype == np.float32, model.n_components_
    epsilon = np.finfo(np.float32 if single else np.float64).eps
    data = centred(X)
    sigma = np.linalg.svd(data, compute_uv=False)
    sigma[len(data) - 1 :] = 0  # centring takes one dimension exactly
    expected = sigma[:count] ** 2
    limit = (1e-4 if single else 1e-8) * expected
    limit = np.maximum(limit, 8 * epsilon * sigma[0] * sigma[:count] * allowance)
    limit += (32 * epsilon * sigma[0]) ** 2 * allowance
    assert (
        np.abs(model.explained_variance_.astype(float) * (len(data) - 1) - expected) <= limit
    ).all()
    axes = model.components_.astype(float)
    assert_allclose(axes @ axes.T, np.eye(count), atol=1e-6 if single else 1e-11)
    assert_allclose(
        np.linalg.norm(data @ axes.T, axis=0), sigma[:count], 1e-4, 30 * epsilon * sigma[0]
    )
    if count < data.shape[1]:
        noise = (sigma[count:] ** 2).sum() / (len(data) - 1) / (data.shape[1] - count)
        assert_allclose(
            model.noise_variance_, noise, 2e-4, (30 * epsilon * sigma[0]) ** 2 / len(data)
        )


def with_spectrum(rng, rows, cols, sigma):
    left, right = (np.linalg.qr(rng.normal(size=(n, len(sigma))))[0] for n in (rows, cols))
    return (left * sigma) @ right.T * rows**0.5


def make(kind, rng, rows, cols):
    rank = min(rows, cols, 60)
    noise = rng.normal(size=(rows, cols))
    return {
        "flat": lambda: noise,
        "offset": lambda: noise * np.linspace(1, 3, cols) + 1e4,
        "units": lambda: (noise + noise[:, :1]) * np.logspace(-3, 3, cols),
        "low rank": lambda: with_spectrum(rng, rows, cols, np.linspace(9, 3, 5)) + 0.01 * noise,
        "exact rank": lambda: with_spectrum(rng, rows, cols, np.linspace(9, 3, 5)),
        "steep": lambda: with_spectrum(rng, rows, cols, 0.4 ** np.arange(rank)),
        "repeated": lambda: with_spectrum(rng, rows, cols, np.repeat([3.0, 1.0], rank // 2)),
        "binary": lambda: (noise + noise[:, :1] > 0.7) * 0.1,
    }[kind]()


KINDS = ["flat", "offset", "units", "low rank", "exact rank", "steep", "repeated", "binary"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(3000, 40), (500, 150), (70, 900), (33, 33)])
def test_direct_routes_are_exact(backend, rng, shape, kind, dtype):
    X = make(kind, rng, *shape).astype(dtype)
    for count in (3, 20, None):
        model = ec.PCA(count, backend=backend).fit(X)
        assert_exact(model, X, allowance=kind != "units" or shape[0] <= shape[1])


@pytest.fixture
def iteration_only(monkeypatch):
    monkeypatch.setattr(routes, "_iteration_budget", lambda *_: np.inf)
    for name in ("_solve_tall", "_solve_wide"):
        monkeypatch.setattr(routes, name, None)


@pytest.mark.usefixtures("iteration_only")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(700, 400), (400, 700)])
def test_iteration_is_exact(rng, shape, kind, dtype):
    X = make(kind, rng, *shape).astype(dtype)
    for count in (2, 22):
        assert_exact(ec.PCA(count).fit(X), X)


@pytest.mark.usefixtures("iteration_only")
@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("shape", [(900, 300), (300, 900)])
def test_sparse_input(backend, rng, shape, layout):
    dense = rng.random(shape) * (rng.random(shape) < 0.03)
    dense[:, 5] = 1e7 + rng.normal(size=len(dense))
    X = scipy.sparse.csr_matrix(dense).asformat(layout)
    model = ec.PCA(7, backend=backend).fit(X)
    assert_exact(model, X)
    assert_allclose(model.transform(X), centred(X) @ model.components_.T, atol=1e-7)


@pytest.mark.usefixtures("iteration_only")
def test_iteration_finds_every_copy_of_a_repeated_variance():
    categories = np.r_[
        np.repeat(np.arange(20), 30), np.repeat(np.arange(20, 300), np.arange(280) % 9 + 1)
    ]
    X = scipy.sparse.csr_array(np.eye(300)[categories])
    assert_exact(ec.PCA(22).fit(X), X)


@pytest.mark.usefixtures("iteration_only")
def test_iteration_finds_the_largest_of_a_close_group(rng):
    for _ in range(20):
        squares = rng.permutation(np.r_[1.0004, np.ones(4), rng.random(395) / 10])
        X = scipy.sparse.diags_array(np.float32(np.sqrt(squares)))
        assert_allclose(ec.LinearAutoencoder(1).fit(X).eigenvalues_, 1.0004, 1e-4)


def test_large_sparse_input_is_never_made_dense(rng):
    rows, cols = rng.integers(0, 200_000, 300_000), (rng.random(300_000) ** 6 * 100_000).astype(int)
    X = scipy.sparse.csr_array((np.ones(300_000), (rows, cols)), shape=(200_000, 100_000))
    model = ec.PCA(3).fit(X)
    assert_allclose(model.transform(X).var(axis=0, ddof=1), model.explained_variance_, rtol=1e-8)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, bool])
def test_small_integers_are_exact(backend, rng, dtype):
    X = (rng.integers(0, 256, (5000, 30)) * (rng.random((5000, 30)) < 0.8)).astype(dtype)
    X[:, 1] = X[:, 0]
    assert_exact(ec.PCA(backend=backend).fit(X), X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mixed_units_keep_their_small_components(backend, rng, dtype):
    X = load_breast_cancer().data.astype(dtype)
    assert_exact(ec.PCA(backend=backend).fit(X), X, allowance=False)
    X = np.column_stack([rng.normal(size=(999, 40)), 1.7e18 + 1e15 * rng.normal(size=999)]).astype(
        dtype
    )
    data = centred(X)
    rest = (
        data[:, :40] - np.outer(data[:, 40], data[:, 40] @ data[:, :40]) / (data[:, 40] ** 2).sum()
    )
    expected = np.linalg.svd(rest, compute_uv=False)[:4] ** 2 / 998
    assert_allclose(ec.PCA(5, backend=backend).fit(X).explained_variance_[1:], expected, rtol=1e-6)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("count", [1, 5, 0.8, "mle", None])
def test_agrees_with_scikit_learn(backend, rng, count, whiten):
    X = with_spectrum(rng, 300, 12, [9, 7, 5, 3]) + rng.normal(size=(300, 12)) + 5
    ours = ec.PCA(count, whiten=whiten, backend=backend).fit(X)
    theirs = decomposition.PCA(count, whiten=whiten, svd_solver="full").fit(X)
    names = """n_components_ components_ explained_variance_ explained_variance_ratio_
    singular_values_ mean_ noise_variance_ n_samples_"""
    for name in names.split():
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    codes = ours.transform(X)
    assert_allclose(codes, theirs.transform(X), atol=1e-8)
    assert_allclose(ours.inverse_transform(codes), theirs.inverse_transform(codes), atol=1e-8)
    assert_allclose(ours.reconstruct(X), theirs.inverse_transform(codes), atol=1e-8)
    assert_allclose(
        ours.reconstruction_error(X), ((ours.reconstruct(X) - X) ** 2).sum(1), atol=1e-8
    )
    # Whitening does not change the model, though it changes scikit-learn's covariance.
    theirs.whiten = False
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-9)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=1e-8)


@pytest.mark.parametrize("shape", [(200, 6), (20, 50)])
def test_standardize_and_weights(backend, rng, shape):
    X, weights = (
        rng.normal(size=shape) * np.logspace(-2, 4, shape[1]) + 7,
        rng.integers(0, 4, shape[0]),
    )
    repeated = np.repeat(X, weights, axis=0)
    Z = (repeated - repeated.mean(0)) / repeated.std(0)
    expected = decomposition.PCA(3, svd_solver="full").fit(Z)
    for data in (X, scipy.sparse.csr_array(X)):
        model = ec.PCA(3, standardize=True, backend=backend).fit(data, sample_weight=weights)
        assert_allclose(model.explained_variance_, expected.explained_variance_)
        assert_allclose(model.transform(repeated), expected.transform(Z), atol=1e-8)
    assert_allclose(model.reconstruction_error(X), ((model.reconstruct(X) - X) ** 2).sum(1))
    density = scipy.stats.multivariate_normal(
        cov=model.get_covariance() / np.outer(model.scale_, model.scale_)
    )
    assert_allclose(model.score_samples(repeated), density.logpdf(Z) - np.log(model.scale_).sum())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("batch", [1, 7, 150])
def test_partial_fit_equals_fit(backend, rng, kind, batch, dtype):
    X = make(kind, rng, 300, 24).astype(dtype)
    X = X[np.argsort(X[:, 0])]
    for count in (6, None):
        model = ec.PCA(count, backend=backend)
        for start in range(0, len(X), batch):
            model.partial_fit(X[start : start + batch])
        assert_exact(model, X, allowance=kind != "units")


def test_partial_fit_solves_only_when_asked(rng, monkeypatch):
    X, model = rng.normal(size=(50, 250)) + 1e9, ec.PCA(4)
    with pytest.raises(NotFittedError, match="Too few rows"):
        model.partial_fit(X[:2]).transform(X)
    with monkeypatch.context() as patch:
        patch.setattr(routes, "solve_summary", None)
        model.partial_fit(X[2:30]).partial_fit(X[30:])
    assert_exact(model, X)


def test_partial_fit_goes_on_from_fit_or_says_why_not(rng):
    X = rng.normal(size=(200, 30))
    assert_exact(ec.PCA(3).fit(X[:100]).partial_fit(X[100:]), X)
    assert_exact(ec.PCA().fit(X[:10]).partial_fit(X[10:]), X)
    with pytest.raises(ValueError, match="every batch"):
        ec.PCA(3).fit(X[:10]).partial_fit(X[10:])


@pytest.mark.parametrize("shape", [(400, 9), (12, 80)])
def test_linear_autoencoder(backend, rng, shape):
    X = rng.normal(size=shape) + 1000
    _, sigma, axes = np.linalg.svd(X, full_matrices=False)
    streamed = ec.LinearAutoencoder(4, backend=backend).partial_fit(X[:5]).partial_fit(X[5:])
    for model in (ec.LinearAutoencoder(4, backend=backend).fit(X), streamed):
        assert_allclose(model.eigenvalues_, sigma[:4] ** 2, rtol=1e-8)
        assert_allclose(model.reconstruct(X), X @ axes[:4].T @ axes[:4], atol=1e-6)
        assert_allclose(-model.score(X), (sigma[4:] ** 2).sum() / len(X), rtol=1e-8)


def test_offset_in_float32(backend):
    model = ec.PCA(backend=backend).fit(np.float32([[10001, 10000], [10000, 10001]]))
    assert_allclose(model.components_[0], [0.5**0.5, -(0.5**0.5)], rtol=1e-6)
    assert_allclose(model.explained_variance_, [1, 0], rtol=1e-6)


def test_tens_of_millions_of_rows():
    X = np.tile(np.float32(T + 1000.25), (5_000_000, 1))
    model = ec.PCA().fit(X)
    assert_allclose(model.mean_, 1000.25, rtol=1e-7)
    assert_allclose(model.explained_variance_, [4.5, 0.5], rtol=1e-6)


def test_more_than_two_billion_entries():
    X = np.zeros((2**26 + 2, 33), np.uint8)  # pages that are never written take no memory
    X[-1, -1] = 200
    model = ec.PCA(1).fit(X)
    assert_allclose(model.explained_variance_, 200**2 / len(X), rtol=1e-9)
    assert model.components_[0, -1] == 1


@pytest.mark.parametrize("repeats", [1, 200_000])
def test_extreme_scales(backend, repeats):
    rows = np.tile(T, (repeats, 1))
    assert_allclose(
        ec.PCA(backend=backend).fit(np.float32(rows * 1e-20)).components_, np.eye(2), atol=1e-7
    )
    for X in (np.float32(rows * 1e20), rows * 1e200, rows * 1e-200):
        with pytest.raises(ValueError, match="overflow"):
            ec.PCA(backend=backend).fit(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 100])
def test_whitening_does_not_amplify_rounding(backend, rng, dtype, offset):
    a, b = (rng.normal(size=(2, 500)) + offset).astype(dtype)
    X = np.column_stack([a, b, a + b, np.full(500, 0.1, dtype)])
    model = ec.PCA(whiten=True, backend=backend).fit(X)
    assert_allclose(model.transform(X).std(axis=0, ddof=1), [1, 1, 0, 0], rtol=1e-4)
    assert_allclose(model.components_ @ model.components_.T, np.eye(4), atol=1e-6)
    scores = model.score_samples(X)
    assert np.isfinite(scores).all()
    assert model.score_samples(X + dtype([0, 0, 0.01, 0])).max() < scores.min() - 1000

    # Rounding in a + b shows in those densities. A constant only adds the same to each.
    X, plane = X[:, [0, 1, 3]], X[:, :2].astype(float)
    expected = scipy.stats.multivariate_normal(plane.mean(axis=0), np.cov(plane.T)).logpdf(plane)
    scores = model.fit(X).score_samples(X)
    assert_allclose(scores - scores.mean(), expected - expected.mean(), atol=1e-4)


@pytest.mark.parametrize("shape", [(50, 3), (3, 50)])
def test_equal_rows(backend, shape):
    X = np.full(shape, 0.1)
    model = ec.PCA(whiten=True, standardize=True, backend=backend).fit(X)
    assert_array_equal(model.transform(X), 0)
    assert_array_equal(model.explained_variance_ratio_, 0)
    assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-12)


@pytest.mark.parametrize("solver", ["auto", "full", "covariance_eigh", "arpack", "randomized"])
def test_signs_do_not_depend_on_the_route(solver):
    for X in (T, -T):
        model = ec.PCA(2, svd_solver=solver)
        assert_array_equal(model.fit_transform(X), X)
        assert_allclose(model.explained_variance_, [6, 2 / 3])


@pytest.mark.parametrize("count", [3, -1, True, 1.0, 1.5, "all"])
def test_bad_counts_give_the_range(count):
    with pytest.raises(ValueError, match=r"between 1 and min\(n_samples, n_features\)=2"):
        ec.PCA(count).fit(T)


def test_few_rows_with_very_many_columns(rng):
    X = rng.normal(size=(3, 250_000))
    assert_exact(ec.PCA().fit(X), X)
    assert_exact(ec.PCA(2).partial_fit(X[:1]).partial_fit(X[1:]), X)


def test_a_solver_that_cannot_fit_in_memory_is_refused():
    X = scipy.sparse.eye_array(500_000, format="csr")
    with pytest.raises(MemoryError, match="500,000 x 500,000"):
        ec.PCA().fit(X)
