"""The GPU's training step, against the NumPy backend: on a GPU, and on an emulation of one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import strict_cupy
from eigencoder._backends import choose_backend
from eigencoder._backends.spec import Examples, Settings, Table
from eigencoder._cuda import source
from eigencoder._cuda.replay import Replay, Variable, plan
from eigencoder._graph import ops
from eigencoder._graph.graph import Builder, Network
from test_ops import ROWS, each_gradient, examples_of, network_of, trainer


def outcome(own, *arguments):
    loss = float(own.train(*arguments))
    return [loss, *own.values(), *own.state().velocity, *own.state().mean_square]


def assert_alike(first, second, tolerance):
    for ours, reference in zip(first, second, strict=True):
        assert_allclose(ours, reference, tolerance, tolerance * np.abs(reference).max())


@each_gradient
def test_every_op_trains_as_on_numpy(gpu, case):
    network, order = network_of(case, trained=True), np.arange(3 * 19) * 5 % ROWS
    arguments = examples_of(case), order, np.full(3, 0.01), 4
    trainers = (
        trainer(name, network, case, False, 19, weight_decay=0.01) for name in ("cupy", "numpy")
    )
    assert_alike(*(outcome(own, *arguments) for own in trainers), 1e-10)


def tied(rng, cols=9, width=20):
    build = Builder()
    noisy = build.add("noisy", ops.Dropout(0.2, 0), build.add("x", ops.Input()))
    h = build.add("h", ops.Dense("W", "a", activation="tanh"), noisy)
    build.add("loss", ops.SquaredError(), build.add("y", ops.Dense("W", "b", True), h), "x")
    return Network(build.graph(), [rng.normal(size=s) / 4 for s in ((cols, width), width, cols)])


def trained(backend, network, X, settings, calls=1):
    examples, steps = Examples(Table([X])), -(-len(X) // settings.batch_size)
    own = choose_backend(backend, 1, X).trainer(network, examples, settings, None)
    rates = np.linspace(0.001, 0.01, steps)
    return [outcome(own, examples, np.arange(len(X)), rates, i * steps) for i in range(calls)][-1]


@pytest.mark.parametrize(
    ("options", "rows"),
    [({}, 3 * 17 + 2), ({"optimizer": "sgd", "trim_fraction": 0.4, "weight_elimination": 0.1}, 5)],
)
def test_graphs_single_steps_and_a_short_batch_follow_one_another(gpu, rng, options, rows):
    network, X, settings = tied(rng), rng.normal(size=(rows, 9)), Settings(True, 3, **options)
    assert_alike(*(trained(name, network, X, settings, 2) for name in ("cupy", "numpy")), 1e-4)


def test_muon_steps_as_on_numpy(gpu, rng):
    given = tied(rng, 17), rng.normal(size=(8, 17)), Settings(False, 4, "muon")
    assert_alike(*(trained(name, *given) for name in ("cupy", "numpy")), 1e-8)


def test_bfloat16_follows_float32_and_gives_way_once_its_rounding_shows(gpu, rng):
    if not choose_backend("cupy", 1, None).device.has_bfloat16():
        pytest.skip("this GPU has no bfloat16")
    X, settings = rng.normal(size=(40, 9)), Settings(True, 20, "sgd")

    def gap(network):
        exact, narrow = (trained("cupy", network, X, settings._replace(bfloat16=b)) for b in (0, 1))
        return np.abs(narrow[1] - exact[1]).max() / np.abs(exact[1] - network.tensors[0]).max()

    assert 0 < gap(tied(rng)) < 0.02
    build = Builder()
    y = build.add("y", ops.Dense("W"), build.add("x", ops.Input()))
    build.add("loss", ops.SquaredError(), y, "x")
    assert gap(Network(build.graph(), [np.eye(9) * 1.001])) == 0


@pytest.mark.parametrize("tiling", source._TILINGS)
@pytest.mark.parametrize("narrow", [False, True])
def test_products_in_every_tiling_and_orientation(gpu, rng, monkeypatch, tiling, narrow):
    if narrow and not choose_backend("cupy", 1, None).device.has_bfloat16():
        pytest.skip("this GPU has no bfloat16")
    monkeypatch.setattr(source, "_TILINGS", [tiling])
    # bfloat16 holds small whole numbers exactly.
    a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((67, 150), (150, 35)))
    given = {"a": a, "b": b, "a.T": a.T, "b.T": b.T, "plain": 0 * a @ b, "turned": 0 * a @ b}
    arrays = {name: gpu.asarray(array.copy()) for name, array in given.items()}
    left, right, left_turned, right_turned, plain, turned = (
        Variable(name, array.shape, array.dtype) for name, array in given.items()
    )
    plain += left @ right
    turned += left_turned.T @ right_turned.T
    Replay(gpu, plan([[plain], [turned]], narrow, 4), arrays).run(1)
    for name in ("plain", "turned"):
        np.testing.assert_array_equal(arrays[name].get(), a @ b)


def test_a_recording_is_not_reused_for_other_constants(gpu, rng):
    build = Builder()
    noisy = build.add("noisy", ops.Noise("masking", "levels", 0), build.add("x", ops.Input()))
    build.add("loss", ops.SquaredError(), build.add("y", ops.Dense("W"), noisy), "x")
    graph, X = build.graph(), rng.normal(size=(6, 4))
    for level, seed in (0.2, 0), (0.6, 0), (0.6, 1):
        given = Network(graph, [np.full((3, 4), level), X[:4]]), X, Settings(True, 3, seed=seed)
        assert_alike(*(trained(name, *given) for name in ("cupy", "numpy")), 1e-4)


@pytest.mark.usefixtures("stand_in")
def test_a_tied_step_is_five_kernels(rng, monkeypatch):
    launches = []
    monkeypatch.setitem(strict_cupy.kernels, "launch", lambda *given: launches.append(given))
    trained("cupy", tied(rng, 40), rng.normal(size=(8, 40)), Settings(True, 8))
    assert len(launches) == 5
