"""Which GPUs really work. A GPU can be listed and still be useless: its driver or its design may be too old."""

import ctypes
import sys
import warnings
from dataclasses import dataclass
from importlib.util import find_spec

from scanjudge.core.console import log
from scanjudge.core.errors import UsageError, excerpt


@dataclass(frozen=True)
class Gpu:
    device: str  # cuda:N
    model: str
    fault: str = ""  # why it cannot be used


class _NoGpuError(Exception):
    """Its text says why this machine offers no GPU at all."""


def usable_gpus(device: str) -> list[str]:
    """The working CUDA devices that `device` stands for; none means the CPU. Logs the choice, and its reason."""
    if device == "cpu":
        log.info("Networks run on the CPU.")
        return []
    try:
        asked_for = [gpu for gpu in _listed_gpus() if device in ("auto", "cuda", gpu.device)]
        reason = "; ".join(gpu.fault for gpu in asked_for if gpu.fault) if asked_for else "torch sees no such GPU"
    except _NoGpuError as error:
        asked_for, reason = [], str(error)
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
        raise _NoGpuError("no NVIDIA driver was found")
    if not find_spec("torch"):
        raise _NoGpuError("a GPU needs torch, which is not installed")
    import torch

    with warnings.catch_warnings(action="ignore"):  # they say at length what the log will say
        try:
            torch.cuda.init()
        except (RuntimeError, AssertionError) as error:  # the latter from a torch built without CUDA
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise _NoGpuError(f"torch {torch.__version__} cannot use a GPU here: {cause}") from None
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
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """CUDA's rule: `sm_86` runs on 8.6 to 8.9, `compute_86` on 8.6 and all later GPUs, and `sm_90a` on 9.0 only."""
    form, _, number = architecture.partition("_")
    built_for = divmod(int(number.rstrip("af")), 10)
    if number.endswith("a"):
        return built_for == capability
    runs_on_later_majors = form == "compute" and number.isdigit()
    return built_for <= capability and (runs_on_later_majors or built_for[0] == capability[0])
