"""What this process may use: cores and memory."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import threadpoolctl

from .._version import __version__
from . import INSTRUCTION_SET

_PHYSICAL_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_ALWAYS_AVAILABLE_BYTES = 2**25  # less than the imports take; small calls read no files


def _affinity() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.lru_cache(maxsize=8)
def _usable_cores(affinity: int) -> int:
    import joblib

    # joblib reads the container's quota from files, which is too slow to repeat at every call.
    return min(affinity, int(joblib.cpu_count()))


def _allowed_threads() -> int:
    cores = _usable_cores(_affinity())
    allowance = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(allowance) or cores) if allowance.isdecimal() else cores


class _CoreController(threadpoolctl.LibController):
    """Lets ``threadpool_limits`` cap the default thread count of the whole process."""

    user_api = internal_api = "eigencoder"
    filename_prefixes = (f"_core_{INSTRUCTION_SET}",)
    check_symbols = (f"PyInit__core_{INSTRUCTION_SET}",)
    limit: int | None = None

    def get_num_threads(self) -> int:
        allowed = _allowed_threads()
        return min(allowed, self.limit or allowed)

    def set_num_threads(self, num_threads: int) -> None:
        # A limit ends by setting the earlier count, which must not stay behind as a cap.
        _CoreController.limit = num_threads if 0 < num_threads < _allowed_threads() else None

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_CoreController)


def default_threads() -> int:
    """The cores allowed by affinity, the container, ``OMP_NUM_THREADS`` and threadpoolctl."""
    return _CoreController.limit or _allowed_threads()


def _read_if_present(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _memory_limit_files() -> Iterator[Path]:
    """Of this process's cgroup and those above it. A container sees its own as the top one."""
    for line in _read_if_present(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            top, name = _CGROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            top, name = _CGROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        yield from (top / level / name for level in (group, *group.parents))


def require_memory(needed_bytes: float, purpose: str) -> None:
    """Refuses early what the system would grant lazily and then kill the process for."""
    if needed_bytes <= _ALWAYS_AVAILABLE_BYTES:
        return
    limits = map(_read_if_present, _memory_limit_files())
    container = min((int(limit) for limit in limits if limit.isdecimal()), default=math.inf)
    available = min(container, _PHYSICAL_BYTES)
    if needed_bytes > available:
        owner = "this machine has" if available < container else "this process's cgroup allows"
        raise MemoryError(
            f"{purpose} needs about {needed_bytes / 2**30:,.2f} GiB of memory; "
            f"{owner} {available / 2**30:,.2f} GiB."
        )
