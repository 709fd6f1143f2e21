import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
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
    with pytest.raises(ValueError, match="image_shape"):
        plot.filters(ec.PCA().fit(table()[0]))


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
    assert plot.explanation(model, X, 4).get_yticklabels()[-1].get_text() == "x2"
