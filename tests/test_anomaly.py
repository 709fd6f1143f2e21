import numpy as np
import pandas as pd
import pytest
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
    assert_allclose(parts.sum(axis=1), -model.score_samples(moved))


def test_a_broken_rule_outweighs_unpredictable_columns(rng):
    def rows(count):
        return np.hstack([rng.normal(size=(count, 1)) * np.ones(6), rng.normal(size=(count, 30))])

    broken = rows(300)
    broken[:, 0] += 2 * rng.choice([-1, 1], 300)
    model = ec.AnomalyDetector(random_state=0).fit(rows(3000))
    scores = model.score_samples(np.vstack([rows(300), broken]))
    assert roc_auc_score(np.arange(600) < 300, scores) > 0.8


def test_gaps_do_not_make_a_row_typical(backend, rng):
    def holed(X, share):
        return np.where(rng.random(X.shape) < share, np.nan, X)

    model = ec.AnomalyDetector(missing="ignore", random_state=0, backend=backend)
    model.fit(holed(normal_rows(rng, 2000), 0.05))
    outliers = 4 * SPREAD * rng.choice([-1, 1], (200, 10))
    assert (model.predict(holed(outliers, 0.6)) == -1).mean() > 0.95
    assert model.predict(np.full((1, 10), np.nan)) == -1
    normal = normal_rows(rng, 500)
    assert np.median(model.score_samples(holed(normal, 0.5))) < np.median(
        model.score_samples(normal)
    )
    X = holed(normal, 0.3)
    assert_allclose(model.explain(X).sum(axis=1), -model.score_samples(X))


def test_enormous_values_are_flagged(rng):
    model = ec.AnomalyDetector().fit(normal_rows(rng, 300))
    assert_array_equal(model.predict(np.diag(np.full(10, 1e300))), -1)


def test_too_few_rows_for_the_rate_is_said(rng):
    with pytest.warns(UserWarning, match="cannot give a false_alarm_rate of 0.001"):
        ec.AnomalyDetector(false_alarm_rate=0.001).fit(normal_rows(rng, 300))
