"""bfloat16 and integer products, on CPUs that have them and on those that do not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import eigencoder as ec
from eigencoder._backends.cpp import CppBackend
from eigencoder._backends.spec import Affine, Operand
from eigencoder._native import INSTRUCTION_SET

NATIVE = INSTRUCTION_SET == "avx512_bf16"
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


@pytest.mark.parametrize(("sizes", "batch"), [((301,), 51), ((20, 5), 400), ((301,), 600)])
def test_bfloat16_trains_as_well_as_float32_on_any_number_of_threads(digits, sizes, batch):
    def fit(**options):
        model = ec.DenoisingAutoencoder(sizes, tied=True, epochs=3, batch_size=batch, **SMOOTH)
        return model.set_params(pretrain_epochs=1, **options).fit(digits[0])

    one, three = (fit(precision="bfloat16", n_threads=threads) for threads in (1, 3))
    assert_allclose(one.loss_curve_, fit().loss_curve_, rtol=0.01)
    assert one.coefs_[0].dtype == np.float32
    assert_array_equal(one.coefs_[0], three.coefs_[0])


def test_show_config_says_whether_bfloat16_is_native(capsys):
    ec.show_config()
    assert ("computes in float32" in capsys.readouterr().out) != NATIVE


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
