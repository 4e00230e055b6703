"""How many CPUs and how much memory this process may really use."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from scanjudge.core.errors import UsageError

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _cgroup_values(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's group and each group above it. No limit yields nothing."""
    groups = {Path("/")}
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                groups |= {Path(path), *Path(path).parents}
    for root in (CGROUP_ROOT, CGROUP_ROOT / controller):
        for group in groups:
            with suppress(OSError, ValueError):
                folder = root / group.relative_to("/")
                values = [int(word) for name in names for word in (folder / name).read_text().split()]
                if values and min(values) > 0:
                    yield values


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_cgroup_values("cpu", "cpu.max"), *_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cpus, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory() -> int:
    import psutil

    limits = [int(psutil.virtual_memory().available)]
    for name in ("memory.max", "memory.limit_in_bytes"):
        limits += [values[0] for values in _cgroup_values("memory", name)]
    if sys.platform != "win32":
        import resource

        # Grand Challenge sets this per process, to what the whole machine can hold.
        limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
        if limit != resource.RLIM_INFINITY:
            limits.append(limit)
    return min(limits)


def pool_size(bytes_per_worker: int) -> int:
    driver_bytes = 1 << 29
    return max(1, min(usable_cpus(), (usable_memory() - driver_bytes) // bytes_per_worker))


def check_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise UsageError(f"Unknown device {device!r}; choose auto, cpu, cuda or cuda:N.")
