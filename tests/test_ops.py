"""Every op of the registry, in a small graph: gradients, both backends, ONNX and files."""

import json
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

from eigencoder._backends import choose_backend
from eigencoder._backends.spec import Examples, Settings, Table
from eigencoder._files.kinds import GraphOf
from eigencoder._files.onnx import write_onnx
from eigencoder._files.values import Reading, Writing
from eigencoder._graph import ops
from eigencoder._graph.graph import Builder, Export, Network, Output
from eigencoder._graph.op import OPS
from eigencoder._graph.ops.expand import Slots
from eigencoder._graph.ops.grids import PictureOp
from eigencoder._graph.ops.heads import Heads
from pictures import convolved, pooled, transposed

ROWS, COLS, SEED = 37, 21, 2**63 + 5
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, COLS))
Y = rng.random((ROWS, COLS))
HOLED = np.where(rng.random(X.shape) < 0.3, np.nan, Y)
HOLED[3] = np.nan
CLASSES = rng.integers(0, COLS, (ROWS, 1)).astype(float)
# A number, a field of 4 levels, one of 53 of which 30 have two digits, and another number.
FIELDS = np.column_stack(
    [rng.lognormal(size=ROWS), rng.integers(-1, 4, ROWS), rng.integers(-1, 53, ROWS), X[:, 0] * 9]
)
FIELDS[rng.random(FIELDS.shape) < 0.2] = np.nan
SLOTS = [
    Slots(0, rise=1),
    Slots(0, level=0, blank=1),
    Slots(3, centre=-2, level=-0.5, rise=0.25, low=-0.5, high=0.5),
    *(Slots(1, centre=code, level=1, fall=1, low=0) for code in range(4)),
    *(Slots(3, centre=day, period=14, level=1, fall=1, low=0) for day in range(14)),
]
KNOTS = [-6.0, 0.5, 7.0]  # some cells lie beyond each end
HEADS = [
    Heads(3, share=0.25, centre=1, width=4),
    Heads(0, centre=0.5, width=2),
    Heads(1, size=4, unit=1, levels=4),
    Heads(2, size=5, unit=7, levels=30),
    Heads(3, size=3, share=0.75, knots=KNOTS),
    Heads(2, size=7, unit=1, levels=30),
]
COUNTS = np.floor(4 * Y)
TENSORS = {
    **{name: rng.normal(size=(COLS, COLS)) * 0.3 for name in ("W", "V")},
    **{name: rng.random(COLS) + 0.5 for name in "ab"},
    "levels": np.stack([rng.random(COLS) * 0.6, np.full(COLS, -2.0), np.full(COLS, 3.0)]),
    "pair": np.stack([rng.random(COLS) * 0.3, rng.random(COLS) * 0.3 + 0.6]),
    "centres": rng.random((5, COLS)),
    "groups": np.int32([[0], [1], [2], [1], [0]]),
    "vectors": rng.normal(size=(80, 16)),
    "lookups": np.array([[2.0], [27], [53]]),
    "U": rng.normal(size=(COLS, 16 + COLS)),
    "rows": np.vstack([Y[:9], np.random.default_rng(1).random((70, COLS))]),
    "factor": np.linalg.qr(X[:COLS, :3])[0] * [0.99, 0.9, 0.5],
    "slots": np.transpose(SLOTS),
    "heads": Heads.table_of(HEADS),
    "kernel": rng.normal(size=(6, 3)),
    "square": rng.normal(size=(9, 1)),
    "offsets": rng.normal(size=3),
}
W, V, A, B, LEVELS, PAIR, CENTRES, GROUPS, VECTORS, *_ = TENSORS.values()
H = np.tanh(X @ W + A)
NEAREST = np.nansum((HOLED[:, None] - CENTRES) ** 2, axis=2).argmin(axis=1)
Z = H @ V + B
PICTURES = H.reshape(ROWS, 3, 7, 1)


class Case(NamedTuple):
    """An op on some of: "h", a trained layer; "y", the targets; others from those."""

    op: object
    inputs: tuple
    expected: object  # the independent answer; for a random op, what it gives in ONNX
    targets: object = Y


def neighbours():
    distances = np.nansum((HOLED[:, None] - TENSORS["rows"]) ** 2, axis=2)
    ranking = distances.argsort(axis=1, kind="stable")
    return np.where(distances.min(axis=1, keepdims=True) == 0, ranking[:, 1:4], ranking[:, :3])


def completed():
    covariance = np.linalg.inv(np.eye(COLS) - TENSORS["factor"] @ TENSORS["factor"].T)
    rows = HOLED.copy()
    for row, gaps in zip(rows, np.isnan(HOLED), strict=True):
        known = np.linalg.solve(covariance[~gaps][:, ~gaps], row[~gaps])
        row[gaps] = covariance[gaps][:, ~gaps] @ known
    return rows


def charged():
    errors = np.ma.masked_array(H, np.isnan(HOLED))
    costs = np.maximum(errors.mean(axis=1, keepdims=True), PAIR[0]).filled(PAIR[1])
    return np.where(errors.mask, costs, H)


def cross_entropy(targets):
    p = scipy.special.expit(H)
    return -np.nansum(targets * np.log(p) + (1 - targets) * np.log(1 - p), axis=1)


def expanded():
    amount, level, _, time = FIELDS.T[:, :, None]
    days = np.arange(14)
    cycle = [np.interp(time[:, 0], days, days == day, period=14) for day in days]
    ramp = np.interp(time, [-2, 2], [-0.5, 0.5])
    return np.nan_to_num(
        np.column_stack([amount, np.isnan(amount), ramp, level == days[:4], *cycle])
    )


def embedded():
    found = [VECTORS[27 + int(code)] if code >= 0 else np.zeros(16) for code in FIELDS[:, 2]]
    return np.hstack([found, expanded()])


def field_values():
    code = 7 * H[:, 6:11].argmax(axis=1) + H[:, 14:].argmax(axis=1)
    last = 0.25 * (1 + 4 * H[:, 0]) + 0.75 * scipy.special.softmax(H[:, 11:14], axis=1) @ KNOTS
    return np.column_stack([0.5 + 2 * H[:, 1], H[:, 2:6].argmax(axis=1), code * (code < 30), last])


def field_loss():
    total, entropy = np.zeros(ROWS), lambda z, chosen: -scipy.special.log_softmax(z)[int(chosen)]
    for row, (z, (first, level, code, last)) in enumerate(zip(H, FIELDS, strict=True)):
        histogram = np.interp(last, KNOTS, -scipy.special.log_softmax(z[11:14]))
        numbers = (0.5 + 2 * z[1] - first) ** 2, (1 + 4 * z[0] - last) ** 2 / 4, 0.75 * histogram
        total[row] += np.nansum(numbers) + (entropy(z[2:6], level) if level >= 0 else 0)
        if 0 <= code < 30:
            total[row] += entropy(z[6:11], code // 7) + entropy(z[14:], code % 7)
    return total


CASES = [
    Case(ops.Expand("slots"), ("y",), expanded(), FIELDS),
    Case(ops.Embed("vectors", "lookups"), ("y", "slots"), embedded(), FIELDS),
    Case(ops.FieldValues("heads", COLS, 7, 4), ("h",), field_values(), FIELDS),
    Case(ops.FieldLoss("heads", COLS, 7, 0.25), ("h", "y", "y"), field_loss() / 4, FIELDS),
    Case(ops.Input("targets"), (), Y),
    Case(ops.Fold(3, 7, 1), ("h",), H),
    Case(ops.Flatten(), ("pictures",), H),
    Case(ops.Shift(3, 7, 2, 5), ("pictures",), H),
    Case(ops.MaxPool(3, 7, 2), ("pictures",), pooled(PICTURES, 2)),
    Case(ops.Enlarge(5, 14, 2), ("pictures",), PICTURES.repeat(2, 1).repeat(2, 2)[:, :5]),
    Case(
        ops.Convolution(3, 7, "kernel", "offsets", 2, 3, 2, activation="tanh"),
        ("pictures",),
        np.tanh(convolved(PICTURES, TENSORS["kernel"], (2, 3), 2) + TENSORS["offsets"]),
    ),
    Case(
        ops.Convolution(3, 7, "square", activation="relu"),
        ("pictures", "pictures"),
        np.maximum(convolved(PICTURES, TENSORS["square"], (3, 3)) + PICTURES, 0),
    ),
    Case(
        ops.Convolution(6, 13, "square", stride=2, transposed=True),
        ("pictures",),
        transposed(H, TENSORS["square"], (6, 13, 1), (3, 3), 2),
    ),
    Case(ops.Dense("V", "b"), ("h",), Z),
    Case(ops.Dense("V", "b", activation="relu"), ("h",), np.maximum(Z, 0)),
    Case(ops.Dense("V", "b", activation="leaky_relu"), ("h",), np.where(Z > 0, Z, Z / 100)),
    Case(ops.Dense("V", "b", activation="sigmoid"), ("h",), scipy.special.expit(Z)),
    Case(ops.Dense("W", None, True, "tanh"), ("h",), np.tanh(H @ W.T)),
    Case(ops.Dropout(0.4, 1), ("h",), H),
    *(Case(ops.Noise(kind, "levels", 2), ("h",), H) for kind in ops.noise.NOISES),
    Case(ops.FillGaps(), ("y",), np.nan_to_num(HOLED), HOLED),
    Case(ops.Scale("a", "b", "pair"), ("y",), (HOLED.clip(*PAIR) - A) * B, HOLED),
    Case(ops.Scale("a", "b", inverse=True), ("y",), Y / B + A),
    Case(ops.Scale(factor="b"), ("y",), Y * B),
    Case(ops.Softmax(), ("y",), scipy.special.softmax(Y, axis=1)),
    Case(ops.SquaredError(), ("h", "y"), ((H - Y) ** 2).sum(axis=1)),
    Case(ops.SquaredError("b", True), ("h", "y"), np.nansum(((H - HOLED) * B) ** 2, 1), HOLED),
    Case(ops.CrossEntropy(), ("h", "y"), cross_entropy(Y)),
    Case(ops.CrossEntropy(True), ("h", "y"), cross_entropy(HOLED), HOLED),
    Case(
        ops.ClassEntropy(),
        ("h", "y"),
        -np.take_along_axis(scipy.special.log_softmax(H, axis=1), CLASSES.astype(int), 1),
        CLASSES,
    ),
    Case(ops.Rate(), ("y",), np.exp(Y)),
    Case(
        ops.PoissonDeviance(),
        ("h", "y"),
        2 * scipy.special.kl_div(COUNTS, np.exp(H)).sum(1),
        COUNTS,
    ),
    Case(ops.Nearest("centres"), ("y",), NEAREST, HOLED),
    Case(ops.Nearest("rows", 3, True), ("y",), neighbours(), HOLED),
    Case(ops.Recall("rows"), ("near",), TENSORS["rows"][neighbours()].mean(axis=1), HOLED),
    Case(
        ops.Recall("rows"),
        ("near", "x"),
        ((TENSORS["rows"][neighbours()] - X[:, None]) ** 2).mean(axis=1),
        HOLED,
    ),
    Case(ops.Combine("pair"), ("h", "y"), H * PAIR[0] + HOLED * PAIR[1], HOLED),
    Case(ops.Times(), ("h", "centre"), H * NEAREST[:, None], HOLED),
    Case(ops.Complete("factor"), ("y",), completed(), HOLED),
    Case(
        ops.Choose("groups"),
        ("centre", "h", "x", "y"),
        np.choose(GROUPS[NEAREST], [H, X, HOLED]),
        HOLED,
    ),
    Case(ops.CellErrors("a"), ("y", "h"), (HOLED - H) ** 2 * A, HOLED),
    Case(ops.ChargeGaps("pair"), ("h", "y"), charged(), HOLED),
]
RANDOM = ops.Dropout, ops.Noise, ops.Shift
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: repr(case.op))
each_gradient = pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.op.differentiable_inputs or case.op.parameters],
    ids=lambda case: repr(case.op),
)


def network_of(case, trained=False):
    """A trained one has a second loss on "h", whose gradient then comes from two sides."""
    build = Builder(TENSORS)
    build.add("x", ops.Input())
    build.add("y", ops.Input("targets"))
    build.add("h", ops.Dense("W", "a", activation="tanh"), "x")
    if "centre" in case.inputs:
        build.add("centre", ops.Nearest("centres"), "y")
    if "near" in case.inputs:
        build.add("near", ops.Nearest("rows", 3, True), "y")
    if "slots" in case.inputs:
        build.add("slots", ops.Expand("slots"), "y")
    if "pictures" in case.inputs:
        build.add("pictures", ops.Fold(3, 7, 1), "h")
    if isinstance(case.op, PictureOp):
        build.add("result", ops.Flatten(), build.add("made", case.op, *case.inputs))
    else:
        build.add("result", case.op, *case.inputs)
    if trained:
        if not case.op.is_loss:
            target = (
                "x" if case.expected.shape == X.shape else build.add("wide", ops.Dense("U"), "x")
            )
            build.add("loss", ops.SquaredError(), "result", target)
        build.add("second loss", ops.SquaredError(), "h", "x")
    tensors = TENSORS | {"U": np.resize(TENSORS["U"], (COLS, case.expected.size // ROWS))}
    return Network(build.graph(frozen="U"), [tensor.copy() for tensor in tensors.values()])


def examples_of(case):
    return Examples(Table([X]), Table([case.targets]), np.linspace(0.5, 1.5, ROWS))


def result(backend, network, case, single=False, node="result"):
    program = choose_backend(backend, 2, X).compile(network.graph.up_to(node))
    return program.measure(network.tensors, examples_of(case), single, SEED)


def trainer(backend, network, case, single=False, batch=ROWS, **options):
    settings = Settings(single, batch, seed=SEED, **options)
    return choose_backend(backend, 2, X).trainer(network, examples_of(case), settings, None)


def test_every_op_has_a_case():
    assert {case.op.name for case in CASES} == set(OPS)


@each_case
@pytest.mark.parametrize(("single", "tolerance"), [(False, 1e-12), (True, 1e-4)])
def test_values(case, backend, single, tolerance):
    network = network_of(case)
    values, expected = result(backend, network, case, single), case.expected
    if isinstance(case.op, RANDOM):
        assert (np.abs(values - H) > 1e-3).mean() > 0.2
        expected = result("numpy" if backend == "cpp" else "cpp", network, case)
    assert network.widths(COLS, case.targets.shape[1])["result"] == values.shape[1]
    assert_allclose(values, expected.reshape(ROWS, -1), tolerance, tolerance)


@each_gradient
@pytest.mark.parametrize("batch", [ROWS, 8])
def test_gradients_match_finite_differences_with_noise_on(case, backend, batch):
    network, weights = network_of(case, trained=True), examples_of(case).weights

    def loss():
        losses = (result(backend, network, case, node=name) for name in network.graph.losses)
        return weights @ sum(losses)[:, 0] / ROWS

    total, gradients = trainer(backend, network, case, batch=batch).gradients(examples_of(case))
    assert_allclose(total / ROWS, loss(), 1e-12)
    for value, gradient in zip(network.trained(), gradients, strict=True):
        start, direction = value.copy(), np.random.default_rng(1).normal(size=value.shape)
        losses = []
        for step in (1e-6, -1e-6, 0):
            value[:] = start + step * direction
            losses.append(loss())
        assert_allclose((gradient * direction).sum(), (losses[0] - losses[1]) / 2e-6, 1e-6)


@each_gradient
@pytest.mark.parametrize(("single", "tolerance"), [(False, 1e-10), (True, 1e-3)])
@pytest.mark.parametrize(("batch", "trim"), [(9, 0.0), (9, 0.25), (300, 0.0)])
def test_backends_train_alike_with_noise_on(case, single, tolerance, batch, trim):
    """The core cuts the large batch into chunks, and the arrays do not."""
    network, order = network_of(case, trained=True), np.arange(3 * batch) * 5 % ROWS
    outcomes = []
    for backend in ("cpp", "numpy"):
        own = trainer(backend, network, case, single, batch, trim_fraction=trim, weight_decay=0.01)
        loss = own.train(examples_of(case), order, np.full(3, 0.01), 4)
        outcomes.append([loss, *own.values(), *own.state().velocity, *own.state().mean_square])
    for ours, reference in zip(*outcomes, strict=True):
        assert_allclose(ours, reference, tolerance, tolerance * np.abs(reference).max())


@each_case
def test_onnx(case):
    export = Export(network_of(case), (Output("result", "result"),), single=False)
    model = write_onnx(export, "case", np.float64, COLS, case.targets.shape[1])
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feeds = {table.name: {"X": X, "y": case.targets}[table.name] for table in session.get_inputs()}
    tolerance = 1e-5 if isinstance(case.op, ops.Convolution) else 1e-9  # which is float32 there
    found = session.run(None, feeds)[0]
    assert_allclose(found, case.expected.reshape(ROWS, -1), tolerance, tolerance)


@each_case
def test_saving(case):
    network, kind, file = network_of(case), GraphOf(lambda n: n, lambda n: n), Writing(None)
    text = json.dumps(kind.write(network, "graph", file))
    sizes = {"columns": COLS, "targets": case.targets.shape[1]}
    loaded = kind.read(json.loads(text), Reading(None, file.tensors, sizes))
    assert loaded.graph.nodes == network.graph.nodes
    assert_array_equal(result("cpp", loaded, case), result("cpp", network, case))


@each_case
def test_a_tensor_of_the_wrong_shape_is_refused(case, backend):
    for name in case.op.tensors().values():
        network = network_of(case)
        place = network.graph.tensors.index(name)
        network.tensors[place] = np.ones(tuple(np.add(TENSORS[name].shape, 1)))
        with pytest.raises(ValueError, match=r"shape|fit|match"):
            result(backend, network, case)


def test_a_frozen_tensor_stops_the_gradient(backend):
    build = Builder()
    h = build.add("h", ops.Dense("W", "a", activation="tanh"), build.add("x", ops.Input()))
    build.add("loss", ops.SquaredError(), build.add("z", ops.Dense("V", "b"), h), h)
    network = Network(build.graph(frozen="Wa"), [W, A, V, B])
    examples = Examples(Table([X]))
    own = choose_backend(backend, 1, X).trainer(network, examples, Settings(False, ROWS), None)
    weights, bias = own.gradients(examples)[1]
    assert_allclose(weights, 2 * H.T @ (Z - H) / ROWS)
    assert_allclose(bias, 2 * (Z - H).mean(axis=0))


@each_gradient
@pytest.mark.parametrize(("batch", "trim"), [(9, 0.0), (37, 0.25), (300, 0.0)])
def test_bfloat16_steps_follow_float32(case, batch, trim):
    network, order = network_of(case, trained=True), np.arange(2 * batch + 1) * 5 % ROWS
    moves = []
    for narrow in (False, True):
        options = {"trim_fraction": trim, "optimizer": "sgd", "bfloat16": narrow}
        own = trainer("cpp", network, case, True, batch, **options)
        own.train(examples_of(case), order, np.full(3, 1e-3), 0)
        moves.append(np.concatenate([array.ravel() for array in own.state().velocity]))
    assert np.linalg.norm(moves[1] - moves[0]) < 0.05 * np.linalg.norm(moves[0])
