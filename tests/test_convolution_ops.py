"""The core's convolutions on shapes of every kind, against SciPy and the array backend."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from eigencoder._backends import choose_backend
from eigencoder._backends.spec import Examples, Settings, Table
from eigencoder._graph import ops
from eigencoder._graph.graph import Builder, Network
from pictures import convolved

SIDES, KERNELS = st.integers(1, 13), st.integers(1, 7)
CHANNELS = st.sampled_from([1, 3, 8, 9, 16, 21, 40, 70])


def hourglass(rng, size, kernel, stride, pool, channels, dtype=np.float64):
    """Down and, on the same weights, up again, with a skip connection across."""
    given, fine, coarse = channels
    small = [-(-side // stride) for side in size]
    build = Builder()
    x = build.add("pictures", ops.Fold(*size, given), build.add("x", ops.Input()))
    first = build.add("first", ops.Convolution(*size, "A", "a", activation="tanh"), x)
    y = build.add("down", ops.Convolution(*size, "W", "b", *kernel, stride, False, "relu"), first)
    y = build.add(
        "large", ops.Enlarge(*small, pool), build.add("pool", ops.MaxPool(*small, pool), y)
    )
    y = build.add("up", ops.Convolution(*size, "W", "c", *kernel, stride, True), y, first)
    y = build.add("y", ops.Flatten(), y)
    build.add("loss", ops.SquaredError(), y, build.add("t", ops.Input("targets")))
    shapes = (9 * given, fine), fine, (np.prod(kernel) * fine, coarse), coarse, fine
    return Network(build.graph(), [rng.normal(0, 0.1, shape).astype(dtype) for shape in shapes])


def examples_for(rng, rows, size, channels):
    return Examples(
        *(Table([rng.normal(size=(rows, np.prod(size) * own))]) for own in channels[:2])
    )


def one_layer(X, weights, kernel, stride, single):
    build = Builder()
    x = build.add("pictures", ops.Fold(*X.shape[1:]), build.add("x", ops.Input()))
    y = build.add("z", ops.Convolution(*X.shape[1:3], "W", None, *kernel, stride), x)
    build.add("y", ops.Flatten(), y)
    program = choose_backend("cpp", 2, None).compile(build.graph())
    return program.measure([weights], Examples(Table([X.reshape(len(X), -1)])), single)


@given(SIDES, SIDES, KERNELS, KERNELS, st.integers(1, 4), CHANNELS, st.sampled_from([1, 5, 17]))
def test_values_match_scipy(height, width, tall, wide, stride, channels, units):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2, height, width, channels))
    weights = rng.normal(size=(tall * wide * channels, units))
    expected = convolved(X, weights, (tall, wide), stride).reshape(2, -1)
    assert_allclose(one_layer(X, weights, (tall, wide), stride, False), expected, 1e-10, 1e-10)


@pytest.mark.parametrize(("channels", "kernel"), [(32, 3), (256, 3), (64, 7)])
@pytest.mark.parametrize("offset", [0, 3])
def test_float32_errs_by_under_a_ten_thousandth(rng, channels, kernel, offset):
    X = np.float32(rng.normal(offset, size=(1, 22, 22, channels)))
    weights = np.float32(rng.normal(size=(kernel**2 * channels, 4)))
    expected = convolved(X, weights, (kernel, kernel)).reshape(1, -1)
    errors = one_layer(X, weights, (kernel, kernel), 1, True) - expected
    assert np.abs(errors).max() < 1e-4 * np.sqrt(np.mean(expected**2))


@given(
    st.tuples(SIDES, SIDES),
    st.tuples(KERNELS, KERNELS),
    st.integers(1, 4),
    st.integers(1, 3),
    st.tuples(CHANNELS, CHANNELS, CHANNELS),
    st.integers(1, 7),
)
def test_gradients_match_the_array_backend(size, kernel, stride, pool, channels, rows):
    rng = np.random.default_rng(0)
    network = hourglass(rng, size, kernel, stride, pool, channels)
    examples, outcomes = examples_for(rng, rows, size, channels), []
    for name in ("cpp", "numpy"):
        trainer = choose_backend(name, 2, None).trainer(network, examples, Settings(False, 4), None)
        loss, gradients = trainer.gradients(examples)
        outcomes.append([loss, *gradients])
    for ours, reference in zip(*outcomes, strict=True):
        assert_allclose(ours, reference, 1e-9, 1e-9 * np.abs(reference).max())


@pytest.mark.parametrize(("size", "rows"), [((37, 45), 7), ((150, 170), 2), ((1, 3000), 1)])
def test_any_number_of_threads_gives_the_same_bits(rng, size, rows):
    channels, outcomes = (3, 24, 32), []
    network = hourglass(rng, size, (3, 3), 1, 2, channels, np.float32)
    examples = examples_for(rng, rows, size, channels)
    for threads in (1, 2, 5):
        backend = choose_backend("cpp", threads, None)
        trainer = backend.trainer(network, examples, Settings(True, rows, "muon"), None)
        trainer.train(examples, np.arange(2 * rows) % rows, np.full(2, 1e-3), 0)
        outputs = backend.compile(network.graph.up_to("y")).measure(network.tensors, examples, True)
        outcomes.append([outputs, *trainer.values()])
    for outcome in outcomes[1:]:
        for ours, reference in zip(outcome, outcomes[0], strict=True):
            assert_array_equal(ours, reference)


def test_a_step_of_muon_has_the_gradient_s_singular_vectors(rng, backend):
    build = Builder()
    y = build.add("y", ops.Dense("W"), build.add("x", ops.Input()))
    build.add("loss", ops.SquaredError(), y, build.add("t", ops.Input("targets")))
    X, Y = rng.normal(size=(50, 36)), rng.normal(size=(50, 20))
    network, examples = (
        Network(build.graph(), [np.zeros((36, 20))]),
        Examples(Table([X]), Table([Y])),
    )
    settings = Settings(False, 50, "muon")
    trainer = choose_backend(backend, 1, X).trainer(network, examples, settings, None)
    trainer.train(examples, np.arange(50), np.ones(1), 0)
    left, _, right = np.linalg.svd(X.T @ Y, full_matrices=False)
    step = left.T @ trainer.values()[0] @ right.T / (0.2 * 36**0.5)
    assert_allclose(step, np.diag(step.diagonal()), atol=1e-9)
    assert_allclose(step.diagonal(), 1, atol=0.35)


def test_rows_and_pictures_cannot_be_mixed_up():
    X, backend = np.ones((2, 4)), choose_backend("cpp", 1, None)
    for nodes in [ops.MaxPool(2, 2, 2), ops.Flatten()], [ops.Fold(2, 2, 1), ops.Softmax()]:
        build = Builder()
        build.add("y", nodes[1], build.add("h", nodes[0], build.add("x", ops.Input())))
        with pytest.raises(ValueError, match="rows for pictures"):
            backend.compile(build.graph()).measure([], Examples(Table([X])), False)
