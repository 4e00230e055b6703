"""An image cannot store machine code once it runs, so its build must compile every kernel, for every input."""

import importlib
import os
import pkgutil
import runpy
import subprocess
import sys

import numpy as np
import pytest

from scanjudge import metrics
from scanjudge.metrics import segmentation
from scanjudge.metrics.compiled import compiler, kernels
from scanjudge.metrics.geometry import runs
from scanjudge.metrics.precompile import compile_kernels
from scanjudge.metrics.segmentation import REGION_METRICS
from scanjudge.metrics.surface import CONVENTIONS


def signatures():
    modules = [importlib.import_module(m.name) for m in pkgutil.walk_packages(metrics.__path__, "scanjudge.metrics.")]
    return {
        name: len(value.loaded)
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, kernels.Kernel)
    }


def test_each_kernel_has_the_one_form_that_is_compiled_ahead(monkeypatch):
    compile_kernels()
    ahead = signatures()
    assert ahead == dict.fromkeys(ahead, 1)
    for limit, shape, dtype in ((10_000, (9, 8, 7), np.float32), (3, (9, 8, 7), np.int16), (3, (9, 1), np.uint8)):
        monkeypatch.setattr(runs, "_ALWAYS_RUNS", limit)
        pair = np.random.default_rng(0).integers(0, 3, (2, *shape)).astype(dtype)
        for convention in CONVENTIONS:
            spacing = (1, 2, 3)[: len(shape)]
            segmentation.score_regions(*pair, spacing, {"a": [1]}, metrics=REGION_METRICS, convention=convention)
    assert signatures() == ahead


def test_stored_kernels_run_without_numba():
    compile_kernels()
    script = "import sys, scanjudge.metrics.precompile as p; p.compile_kernels(); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    path = tmp_path / "scaling.py"
    path.write_text("def scale(x) -> int:\n    return FACTOR * x\n")
    return path


@pytest.fixture
def scale(source, monkeypatch):
    """Scales 21 as a new process would, and tells whether that took compiling."""
    compiled, compile_ = [], compiler.machine_code
    monkeypatch.setattr(compiler, "machine_code", lambda *given: compiled.append(given) or compile_(*given))

    def scale(factor=2):
        compiled.clear()
        names = {"FACTOR": factor}
        exec(compile(source.read_text(), source, "exec"), names)
        return kernels.kernel(names["scale"])(21), "compiled" if compiled else "loaded"

    return scale


DAMAGE = {
    "emptied": lambda data: b"",
    "cut off": lambda data: data[: len(data) // 2],
    "one bit": lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_kernel_is_compiled_and_stored_again(damage, scale, tmp_path):
    assert [scale(), scale()] == [(42, "compiled"), (42, "loaded")]
    (path,) = tmp_path.glob("__pycache__/*.kernel")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [scale(), scale()] == [(42, "compiled"), (42, "loaded")]


def test_code_is_renewed_with_its_source_and_with_an_imported_constant(scale, source):
    assert [scale(2), scale(3)] == [(42, "compiled"), (63, "compiled")]
    before = source.stat()
    source.write_text(source.read_text().replace("*", "+"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scale(2) == (23, "compiled")


def test_code_for_another_processor_is_not_loaded_even_under_the_right_name(scale, tmp_path, monkeypatch):
    scale()
    (ours,) = tmp_path.glob("__pycache__/*.kernel")
    with monkeypatch.context() as patch:
        patch.setattr(kernels, "processor", lambda: ("another", ""))
        assert scale() == (42, "compiled")
    (theirs,) = set(tmp_path.glob("__pycache__/*.kernel")) - {ours}
    theirs.replace(ours)
    assert scale() == (42, "compiled")


def test_code_is_kept_in_the_users_cache_or_else_nowhere(scale, tmp_path, monkeypatch):
    (tmp_path / "__pycache__").touch()  # not even root can make this folder now
    assert [scale(), scale()] == [(42, "compiled"), (42, "loaded")]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__"))
    assert [scale(), scale()] == [(42, "compiled"), (42, "compiled")]


def kernel_of(text, source):
    source.write_text(text)
    return kernels.kernel(runpy.run_path(str(source))["f"])


def test_each_type_and_layout_of_array_gets_code_of_its_own(source):
    last = kernel_of("def f(a, scale) -> float:\n    return a[-1, -2] * scale\n", source)
    array = np.arange(12).reshape(3, 4)
    assert [last(array, 1), last(array.T, 1), last(array.astype(np.float32), 0.5)] == [10, 7, 5]


def test_a_kernel_that_could_raise_is_refused(source):
    checked = kernel_of("def f(x) -> int:\n    assert x\n    return x\n", source)
    with pytest.raises(TypeError, match="may raise"):
        checked(1)
