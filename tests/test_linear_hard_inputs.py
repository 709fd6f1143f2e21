"""Inputs on which linear solvers commonly go wrong, each against an independent answer."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from sklearn import decomposition

import eigencoder as ec
from eigencoder._backends import array, choose_backend
from eigencoder._linear import routes
from eigencoder.linalg import eigh
from support import run_python

TALL, WIDE = (260, 120), (110, 300)
ROUTES = ["direct", "iterative", "sparse", "sparse iterative", "stream", "dask", "weights"]


@pytest.fixture(params=ROUTES)
def fit(request, monkeypatch):
    """Fits a model to the rows of X by one of the routes."""
    route = request.param
    if "iterative" in route:
        monkeypatch.setattr(routes, "_iteration_budget", lambda *_: np.inf)

    def run(model, X):
        if route == "stream":
            for batch in np.split(X, [1, 20]):
                model.partial_fit(batch)
            return model
        if route == "dask":
            return model.fit(da.from_array(X, (70, -1)))
        if route == "weights":
            weights = np.r_[0, np.ones(len(X))]
            return model.fit(np.vstack([X[:1] * 2, X]), sample_weight=weights)
        return model.fit(scipy.sparse.csr_array(X) if "sparse" in route else X)

    return run


def signal(rng, shape):
    return rng.normal(size=(shape[0], 6)) @ rng.normal(size=(6, shape[1])) + rng.normal(size=shape)


def squared_singular_values(X, centre=True):
    """By LAPACK's Jacobi method, which is accurate whatever the units of rows and columns."""
    X = X.astype(float)
    if centre:
        X = X - X[0]
        X -= X.mean(axis=0)
    tall = X if X.shape[0] >= X.shape[1] else X.T
    values, _, _, work, _, _ = scipy.linalg.lapack.dgejsv(tall, joba=2, jobu=3, jobv=3, jobr=0)
    return (values * work[0] / work[1]) ** 2


def rounded_constant(rng, rows, value, dtype):
    value = dtype(value)
    return value + np.spacing(value) * rng.integers(-1, 2, rows).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_a_column_that_is_constant_up_to_rounding(backend, fit, rng, shape, dtype):
    X = signal(rng, shape)
    X[:, 3] += 1e5
    X = X.astype(dtype)
    varying = X[:, 3:].astype(float)
    expected = decomposition.PCA(4, svd_solver="full")
    codes = expected.fit_transform((varying - varying.mean(0)) / varying.std(0))
    for column, value in enumerate([1, 0.1, -3e18]):
        X[:, column] = rounded_constant(rng, len(X), value, dtype)
    model = fit(ec.PCA(4, standardize=True, backend=backend), X)
    tolerance = 1e-4 if dtype == np.float32 else 1e-8
    assert_allclose(model.explained_variance_, expected.explained_variance_, tolerance)
    assert_allclose(model.explained_variance_ratio_, expected.explained_variance_ratio_, tolerance)
    assert_array_equal(model.scale_[:2], 1)
    X[:, 0] = rounded_constant(rng, len(X), 1, np.float32)
    assert_allclose(model.transform(X), codes, atol=100 * tolerance)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [1, 1e6, 1e18])
def test_whitening_leaves_a_rounded_constant_alone(backend, rng, value, dtype, standardize):
    X = rng.normal(size=(300, 3)).astype(dtype)
    X[:, 1] = rounded_constant(rng, 300, value, dtype)
    model = ec.PCA(whiten=True, standardize=standardize, backend=backend).fit(X)
    assert_allclose(np.sort(model.transform(X).std(axis=0, ddof=1)), [0, 1, 1], rtol=1e-4)


@pytest.mark.parametrize("sizes", [[3e17], [3e17, 2e17, 1e12, 1e6], [1e60, 1e25]], ids=str)
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_huge_columns(backend, fit, rng, shape, sizes):
    X = signal(rng, shape)
    X[:, 7 : 7 + len(sizes)] = (5 + rng.random((len(X), len(sizes)))) * sizes
    expected = squared_singular_values(X) / (len(X) - 1)
    for count in (1, 5, 0.9, None):
        model = fit(ec.PCA(count, backend=backend), X)
        kept = min(model.n_components_, len(X) - 1)
        assert_allclose(model.explained_variance_[:kept], expected[:kept], 1e-8)
        assert_allclose(model.transform(X).var(axis=0, ddof=1)[:kept], expected[:kept], 1e-8)
        if count:
            noise = expected[kept:].sum() / (shape[1] - kept)
            assert_allclose(model.noise_variance_, noise, 1e-8)
    model = fit(ec.LinearAutoencoder(6, backend=backend), X)
    assert_allclose(model.eigenvalues_, squared_singular_values(X, False)[:6], 1e-8)


@pytest.mark.parametrize("fit", ["direct", "iterative", "sparse iterative"], indirect=True)
@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_the_rounding_of_repeated_timestamps_is_no_component(fit, rng, shape, others):
    X = signal(rng, shape) * others
    X[:, :3] = 1.5e18 + 3e17 * rng.random((len(X), 1))
    expected = squared_singular_values(X[:, 2:] * np.r_[3**0.5, np.ones(shape[1] - 3)])
    for count in (2, 5):
        model = fit(ec.PCA(count), X)
        assert_allclose(model.singular_values_**2, expected[:count], 0.05, 1e-9)


def test_timestamps_in_a_sparse_matrix_that_cannot_be_made_dense(rng):
    rows, cols = 40_000, 30_000
    places = rng.integers(0, rows, 60_000), (rng.random(60_000) ** 6 * cols).astype(int)
    counts = scipy.sparse.csr_array((np.ones(60_000), places), shape=(rows, cols))
    # Each row comes with two opposite times, so that time is correlated with no other column.
    times = 1.5e18 + np.outer([1, -1], rng.integers(0, 2**47, rows) * 1024.0).reshape(-1, 1)
    counts = scipy.sparse.vstack([counts, counts])
    model = ec.PCA(3).fit(scipy.sparse.hstack([counts, times], format="csr"))
    expected = decomposition.PCA(2, svd_solver="arpack", random_state=0).fit(counts)
    assert_allclose(model.explained_variance_[1:], expected.explained_variance_, 1e-8)


@pytest.mark.parametrize("scale", [1e-135, 1e-100, 1e80, 1e135])
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_scaled_data(backend, fit, rng, shape, scale):
    X = signal(rng, shape)
    expected = decomposition.PCA(8, svd_solver="full").fit(X)
    model = fit(ec.PCA(8, backend=backend), X * scale)
    assert_allclose(model.explained_variance_ / scale**2, expected.explained_variance_, 1e-8)
    assert_allclose(model.components_, expected.components_, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e152, 1e200])
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_variances_out_of_range_are_refused(fit, rng, shape, scale):
    with pytest.raises(ValueError, match="overflow or underflow"):
        fit(ec.PCA(2), signal(rng, shape) * scale).transform(np.zeros(shape))


def spiked(rng, size):
    """Eigenvalues of 1.0, 1.1 and 1.2 above a bulk of size 0.5."""
    noise = rng.normal(size=(size, size)) * (32 * size) ** -0.5
    spikes = np.linalg.qr(rng.normal(size=(size, 3)))[0] * np.sqrt([1.0, 1.1, 1.2])
    return noise + noise.T + spikes @ spikes.T


@pytest.mark.parametrize("size", [30, 100, 1000])
def test_eigh_of_a_scaled_matrix(backend, rng, size):
    A = spiked(rng, size)
    values, vectors = (part[..., -3:] for part in np.linalg.eigh(A))
    scales = {np.float64: [1e-300, 1e-170, 1e-110, 1e110, 1e155, 1e307], np.float32: [1e-35, 1e38]}
    for dtype, tolerance in (np.float64, 1e-10), (np.float32, 1e-4):
        for scale in scales[dtype]:
            found, axes = eigh((A * scale).astype(dtype), 3, backend=backend)
            assert_allclose(found.astype(float) / scale, values, tolerance)
            assert_allclose(np.abs(axes.T @ vectors), np.eye(3), atol=tolerance)
    assert_allclose(eigh(scipy.sparse.csr_array(A * 1e-170), 3)[0] / 1e-170, values, 1e-10)
    with pytest.raises(ValueError, match="overflow"):
        eigh(np.full((size, size), 1e308), 3, backend=backend)


@pytest.mark.parametrize("entry", [1e4, 1e6, -1e6, 1e9])
@pytest.mark.parametrize("size", [60, 200, 1000])
def test_eigh_beside_a_huge_entry(backend, rng, size, entry):
    A = spiked(rng, size).astype(np.float32)
    A[size // 2, size // 2] = entry
    expected = np.linalg.eigvalsh(A.astype(float))
    for k in (3, None) if size < 1000 else (3,):
        assert_allclose(eigh(A, k, backend=backend)[0][-3:], expected[-3:], 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_eigh_beside_an_entry_that_drowns_float64(backend, rng, dtype):
    block = spiked(rng, 199).astype(dtype)
    values, _ = eigh(scipy.linalg.block_diag(dtype(1e18), block), 3, backend=backend)
    assert_allclose(values[:2], np.linalg.eigvalsh(block.astype(float))[-2:], 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [2, 10, 300])
def test_a_huge_entry_hides_no_asymmetry(backend, rng, size, dtype):
    one_flaw = spiked(rng, max(size, 3))[:size, :size]
    one_flaw[-1, -2] += 1
    for A in (one_flaw, np.triu(np.ones((size, size)))):
        for places in ([0], [0]), ([0], [-1]):
            huge = A.astype(dtype)
            huge[places] = 1e9
            with pytest.raises(ValueError, match="not symmetric"):
                eigh(huge, 1, backend=backend)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [10, 300])
def test_asymmetry_from_rounding_is_accepted(backend, rng, size, dtype):
    X = (rng.normal(size=(2 * size, size)) * np.logspace(-6, 9, size)).astype(dtype)
    covariance = (X.T * rng.random(len(X), dtype)) @ X
    Q = np.linalg.qr(np.c_[np.eye(size, 1), rng.normal(size=(size, 2))][:, ::-1])[0].astype(dtype)
    projector = np.eye(size, dtype=dtype) - (Q * 3) @ (Q.T / 3)  # its first row is all rounding
    for A in (covariance, projector):
        assert (A != A.T).any()
        assert_allclose(eigh(A, 1, backend=backend)[0], np.linalg.eigvalsh(A)[-1], 1e-5)


def test_hard_inputs_on_a_device(cupy, rng):
    X = signal(rng, WIDE)
    X[:, 0] = 3e17 * rng.random(len(X))
    model = ec.PCA(3).fit(cupy.asarray(X))
    assert_allclose(model.singular_values_**2, squared_singular_values(X)[:3], 1e-8)
    assert_allclose(model.inverse_transform(cupy.zeros(3)).get(), X.mean(axis=0))
    empty = ec.PCA(0).fit(X)
    assert_allclose(empty.inverse_transform(empty.transform(cupy.asarray(X))).get()[0], X.mean(0))
    A = spiked(rng, 100)
    A[50, 50] = 1e6
    A = np.float32(A * 1e25)
    assert_allclose(eigh(cupy.asarray(A), 3)[0].get(), np.linalg.eigvalsh(A)[-3:], 1e-5)
    A[1, 2] += 1e25
    with pytest.raises(ValueError, match="not symmetric"):
        eigh(cupy.asarray(A))


def assert_same_model(ours, theirs, X):
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if X.dtype == np.float32 else {"atol": 1e-9}
    codes = theirs.transform(X)
    assert_allclose(ours.transform(X), codes, **tolerance)
    assert_allclose(ours.inverse_transform(codes), theirs.inverse_transform(codes), **tolerance)
    assert_allclose(ours.reconstruct(X), theirs.inverse_transform(codes), **tolerance)
    exported = ReferenceEvaluator(ec.to_onnx(ours, dtype=X.dtype))
    assert_allclose(exported.run(["transform"], {"X": X})[0], codes, **tolerance)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


EDITS = {
    "assign mean": lambda model: setattr(model, "mean_", np.arange(8)),
    "edit mean": lambda model: model.mean_.__setitem__(2, 0),
    "edit axes": lambda model: model.components_.__imul__(-1),
    "assign axes": lambda model: setattr(model, "components_", model.components_[::-1]),
    "edit variances": lambda model: model.explained_variance_.__imul__(4),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("edit", EDITS)
def test_edited_attributes_take_effect(backend, rng, tmp_path, edit, method, dtype):
    X = (signal(rng, (90, 8)) + 3).astype(dtype)
    ours = getattr(ec.PCA(3, whiten=True, backend=backend), method)(X)
    theirs = decomposition.PCA(3, whiten=True, svd_solver="full").fit(X)
    if method == "fit":
        ours.transform(X)  # nothing that this keeps may outlast the edit
    for model in (ours, theirs):
        EDITS[edit](model)
    ours.save(tmp_path / "model")
    for model in (ours, ec.load(tmp_path / "model"), pickle.loads(pickle.dumps(ours))):
        assert_same_model(model, theirs, X)


def test_an_assigned_scale_takes_effect_and_a_wrong_length_is_named(rng):
    X = signal(rng, (90, 8))
    model = ec.PCA(3, standardize=True).fit(X)
    model.scale_ *= 2
    assert_allclose(model.transform(X), (X - X.mean(0)) / (2 * X.std(0)) @ model.components_.T)
    model.mean_ = np.zeros(5)
    with pytest.raises(ValueError, match="mean_ has 5 values"):
        model.transform(X)


@pytest.mark.parametrize("whiten", [False, True])
def test_a_model_rebuilt_from_scikit_learns_attributes(backend, rng, tmp_path, whiten):
    X = signal(rng, (90, 8)) + 3
    theirs, ours = (
        decomposition.PCA(3, whiten=whiten).fit(X),
        ec.PCA(whiten=whiten, backend=backend),
    )
    for name in ["components_", "mean_"] + ["explained_variance_"] * whiten:
        setattr(ours, name, getattr(theirs, name))
    assert_same_model(ours, theirs, X)
    vars(ours).update({name: value for name, value in vars(theirs).items() if name[-1] == "_"})
    ours.save(tmp_path / "model")
    assert_same_model(ec.load(tmp_path / "model"), theirs, X)
    theirs.whiten = False
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-12)
    with pytest.raises(ValueError, match="every batch"):
        ours.partial_fit(X)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_no_components(backend, fit, rng, tmp_path, shape):
    X = signal(rng, shape) + 3
    fit(ec.PCA(0, whiten=True, backend=backend), X).save(tmp_path / "model")
    model = ec.load(tmp_path / "model").set_params(backend=backend)
    codes, noise = model.transform(X), X.var(axis=0, ddof=1).mean()
    assert (codes.shape, model.components_.shape) == ((len(X), 0), (0, shape[1]))
    for rows in (model.inverse_transform(codes), model.reconstruct(X)):
        assert_allclose(rows, np.broadcast_to(X.mean(axis=0), shape))
    assert_allclose(model.get_covariance(), noise * np.eye(shape[1]))
    errors = np.square(X - X.mean(axis=0)).sum(axis=1)
    log_volume = shape[1] * np.log(2 * np.pi * noise)
    assert_allclose(model.score_samples(X), -(errors / noise + log_volume) / 2)
    assert_allclose(fit(ec.LinearAutoencoder(0), X).score(X), -np.square(X).sum() / len(X))


@pytest.mark.parametrize("cls", [ec.PCA, ec.LinearAutoencoder])
def test_one_code_as_a_vector(backend, rng, cls):
    model = cls(3, backend=backend).fit(signal(rng, (90, 8)))
    expected = np.array([1, 2, 3]) @ model.components_ + getattr(model, "mean_", 0)
    for code in ([1, 2, 3], np.arange(1.0, 4)):
        assert_allclose(model.inverse_transform(code), expected, strict=True)
    with pytest.raises(ValueError, match="the codes have 3"):
        model.inverse_transform([1, 2])


@pytest.mark.parametrize("shape", [(5, 3), (500, 230), (96, 96), (100, 300)])
def test_factorizations_in_steps(backend, rng, monkeypatch, shape):
    monkeypatch.setattr(array, "_STEP_WORK", 1000)
    X = rng.normal(size=shape)
    solver, gram = choose_backend(backend, 1, X), X.T @ X + np.eye(shape[1])
    assert_allclose(solver.cholesky(gram), np.linalg.cholesky(gram).T, atol=1e-10)
    gram[-1, -1] = 0
    assert solver.cholesky(gram) is None
    X[:, 1] = X[:, 0]
    Q, R = solver.qr(X, True), solver.qr(X, False)
    assert_allclose(R.T @ R, X.T @ X, atol=1e-10)
    assert_allclose(Q.T @ Q, np.eye(min(shape)), atol=1e-12)
    assert_allclose(Q @ np.triu(Q.T @ X), X, atol=1e-12)


@pytest.mark.parametrize("name", ["cpp", "numpy"])
def test_ctrl_c_stops_the_factorization_of_a_batch(name):
    code = f"""
        import signal, time, numpy as np, eigencoder as ec
        from eigencoder._linear import summary
        def interrupt_soon(*_):
            global due
            due = time.process_time() + 0.5
            signal.setitimer(signal.ITIMER_PROF, 0.5)
            return False
        X = np.random.default_rng(0).random((8000, 2000))
        X[:, 1] = X[:, 0]
        model = ec.PCA(backend="{name}", n_threads=1).partial_fit(X[:5])
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        summary._is_accurate = interrupt_soon
        try:
            model.partial_fit(X)
        except KeyboardInterrupt:
            print(time.process_time() - due < 1, model.partial_fit(X[5:9]).n_samples_)
        """
    assert run_python(code, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1") == "True 9\n"


@pytest.mark.parametrize("count", [None, 90_000, 0.99])
@pytest.mark.parametrize("cls", [ec.PCA, ec.LinearAutoencoder])
def test_axes_that_cannot_fit_in_memory_are_refused(rng, monkeypatch, cls, count):
    monkeypatch.setattr(routes, "solve_iteratively", None)
    monkeypatch.setattr(routes, "_solve_wide", None)
    rows, cols = 100_000, 2_000_000
    places = np.arange(rows), rng.permutation(cols)[:rows]
    X = scipy.sparse.csr_array((np.ones(rows), places), shape=(rows, cols))
    with pytest.raises(MemoryError, match=r"x 2,000,000 matrix of axes needs about [\d,.]+ GiB"):
        cls(count).fit(X)
