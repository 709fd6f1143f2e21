"""bfloat16 and integer products, on CPUs that have them and on those that do not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import eigencoder as ec
from eigencoder._backends.cpp import CppBackend
from eigencoder._backends.spec import Affine, Operand
from eigencoder._native import NATIVE_BFLOAT16 as NATIVE

SMOOTH = {"activation": "tanh", "init": "random", "random_state": 0}


@given(
    st.sampled_from([1, 2, 5, 33, 131, 300]),
    st.sampled_from([1, 7, 32, 65, 130]),
    st.sampled_from([(1,), (17, 3), (64,), (259, 70)]),
    st.booleans(),
)
def test_bfloat16_gradients_are_within_its_rounding(rows, cols, sizes, tied):
    X = np.random.default_rng(0).normal(size=(rows, cols))

    def gradients(**options):
        model = ec.Autoencoder(sizes, tied=tied, epochs=0, scale=None, **SMOOTH, **options)
        _, coefs, intercepts = model.fit(X).loss_and_gradients(2 * X + 1)
        return np.concatenate([array.ravel() for array in coefs + intercepts])

    exact, rounded = (
        gradients(precision="float64", backend="numpy"),
        gradients(precision="bfloat16"),
    )
    # A factor is rounded by up to 2^-8, and a gradient passes through up to eight products.
    # One that is smaller than the inputs has cancelled, and still has their rounding.
    assert np.linalg.norm(rounded - exact) < 8 * 2**-8 * max(np.linalg.norm(exact), 1)
    assert np.array_equal(rounded, gradients()) != NATIVE


def as_factor(array):
    """Rounded to the nearest bfloat16, where the CPU multiplies those."""
    bits = np.asarray(array, np.float32).view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16) % 2) & 0xFFFF0000 if NATIVE else bits
    return rounded.view(np.float32).astype(np.float64)


@pytest.mark.parametrize("seed", range(20))
def test_bfloat16_gradients_are_exact_for_the_rounded_factors(seed):
    """Rounding can turn a ReLU on or off, which moves a few rows' gradient by far over 2^-8."""
    X = np.random.default_rng(seed).normal(size=(3, 40))
    model = ec.Autoencoder((30,), activation="relu", code_activation="relu", precision="bfloat16")
    model.set_params(epochs=0, scale=None, init="random", random_state=seed).fit(X)
    first, second = map(as_factor, model.coefs_)
    hidden = as_factor(np.maximum(as_factor(X) @ first + model.intercepts_[0], 0))
    outer = as_factor(2 / len(X) * (hidden @ second + model.intercepts_[1] - X))
    inner = as_factor(outer @ second.T * (hidden > 0))
    expected = as_factor(X).T @ inner, hidden.T @ outer
    for actual, wanted in zip(model.loss_and_gradients(X)[1], expected, strict=True):
        assert np.linalg.norm(actual - wanted) < 2**-10 * np.linalg.norm(wanted)


def test_auto_takes_bfloat16_only_where_it_repays(rng):
    X = rng.normal(size=(640, 200))

    def fit(sizes=(128,), rows=640, **options):
        model = ec.Autoencoder(sizes, epochs=1, pretrain_epochs=0, random_state=0, **options)
        return model.fit(X[:rows])

    wide = fit()
    assert wide.recipe_["precision"] == ("bfloat16" if NATIVE else "float32")
    for other in (fit((4,)), fit(rows=64), fit(batch_size=4), fit(backend="numpy")):
        assert other.recipe_["precision"] == "float32"
    loss = wide.loss_and_gradients(X)[0]
    assert loss == wide.set_params(precision="float32").loss_and_gradients(X)[0]


def test_auto_fits_a_smooth_function_as_closely_as_float32(rng):
    X = rng.uniform(-1, 1, (3000, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1]

    def unexplained(precision):
        model = ec.DeepRegressor((128, 128), epochs=100, precision=precision, random_state=0)
        model.set_params(dropout=0, weight_decay=0, pretrain_epochs=0)
        return 1 - model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])

    assert unexplained("auto") < 1.5 * unexplained("float32") < 1e-4


@pytest.mark.parametrize("init", ["pca", "random"])
def test_auto_reconstructs_low_rank_data_as_closely_as_float32(rng, init):
    X = rng.normal(size=(1000, 4)) @ rng.normal(size=(4, 300))

    def unexplained(precision):
        model = ec.Autoencoder((64,), activation="identity", init=init, precision=precision)
        model.set_params(epochs=40, pretrain_epochs=0, weight_decay=0, random_state=0).fit(X)
        return model.reconstruction_error(X).sum() / np.square(X).sum()

    assert unexplained("auto") < 2 * unexplained("float32") + 1e-11 < 1e-8


@pytest.mark.parametrize(("sizes", "batch"), [((301,), 51), ((20, 5), 400), ((301,), 600)])
def test_bfloat16_trains_as_well_as_float32_on_any_number_of_threads(digits, sizes, batch):
    def fit(**options):
        model = ec.DenoisingAutoencoder(sizes, tied=True, epochs=3, batch_size=batch, **SMOOTH)
        return model.set_params(pretrain_epochs=1, **options).fit(digits[0])

    one, three = (fit(precision="bfloat16", n_threads=threads) for threads in (1, 3))
    assert_allclose(one.loss_curve_, fit(precision="float32").loss_curve_, rtol=0.01)
    assert one.coefs_[0].dtype == np.float32
    assert_array_equal(one.coefs_[0], three.coefs_[0])


def test_show_config_says_whether_bfloat16_is_native(capsys):
    ec.show_config()
    assert ("not native" in capsys.readouterr().out) != NATIVE


@given(
    st.sampled_from([1, 2, 3, 6, 513, 4099]),
    st.sampled_from([1, 5, 64, 67, 210]),
    st.sampled_from(["u1", "i1", "?"]),
    st.sampled_from([np.asarray, np.asfortranarray, lambda X: X[::-1, ::2]]),
    st.booleans(),
)
def test_scatter_of_bytes_is_exact(rows, cols, dtype, layout, shifted):
    X = np.random.default_rng(0).integers(0, 256, (rows, cols))
    X[:, 0] = 255
    X = layout(X.astype(dtype))
    origin = X[0].astype(np.float64) if shifted else None
    product, sums = CppBackend(3).scatter(Operand(X, Affine(origin), single=True))
    whole = X.astype(np.int64) - X[0] * shifted
    assert_array_equal(product, np.einsum("ij,ik->jk", whole, whole))
    assert_array_equal(sums, whole.sum(axis=0))


def test_scatter_of_bytes_outgrows_32_bits():
    X = np.full((70_000, 1100), 255, np.uint8)[:, ::10]
    assert_array_equal(CppBackend(2).scatter(Operand(X, single=True))[0], 70_000 * 255**2)


def test_the_sigmoid_is_accurate_over_the_whole_range():
    x = np.concatenate([np.linspace(-87, 87, 20_001), [-1e30, -104, 104, 1e30]]).astype(np.float32)
    model = ec.Autoencoder((1,), code_activation="sigmoid", scale=None, epochs=0).fit(x[:9, None])
    model.coefs_[0][:], model.intercepts_[0][:] = 1, 0
    assert_allclose(model.transform(x[:, None])[:, 0], expit(x.astype(float)), 1e-5, 1e-38)
