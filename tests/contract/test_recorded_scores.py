"""No score moves unnoticed. scripts/record_scores.py writes the record."""

import json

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


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_scores_are_as_recorded(task, recorded, tmp_path):
    lines = record(task, tmp_path)
    for name, values in recorded[task.name].items():
        assert lines[name] == close_to(values), name


def test_no_recorded_task_has_gone(recorded):
    assert set(recorded) == {task.name for task in TASKS}
