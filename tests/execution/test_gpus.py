"""Choosing a GPU, with stand-ins for the driver and for torch's view of the cards. No GPU has ever run these."""

import logging
import os
import shutil
import subprocess
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest

from containers import write_old_driver
from scanjudge import UsageError
from scanjudge.execution import resources
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.execution.runner import LocalExecutor

CAPABILITIES = {"V100": (7, 0), "T4": (7, 5), "L4": (8, 9), "H100": (9, 0), "future": (14, 0)}
JOBS = [Job(print, "c", (), None, "", weights=(("w", "0"),))] * 9


@pytest.fixture
def install(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "scanjudge")

    def install(*models, kernels=("sm_75", "sm_80", "sm_86", "sm_90", "sm_120", "compute_120")):
        cuda = SimpleNamespace(
            init=lambda: None,
            device_count=lambda: len(models),
            get_device_name=models.__getitem__,
            get_device_capability=lambda n: CAPABILITIES[models[n]],
            get_arch_list=lambda: kernels,
        )
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, __spec__=ModuleSpec("torch", None)))
        monkeypatch.setattr(resources, "_has_driver", lambda: True)

    return install


def devices(device):
    return LocalExecutor(Runtime(device)).devices(JOBS)


def test_one_worker_per_gpu_that_has_kernels(install, caplog):
    install("T4", "V100", "L4", "future")
    assert devices("auto") == devices("cuda") == ["cuda:0", "cuda:2", "cuda:3"]
    assert "run on cuda:0 (T4), cuda:2 (L4), cuda:3 (future); this torch has no kernels for cuda:1" in caplog.text
    assert devices("cuda:2") == ["cuda:2"]
    assert set(devices("cpu")) == {"cpu"}
    with pytest.raises(UsageError, match="no such GPU"):
        devices("cuda:5")


@pytest.mark.parametrize(
    ("model", "kernels"), [("V100", ["sm_75", "compute_75"]), ("H100", ["sm_86"]), ("L4", ["sm_80a", "sm_90"])]
)
def test_a_gpu_without_kernels(model, kernels, install, caplog):
    install(model, kernels=kernels)
    assert set(devices("auto")) == {"cpu"}
    assert f"run on the CPU: this torch has no kernels for cuda:0 ({model}, compute capability" in caplog.text
    with pytest.raises(UsageError, match="no kernels"):
        devices("cuda")


def test_a_driver_without_torch(install, monkeypatch):
    install("T4")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert set(devices("auto")) == {"cpu"}
    with pytest.raises(UsageError, match="needs torch"):
        devices("cuda")


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="the stand-in driver is C for Linux")
def test_the_real_torch_on_a_driver_that_is_too_old(tmp_path):
    code = "from scanjudge.execution.resources import usable_gpus; print(usable_gpus('auto')); usable_gpus('cuda')"
    environment = os.environ | {"LD_LIBRARY_PATH": str(write_old_driver(tmp_path))}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert done.stdout == "[]\n"
    assert "--device cuda was asked for, but torch " in done.stderr.splitlines()[-1]
    assert "driver on your system is too old (found version 12020)" in done.stderr.splitlines()[-1]
    assert "Warning" not in done.stderr
