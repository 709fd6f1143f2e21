"""ConvDenoiser: what it learns from, the forms of its data, tiles, files and errors."""

import functools
import pickle

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
import pytest
import scipy.ndimage
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import eigencoder as ec
from eigencoder import ConvDenoiser
from eigencoder._models.denoiser import tiles
from pictures import blobs, error, with_noise
from support import run_python

CLEAN, FRESH = blobs((12, 48, 48), smoothness=6), blobs((3, 45, 51), 5, 6)
NOISY = with_noise(CLEAN, 0.1)


def brief(ndim=2, **parameters):
    return ConvDenoiser(ndim, **{"steps": 3, "batch_size": 2, "random_state": 0} | parameters)


@functools.cache
def trained():
    return brief(noise="gaussian", noise_level=0.1, steps=500).fit(CLEAN)


def best_blur(noisy, clean):
    blurs = (scipy.ndimage.gaussian_filter(noisy, [0, s, s]) for s in np.linspace(0.3, 2, 12))
    return min(error(blurred, clean) for blurred in blurs)


def test_clean_examples_beat_the_best_blur():
    noisy = with_noise(FRESH, 0.1)
    assert error(trained().denoise(noisy), FRESH) < 0.85 * best_blur(noisy, FRESH)
    assert trained().noise_level_ == pytest.approx(0.1, 0.02)


def test_noisy_data_alone_beats_the_best_blur():
    model = ConvDenoiser(random_state=0).fit(NOISY)
    assert error(model.denoise(NOISY), CLEAN) < 0.95 * best_blur(NOISY, CLEAN)


def test_real_pairs_may_differ_in_their_units():
    model, noisy = (
        brief(steps=500).fit(NOISY, X_clean=list(900 * CLEAN + 50)),
        with_noise(FRESH, 0.1),
    )
    assert error((model.denoise(noisy) - 50) / 900, FRESH) < 0.85 * best_blur(noisy, FRESH)


def test_poisson_noise_and_salt_and_pepper(rng):
    draws = rng.random(FRESH.shape)
    for noise, level, noisy in [
        ("poisson", 0.02, rng.poisson(FRESH / 0.02) * 0.02),
        ("salt_and_pepper", (0.05, 0.2), np.where(draws < 0.1, draws < 0.05, FRESH)),
    ]:
        model = brief(noise=noise, noise_level=level, steps=500).fit(CLEAN)
        assert error(model.denoise(noisy), FRESH) < 0.9 * best_blur(noisy, FRESH)


def test_faint_noise_on_a_strong_background_is_removed_from_spectra(rng):
    axis = np.linspace(0, 1, 200)
    centres, widths = rng.random((2, 220, 4, 1)) * np.reshape([1, 0.1], (2, 1, 1, 1))
    clean = np.exp(-(((axis - centres) / (widths + 0.05)) ** 2)).sum(1) + rng.normal(
        0, 300, (220, 1)
    )
    model = brief(1, noise="gaussian", noise_level=0.1, steps=400, batch_size=8).fit(clean[20:])
    noisy = with_noise(clean[:20], 0.1)
    filters = (scipy.signal.savgol_filter(noisy, size, 3) for size in range(5, 61, 4))
    assert error(model.denoise(noisy), clean[:20]) < 1.1 * min(
        error(f, clean[:20]) for f in filters
    )


def test_the_level_of_noise_is_found(rng):
    clean = blobs((4, 128, 128), smoothness=16)
    assert brief().fit(with_noise(clean, 0.07)).noise_level_ == pytest.approx(0.07, 0.05)
    counts = rng.poisson(200 * clean + 10)
    assert brief().fit(counts).noise_level_ == pytest.approx(counts.mean() ** 0.5, 0.06)
    framed = np.pad(with_noise(clean, 0.07), [(0, 0), (64, 64), (0, 0)])
    assert brief().fit(framed).noise_level_ == pytest.approx(0.07, 0.1)
    colour = np.stack([with_noise(clean, level, 2) for level in (0.02, 0.1)], axis=-1)
    assert_allclose(brief(channel_axis=-1).fit(colour).noise_level_, [0.02, 0.1], 0.1)
    signal = with_noise(blobs((1, 5000), smoothness=60)[0], 0.03)
    assert brief(1).fit(signal).noise_level_ == pytest.approx(0.03, 0.12)


def test_a_hot_pixel_does_no_harm():
    hot = NOISY.copy()
    hot[0, 20, 20] = 1e9
    plain, found = (brief(steps=150).fit(X).denoise(X) for X in (NOISY, hot))
    assert error(found[1:], CLEAN[1:]) < 1.1 * error(plain[1:], CLEAN[1:])
    assert error(found[0, 21:], CLEAN[0, 21:]) < 0.1


def test_device_arrays_come_back_on_the_device(cupy):
    X = NOISY[:2, :12, :10]
    model = brief(width=16).fit(cupy.asarray(X))
    assert model.recipe_["backend"] == "cupy"
    assert_allclose(model.denoise(cupy.asarray(X)).get(), model.denoise(X), atol=1e-4)


def test_a_network_beyond_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match="GiB"):
        brief(width=10**6).fit(NOISY)


def test_grey_that_is_stored_as_colour_is_denoised_as_well():
    noisy = NOISY[..., None].repeat(3, axis=3)
    model = ConvDenoiser(channel_axis=-1, steps=600, random_state=0).fit(noisy)
    assert error(model.denoise(noisy)[..., 1], CLEAN) < best_blur(NOISY, CLEAN)


def test_results_have_the_structure_of_the_input():
    model, whole = trained(), np.rint(NOISY * 3).clip(0)
    stack = model.denoise(whole)
    assert (stack.shape, stack.dtype) == (whole.shape, np.float64)
    assert_array_equal(model.denoise(whole[2]), stack[2])
    assert_array_equal(model.denoise(whole[2].tolist()), stack[2])
    assert_array_equal(model.denoise(np.asfortranarray(whole).astype(">f8")), stack)
    for dtype in np.uint8, np.uint16, np.int64, np.float16, np.float32:
        found = model.denoise(whole.astype(dtype))
        assert found.dtype == (np.float32 if dtype is np.float32 else np.float64)
        assert_allclose(found, stack, atol=1e-4)
    sizes = [(1, 1), (2, 7), (33, 5), (70, 91)]
    found = model.denoise([np.resize(whole, size) for size in sizes])
    assert [picture.shape for picture in found] == sizes


@pytest.mark.parametrize("ndim", [1, 2])
def test_the_channels_may_lie_on_any_axis(ndim, rng):
    X = rng.random((6, *[20] * ndim, 3))
    last = brief(ndim, channel_axis=-1).fit(X).denoise(X)
    assert_array_equal(brief(ndim, channel_axis=ndim + 1).fit(X).denoise(X[0]), last[0])
    first = np.moveaxis(X, -1, 1)
    for axis in 0, 1, -ndim - 1:
        model = brief(ndim, channel_axis=axis).fit(first)
        assert_allclose(np.moveaxis(model.denoise(first[0]), 0, -1), last[0], atol=1e-5)


def test_units_and_offsets_change_nothing():
    plain = brief(steps=5).fit(NOISY).denoise(NOISY)
    for factor, offset in (65535, 0), (1e-200, 0), (1e200, 0), (1, 1e9):
        other = NOISY * factor + offset
        assert_allclose(
            (brief(steps=5).fit(other).denoise(other) - offset) / factor, plain, atol=2e-3
        )


def test_small_and_constant_pictures():
    plain = np.ones((9, 9, 3)) * [0.1, 0.5, 0.9]
    assert_array_equal(brief(channel_axis=-1).fit(np.dstack(NOISY[:3])).denoise(plain), plain)
    for value in 0.0, 0.3, 77.0:
        assert_array_equal(trained().denoise(np.full((19, 30), value)), value)
    for X in np.full((20, 20), 7), NOISY[0, :5, :3], NOISY[0, :1, :1], [NOISY[0], NOISY[1, :3, :9]]:
        for options in {}, {"noise": "gaussian"}:
            model = brief(**options).fit(X)
            assert np.isfinite(model.denoise(NOISY[0])).all()
            assert_array_equal(model.denoise(np.full((6, 6), 7)), 7)


@pytest.mark.parametrize(("ndim", "shape"), [(2, (333, 410)), (2, (2, 21, 900)), (1, (7001,))])
def test_tiles_leave_no_seams(ndim, shape, rng, monkeypatch):
    X = rng.normal(size=shape)
    model = brief(ndim, precision="float64").fit(X)
    for tensor in model.__eigencoder_state__().tensors:
        tensor *= 2  # so that the farthest pixels have a say
    whole = model.denoise(X)
    monkeypatch.setattr(tiles, "_TILE_ENTRIES", 2**12)
    assert len(list(tiles._tiles(model.__eigencoder_state__(), *(1, *shape)[-2:]))) > 2
    assert_allclose(model.denoise(X), whole, 0, 1e-11)


def test_a_large_picture_takes_bounded_memory():
    code = """
        import resource, numpy as np, eigencoder as ec
        X = np.random.default_rng(0).standard_normal((3000, 3000), np.float32)
        model = ec.ConvDenoiser(steps=1, width=16).fit(X[:99, :99])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        model.denoise(X)
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 - X.nbytes)
    """
    assert int(run_python(code)) < 450e6


def test_backends_and_threads_agree(backend):
    X, options = NOISY[:3, :12, :10], {"precision": "float64", "width": 16}
    reference = brief(backend="cpp", n_threads=1, **options).fit(X).denoise(X)
    found = brief(backend=backend, n_threads=3, **options).fit(X).denoise(X)
    assert_allclose(found, reference, 0, 0 if backend == "cpp" else 1e-6)


@pytest.mark.parametrize(
    ("ndim", "axis", "shape"),
    [
        (2, None, (21, 30)),
        (2, -1, (21, 30, 3)),
        (2, 0, (2, 9, 8)),
        (1, None, (99,)),
        (1, -2, (2, 70)),
    ],
)
def test_saving_pickling_and_onnx(ndim, axis, shape, rng, tmp_path):
    X = rng.normal(100, 20, (3, *shape))
    model = brief(ndim, channel_axis=axis).fit(X, X_clean=X / 2 + rng.normal(size=X.shape))
    model.save(tmp_path / "model")
    for twin in ec.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(twin.denoise(X), model.denoise(X))
        assert (twin.get_params(), twin.recipe_) == (model.get_params(), model.recipe_)
    other = np.concatenate([X, X[:, ::-1]], axis=2 if axis in (0, -2) else 1)
    for dtype in np.float32, np.float64:
        session = onnxruntime.InferenceSession(ec.to_onnx(model, dtype=dtype).SerializeToString())
        for own in X, other:
            found = session.run(["denoise"], {"X": own.astype(dtype)})[0]
            assert_allclose(found, model.denoise(own), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "X", "clean", "message"),
    [
        ({}, NOISY[0, 0], None, r"shape \(48,\)"),
        ({}, NOISY[None], None, r"shape \(1, 12, 48, 48\)"),
        ({}, np.ones((30, 30, 3)), None, r"\(30, 30, 3\).*channel_axis=-1"),
        ({}, np.ones((0, 5)), None, r"shape \(0, 5\)"),
        ({}, np.full((5, 5), "a"), None, "real numbers"),
        ({}, np.where(NOISY > 1, np.nan, NOISY), None, r"NaN.*\(12, 48, 48\)"),
        ({}, np.ma.masked_greater(NOISY, 1), None, "NaN"),
        ({}, NOISY, CLEAN + np.inf, "X_clean contains infinity"),
        ({}, NOISY, CLEAN[:, 1:], r"\(12, 47, 48, 1\)"),
        ({"channel_axis": -1}, [np.ones((9, 9, 3)), np.ones((9, 9, 4))], None, r"\(9, 9, 4\)"),
        ({"channel_axis": 5}, NOISY, None, "channel_axis=5"),
        ({"noise_level": 25}, NOISY, None, "needs a noise"),
        ({"noise": "gaussian"}, NOISY, CLEAN, "noisy already"),
        ({"noise": "gaussian", "noise_level": (2, 1)}, CLEAN, None, "pair"),
        ({"noise": "poisson"}, CLEAN - 1, None, "from 0 up"),
        ({"noise": "salt_and_pepper", "noise_level": 25}, CLEAN, None, "below 1"),
        ({"learning_rate": 1e6}, NOISY, None, "diverged"),
    ],
)
def test_a_bad_fit_is_refused_and_loses_nothing(options, X, clean, message):
    model = pickle.loads(pickle.dumps(trained())).set_params(**brief(**options).get_params())
    with pytest.raises(ValueError, match=message):
        model.fit(X, X_clean=clean)
    assert_array_equal(model.denoise(NOISY[0]), trained().denoise(NOISY[0]))


def test_bad_pictures_are_refused(rng):
    with pytest.raises(NotFittedError):
        clone(trained()).denoise(NOISY)
    with pytest.raises(ValueError, match=r"NaN.*\(48, 48\)"):
        trained().denoise([NOISY[0], NOISY[0] * np.nan])
    with pytest.raises(ValueError, match="overflow"):
        brief(noise="salt_and_pepper").fit(CLEAN).denoise(NOISY * 1e200)
    with pytest.raises(ValueError, match=r"\(9, 9, 4\) with 4 channels"):
        brief(channel_axis=-1).fit(rng.random((9, 9, 3))).denoise(np.ones((9, 9, 4)))


def test_a_progress_bar_is_shown(capsys):
    brief(verbose=True).fit(NOISY)
    assert "100%" in capsys.readouterr().err


def test_the_picture_shows_before_and_after(rng):
    plt.switch_backend("agg")
    ax = ec.plot.denoising(trained(), NOISY, CLEAN)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["noisy", "denoised", "clean"]
    canvas = ax.images[0].get_array()
    assert error(canvas[:, 49:97], canvas[:, 98:]) < error(canvas[:, :48], canvas[:, 98:])
    assert_array_equal(
        ec.plot.reconstructions(trained(), CLEAN, NOISY).images[0].get_array(), canvas
    )
    assert len(ec.plot.training_curves(trained()).lines) == 1
    colour = rng.random((3, 20, 20))
    assert (
        ec.plot.denoising(brief(channel_axis=0).fit(colour), colour).images[0].get_shape()[2] == 3
    )
    signals = brief(1).fit(NOISY[0])
    line = ec.plot.denoising(signals, NOISY[0]).lines[1]
    assert_array_equal(line.get_ydata(), signals.denoise(NOISY[0, 0]))
    plt.close("all")
