"""`--cache`: only what is missing or changed is computed."""

import re
import shutil
import subprocess

import pytest

import scanjudge
from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.execution.jobs import Job, Runtime, run_job
from scanjudge.features import measure as ct_measure
from scanjudge.io.source import Source
from support import (
    GLIOMA,
    command,
    read_json,
    run,
    save,
    toy_pair,
    wait_for,
    write_ct_task,
    write_slow_cases,
    write_task,
    zip_folder,
)

REFERENCE, PREDICTION = toy_pair()


def test_what_is_recomputed(toy, tmp_path, monkeypatch):
    (truth, submission), cache, read = toy, tmp_path / "cache", []
    for n in (1, 2, 3):
        save(truth / f"c{n}.nii.gz", REFERENCE)
        save(submission / f"c{n}.mha", PREDICTION.clip(0, n))
    original = LabelRuns.read

    def noting_predictions(reader, files, expected):
        if files[0].name.endswith(".mha"):
            read.append(files[0].name)
        return original(reader, files, expected)

    monkeypatch.setattr(LabelRuns, "read", noting_predictions)

    def computed(place=submission):
        expected = scanjudge.evaluate(place, truth).details
        read.clear()
        assert scanjudge.evaluate(place, truth, cache=cache).details == expected
        return [name[:2] for name in read]

    assert computed() == ["c1", "c2", "c3"]
    entries = sorted(cache.rglob("*.npz"))
    assert computed() == computed(zip_folder(submission, tmp_path / "s.zip")) == []
    entries[0].write_bytes(entries[0].read_bytes().replace(b'"dice": 0', b'"dice": 1'))
    entries[1].write_bytes(entries[2].read_bytes())
    assert len(computed()) == 2
    assert computed() == []
    save(submission / "c2.mha", REFERENCE)
    save(truth / "c3.nii.gz", PREDICTION)
    assert computed() == ["c2", "c3"]
    write_task(truth, "segmentation", {"id": "toy"}, **GLIOMA, surface="pooled")
    assert computed() == ["c1", "c2", "c3"]


def test_one_changed_volume_costs_one_volume_and_new_weights_cost_all(tmp_path, monkeypatch):
    truth, read, original = write_ct_task(tmp_path / "truth", 3), [], ct_measure._load
    submission = shutil.copytree(scanjudge.example.SUBMISSION / "chest", tmp_path / "input")
    monkeypatch.setattr(ct_measure, "_load", lambda *arguments: read.append(1) or original(*arguments))

    def score():
        read.clear()
        return scanjudge.evaluate(submission, truth, cache=tmp_path / "cache", workers=1).scores, len(read)

    first, volumes = score()
    assert (volumes, score()) == (6, (first, 0))
    shutil.copy(submission / "chest_08.mha", submission / "chest_02.mha")
    changed, volumes = score()
    assert (volumes, changed) == (1, scanjudge.evaluate(submission, truth, workers=1).scores)
    config = truth / "example-only-clip/open_clip_config.json"
    config.write_text(config.read_text().replace("0.4", "0.5"))
    assert score()[1] == 6


def test_a_file_replaced_during_its_job_is_not_kept_under_the_old_bytes(tmp_path):
    path, replacements = tmp_path / "c", ["newer"]

    def read(*_):
        if replacements:
            path.write_text(replacements.pop())
        return {"text": path.read_text()}

    job, runtime = Job(read, "c", (Source.of(path),), None, ""), Runtime(cache=tmp_path / "cache")
    for expected, reused in (("newer", False), ("old", False), ("old", True)):
        path.write_text("old")
        outcome = run_job(job, runtime)
        assert (outcome.record, outcome.reused) == ({"text": expected}, reused)


def test_the_cache_cannot_lie_in_the_submission(toy):
    with pytest.raises(scanjudge.UsageError, match="inside the submission"):
        scanjudge.evaluate(toy[1], toy[0], cache=toy[1] / "cache")


def test_a_killed_run_resumes_and_two_runs_share_a_cache(tmp_path):
    truth, submission = write_slow_cases(tmp_path, 8)
    arguments = [
        "--input",
        submission,
        "--ground-truth",
        truth,
        "--cache",
        tmp_path / "cache",
        "--workers",
        1,
        "--output",
    ]
    with subprocess.Popen(command(*arguments, tmp_path / "killed")) as driver:
        wait_for(lambda: len(list((tmp_path / "cache").rglob("*.npz"))) >= 2)
        driver.kill()
    finished = len(list((tmp_path / "cache").rglob("*.npz")))
    with subprocess.Popen(command(*arguments, tmp_path / "beside")) as other:
        done = run(*arguments, tmp_path / "again")
    assert (done.returncode, other.returncode) == (0, 0)
    assert int(re.search(r"(\d+) of 8 came from the cache", done.stderr)[1]) >= finished
    assert (
        read_json(tmp_path / "again/metrics.json")
        == read_json(tmp_path / "beside/metrics.json")
        == scanjudge.evaluate(submission, truth).metrics
    )
