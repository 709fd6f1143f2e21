"""Conv1D and Conv2D in the four networks, and pictures as the input of dense ones."""

import pickle

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import eigencoder as ec
from eigencoder import Conv1D, Conv2D
from pictures import blobs, error, with_noise
from support import NETWORKS, assert_same_outputs, outputs, small

SHAPES = {
    "grey": ((Conv2D(8, stride=2), Conv2D(9, pool=2), 5), (11, 9)),
    "colour": ((Conv2D(8, 5, stride=2, pool=2), Conv2D(3, 2)), (9, 13, 3)),
    "signal": ((Conv1D(8, 7, pool=3), Conv1D(4, 4, stride=4), 3), (41,)),
    "channels": (Conv1D(4, stride=2), (15, 2)),
    "dense": ((6, 3), (4, 5, 2)),
}
each_network = pytest.mark.parametrize("cls", NETWORKS)
each_shape = pytest.mark.parametrize("kind", SHAPES)


def data(kind, rows=40):
    X = with_noise(blobs((rows, *SHAPES[kind][1]), smoothness=1.5), 0.05)
    return X, np.arange(rows) % 3


def model_for(cls, kind, **parameters):
    return small(cls, hidden_layer_sizes=SHAPES[kind][0], **parameters)


@each_network
@each_shape
def test_saving_pickling_and_onnx(cls, kind, tmp_path):
    X, y = data(kind)
    model = model_for(cls, kind, **({"tied": kind != "grey"} if cls is ec.Autoencoder else {}))
    expected = outputs(model.fit(X, y), X)
    assert expected["transform"].shape == (len(X), len(model.get_feature_names_out()))
    model.save(tmp_path / "model")
    for twin in ec.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert twin.get_params() == model.get_params()
        assert_same_outputs(outputs(twin, X), expected)
        assert_same_outputs(outputs(twin.partial_fit(X, y), X), outputs(clone_of(model, X, y), X))
    session = onnxruntime.InferenceSession(ec.to_onnx(model).SerializeToString())
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(None, {"X": np.float32(X)}), strict=True))
    assert_same_outputs(found, {name: expected[name] for name in names}, 1e-4)


def clone_of(model, X, y):
    return pickle.loads(pickle.dumps(model)).partial_fit(X, y)


@each_network
@pytest.mark.parametrize("kind", ["grey", "signal"])
def test_backends_agree_with_pretraining_and_dropout(cls, kind, backend):
    X, y = data(kind, 20)
    options = {"precision": "float64", "dropout": 0.2, "input_dropout": 0.1, "epochs": 2}
    ours, reference = (
        model_for(cls, kind, backend=name, activation="tanh", **options).fit(X, y)
        for name in (backend, "numpy")
    )
    assert len(ours.pretrain_curves_) == 3
    assert_same_outputs(outputs(ours, X), outputs(reference, X), 1e-6)


@pytest.mark.parametrize("tied", [False, True])
@each_shape
def test_gradients_match_finite_differences(kind, tied, rng):
    X, _ = data(kind, 6)
    options = {"precision": "float64", "activation": "tanh", "weight_decay": 0.01}
    model = model_for(ec.Autoencoder, kind, tied=tied, **options).fit(X)
    _, coefs, intercepts = model.loss_and_gradients(X)
    for value, gradient in zip(model.coefs_ + model.intercepts_, coefs + intercepts, strict=True):
        start, direction, losses = value.copy(), rng.normal(size=value.shape), []
        for step in (1e-7, -1e-7, 0):
            value[:] = start + step * direction
            losses.append(model.loss_and_gradients(X)[0])
        assert_allclose((gradient * direction).sum(), (losses[0] - losses[1]) / 2e-7, 1e-4, 1e-6)


@each_shape
def test_reconstructions_keep_the_shape_they_were_given(kind):
    X, _ = data(kind)
    model, flat = model_for(ec.DenoisingAutoencoder, kind).fit(X), X.reshape(len(X), -1)
    whole = model.denoise(X)
    assert whole.shape == X.shape
    assert_allclose(model.inverse_transform(model.transform(X)), whole, atol=1e-6)
    assert_array_equal(model.reconstruct(flat), whole.reshape(flat.shape))
    assert_array_equal(model.reconstruct(X[3:4].tolist()), whole[3:4])
    assert_allclose(
        model.reconstruction_error(X), ((whole - X) ** 2).reshape(flat.shape).sum(1), 1e-4
    )
    lazy = da.from_array(X, chunks=7)
    assert_array_equal(model.reconstruct(lazy).compute(), whole)
    assert_array_equal(model.inverse_transform(model.transform(lazy)).compute().shape, X.shape)


def test_flat_rows_with_input_shape_give_the_same_model():
    X, y = data("colour")
    flat, model = X.reshape(len(X), -1), model_for(ec.DeepClassifier, "colour")
    piped = make_pipeline(FunctionTransformer(), clone(model).set_params(input_shape=X.shape[1:]))
    assert_array_equal(piped.fit(flat, y).predict_proba(flat), model.fit(X, y).predict_proba(X))


def test_shifts_are_drawn_alike_on_every_backend(gpu):
    X, y = data("grey", 8)
    options = {"precision": "float64", "pretrain_epochs": 0, "epochs": 1, "activation": "tanh"}
    cpp, numpy, cupy, unmoved = (
        ec.DeepClassifier(Conv2D(2, stride=3), backend=name, max_shift=most, random_state=0)
        .set_params(**options)
        .fit(X, y)
        .loss_curve_
        for name, most in [("cpp", 3), ("numpy", 3), ("cupy", 3), ("cpp", 0)]
    )
    assert_allclose([numpy, cupy], [cpp, cpp], 1e-9)
    assert abs(unmoved[0] - cpp[0]) > 1e-3


def test_default_shifts_leave_a_class_that_depends_on_the_place(rng):
    places = rng.integers(3, 25, (1700, 2))
    X, y = np.zeros((1700, 28, 28)), places[:, 1] >= 14
    for picture, (top, left) in zip(X, places, strict=True):
        picture[top : top + 3, left : left + 3] = 1
    model = ec.DeepClassifier((Conv2D(8, stride=2), 32), random_state=0)
    assert model.fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.98
    assert model.recipe_["max_shift"] == 2


def test_each_channel_has_one_scaling_and_its_own_unit():
    X, y = data("channels")
    model = model_for(ec.DeepRegressor, "channels", precision="float64")
    other = X * [1e-3, 1e4] + [5, -1e6]
    assert_allclose(
        clone(model).fit(other, y).predict(other), model.fit(X, y).predict(X), 1e-5, 1e-5
    )
    shift = model.__eigencoder_state__().space.scaling.shift
    assert_allclose(shift.reshape(-1, 2), np.tile(X.mean(axis=(0, 1)), (15, 1)))


def test_a_pattern_is_found_where_it_was_never_seen(rng):
    def spikes(places):
        y, X = rng.integers(2, size=len(places)), rng.normal(0, 0.05, (len(places), 64))
        X[np.arange(len(X)), places] += 1
        X[np.arange(len(X)), places + 1 + y] -= 1
        return X, y

    model = ec.DeepClassifier(Conv1D(16, 5, pool=64), random_state=0)
    assert model.fit(*spikes(rng.integers(2, 25, 600))).score(*spikes(np.arange(35, 60))) == 1


def test_digits_are_learned_and_an_encoder_is_inherited(digits):
    X, y = digits[0].reshape(-1, 8, 8), digits[1]
    layers = Conv2D(16), Conv2D(32, pool=2), 32
    encoder = ec.Autoencoder(layers, epochs=3, random_state=0).fit(X[:1200])
    for model in ec.DeepClassifier(layers), ec.DeepClassifier(encoder=encoder):
        model.set_params(epochs=15, random_state=0).fit(X[:1200], y[:1200])
        assert model.score(X[1200:], y[1200:]) > 0.94
        assert model.recipe_["optimizer"] == "muon"


def test_a_denoising_autoencoder_removes_noise():
    clean = blobs((300, 15, 15))
    model = ec.DenoisingAutoencoder(
        (Conv2D(16), Conv2D(16, stride=2)), noise="gaussian", noise_level=0.3, epochs=30
    )
    model.set_params(random_state=0).fit(clean[50:])
    assert error(model.denoise(with_noise(clean[:50], 0.3)), clean[:50]) < 0.14


def test_a_detector_takes_a_convolutional_estimator():
    X = data("grey", 200)[0].reshape(200, -1)
    detector = ec.AnomalyDetector(model_for(ec.Autoencoder, "grey", input_shape=(11, 9))).fit(X)
    assert detector.predict(X[:3] + 5).tolist() == [-1] * 3


@pytest.mark.parametrize(
    ("layers", "shape", "options", "message"),
    [
        (Conv2D(4), (64,), {}, r"input_shape; got rows of shape \(64,\)"),
        (Conv1D(4), (4, 4, 4), {}, r"Conv1D needs.*\(4, 4, 4\)"),
        (Conv2D(4), (2, 2, 4, 4), {}, r"Conv2D needs.*\(2, 2, 4, 4\)"),
        ([Conv2D(4, stride=2)] * 4, (8, 8), {}, r"leave nothing of rows of shape \(8, 8\)"),
        (Conv1D(4, pool=9), (8,), {}, r"leave nothing of rows of shape \(8,\)"),
        ((8, Conv2D(4)), (8, 8), {}, "come first"),
        ((Conv1D(4), Conv2D(4)), (8, 8), {}, "of one kind"),
        (Conv2D(4), (64,), {"input_shape": (7, 9)}, r"\(5, 64\).*\(rows, 7, 9\)"),
        (Conv2D(4), (8, 8), {"init": "pca"}, "dense layers alone"),
    ],
)
def test_bad_shapes_are_named(layers, shape, options, message, rng):
    with pytest.raises(ValueError, match=message):
        ec.Autoencoder(layers, **options).fit(rng.random((5, *shape)))


def test_other_shapes_and_gaps_are_refused_by_name():
    X, _ = data("colour")
    model, holed = model_for(ec.Autoencoder, "colour").fit(X), X.copy()
    holed[3, 2, 1] = np.nan
    for other in X[..., :2], X.swapaxes(1, 2), X[:, :, 0, 0]:
        with pytest.raises(ValueError, match=r"has shape \(40, .*\(rows, 9, 13, 3\)"):
            model.transform(other)
    for method in model.transform, model.reconstruct, model.fit:
        with pytest.raises(ValueError, match=r"shape \(40, 9, 13, 3\) contains NaN"):
            method(holed)
    filled = model.set_params(missing="ignore").fit(holed).impute(holed)
    assert np.isfinite(filled).all()
    assert_array_equal(filled[4:], X[4:])


def test_layers_are_checked_values():
    assert Conv2D(np.int64(4), pool=2) == Conv2D(4, 3, 1, 2) != Conv1D(4, 3, 1, 2)
    assert repr(Conv2D(4, pool=2)) == "Conv2D(4, pool=2)"
    with pytest.raises(ValueError, match="stride must be an integer"):
        Conv2D(4, stride=0)
    with pytest.raises(AttributeError):
        Conv2D(4).channels = 5


@each_shape
def test_filters_and_reconstructions_are_drawn(kind):
    plt.switch_backend("agg")
    X, _ = data(kind)
    model = model_for(ec.Autoencoder, kind).fit(X)
    for ax in ec.plot.filters(model), ec.plot.reconstructions(model, X, X):
        assert (bool(ax.images), bool(ax.lines)) == (
            kind not in ("signal", "channels"),
            not ax.images,
        )
    plt.close("all")
