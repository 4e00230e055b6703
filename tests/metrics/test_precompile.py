"""An image cannot store machine code once it runs, so its build must compile every kernel, for every input."""

import importlib
import pkgutil
import sys

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from scanjudge import metrics
from scanjudge.metrics import segmentation
from scanjudge.metrics.compiled import kernel
from scanjudge.metrics.geometry import runs
from scanjudge.metrics.precompile import compile_kernels
from scanjudge.metrics.segmentation import REGION_METRICS
from scanjudge.metrics.surface import CONVENTIONS


def signatures():
    modules = [importlib.import_module(m.name) for m in pkgutil.walk_packages(metrics.__path__, "scanjudge.metrics.")]
    return {
        name: len(value.signatures)
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, Dispatcher) and not value.targetoptions.get("forceinline")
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


DAMAGE = {
    "emptied": lambda data: b"",
    "cut off": lambda data: data[: len(data) // 2],
    "other machine code": lambda data: data.replace(b"\x7fELF", b"\x7fELG") + b"\0",
}


@pytest.mark.parametrize(("ending", "damage"), [("nbi", "emptied"), *(("nbc", damage) for damage in DAMAGE)])
def test_a_damaged_kernel_is_compiled_and_stored_again(ending, damage, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "doubling.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.delitem(sys.modules, "doubling", raising=False)

    def was_loaded():
        double = kernel(importlib.import_module("doubling").double)
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    assert [was_loaded(), was_loaded()] == [False, True]
    (path,) = tmp_path.rglob(f"*.{ending}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [was_loaded(), was_loaded()] == [False, True]
