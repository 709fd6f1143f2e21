import tracemalloc

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import eigencoder as ec

MIXING = np.random.default_rng(1).normal(size=(2, 3, 10)) * np.logspace(-2, 3, 10)
SPREAD = np.linalg.norm(MIXING[0], axis=0)


def normal_rows(rng, count, group=0):
    signal = rng.normal(size=(count, 3)) @ MIXING[group]
    return signal + SPREAD * (0.2 * rng.normal(size=(count, 10)) + 4 * group)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"estimator": ec.PCA(3), "trim_fraction": 0.2},
        {"estimator": ec.Autoencoder((16, 3), epochs=20), "trim_fraction": 0.2},
    ],
)
def test_finds_outliers_that_were_in_the_training_data(backend, rng, options):
    X = np.vstack([normal_rows(rng, 930), SPREAD * (0.2 * rng.normal(size=(70, 10)) + 2)])
    model = ec.AnomalyDetector(random_state=0, backend=backend, **options).fit(X)
    assert roc_auc_score(np.arange(1000) < 930, model.score_samples(X)) > 0.98


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_false_alarms_come_at_the_stated_rate(rng, rate):
    model = ec.AnomalyDetector(false_alarm_rate=rate, random_state=0).fit(normal_rows(rng, 20_000))
    fresh = normal_rows(rng, 40_000)
    flags, p_values = model.predict(fresh) == -1, model.p_values(fresh)
    assert abs(flags.mean() - rate) < 4 * (rate / 4000) ** 0.5
    assert_array_equal(flags, p_values <= rate)
    assert_allclose(np.quantile(p_values, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.03)


def test_a_large_minority_is_not_flagged(rng):
    X = np.vstack([normal_rows(rng, 1600), normal_rows(rng, 400, group=1)])
    model = ec.AnomalyDetector(random_state=0).fit(X).calibrate(normal_rows(rng, 1000))
    assert 0.02 < (model.predict(normal_rows(rng, 1000)) == -1).mean() < 0.08
    assert (model.predict(normal_rows(rng, 1000, group=1)) == -1).mean() < 0.25


def test_contamination_flags_that_share_of_the_training_rows(rng):
    flags = ec.AnomalyDetector(contamination=0.13).fit_predict(normal_rows(rng, 500))
    assert (flags == -1).sum() == 65
    flags = ec.AnomalyDetector(contamination=0.3).fit_predict(rng.normal(size=(400_000, 2)))
    assert abs((flags == -1).mean() - 0.3) < 1e-4


def test_explain_names_the_column(rng):
    names = list("abcdefghij")
    model = ec.AnomalyDetector(random_state=0).fit(
        pd.DataFrame(normal_rows(rng, 1000), columns=names)
    )
    moved = pd.DataFrame(normal_rows(rng, 10) + 6 * np.diag(SPREAD), range(5, 15), names)
    parts = model.explain(moved)
    assert parts.idxmax(axis=1).to_dict() == dict(zip(range(5, 15), names, strict=True))
    assert_allclose(parts.sum(axis=1), -model.score_samples(moved), 1e-6)


def test_a_broken_rule_outweighs_unpredictable_columns(rng):
    def rows(count):
        return np.hstack([rng.normal(size=(count, 1)) * np.ones(6), rng.normal(size=(count, 30))])

    broken = rows(300)
    broken[:, 0] += 2 * rng.choice([-1, 1], 300)
    model = ec.AnomalyDetector(random_state=0).fit(rows(3000))
    scores = model.score_samples(np.vstack([rows(300), broken]))
    assert roc_auc_score(np.arange(600) < 300, scores) > 0.8


def test_gaps_do_not_hide_an_outlier(backend, rng):
    def holed(X, share):
        return np.where(rng.random(X.shape) < share, np.nan, X)

    model = ec.AnomalyDetector(missing="ignore", random_state=0, backend=backend)
    model.fit(holed(normal_rows(rng, 2000), 0.05))
    outliers = 4 * SPREAD * rng.choice([-1, 1], (200, 10))
    assert (model.predict(holed(outliers, 0.6)) == -1).mean() > 0.95
    assert model.predict(np.full((1, 10), np.nan)) == -1
    normal = normal_rows(rng, 500)
    X = holed(normal, 0.3)
    assert_allclose(model.explain(X).sum(axis=1), -model.score_samples(X), 1e-6)


def test_enormous_values_are_flagged(rng):
    model = ec.AnomalyDetector().fit(normal_rows(rng, 300))
    assert_array_equal(model.predict(np.diag(np.full(10, 1e300))), -1)


def test_too_few_rows_for_the_rate_is_said(rng):
    with pytest.warns(UserWarning, match="cannot give a false_alarm_rate of 0.001"):
        ec.AnomalyDetector(false_alarm_rate=0.001).fit(normal_rows(rng, 300))


def flagged(model, X):
    return (model.predict(X) == -1).mean()


def moved(X, by):
    return X + by * np.eye(X.shape[1])[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_small_group_does_not_take_the_threshold(seed):
    r = np.random.default_rng(seed)
    X, fresh = r.normal(size=(4000, 10)), r.normal(size=(500, 10))
    X[:400] += 6
    model = ec.AnomalyDetector(random_state=seed).fit(X)
    assert flagged(model, moved(fresh, 8)) > 0.9
    assert flagged(model, fresh + 6) < 0.35


@pytest.mark.parametrize("seed", range(3))
def test_twelve_clusters(seed):
    r = np.random.default_rng(seed)
    centres = 15 * r.normal(size=(12, 8))
    X, fresh = (np.repeat(centres, n, axis=0) + r.normal(size=(12 * n, 8)) for n in (300, 100))
    model = ec.AnomalyDetector(random_state=seed).fit(X)
    assert flagged(model, moved(fresh, 10)) > 0.9
    assert max(flagged(model, cluster) for cluster in np.split(fresh, 12)) < 0.35


@pytest.mark.parametrize("values", [(0, 1), (700, -3), ("no", "yes")])
def test_a_rare_flag_is_normal(rng, values):
    def rows(numbers, share):
        flags = np.array(values)[(rng.random(len(numbers)) < share).astype(int)]
        return pd.DataFrame(numbers, columns=list("abcde")).assign(flag=flags)

    fresh = rng.normal(size=(500, 5))
    model = ec.AnomalyDetector(random_state=0).fit(rows(rng.normal(size=(4000, 5)), 0.02))
    assert flagged(model, rows(moved(fresh, 7), 0)) > 0.9
    assert flagged(model, rows(fresh, 1)) < 0.3


def test_an_installment_that_does_not_fit_its_loan(rng):
    amount, rate = rng.lognormal(9.5, 0.6, 6000).clip(1e3, 4e4), rng.uniform(0.004, 0.02, 6000)
    term = rng.choice([36, 60], 6000, p=[0.7, 0.3])
    installment, balance = amount * rate / (1 - (1 + rate) ** -term), amount * rng.beta(9, 1, 6000)
    X = np.column_stack([installment, amount, term, rate, balance, rng.lognormal(size=(6000, 3))])
    model = ec.AnomalyDetector(random_state=0).fit(X[:5000])
    wrong = X[5000:] * [1.5, 1, 1, 1, 1, 1, 1, 1]
    assert flagged(model, wrong) > 0.8
    assert np.median(model.reconstruct(wrong)[:, 0] / installment[5000:]) == pytest.approx(1, 0.1)


def places(rng, count, levels=6, wrong=False):
    city = rng.integers(levels, size=count)
    region = (city + wrong * rng.integers(1, levels, count)) % levels
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=count), "D")
    text = {"city": [f"c{i}" for i in city], "region": pd.Categorical(f"r{i}" for i in region)}
    numbers = pd.DataFrame(rng.normal(size=(count, 4)), columns=list("abcd"))
    return numbers.assign(**text, day=day).set_axis(np.arange(count) + 7)


@pytest.mark.parametrize("levels", [2, 6, 40])
@pytest.mark.parametrize("columns", [slice(None), ["city", "region"]])
def test_a_pair_of_levels_that_never_occurs(rng, levels, columns):
    model = ec.AnomalyDetector(random_state=0).fit(places(rng, 3000, levels).loc[:, columns])
    wrong = places(rng, 300, levels, wrong=True).loc[:, columns]
    assert flagged(model, wrong) > 0.9
    assert model.explain(wrong).idxmax(axis=1).isin(["city", "region"]).mean() > 0.9
    assert flagged(model, places(rng, 1000, levels).loc[:, columns]) < 0.09


@pytest.mark.parametrize("estimator", [None, ec.Autoencoder((16, 8), epochs=5)])
def test_mixed_frames_with_gaps(backend, rng, tmp_path, estimator):
    def holed(X):
        return X.mask(rng.random(X.shape) < 0.05)

    model = ec.AnomalyDetector(estimator, random_state=0, backend=backend)
    model.fit(holed(places(rng, 600)))
    X = holed(places(rng, 50))
    scores, parts, expected = model.score_samples(X), model.explain(X), model.reconstruct(X)
    assert_allclose(parts.sum(axis=1), -scores, 1e-5)
    assert parts.columns.equals(X.columns)
    assert expected.index.equals(X.index)
    assert expected.dtypes.equals(X.dtypes)
    assert not expected.isna().any(axis=None)
    assert_allclose(model.score_samples(pl.from_pandas(X)), scores)
    model.save(tmp_path / "model")
    assert_allclose(ec.load(tmp_path / "model").score_samples(X), scores, 1e-4)
    seconds = (X.day - pd.Timestamp(0)).dt.total_seconds()
    texts = {name: X[name].astype(object).fillna("") for name in ("city", "region")}
    feed = {name: own.to_numpy()[:, None] for name, own in X.assign(day=seconds, **texts).items()}
    session = onnxruntime.InferenceSession(ec.to_onnx(model, dtype=float).SerializeToString())
    assert_allclose(session.run(["score_samples"], feed)[0], scores, 1e-4)


def test_the_expected_level_follows_from_the_others(rng):
    model = ec.AnomalyDetector(missing="ignore", random_state=0).fit(places(rng, 1000))
    X = places(rng, 100)
    assert (model.reconstruct(X.assign(city=None)).city == X.city).all()
    assert flagged(model, X.assign(city="Atlantis")) > 0.9


@pytest.mark.parametrize("trained_with_gaps", [False, True])
def test_a_gap_is_never_blamed_and_breaks_no_rule(rng, trained_with_gaps):
    def rows(count, holes):
        X = normal_rows(rng, count)
        X[:, 1] = X[:, 0] + X[:, 2]
        X[np.arange(holes), rng.integers(10, size=holes)] = np.nan
        return X

    model = ec.AnomalyDetector(missing="ignore", random_state=0)
    model.fit(rows(3000, 2500 * trained_with_gaps))
    X = rows(1000, 1000)
    assert not np.isnan(X[np.arange(1000), model.explain(X).argmax(axis=1)]).any()
    assert flagged(model, X) < 0.1
    assert flagged(model, moved(rows(300, 0), 0.5 * SPREAD[2])) > 0.9


def test_a_column_that_was_empty_is_ignored(rng):
    X = rng.normal(size=(2000, 5))
    model = ec.AnomalyDetector(random_state=0).fit(X[:1000] * [1, 1, 1, 1, np.nan])
    assert flagged(model, X[1000:] * [1, 1, 1, 1, 1e6]) < 0.08


def test_a_training_row_scores_as_a_new_one_does(rng):
    X, fresh = np.split(rng.normal(size=(2000, 8)), 2)
    model = ec.AnomalyDetector(random_state=0).fit(X)
    assert np.median(model.score_samples(X)) == pytest.approx(
        np.median(model.score_samples(fresh)), 0.06
    )


def test_ties_in_distance_fall_alike_everywhere(backend, rng):
    X = rng.integers(5, size=(700, 6)) * 0.1
    model = ec.AnomalyDetector(random_state=0).fit(X[:500])
    scores = model.score_samples(X)
    assert_allclose(model.set_params(backend=backend).score_samples(X.astype("f4")), scores, 1e-4)


def test_calibrate_does_not_silently_replace_contamination(rng):
    model = ec.AnomalyDetector(contamination=0.2, random_state=0).fit(normal_rows(rng, 500))
    with pytest.raises(ValueError, match=r"false_alarm_rate=0\.05.*contamination=0\.2"):
        model.calibrate(normal_rows(rng, 500))
    model.set_params(contamination=None).calibrate(normal_rows(rng, 2000))
    assert flagged(model, normal_rows(rng, 2000)) == pytest.approx(0.05, abs=0.02)


def test_sparse_rows_stay_sparse(rng):
    X = scipy.sparse.random_array((10_000, 10_000), density=0.002, format="csr", rng=rng)
    tracemalloc.start()
    try:
        model = ec.AnomalyDetector(random_state=0).fit(X)
        scores = model.score_samples(X[:2000])
        assert tracemalloc.get_traced_memory()[1] < 150e6  # dense, it is 800 MB
    finally:
        tracemalloc.stop()
    assert_allclose(model.score_samples(X[:20].toarray()), scores[:20])


def test_the_model_does_not_grow_with_the_rows(rng, tmp_path):
    model = ec.AnomalyDetector(random_state=0).fit(rng.normal(size=(300_000, 10)))
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 500_000
