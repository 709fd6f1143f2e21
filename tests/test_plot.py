import io
import pickle
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import decomposition

import eigencoder as ec
from eigencoder import plot
from support import small, table

plt.switch_backend("agg")


@pytest.fixture
def ax():
    figure, axes = plt.subplots()
    yield axes
    figure.canvas.draw()
    plt.close("all")


def test_training_curves_follow_the_stages(ax):
    model = small(ec.DeepClassifier, early_stopping=True).fit(*table())
    assert plot.training_curves(model, ax=ax) is ax
    assert [line.get_xdata().tolist() for line in ax.lines] == [[1], [2], [3, 4, 5], [3, 4, 5]]
    assert_allclose(ax.lines[2].get_ydata(), model.loss_curve_)


def test_image_grids(ax, digits):
    X = digits[0]
    model = small(ec.DenoisingAutoencoder).fit(X)
    canvas = plot.reconstructions(model, X, X + 1, count=2, ax=ax).images[0].get_array()
    assert_allclose(canvas[:8, 9:], X[1].reshape(8, 8))
    assert_allclose(canvas[18:, :8], model.denoise(X[:1] + 1).reshape(8, 8))
    canvas, weights = plot.filters(model).images[0].get_array(), model.coefs_[0][:, 6]
    assert canvas.shape == (26, 35)
    assert_allclose(canvas[9:17, 18:26].ravel(), weights / np.abs(weights).max(), 1e-6)


def test_maps_keep_labels_as_text(ax):
    X, y = table()
    frame = pd.DataFrame(X, columns=[r"$\bad{$", *"bcdefg"])
    model = ec.PCA(3).fit(frame)
    plot.biplot(model, frame, np.array(["_hidden", "$1", "$2"])[y], ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts] == [r"\$1", r"\$2", "_hidden"]
    points = plot.code_map(model, frame).collections[0].get_offsets()
    assert_allclose(points, decomposition.PCA(2, svd_solver="full").fit_transform(X), atol=1e-8)
    assert_allclose(
        [bar.get_height() for bar in plot.scree(model).patches],
        100 * model.explained_variance_ratio_,
    )


def test_anomaly_pictures(ax):
    X = table()[0]
    model = small(ec.AnomalyDetector).fit(X)
    X[4, 2] += 500
    plot.anomaly_scores(model, X, ax=ax)
    assert 4 in ax.collections[1].get_offsets()[:, 0]
    assert ax.lines[0].get_ydata()[0] == -model.offset_
    expected = f"x2: {X[4, 2]:.4g}, expected {model.reconstruct(X)[4, 2]:.4g}"
    assert plot.explanation(model, X, 4).get_yticklabels()[-1].get_text() == expected


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.table])
def test_an_explanation_shows_levels_dates_and_gaps(ax, rng, form):
    size = rng.normal(size=300)
    frame = pd.DataFrame({"size": size, "kind": np.where(size > 0, "$big$", "small")})
    frame = frame.assign(day=pd.Timestamp("2024-05-06"), other=np.where(size > 1, np.nan, size))
    model = ec.AnomalyDetector(random_state=0).fit(form(frame))
    odd = form(frame[:1].assign(size=2.0, kind="small", other=np.nan))
    texts = [label.get_text() for label in plot.explanation(model, odd, ax=ax).get_yticklabels()]
    assert r"kind: small, expected \$big\$" in texts
    assert "day: 2024-05-06, expected 2024-05-06" in texts
    assert any(text.startswith("other: a gap, expected ") for text in texts)


POINTS = np.random.default_rng(0).normal(size=(50, 4)) @ np.triu(np.ones((4, 4)))
NAMES = [f"place {i}" for i in range(50)]
WORDY = pd.DataFrame(POINTS).rename(columns=lambda i: f"_${i}$ " + "a long name, " * 9 + str(i))


def spectra(rows=80):
    rng, channels = np.random.default_rng(0), np.arange(100)
    bands = np.exp(-np.square((channels - np.array([[20], [45], [70]])) / 12))
    return 2 + rng.random((rows, 3)) @ bands + rng.normal(0, 0.01, (rows, 100))


def shown(texts):
    return [text for text in texts if text.get_visible() and text.get_text()]


def assert_inside_and_apart(texts, frame):
    boxes = [text.get_window_extent() for text in shown(texts)]
    assert boxes
    assert all(frame.contains(*box.min) and frame.contains(*box.max) for box in boxes)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_biplot_of_any_two_components(ax):
    model = ec.PCA().fit(POINTS)
    plot.biplot(model, POINTS, components=(3, 1), names=[None, *NAMES[1:]], ax=ax)
    ax.figure.canvas.draw()
    codes = decomposition.PCA().fit_transform(POINTS)[:, [3, 1]]
    assert_allclose(ax.collections[0].get_offsets(), codes, atol=1e-9)
    assert ax.get_xlabel().startswith("component 4")
    places = {text.get_text(): text.xy for text in ax.texts}
    assert "place 0" not in places
    assert_allclose([places[name] for name in NAMES[1:]], codes[1:], atol=1e-9)
    # An arrow is its column's covariance with the standardised codes.
    covariances = POINTS.T @ (codes / codes.std(axis=0))
    ratios = np.array([places[f"x{i}"] for i in range(4)]) / covariances
    assert_allclose(ratios, abs(ratios[0, 0]))


@pytest.mark.parametrize(
    "components", [(0, 0), (0, 4), (-1, 0), (0, 1, 2), 1, (0.0, 1), (False, 1)]
)
def test_bad_components(components):
    with pytest.raises(ValueError, match="two different numbers from 0 to 3"):
        plot.biplot(ec.PCA().fit(POINTS), POINTS, components=components)


@pytest.mark.parametrize("name", ["names", "labels"])
def test_a_wrong_number_of_names(name):
    with pytest.raises(ValueError, match=f"{name} needs one entry for each of the 50 rows"):
        plot.biplot(ec.PCA().fit(POINTS), POINTS, **{name: NAMES[1:]})
    assert not plt.get_fignums()


@pytest.mark.parametrize("layout", [None, "tight", "constrained"])
@pytest.mark.usefixtures("ax")
def test_text_follows_the_size_of_the_axes(layout):
    model, detector = ec.PCA().fit(WORDY), small(ec.AnomalyDetector).fit(np.tile(POINTS, (4, 8)))
    figure, ((named, bars), (curves, crowded)) = plt.subplots(2, 2, figsize=(14, 10), layout=layout)
    plot.biplot(model, WORDY, np.arange(50) % 3, names=NAMES, ax=named)
    plot.explanation(small(ec.AnomalyDetector).fit(pd.concat([WORDY] * 4)), WORDY, ax=bars)
    plot.filters(model, ax=curves)
    plot.explanation(detector, np.tile(POINTS, 8), count=32, ax=crowded)
    counts = []
    for size, dpi in [((14, 10), 100), ((6, 4.5), 60), ((6, 4.5), 210), ((14, 10), 100)]:
        figure.set(size_inches=size, dpi=dpi)
        figure.savefig(io.BytesIO(), format="raw", dpi=dpi)
        assert_inside_and_apart(named.texts, named.bbox)
        assert_inside_and_apart(named.get_legend().texts, figure.bbox)
        assert_inside_and_apart(bars.get_yticklabels(), bars.bbox)
        assert_inside_and_apart(crowded.get_yticklabels(), figure.bbox)
        assert_inside_and_apart(curves.get_xticklabels(), figure.bbox)
        assert sum(text.get_text().startswith(r"_\$") for text in shown(named.texts)) == 4
        counts.append(len(shown(named.texts)))
    assert counts[1] < counts[0] == counts[3] == 54


def test_names_survive_zooming_pickling_and_vector_formats(ax):
    plot.code_map(ec.PCA(2).fit(POINTS), POINTS, names=[r"$\bad{$", *NAMES[1:]], ax=ax)
    copy = pickle.loads(pickle.dumps(ax.figure))
    with plt.rc_context({"svg.fonttype": "none"}):
        copy.savefig(svg := io.StringIO(), format="svg")
    assert r">$\bad{$<" in svg.getvalue()
    ax.set_xlim(left=0)
    ax.figure.canvas.draw()
    assert min(text.xy[0] for text in shown(ax.texts)) > 0
    assert_inside_and_apart(ax.texts, ax.bbox)


@pytest.mark.parametrize(
    ("labels", "last_entries", "bars", "names"),
    [
        (np.arange(50), [], 1, 0),
        (np.r_[np.nan, np.arange(49) % 12 / 5], [], 1, 0),
        (pd.date_range("2020", periods=50), [], 1, 0),
        (pd.Index(NAMES), [], 0, 50),
        ([f"kind {i % 25}" for i in range(50)], ["kind 8", "16 others"], 0, 0),
        (pd.Series(["a", None] * 25, dtype="category"), ["a", "missing"], 0, 0),
        (pl.Series([10, 9, None, 9, 9] * 10), ["10", "missing"], 0, 0),
        (np.arange(50) > 9, ["False", "True"], 0, 0),
    ],
)
def test_keys_stay_short(labels, last_entries, bars, names, ax):
    plot.code_map(ec.PCA(2).fit(POINTS), POINTS, labels, ax=ax)
    entries = [text.get_text() for text in ax.get_legend().texts] if ax.get_legend() else []
    assert len(entries) <= 10
    assert (entries[-2:], len(ax.figure.axes) - 1, len(ax.texts)) == (last_entries, bars, names)
    assert sum(np.ma.count(dots.get_offsets()) for dots in ax.collections) == 100


def test_a_deep_network_has_a_short_legend(ax):
    model = ec.Autoencoder((4,) * 6, pretrain_epochs=2, epochs=1).fit(POINTS)
    plot.training_curves(model, ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts] == ["pretraining", "training"]
    assert ax.lines[1].get_xdata().tolist() == [13]


@pytest.mark.parametrize(
    "model", [ec.PCA(3), ec.LinearAutoencoder(3), ec.Autoencoder((16, 3), epochs=5, random_state=0)]
)
@pytest.mark.usefixtures("ax")
def test_spectra_are_curves_and_pictures_are_images(model, digits):
    X = spectra()
    model.fit(X)
    for rows in (X, X[:2]):
        ax = plot.reconstructions(model, rows, count=2)
        expected = np.concatenate([X[:2], model.reconstruct(X[:2])])
        assert_allclose([line.get_ydata() for line in ax.lines], expected)
    first = model.coefs_[0][:, 0] if hasattr(model, "coefs_") else model.components_[0]
    assert_allclose(np.corrcoef(plot.filters(model).lines[0].get_ydata(), first)[0, 1], 1)
    assert plot.filters(model, 1, image_shape=(5, 20)).images[0].get_array().shape == (5, 20)
    with pytest.raises(ValueError, match="does not fit 100 columns"):
        plot.filters(model, image_shape=(8, 8))
    X = digits[0].reshape(-1, 8, 8).repeat(2, axis=2)[:, :, 2:14].reshape(-1, 96)
    model.fit(X)
    assert plot.filters(model, 1).images[0].get_array().shape == (8, 12)
    assert plot.reconstructions(model, X[:1]).images[0].get_array().shape == (17, 12)
    assert not plot.reconstructions(model, X, image_shape=(96,)).images


def test_columns_of_unlike_units_are_standardised(ax):
    X = POINTS * [1, 1e4, 1, 1e-3]
    plot.reconstructions(ec.PCA(2).fit(X), X, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), (X[0] - X.mean(axis=0)) / X.std(axis=0))


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, scipy.sparse.coo_matrix])
def test_frames_go_in_and_come_back(form, ax, monkeypatch):
    X = spectra()
    model = ec.PCA(2).set_output(transform="pandas").fit(form(X))
    expected = np.asarray(model.reconstruct(form(X[:3])))
    monkeypatch.setattr(model, "reconstruct", lambda _: form(expected))
    plot.reconstructions(model, form(X), ax=ax)
    assert_allclose([line.get_ydata() for line in ax.lines[3:]], expected)
    assert len(plot.biplot(model, form(X)).collections[0].get_offsets()) == len(X)


def test_pictures_that_make_no_sense():
    model = ec.Autoencoder(2, epochs=1).fit(POINTS)
    with pytest.raises(TypeError, match="needs a PCA"):
        plot.biplot(model, POINTS)
    with pytest.raises(ValueError, match=r"Only rows of numbers.*'town'"):
        plot.reconstructions(model, pd.DataFrame(POINTS[:, :3]).assign(town=NAMES))
    model.coefs_[0] = np.ones((9, 2))
    with pytest.raises(ValueError, match="one input per column"):
        plot.filters(model)
