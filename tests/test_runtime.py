"""Instruction sets, threads, processes, signals and the C++ boundary."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import eigencoder as ec
from eigencoder._native import INSTRUCTION_SET, SUPPORTED, core
from support import run_python, small, table

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize("isa", SUPPORTED[: SUPPORTED.index(INSTRUCTION_SET)])
def test_lower_instruction_sets(isa):
    """The rest of the suite runs on the highest one."""
    names = "ops convolution_ops tile gradients pca eigh released_files inputs".split()
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in names]
    printed = run_python(
        f"""
        import sys, pytest, eigencoder
        eigencoder.show_config()
        sys.exit(pytest.main([*{files}, "-q", "--backend=cpp", "-k", "not billion"]))
        """,
        EIGENCODER_ISA=isa,
    )
    assert f"instruction set: {isa} " in printed


def test_environment_variables():
    code = "import eigencoder; eigencoder.show_config()"
    assert "threads:         1\n" in run_python(code, OMP_NUM_THREADS="1")
    with pytest.raises(AssertionError, match="EIGENCODER_ISA must be one of"):
        run_python(code, EIGENCODER_ISA="avx9")


def test_optional_parts_are_not_imported():
    code = """
        import sys, numpy, eigencoder
        eigencoder.Autoencoder(epochs=1).fit(numpy.eye(4))
        print({"matplotlib", "onnx", "dask", "cupy", "safetensors"} & set(sys.modules))
        """
    assert run_python(code) == "set()\n"


def test_many_threads_share_one_model(rng):
    X = rng.random((3000, 100))
    model = ec.Autoencoder((80, 9), epochs=1, n_threads=3, random_state=0).fit(X)
    expected = model.reconstruct(X)

    def use(i):
        own = model if i % 4 else ec.Autoencoder(**model.get_params()).fit(X)
        return own.reconstruct(X)

    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(use, range(24)):
            assert_array_equal(result, expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fork_after_a_threaded_fit():
    code = """
        import os, signal, numpy as np, eigencoder as ec
        X = np.random.default_rng(0).random((2000, 200))
        model = ec.Autoencoder((200,), epochs=1, n_threads=2, random_state=0)
        fit = lambda: model.fit(X).loss_curve_
        expected = fit()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int(fit() != expected))
        print(os.wait()[1])
        """
    assert run_python(code) == "0\n"


def test_joblib_workers_agree():
    pipeline = make_pipeline(ec.PCA(), small(ec.DeepClassifier))
    scores = [
        GridSearchCV(pipeline, {"pca__n_components": [2, 5]}, cv=2, n_jobs=jobs)
        .fit(*table())
        .cv_results_["mean_test_score"]
        for jobs in (1, 2)
    ]
    assert_array_equal(*scores)


@pytest.mark.parametrize(
    "call",
    [
        "model.set_params(hidden_layer_sizes=(2000, 2000), epochs=10**6).fit(X)",
        "model.set_params(hidden_layer_sizes=(2,)).fit(np.broadcast_to(X[:1], (10**10, 300)))",
        "model.reconstruction_error(np.broadcast_to(X[:1], (10**8, 300)))",
        "ec.PCA(2).fit(np.broadcast_to(X[:1], (10**10, 300)))",
    ],
)
def test_ctrl_c_stops_work_that_would_not_end(call):
    code = f"""
        import signal, numpy as np, eigencoder as ec
        X = np.random.default_rng(0).random((3000, 300))
        model = ec.Autoencoder((300,), epochs=1, init="random").fit(X)
        before = model.transform(X)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            {call}
        except KeyboardInterrupt:
            print((model.transform(X) == before).all())
        """
    assert run_python(code) == "True\n"


@pytest.mark.parametrize(
    "call",
    [
        "model.transform(X)",
        "model.reconstruction_error(np.broadcast_to(X[:1], (10**8, 300)))",
        "model.set_params(epochs=10**6, n_threads=1).fit(X)",
        "ec.PCA(2, n_threads=3).fit(np.broadcast_to(X[:1], (10**10, 300)))",
    ],
)
def test_the_program_may_end_while_a_daemon_thread_computes(call):
    """Short calls come back for the GIL at their end, and long ones to look for Ctrl-C."""
    code = f"""
        import sys, threading, time, numpy as np, eigencoder as ec
        X = np.random.default_rng(0).random((1000, 300))
        model = ec.Autoencoder((300,), epochs=1, init="random").fit(X)
        ec.PCA(2).fit(X)
        def serve():
            while True:
                {call}
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        sys.slow_exit = SlowExit()
        threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.2)
        print(threading.active_count())
        """
    assert run_python(code) == "2\n"


def test_training_restores_the_floating_point_mode():
    small(ec.Autoencoder).fit(table()[0])
    assert np.float32(1e-38) / np.float32(100) > 0


@linux_only
@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitizer holds freed memory back")
def test_repeated_use_leaks_nothing_and_idle_workers_sleep():
    code = """
        import os, pathlib, time, numpy as np, eigencoder as ec
        X = np.random.default_rng(0).random((40, 6))
        threaded = np.random.default_rng(0).random((600, 100))
        def cycles(count):
            for i in range(count):
                ec.Autoencoder((4, 2), epochs=1).fit(X).transform(X)
                if i % 10 == 0:
                    ec.PCA(2, n_threads=2).fit(threaded).transform(threaded)
            pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
            return pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/task"))
        (memory, threads), (later_memory, later_threads) = cycles(500), cycles(10_000)
        time.sleep(0.5)
        states = [p.read_text().split()[2] for p in pathlib.Path("/proc/self/task").glob("*/stat")]
        print(later_memory - memory < 2e6, later_threads - threads, states.count("R"))
        """
    assert run_python(code) == "True 0 1\n"


MATRIX, VECTOR = np.ones((4, 4)), np.ones(4)
CSR = np.ones(2), np.int32([0, 3]), np.int64([0, 1, 2, 2, 2]), 4
SCALING = VECTOR, VECTOR, np.stack([-VECTOR, VECTOR])
OPERAND = [MATRIX], SCALING, VECTOR, False, True
GRAPH = [
    ("input", [], {"table": "inputs"}),
    ("scale", [0], {"shift": 1, "factor": 1, "limits": 4, "inverse": False}),
    ("noise", [1], {"kind": "masking", "table": 3, "stream": 0}),
    ("fill_gaps", [2], {}),
    ("dense", [3], {"weights": 0, "bias": 1, "transposed": False, "activation": "relu"}),
    ("dropout", [4], {"rate": 0.1, "stream": 1}),
    ("dense", [5], {"weights": 0, "bias": 2, "transposed": True, "activation": "identity"}),
]
LOSSES = [
    *GRAPH,
    ("input", [], {"table": "targets"}),
    ("nearest", [7], {"centres": 0, "count": 1, "are_rows": False}),
    ("class_entropy", [6, 8], {}),
    ("cross_entropy", [4, 7], {}),
    ("squared_error", [6, 7], {"units": 1}),
]
SCORES = [
    GRAPH[0],
    ("dense", [0], GRAPH[4][2]),
    ("nearest", [1], {"centres": 0, "count": 2, "are_rows": True}),
    ("recall", [2], {"centres": 0}),
    ("recall", [2, 1], {"centres": 0}),
    ("combine", [3, 4], {"weights": 4}),
    ("complete", [5], {"factor": 0}),
    ("softmax", [6], {}),
    ("choose", [2, 3, 7], {"table": 5}),
    ("cell_errors", [3, 8], {"weights": 1}),
    ("recall", [2], {"centres": 5}),
    ("times", [9, 10], {}),
    ("charge_gaps", [11, 0], {"costs": 4}),
]
SIZE = {"height": 2, "length": 2}
WINDOW = SIZE | {"weights": 0, "kernel_height": 2, "kernel_length": 2, "activation": "relu"}
PICTURES = [
    GRAPH[0],
    ("fold", [0], SIZE | {"channel_count": 1}),
    ("convolution", [1], WINDOW | {"bias": 1, "stride": 1, "transposed": False}),
    ("max_pool", [2], SIZE | {"size": 2}),
    ("enlarge", [3], SIZE | {"size": 2}),
    ("convolution", [4, 1], WINDOW | {"stride": 1, "transposed": True}),
    ("flatten", [5], {}),
    ("squared_error", [6, 0], {}),
]
TENSORS = [MATRIX, VECTOR, VECTOR, np.zeros((3, 4)), SCALING[2], np.ones((4, 1))]
SETTINGS = {
    "single": True,
    "batch_size": 2,
    "optimizer": "adam",
    "momentum": 0.9,
    "weight_decay": 0.0,
    "weight_elimination": 0.0,
    "trim_fraction": 0.5,
    "seed": 0,
    "bfloat16": True,
}
EXAMPLES = ([MATRIX], SCALING), ([MATRIX], SCALING), VECTOR


def run(graph, threads, *arguments):
    core.compile(graph, threads).run(*arguments)


def run_array(graph, *arguments):
    core.compile(graph, 2).runner()(*arguments)


def measure(graph, *arguments):
    core.compile(graph, 2).measure(*arguments)


def train(graph, set_up, examples, *arguments):
    trainer = core.compile(graph, 2).trainer(*set_up)
    trainer.train(examples, *arguments)
    trainer.set_moments(trainer.gradients(examples, 1)[1], trainer.mean_square())


SET_UP = TENSORS, [0, 1, 2], [0], [0], EXAMPLES, SETTINGS
VALID_CALLS = [
    (run, (GRAPH, 2, TENSORS, [MATRIX, CSR], SCALING, SCALING, True, True)),
    (run, (SCORES, 2, TENSORS, [CSR], SCALING, SCALING, False, True)),
    (run_array, (GRAPH, TENSORS, MATRIX, SCALING, SCALING, None)),
    (core.is_canonical, (CSR,)),
    (measure, (LOSSES, TENSORS, EXAMPLES, False, 7)),
    (train, (LOSSES, SET_UP, EXAMPLES, np.arange(4), np.ones(2), 0, 2)),
    (train, (PICTURES, SET_UP, EXAMPLES, np.arange(4), np.ones(2), 0, 2)),
    (measure, (PICTURES, TENSORS, EXAMPLES, True, 7)),
    (core.column_sums, (OPERAND, VECTOR, 2)),
    *(
        (f, (OPERAND, MATRIX, 2))
        for f in (core.scatter, core.product, core.normal_product, core.transposed_product)
    ),
    (core.sparse_product, (CSR, MATRIX, 2)),
    (core.largest_eigenpairs, (MATRIX, 2, 2)),
    (core.all_eigenpairs, (MATRIX, 2)),
    (core.qr, (MATRIX, True)),
    (core.cholesky, (MATRIX,)),
]
WRONG_VALUES = [
    None,
    -1,
    0,
    1,
    2,
    3,
    5,
    2**40,
    np.nan,
    True,
    "x",
    [],
    (),
    np.empty((0, 4)),
    np.ones((4, 1)),
    np.ones((3, 4)),
    np.ones((4, 70)),
    np.ones(3),
    np.ones((4, 4, 1)),
    MATRIX[::-1, ::-1],
    MATRIX * np.nan,
    MATRIX * np.inf,
    MATRIX.astype("f4"),
    MATRIX.astype(complex),
    MATRIX.astype(object),
    np.int32([9, -1]),
    np.int64([0, 5, 2, 2, 2]),
    np.int64([0, 1, 2, 4]),
    np.frombuffer(bytes(129), "f8", 16, 1).reshape(4, 4),
]


def with_one_wrong(value, draw, top=False):
    if isinstance(value, dict) and value:
        return value | {draw(st.sampled_from(sorted(value))): draw(st.sampled_from(WRONG_VALUES))}
    if not (isinstance(value, list | tuple) and value) or (
        not top and draw(st.integers(0, 4)) == 0
    ):
        return draw(st.sampled_from(WRONG_VALUES))
    place = draw(st.integers(0, len(value) - 1))
    return type(value)(with_one_wrong(v, draw) if i == place else v for i, v in enumerate(value))


@settings(max_examples=3000)
@given(st.sampled_from(VALID_CALLS), st.data())
def test_the_core_checks_its_own_arguments(call, data):
    function, arguments = call
    function(*arguments)
    try:
        function(*with_one_wrong(arguments, data.draw, top=True))
    except (ValueError, TypeError, RuntimeError) as error:
        assert str(error)  # noqa: PT017
    assert_array_equal(MATRIX, 1)


@pytest.mark.parametrize("handle", [core.Trainer, core.Program])
def test_a_handle_cannot_be_made_empty(handle):
    with pytest.raises(TypeError):
        handle.__new__(handle)
