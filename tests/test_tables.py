"""The networks on frames of text, categories, dates, counts and gaps, as users call them."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from dask.distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone

import eigencoder as ec
from sample_frames import (
    NAMES,
    as_arrow,
    as_plain_columns,
    never,
    onnx_session,
    rows_of,
    run_onnx,
    types_of,
)
from support import NETWORKS, assert_same_outputs, outputs, small, table

networks = pytest.mark.parametrize("cls", NETWORKS)


def customers(seed, rows=400):
    """Every column but the last follows from a group, a size, or both."""
    rng = np.random.default_rng(seed)
    group, size = rng.integers(0, 4, rows), rng.normal(size=rows)
    seconds = (group * 10**7 + rng.integers(0, 10**6, rows)).astype("m8[s]")
    moments = pd.DatetimeIndex(np.datetime64("2024-01-01", "ms") + seconds, tz="UTC")
    columns = {
        "text": [NAMES[i] for i in group],
        "town": pd.Categorical([f"t{i}" for i in 12 * group + rng.integers(0, 12, rows)]),
        "amount": np.exp(size + group),
        "count": rng.poisson(np.exp(group + size - 2)).astype(float),
        "flag": pd.array(size > 0, "boolean"),
        "size": size + 0.1 * rng.normal(size=rows),
        "zoned": moments.tz_convert("Asia/Tokyo"),
        "wait": rng.integers(0, 5000, rows).astype("m8[s]").astype("m8[ms]"),
    }
    return pd.DataFrame(columns, 2 * np.arange(rows) + 5), 2 * (group % 2) + size


def holed(frame):
    return frame.mask(np.random.default_rng(1).random(frame.shape) < 0.15)


(COMPLETE, Y), (FRESH, FRESH_Y) = customers(0), customers(2)
X, LABELS = holed(COMPLETE), np.where(Y > 1, "01", "=low")


def fitted(cls, frame=X, **parameters):
    return small(cls, **parameters).fit(frame, LABELS if cls is ec.DeepClassifier else Y)


@pytest.fixture(scope="module")
def imputer():
    return ec.Autoencoder(random_state=0).fit(X)


def test_fills_are_good_and_possible_and_the_rest_is_untouched(imputer):
    gappy = holed(FRESH)
    filled, gaps = imputer.impute(gappy), gappy.isna()
    assert filled.notna().all(axis=None)
    # A level that training saw may be new to this frame's categories.
    assert_frame_equal(filled.mask(gaps), gappy, check_categorical=False)
    assert (filled.text == FRESH.text)[gaps.text].mean() > 0.85
    assert (filled["size"] - FRESH["size"])[gaps["size"]].std() < 0.7
    assert (filled.zoned - FRESH.zoned)[gaps.zoned].abs().median() < pd.Timedelta(days=40)
    assert set(filled.text) == set(NAMES)
    assert not (filled["count"] % 1).any()
    assert (filled[["count", "amount"]] >= 0).all(axis=None)


def test_supervised_defaults_learn_from_a_raw_frame():
    classifier = ec.DeepClassifier(random_state=0).fit(X, LABELS)
    assert classifier.score(FRESH, np.where(FRESH_Y > 1, "01", "=low")) > 0.9
    assert ec.DeepRegressor(random_state=0).fit(X, Y).score(FRESH, FRESH_Y) > 0.9
    tags = ec.DeepClassifier(random_state=0).fit(X, Y[:, None] > [0, 2])
    assert tags.score(FRESH, FRESH_Y[:, None] > [0, 2]) > 0.8
    counts = ec.DeepRegressor(loss="poisson", random_state=0).fit(X, np.exp(Y / 2))
    assert counts.score(FRESH, np.exp(FRESH_Y / 2)) > 0.7


@pytest.mark.parametrize("form", [as_arrow, lambda frame: pl.from_arrow(as_arrow(frame))])
def test_libraries_agree_and_get_their_own_frames_back(form):
    own, frame = fitted(ec.Autoencoder, form(X)), form(X)
    reference = fitted(ec.Autoencoder)
    assert_array_equal(codes := own.transform(frame), reference.transform(X))
    for result in (own.impute(frame), own.reconstruct(frame), own.inverse_transform(codes)):
        assert (type(result), types_of(result)) == (type(frame), types_of(frame))
    assert rows_of(own.impute(frame)) == rows_of(reference.impute(X))


@pytest.mark.parametrize("frame", [X, X[["amount", "count", "flag"]]], ids=["mixed", "numbers"])
@pytest.mark.parametrize("library", [pd, pl])
def test_rows_follow_set_output(frame, library):
    model = fitted(ec.DenoisingAutoencoder, frame).set_output(transform=library.__name__)
    decoded = model.inverse_transform(model.transform(frame))
    for result in (model.impute(frame), model.denoise(frame), model.reconstruct(frame), decoded):
        assert type(result) is library.DataFrame
        assert list(result.columns) == list(frame)
        assert library is pl or result.index.equals(frame.index)
    assert pa.table(model.impute(frame))["flag"].type == pa.bool_()


OPTIONS = [
    (ec.Autoencoder, {"tied": True, "pretrain_epochs": 0}),
    (ec.Autoencoder, {"init": "pca"}),
    (ec.Autoencoder, {"early_stopping": True, "trim_fraction": 0.1}),
    (ec.DenoisingAutoencoder, {"noise": "gaussian", "tied": True}),
    (ec.DenoisingAutoencoder, {"noise": "salt_and_pepper", "optimizer": "sgd"}),
    (ec.DeepClassifier, {"class_weight": "balanced", "input_dropout": 0.1}),
    (ec.DeepRegressor, {"input_noise": 0.1}),
]


@pytest.mark.parametrize(("cls", "options"), OPTIONS)
def test_every_backend_trains_the_same_model(cls, options, backend):
    options = options | {"precision": "float64", "activation": "tanh", "epochs": 12}
    own, reference = (fitted(cls, backend=name, **options) for name in (backend, "numpy"))
    # A start from PCA is solved to float32's tolerance, and each backend rounds in its own way.
    tolerance = 5e-3 if "init" in options else 1e-5
    assert_allclose(own.transform(FRESH), reference.transform(FRESH), atol=tolerance)
    assert own.loss_curve_[-1] < own.loss_curve_[0]


@networks
def test_copies_answer_and_resume_alike(cls, tmp_path):
    model, y = fitted(cls), LABELS if cls is ec.DeepClassifier else Y
    assert_array_equal(clone(model).fit(X, y).transform(X), model.transform(X))
    model.partial_fit(X, y).save(tmp_path / "model")
    copies = [ec.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    expected = outputs(model.partial_fit(COMPLETE, y), X)
    for copy in copies:
        assert_same_outputs(outputs(copy.partial_fit(COMPLETE, y), X), expected)


@networks
def test_onnx_takes_one_input_per_column(cls):
    model, later = fitted(cls), holed(FRESH).replace({"text": {"007": "new"}})
    feed, results = run_onnx(onnx_session(ec.to_onnx(model)), as_plain_columns(later))
    assert list(feed) == list(X)
    if cls is ec.DeepClassifier:
        assert_array_equal(results.pop("predict"), model.predict(later))
    for method in results.keys() & {"transform", "predict", "predict_proba"}:
        assert_allclose(results[method], getattr(model, method)(later), atol=1e-4)


def test_onnx_reconstructs_the_same_possible_values(imputer):
    results = run_onnx(onnx_session(ec.to_onnx(imputer)), as_plain_columns(X))[1]
    for name, expected in zip(X, as_plain_columns(imputer.reconstruct(X)), strict=True):
        actual = results[f"reconstruct.{name}"][:, 0]
        if name in ("text", "town"):
            assert_array_equal(actual, expected)
        else:
            close = np.isclose(actual, expected, 1e-3, 1e-3)
            assert close.mean() > 0.99, name  # a half may be rounded either way


@pytest.mark.parametrize("first", [1, 40])
def test_a_stream_learns_levels_that_come_late(first):
    order = np.argsort(COMPLETE.text == "007", kind="stable")
    model, filler = ec.DeepRegressor(random_state=0), ec.Autoencoder(random_state=0)
    batches = np.split(order, range(first, len(X), 40)) + np.split(np.arange(len(X)), 10) * 5
    for rows in batches:
        model.partial_fit(X.iloc[rows], Y[rows])
        filler.partial_fit(X.iloc[rows])
    assert model.score(FRESH, FRESH_Y) > 0.8
    assert (filler.reconstruct(FRESH).text == "007")[FRESH.text == "007"].mean() > 0.8


def test_dask_frames_train_and_stay_lazy():
    lazy = dd.from_pandas(X.assign(y=Y), 3)
    lazy, y = lazy[list(X)], lazy.y
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None):
        regressor = ec.DeepRegressor(epochs=20, random_state=0).fit(lazy, y)
        filler = fitted(ec.Autoencoder, lazy)
    assert regressor.score(FRESH, FRESH_Y) > 0.8
    with dask.config.set(scheduler=never):
        filled, predictions = filler.impute(lazy), regressor.predict(lazy)
    assert_frame_equal(filled.compute(), filler.impute(lazy.compute()))
    assert_array_equal(predictions.compute(), regressor.predict(X))


def test_an_encoder_lends_its_levels_and_its_gaps(imputer):
    before = imputer.transform(X)
    untrained = ec.DeepRegressor(encoder=imputer, epochs=0).fit(COMPLETE[:20], Y[:20])
    assert_array_equal(untrained.transform(X), before)
    assert ec.DeepRegressor(encoder=imputer, epochs=20).fit(X, Y).score(FRESH, FRESH_Y) > 0.8
    assert_array_equal(imputer.transform(X), before)
    with pytest.raises(ValueError, match="encoder was fitted on other columns"):
        untrained.fit(X.iloc[:, ::-1], Y)


@pytest.mark.parametrize("form", [pd.DataFrame, as_arrow])
def test_unlabelled_rows_bring_their_levels(form):
    # Alone, these rows' towns would pass for identifiers.
    few = COMPLETE.assign(town=[f"t{i % 100}" for i in range(len(X))])
    model = small(ec.DeepClassifier).fit(few[:80], LABELS[:80], X_unlabeled=form(few[80:]))
    row = few[:1]
    assert (model.transform(row.assign(town="t99")) != model.transform(row.assign(town="?"))).any()
    with pytest.raises(ValueError, match="Column 'text' of X_unlabeled holds numbers"):
        model.fit(X, LABELS, X_unlabeled=form(X.assign(text=1.5)))


def test_clean_twins_teach_levels_that_the_noisy_rows_lack():
    typos = COMPLETE.replace({"text": {"007": "oo7"}})
    model = ec.DenoisingAutoencoder(epochs=20, random_state=0).fit(typos, X_clean=COMPLETE)
    assert (model.denoise(typos).text == COMPLETE.text).mean() > 0.95
    named = COMPLETE.assign(text=[f"id{i}" for i in range(len(X))])
    with pytest.raises(ValueError, match="400 distinct"):
        model.fit(named, X_clean=named)


def test_rows_without_weight_teach_nothing():
    kept = (COMPLETE.text != "007").to_numpy()
    model = ec.DeepRegressor(epochs=30, random_state=0).fit(X, np.where(kept, Y, -Y), kept * 1.0)
    assert model.score(X[kept], Y[kept]) > 0.85


@pytest.mark.parametrize("features", [[2], [False, False, True]])
def test_an_array_has_the_levels_that_are_declared(features, rng):
    level = rng.integers(0, 3, 300)
    Z = np.column_stack([level + 0.1 * rng.normal(size=300), level, 10 * level**2])
    gappy = np.where((np.arange(300) % 5 == 0)[:, None] & [False, False, True], np.nan, Z)
    model = ec.Autoencoder(epochs=30, categorical_features=features, random_state=0).fit(gappy)
    assert_array_equal(model.impute(gappy), Z, strict=True)
    assert_array_equal(model.impute(da.from_array(gappy, (100, 2))).compute(), Z)
    assert model.transform(gappy.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_gap_in_numbers_can_tell_the_label(form, backend, rng):
    Z, y = rng.normal(size=(300, 3)), np.arange(300) % 2
    Z[y == 1, 1] = np.nan
    model = ec.DeepClassifier(32, epochs=30, pretrain_epochs=1, random_state=0, backend=backend)
    assert model.fit(form(Z), y).score(form(Z), y) > 0.98
    with pytest.raises(ValueError, match="NaN in column 1"):
        model.set_params(missing="error").predict(form(Z))


@networks
def test_gaps_are_accepted_if_training_had_any(cls):
    gappy = COMPLETE.assign(town=X.town)
    assert np.isfinite(fitted(cls, gappy).transform(X)).all()
    assert np.isfinite(fitted(cls, COMPLETE, missing="ignore").transform(X)).all()
    complete = fitted(cls, COMPLETE)
    assert complete.recipe_["missing"] == "error"
    with pytest.raises(ValueError, match="NaN in column 'town'"):
        outputs(complete, gappy)
    with pytest.raises(ValueError, match="NaN in column 'town'"):
        fitted(cls, gappy, missing="error")


def test_the_order_and_the_type_of_levels_change_nothing():
    town = X.town.cat.reorder_categories(X.town.cat.categories[::-1]).cat.add_categories("unused")
    expected = (model := fitted(ec.DeepRegressor)).predict(X)
    for frame in (X.assign(town=town), X.astype({"town": object, "text": "category"})):
        assert_array_equal(model.predict(frame), expected)
        assert_array_equal(fitted(ec.DeepRegressor, frame).predict(X), expected)


def test_a_new_level_is_a_rare_one_and_stays_as_it_is():
    model = fitted(ec.Autoencoder, X.assign(text=["once", *X.text[1:]]))
    once, new = (X.assign(text=name) for name in ("once", "new"))
    assert_array_equal(model.transform(new), model.transform(once))
    assert (model.transform(new) != model.transform(X.assign(text=None))).any()
    assert set(model.impute(new).text) == {"new"}


@networks
def test_odd_columns_just_work(cls):
    frame = X.convert_dtypes().assign(empty=None, blank=np.nan, never=pd.NaT, single="a", one=1)
    model = fitted(cls, frame)
    codes = model.transform(frame)
    assert np.isfinite(codes).all()
    assert_array_equal(model.transform(frame.assign(zoned=X.zoned.dt.tz_convert("UTC"))), codes)


@networks
def test_bad_columns_are_named_and_lose_no_model(cls):
    model, numbers = fitted(cls), COMPLETE["size"].round(1).astype(str).tolist()
    before = model.transform(X)
    for column, message in [
        ([*numbers[1:], "?"], r"mostly numbers.*'\?'"),
        ([number.replace(".", ",") for number in numbers], "has a comma"),
        ([f"id{i}" for i in range(len(X))], "distinct.*'id0'"),
        (pd.period_range("2020", periods=len(X), freq="D"), "type Period"),
        (COMPLETE.zoned.dt.time, "type time"),
    ]:
        with pytest.raises(ValueError, match=f"Column 'text' of X .*{message}"):
            model.fit(X.assign(text=column), Y > 1)
    with pytest.raises(ValueError, match="Column 'size' of X holds text, such as 'big'"):
        model.transform(X.assign(size="big"))
    assert_array_equal(model.transform(X), before)


def test_what_cannot_take_a_mixed_table_says_why():
    with pytest.raises(ValueError, match=r"Column 'text' .* not numeric"):
        ec.PCA().fit(COMPLETE)
    with pytest.raises(ValueError, match="categorical_features to the detector"):
        ec.AnomalyDetector(ec.Autoencoder(categorical_features=[0])).fit(table()[0])
    for options in ({"scale": None}, {"loss": "cross_entropy"}):
        with pytest.raises(ValueError, match="X has categories or dates"):
            ec.Autoencoder(**options).fit(X)
    with pytest.raises(TypeError, match=r"LazyFrame\. Call collect"):
        ec.Autoencoder().fit(pl.LazyFrame({"text": NAMES}))
