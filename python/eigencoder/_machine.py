"""What this process may use: cores and memory."""

import functools
import os

import joblib


@functools.lru_cache(maxsize=8)
def _usable_cores(affinity: int) -> int:
    # joblib reads the container's quota from files, which is too slow to repeat at every call.
    return min(affinity, int(joblib.cpu_count()))


def default_threads() -> int:
    """The cores allowed by affinity, the container's quota and ``OMP_NUM_THREADS``."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = _usable_cores(affinity or 1)
    allowance = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(allowance) or cores) if allowance.isdecimal() else cores


_PHYSICAL_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory(needed_bytes: float, purpose: str) -> None:
    """Refuses early what the system would grant lazily and then kill the process for."""
    if needed_bytes > _PHYSICAL_BYTES:
        raise MemoryError(
            f"{purpose} needs about {needed_bytes / 2**30:,.1f} GiB of memory; "
            f"this machine has {_PHYSICAL_BYTES / 2**30:,.1f} GiB."
        )
