"""No score moves unnoticed. scripts/record_scores.py writes the record."""

import json
import multiprocessing
import platform
from concurrent.futures import ProcessPoolExecutor

import pytest
from sample_tasks import TASKS

from scripts.record_scores import RECORD, record


def close_to(value):
    if isinstance(value, list):
        return [close_to(item) for item in value]
    return pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value


@pytest.fixture(scope="module")
def recorded():
    return json.loads(RECORD.read_text(encoding="utf-8"))


def record_with_avx2(task, scratch, monkeypatch):
    """Products of float32 matrices differ by 1e-8 between OpenBLAS's kernels, which are chosen as NumPy is imported."""
    if platform.machine() != "x86_64":
        pytest.skip("MS-SSIM was recorded with OpenBLAS's kernels for AVX2")
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(record, task, scratch).result()


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_scores_are_as_recorded(task, recorded, tmp_path, monkeypatch):
    uses_float32 = task.kind == "ct_generation" and "ms_ssim" in task.settings.get("metrics", ())
    lines = record_with_avx2(task, tmp_path, monkeypatch) if uses_float32 else record(task, tmp_path)
    for name, values in recorded[task.name].items():
        assert lines[name] == close_to(values), name


def test_no_recorded_task_has_gone(recorded):
    assert set(recorded) == {task.name for task in TASKS}
