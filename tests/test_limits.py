"""The cores and the memory that the process is allowed."""

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import eigencoder as ec
from eigencoder._native import core, machine
from support import run_python, table

UNSET = {f"{library}_NUM_THREADS": "" for library in ("OMP", "OPENBLAS")}


def test_threadpool_limits_cap_the_default_only(monkeypatch):
    monkeypatch.setattr(machine, "_allowed_threads", lambda: 4)
    seen, scatter = [], core.scatter
    monkeypatch.setattr(core, "scatter", lambda *args: seen.append(args[-1]) or scatter(*args))

    def threads_used(**parameters):
        ec.PCA(2, **parameters).fit(table(2000)[0])
        return seen[-1]

    with threadpool_limits(2):
        with threadpool_limits(1):
            assert (threads_used(), threads_used(n_threads=3)) == (1, 3)
        assert threads_used() == 2
    with threadpool_limits(1, user_api="blas"), threadpool_limits(9, user_api="eigencoder"):
        assert threads_used() == 4
    monkeypatch.setattr(machine, "_allowed_threads", lambda: 6)
    assert threads_used() == 6
    listed = [pool for pool in threadpool_info() if pool["user_api"] == "eigencoder"]
    assert [(pool["num_threads"], pool["version"]) for pool in listed] == [(6, ec.__version__)]


def test_threadpool_limits_hold_before_any_estimator_is_imported():
    code = """
        import eigencoder, threadpoolctl
        with threadpoolctl.threadpool_limits(1):
            from eigencoder._native.machine import _allowed_threads, default_threads
            print(default_threads())
        print(default_threads() == _allowed_threads())
        """
    assert run_python(code, **UNSET) == "1\nTrue\n"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


@pytest.mark.parametrize(
    "files",
    [
        {"membership": "0::/", "memory.max": 2**28},
        {"membership": "0::/pod/job", "pod/memory.max": 2**28, "pod/job/memory.max": "max"},
        {"membership": "0::/pod/a:b", "pod/memory.max": 2**30, "pod/a:b/memory.max": 2**28},
        {"membership": "4:memory:/docker/id\n0::/", "memory/memory.limit_in_bytes": 2**28},
        {
            "membership": "5:cpu:/other\n4:blkio,memory:/job",
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/other/memory.limit_in_bytes": 1,
            "memory/job/memory.limit_in_bytes": 2**28,
        },
    ],
)
def test_a_cgroup_limits_memory(cgroups, files):
    cgroups(files)
    machine.require_memory(2**28, "This")
    with pytest.raises(MemoryError, match=r"0\.60 GiB.*cgroup allows 0\.25 GiB"):
        ec.Autoencoder((4000, 4000), epochs=0).fit(table()[0])


@pytest.mark.parametrize("files", [{}, {"membership": "0::/", "memory.max": "max"}])
def test_without_a_cgroup_limit_the_machine_sets_it(cgroups, files):
    cgroups(files)
    machine.require_memory(2**29, "This")
    with pytest.raises(MemoryError, match="this machine has"):
        machine.require_memory(2**60, "This")
