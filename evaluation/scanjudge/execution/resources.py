"""The CPUs, memory and GPUs that this process may really use. A listed GPU, or its driver, may be too old."""

import ctypes
import math
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from scanjudge.core.console import log
from scanjudge.core.errors import UsageError, excerpt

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


@dataclass(frozen=True)
class Gpu:
    device: str = ""  # cuda:N, or empty if the fault is that of the whole machine
    model: str = ""
    fault: str = ""  # why it cannot be used


def usable_gpus(device: str) -> list[str]:
    """The working CUDA devices that `device` stands for; none means the CPU. Logs the choice, and its reason."""
    if device == "cpu":
        log.info("Networks run on the CPU.")
        return []
    asked_for = [gpu for gpu in _listed_gpus() if device in ("auto", "cuda") or gpu.device in (device, "")]
    reason = "; ".join(gpu.fault for gpu in asked_for if gpu.fault) if asked_for else "torch sees no such GPU"
    working = [gpu for gpu in asked_for if not gpu.fault]
    if working:
        names = excerpt(f"{gpu.device} ({gpu.model})" for gpu in working)
        log.info("Networks run on %s%s.", names, f"; {reason}" if reason else "")
    elif device == "auto":
        log.info("Networks run on the CPU: %s.", reason)
    else:
        raise UsageError(f"--device {device} was asked for, but {reason}. Use --device cpu.")
    return [gpu.device for gpu in working]


def _listed_gpus() -> list[Gpu]:
    if not _has_driver():  # asked first, because importing torch takes seconds
        return [Gpu(fault="no NVIDIA driver was found")]
    if not find_spec("torch"):
        return [Gpu(fault="a GPU needs torch, which is not installed")]
    import torch

    with warnings.catch_warnings(action="ignore"):  # they say at length what the log will say
        try:
            torch.cuda.init()
        except (RuntimeError, AssertionError) as error:  # the latter from a torch built without CUDA
            cause = str(error).partition("\n")[0].partition(". ")[0]
            return [Gpu(fault=f"torch {torch.__version__} cannot use a GPU here: {cause}")]
        gpus = []
        for n in range(torch.cuda.device_count()):
            device = f"cuda:{n}"
            model = torch.cuda.get_device_name(n)
            major, minor = torch.cuda.get_device_capability(n)
            fault = f"this torch has no kernels for {device} ({model}, compute capability {major}.{minor})"
            has_kernels = any(_runs_on(architecture, (major, minor)) for architecture in torch.cuda.get_arch_list())
            gpus.append(Gpu(device, model, "" if has_kernels else fault))
    return gpus


def _has_driver() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    return False


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """CUDA's rule: `sm_86` runs on 8.6 to 8.9, `compute_86` on 8.6 and all later GPUs, and `sm_90a` on 9.0 only."""
    form, _, number = architecture.partition("_")
    built_for = divmod(int(number.rstrip("af")), 10)
    if number.endswith("a"):
        return built_for == capability
    runs_on_later_majors = form == "compute" and number.isdigit()
    return built_for <= capability and (runs_on_later_majors or built_for[0] == capability[0])
