"""PCA for analysts: gaps, fills, loadings and Hotelling's distance."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.stats
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import eigencoder as ec
from eigencoder._backends import choose_backend
from eigencoder._linear import covariance, factors

METHODS = "transform reconstruct reconstruction_error score_samples hotelling_t2 impute".split()
close = np.testing.assert_allclose
same = np.testing.assert_array_equal


def punched(X, share=0.4, seed=1):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def low_rank(rows=300, cols=24, rank=3, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.normal(size=(rows, rank)) * np.geomspace(3, 1, rank)
    X = codes @ rng.normal(size=(rank, cols)) + noise * rng.normal(size=(rows, cols))
    return X + 5 * rng.normal(size=cols)


def gappy(k=3, **parameters):
    return ec.PCA(k, missing="ignore", **parameters)


def variances(X):
    return np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / (len(X) - 1)


@pytest.mark.parametrize("size", [1, 2, 7, 70])
def test_a_backend_solves_many_small_systems(backend, rng, size):
    roots = rng.normal(size=(11, size, size + 3))
    matrices, pulls, lower = roots @ roots.mT, rng.normal(size=(11, size)), np.tril_indices(size)
    solved = choose_backend(backend, None, pulls).gaussians(matrices[:, *lower], pulls, True)
    inverses = np.linalg.inv(matrices)
    close(solved.means, np.einsum("ijk,ik->ij", inverses, pulls), atol=1e-9)
    close(solved.covariances, inverses[:, *lower], atol=1e-9)
    close(solved.log_determinants[:, 0], np.linalg.slogdet(matrices)[1], atol=1e-9)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("shape", [(400, 30, 2), (1500, 70, 6), (50, 600, 3)])
def test_variances_are_those_of_the_complete_table(backend, shape, noise):
    X, rank = low_rank(*shape, noise), shape[2]
    model = gappy(rank, backend=backend).fit(punched(X))
    close(model.explained_variance_, variances(X)[:rank], 0.005 if noise else 1e-5)
    close(model.components_, ec.PCA(rank).fit(X).components_, atol=0.01)
    close(model.mean_, X.mean(axis=0), atol=1e-4 + noise)
    close(model.noise_variance_, noise**2, 0.1, 1e-9)


@pytest.mark.parametrize("shape", [(6000, 40, 3), (20_000, 6, 2)])
def test_noise_neither_shrinks_nor_leaks_into_the_components(shape):
    X = low_rank(*shape, noise=2)
    model = gappy(None).fit(punched(X))
    close(model.explained_variance_[: shape[2]], variances(X)[: shape[2]], 0.02)
    close(model.explained_variance_[shape[2] :].mean(), 4, 0.02)


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_real_tables_keep_their_variances_on_average(load):
    X = load().data
    fits = [gappy(2, standardize=True).fit(punched(X, 0.3, seed)) for seed in range(8)]
    found = np.mean([model.explained_variance_ for model in fits], axis=0)
    close(found, variances(X / X.std(axis=0))[:2], 0.04)


def test_gaps_that_depend_on_another_column_leave_no_bias(rng):
    X = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 5000)
    holes = X.copy()
    holes[X[:, 0] > 0.3, 1] = np.nan
    model = gappy(None).fit(holes)
    close(model.get_covariance(), np.cov(X.T), atol=0.05)
    close(model.mean_, X.mean(axis=0), atol=0.04)


@pytest.mark.parametrize("shape", [(400, 30), (40, 300)])
@pytest.mark.parametrize("k", [0, 1, 5, 0.9, None])
def test_any_number_of_components(shape, k):
    X = low_rank(*shape, 4, noise=0)
    model, complete = gappy(k).fit(punched(X)), ec.PCA(k).fit(X)
    assert model.n_components_ == complete.n_components_
    for name in ("explained_variance_", "explained_variance_ratio_"):
        close(getattr(model, name), getattr(complete, name), 1e-4, 1e-20)
    close(model.noise_variance_, complete.noise_variance_, 1e-4, 1e-9)
    for name in METHODS:
        assert np.isfinite(getattr(model, name)(punched(X))).all()


@pytest.mark.parametrize("shape", [(200, 8), (200, 60), (20, 90)])
def test_one_gap_hardly_changes_a_table_without_structure(rng, shape):
    X = rng.normal(size=shape)
    holes = X.copy()
    holes[3, 2] = np.nan
    close(gappy().fit(holes).explained_variance_, variances(X)[:3], 0.5 / len(X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_without_gaps_nothing_changes(backend, dtype):
    X = low_rank().astype(dtype)
    model, ordinary = gappy(backend=backend).fit(X), ec.PCA(3, backend=backend).fit(X)
    same(model.components_, ordinary.components_)
    for name in METHODS[:-1]:
        same(getattr(model, name)(X), getattr(ordinary, name)(X))
    same(model.impute(X), X)
    assert not np.shares_memory(model.impute(X), X)


@pytest.mark.parametrize("k", [0, 2, 7, 8])
@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}])
def test_rows_with_gaps_follow_the_normal_distribution(backend, k, options):
    X = low_rank(200, 8, noise=0.5) * np.geomspace(1, 30, 8)
    X[:2] = [[-1e3], [1e3]]  # so that any fill is possible
    model = gappy(k, backend=backend, **options).fit(X)
    rows = punched(X[2:30], 0.5)
    rows[0], rows[1, 1:], rows[1, 0] = np.nan, np.nan, 1
    mean, cov = model.mean_, model.get_covariance()
    filled, densities = rows.copy(), np.zeros(len(rows))
    for i, seen in enumerate(~np.isnan(rows)):
        block, known = cov[seen][:, seen], rows[i, seen] - mean[seen]
        filled[i, ~seen] = mean[~seen] + cov[~seen][:, seen] @ np.linalg.solve(block, known)
        if seen.any():
            densities[i] = scipy.stats.multivariate_normal(cov=block).logpdf(known)
    close(model.impute(rows), filled, 1e-6, 1e-6)
    close(model.score_samples(rows), densities, 1e-7, 1e-7)
    for name in ("transform", "reconstruct", "hotelling_t2"):
        close(getattr(model, name)(rows), getattr(model, name)(filled), 1e-6, 1e-6)
    errors = np.nansum((model.reconstruct(filled) - rows) ** 2, axis=1)
    close(model.reconstruction_error(rows), errors, 1e-6, 1e-6)


@pytest.mark.parametrize("k", [3, None])
def test_a_row_does_not_depend_on_its_batch(k):
    X = punched(low_rank(), 0.1)
    model, complete = gappy(k).fit(X), ~np.isnan(X).any(axis=1)
    for name in METHODS:
        method = getattr(model, name)
        same(np.concatenate([method(X[i : i + 1]) for i in range(40)]), method(X)[:40])
    assert complete.any()
    same(model.transform(X)[complete], model.set_params(missing="error").transform(X[complete]))


@pytest.mark.parametrize("k", [3, 5, None])
def test_fills_of_an_exact_table_are_exact_beyond_the_observed_range(k):
    X = low_rank(200, 30, noise=0)
    X[:, 0] += 0.5 - np.partition(X[:, 0], 1)[1]
    X[X[:, 0].argmin()] += 3 * (X[X[:, 0].argmin()] - X.mean(axis=0))
    holes = punched(X)
    holes[X[:, 0] < 0, 0] = np.nan
    assert X[:, 0].min() < 0 < np.nanmin(holes[:, 0])
    close(gappy(k).fit(holes).impute(holes), X, 2e-5, 2e-5)


def test_all_components_of_a_wide_table_fill_new_rows():
    X = low_rank(100, 80, noise=0.5)
    holes = punched(X)
    errors = gappy(None).fit(holes[:50]).impute(holes[50:]) - X[50:]
    assert errors[np.isnan(holes[50:])].std() < 0.8


def test_a_multiplication_table_is_completed():
    X = np.outer(np.arange(30.0), np.arange(1, 13))
    holes = punched(X, 0.3)
    same(gappy(1).fit(holes).impute(holes), X)


def test_fills_are_possible_and_the_rest_is_untouched(backend, tmp_path):
    X = low_rank(noise=1)
    X -= X.mean(axis=0)
    X[:, 0], X[:, 1] = X[:, 0].round(), X[:, 1].clip(0)
    holes = punched(X)
    holes.flags.writeable = False
    model = gappy(backend=backend).fit(holes)
    filled, seen = model.impute(holes), ~np.isnan(holes)
    same(filled[seen], X[seen])
    same(filled[:, 0], filled[:, 0].round())
    assert filled[:, 1].min() == 0
    model.save(tmp_path / "model")
    for twin in (ec.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        close(twin.impute(holes), filled, 1e-10, 1e-10)


@pytest.mark.parametrize("shape", [(300, 8), (300, 60), (30, 200)])
def test_weights_count_as_repeats_or_as_shares(rng, shape):
    X, weights = punched(low_rank(*shape)), rng.integers(0, 4, shape[0])
    weighted, repeated = gappy().fit(X, sample_weight=weights), gappy().fit(X.repeat(weights, 0))
    close(weighted.explained_variance_, repeated.explained_variance_, 1e-3)
    close(weighted.mean_, repeated.mean_, atol=1e-3)
    shares = gappy().fit(X, sample_weight=np.full(len(X), 1e-4))
    close(shares.explained_variance_, gappy().fit(X).explained_variance_, 1e-6)
    survey = gappy().fit(X, sample_weight=np.full(len(X), 1e5))
    close(survey.components_, shares.components_, atol=1e-6)


@pytest.mark.parametrize("shape", [(500, 30), (50, 300)])
@pytest.mark.parametrize("k", [4, None])
def test_a_column_of_timestamps_leaves_the_rest_intact(rng, shape, k):
    X = low_rank(*shape)
    X[:, 0] = 1.7e18 + 3e17 * rng.random(len(X))
    holes = punched(X)
    model = gappy(k).fit(holes)
    expected = ec.PCA(4).fit(X).explained_variance_
    close(model.explained_variance_[0], expected[0], 0.3)
    close(model.explained_variance_[1:4], expected[1:], 0.15 if shape[0] < 100 else 0.02)
    assert np.std((model.impute(holes) - X)[:, 1:]) < 0.5


@pytest.mark.parametrize("shape", [(300, 8), (300, 60), (30, 200)])
def test_offsets_and_units_change_nothing(shape):
    X, units = punched(low_rank(*shape)), np.geomspace(1e-40, 1e40, shape[1])
    plain, moved = gappy(standardize=True).fit(X), gappy(standardize=True).fit((X + 1e8) * units)
    close(moved.explained_variance_, plain.explained_variance_, 1e-5)
    close(moved.transform((X + 1e8) * units), plain.transform(X), atol=1e-4)


def test_float32_stays_float32(backend):
    X = punched(low_rank() + 1e4).astype(np.float32)
    single, double = gappy(backend=backend).fit(X), gappy().fit(X.astype(np.float64))
    close(single.explained_variance_, double.explained_variance_, 1e-5)
    assert single.components_.dtype == single.loadings_.dtype == np.float32
    for name in METHODS:
        result = getattr(single, name)(X)
        assert result.dtype == np.float32
        close(result, getattr(double, name)(X.astype(np.float64)), 0.02, 0.02)


@pytest.mark.parametrize("shape", [(300, 24), (30, 200)])
@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize("standardize", [False, True])
def test_empty_rows_and_empty_or_constant_columns_change_nothing(shape, k, standardize):
    X = punched(low_rank(*shape))
    padded = np.pad(X, ((0, 5), (0, 3)), constant_values=np.nan)
    padded[: len(X) : 2, -1], padded[7, -2] = 0.1, 42
    model, plain = (gappy(k, standardize=standardize).fit(table) for table in (padded, X))
    assert model.n_samples_ == len(X)
    close(model.explained_variance_[:3], plain.explained_variance_[:3], 1e-6)
    filled = model.impute(padded)
    close(filled[:, -3:], np.broadcast_to([0, 42, 0.1], (len(padded), 3)), atol=1e-12)
    close(filled[: len(X), :-3], plain.impute(X), atol=0.01)
    close(model.transform(padded[-1:]), 0, atol=1e-12)


def test_small_and_nearly_empty_tables_give_finite_models(backend):
    rng = np.random.default_rng(0)
    for seed in range(60):
        rows, cols = rng.integers(2, 9), rng.integers(1, 9)
        X = punched(rng.integers(0, 3, (rows, cols)) * 1.5, rng.random() * 0.8, seed)
        X[:2, 0] = 1, seed % 2
        model = gappy([None, 1, 0.8][seed % 3], backend=backend, standardize=seed % 4 < 2).fit(X)
        close(model.components_ @ model.components_.T, np.eye(model.n_components_), atol=1e-8)
        for name in METHODS:
            assert np.isfinite(getattr(model, name)(X)).all()


@pytest.mark.parametrize(
    "form",
    [
        lambda X: np.ma.masked_array(np.nan_to_num(X, nan=-9999).astype(int), np.isnan(X)),
        lambda X: pd.DataFrame(X).astype("Int64"),
        lambda X: pl.DataFrame(X, nan_to_null=True),
        np.asfortranarray,
        scipy.sparse.csr_array,
    ],
)
def test_every_form_of_table_gives_the_same(form):
    X = punched(low_rank().round())
    model, plain = gappy().fit(form(X)), gappy().fit(X)
    for name in METHODS:
        close(getattr(model, name)(form(X)), getattr(plain, name)(X), 1e-7, 1e-7)


def test_results_stay_on_the_device(cupy):
    X = punched(low_rank())
    model, plain = gappy().fit(cupy.asarray(X)), gappy().fit(X)
    for name in METHODS:
        close(getattr(model, name)(cupy.asarray(X)).get(), getattr(plain, name)(X), 1e-5, 1e-5)


@pytest.mark.parametrize("shape", [(4000, 80, 8), (3000, 12, 4), (60, 2000, 5)])
def test_threads_do_not_change_the_bits(shape):
    X = punched(low_rank(*shape))
    one, three = (gappy(n_threads=threads).fit(X) for threads in (1, 3))
    same(one.components_, three.components_)
    same(one.impute(X), three.impute(X))


def test_impute_follows_set_output():
    X = pd.DataFrame(punched(low_rank(cols=5), 0.1), range(5, 305), list("abcde"))
    model = gappy(2).fit(X)
    expected = pd.DataFrame(model.impute(X), X.index, X.columns)
    pd.testing.assert_frame_equal(model.set_output(transform="pandas").impute(X), expected)


def test_rows_map_over_dask():
    X = punched(low_rank())
    model = gappy().fit(X)
    for name in METHODS:
        lazy = getattr(model, name)(da.from_array(X, (70, 10)))
        assert isinstance(lazy, da.Array)
        same(lazy.compute(), getattr(model, name)(X))


def test_streams_and_dask_fit_complete_rows_only():
    X = low_rank().round()
    holes, whole = punched(X), gappy().fit(X)
    stream = gappy().partial_fit(X[:100]).partial_fit(X[100:])
    for model in (stream, gappy().fit(da.from_array(X, (70, 10)))):
        with pytest.raises(ValueError, match=r"NaN in column 0\. Fitting to gaps"):
            model.partial_fit(holes)
        with pytest.raises(ValueError, match=r"NaN in column 0\. Fitting to gaps"):
            model.fit(da.from_array(holes, 100))
        same(model.impute(holes), whole.impute(holes))


def test_a_stream_goes_on_from_a_fit_with_gaps():
    X = low_rank(600)
    model = gappy().fit(punched(X[:300])).partial_fit(X[300:])
    close(model.explained_variance_, variances(X)[:3], 0.005)


def test_bad_input_is_refused():
    frame = pd.DataFrame(punched(low_rank())).add_prefix("c")
    model = gappy().fit(frame)
    with pytest.raises(ValueError, match="NaN in column 'c0'"):
        ec.PCA(3).fit(frame)
    with pytest.raises(ValueError, match="missing='ignore'"):
        ec.PCA(3).fit(low_rank()).impute(low_rank())
    with pytest.raises(ValueError, match="no observed cell"):
        gappy(1).fit(np.full((4, 3), np.nan))
    with pytest.raises(ValueError, match="set_params"):
        ec.to_onnx(model)
    for scale in (1e-170, 1e170):
        with pytest.raises(ValueError, match="overflow or underflow"):
            gappy().fit(frame * scale)
    frame.loc[5, "c7"] = np.inf
    for name in ("fit", *METHODS):
        for table in (frame, frame.fillna(0)):
            with pytest.raises(ValueError, match="infinity in column 'c7'"):
                getattr(model, name)(table)


@pytest.mark.parametrize("module", [factors, covariance])
def test_a_fit_that_does_not_converge_warns(monkeypatch, module):
    monkeypatch.setattr(module, "MOST_SWEEPS", 2)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        gappy().fit(punched(load_wine().data))


def test_an_interrupted_fit_loses_nothing(monkeypatch):
    X = punched(low_rank())
    model = gappy().fit(X)
    before = model.impute(X)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(factors, "_rotated", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X.round())
    same(model.impute(X), before)


def test_scikit_learn_checks():
    with warnings.catch_warnings(action="ignore"):
        results = check_estimator(gappy(1), on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert gappy().__sklearn_tags__().input_tags.allow_nan
    assert not ec.PCA().__sklearn_tags__().input_tags.allow_nan
