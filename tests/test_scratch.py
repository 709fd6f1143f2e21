"""The scratch memory that the core keeps between calls."""

import os
import platform
import textwrap

import pytest

from support import run_python

pytestmark = [
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="configures glibc's allocator"),
    pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitizer replaces the allocator"),
]

MOST_KEPT_MIB = 64
PRELUDE = """
import os, pathlib, resource, threading, numpy as np, eigencoder as ec
X = np.random.default_rng(0).random((400, 784), dtype="f4")
def fitted(X, hidden, **parameters):
    return ec.Autoencoder(hidden, epochs=1, init="random", **parameters).fit(X[:20])
fitted(X, (2,))  # imports what is imported on first use
def resident_mib():
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20
def faults_per_call(call):
    for _ in range(10):
        call()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        call()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / 100
"""


def measure(code):
    """Runs code where glibc unmaps each large block that is freed, so only the core keeps any."""
    return float(run_python(PRELUDE + textwrap.dedent(code), MALLOC_MMAP_THRESHOLD_="131072"))


@pytest.mark.parametrize("threads", [1, 3])
def test_repeated_calls_fault_few_pages_in(threads):
    """Each call packs more than 400 pages of weights."""
    code = f"""
        model = fitted(X, (256, 64), tied=True, n_threads={threads})
        print(faults_per_call(lambda: model.reconstruction_error(X)))
        """
    assert measure(code) < 20


def test_kept_memory_is_bounded_and_gives_way_to_new_shapes():
    code = f"""
        before = resident_mib()
        for width in np.geomspace(300, 5000, 14).astype(int):
            fitted(X, (int(width),)).reconstruction_error(X)
        assert resident_mib() - before < {MOST_KEPT_MIB} + 16
        model = fitted(X, (256, 64))
        print(faults_per_call(lambda: model.reconstruction_error(X)))
        """
    assert measure(code) < 20


def test_a_large_block_is_not_kept():
    """The weights take 24 MiB, which would fit within the bound."""
    code = """
        before = resident_mib()
        fitted(X, (8000,), tied=True, n_threads=1)
        print(resident_mib() - before)
        """
    assert measure(code) < 20


def test_threads_that_end_leak_nothing():
    """Each thread uses about 2 MiB."""
    code = """
        model = fitted(X, (256, 64), n_threads=2)
        before = resident_mib()
        for _ in range(75):
            threads = [threading.Thread(target=model.transform, args=(X,)) for _ in range(4)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        print(resident_mib() - before)
        """
    assert measure(code) < MOST_KEPT_MIB + 16


def test_fork_while_other_threads_compute():
    code = """
        import signal
        model = fitted(X, (256, 64), tied=True, n_threads=2)
        expected = model.reconstruct(X[:8])
        def serve():
            while True:
                model.reconstruct(X[:8])
        for _ in range(2):
            threading.Thread(target=serve, daemon=True).start()
        failures = 0
        for _ in range(30):
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(int((model.reconstruct(X[:8]) != expected).any()))
            failures += os.wait()[1] != 0
        print(failures)
        """
    assert measure(code) == 0
