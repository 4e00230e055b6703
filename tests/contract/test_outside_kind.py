"""A kind in one outside file, with two inputs on the reference's side, gets all that a built-in kind does."""

import json
import logging
from pathlib import Path

import nibabel
import numpy as np
import pytest

import scanjudge
from doc_plugins import SOURCES
from scanjudge import testing

PLUGIN = Path(__file__).with_name("dose_kind.py")
(TASK,) = testing.kind_tasks(PLUGIN)


@pytest.fixture
def trial(tmp_path):
    return testing.Trial(TASK, tmp_path)


def test_the_file_is_short_and_is_the_docs_example():
    assert len(PLUGIN.read_text().splitlines()) < 80
    assert SOURCES["dose.py"] == "# dose.py\n" + PLUGIN.read_text()


@pytest.mark.parametrize("check", testing.CHECKS)
def test_rule(check, trial):
    check(trial)


def test_the_score_is_the_error_inside_the_structures(trial):
    entry = trial.folder(trial.entry)
    errors = []
    for case in range(6):
        folders = (trial.truth, trial.truth / "structures", entry)
        dose, structures, predicted = (nibabel.load(folder / f"case_{case}.nii.gz").get_fdata() for folder in folders)
        errors.append(np.abs(predicted - dose)[structures > 0].mean())
    assert scanjudge.evaluate(entry, trial.truth, workers=1).scores["DoseError"] == pytest.approx(np.mean(errors))


def test_a_case_without_its_second_input_is_the_organisers_fault(trial):
    (trial.truth / "structures/case_2.nii.gz").unlink()
    with pytest.raises(scanjudge.ChallengeError, match=r"structures/\{case\} is missing"):
        trial.score(trial.entry)


def test_init_and_check(trial):
    (trial.truth / "eval_spec.yaml").unlink()
    warnings = scanjudge.init(trial.truth, workers=1).warnings
    assert any("an empty submission would score DoseError" in warning for warning in warnings)
    assert "metrics: [dose_error, d95_error]" in (trial.truth / "eval_spec.yaml").read_text()
    assert json.loads((trial.truth / "manifest_test.json").read_text())["test"] == [f"case_{n}" for n in range(6)]

    manifest = trial.folder({"manifest.json": (trial.truth / "participants/manifest.json").read_bytes()})
    entry = trial.folder(trial.entry)
    assert scanjudge.check(entry, manifest, workers=1) == {"sample": 6}
    nibabel.Nifti1Image(np.zeros((3, 3, 3), np.float32), np.eye(4)).to_filename(entry / "case_1.nii.gz")
    for judge, against in ((scanjudge.check, manifest), (scanjudge.evaluate, trial.truth)):
        with pytest.raises(scanjudge.SubmissionError, match=r"case_1.*shape"):
            judge(entry, against, workers=1)


def test_groups_report_and_rank(trial, tmp_path):
    (trial.truth / "groups.csv").write_text("case,site\n" + "".join(f"case_{n},{'AB'[n // 3]}\n" for n in range(6)))
    for name, skill in (("fair", 0.5), ("good", 0.9)):
        result = trial.score(trial.entry_of(skill), output=tmp_path / name, report=True)
    of_site = np.mean([result.cases.view()[f"case_{n}"]["dose_error"] for n in range(3)])
    assert result.groups[0].scores["DoseError"] == pytest.approx(of_site)
    assert "D95Error" in (tmp_path / "good/report.html").read_text()

    ranking = scanjudge.rank([tmp_path / "fair", tmp_path / "good"], "DoseError", output=tmp_path / "board")
    assert [[entry["name"] for entry in each["entries"]] for each in (ranking, *ranking["groups"])] == [
        ["good", "fair"]
    ] * 3
    low, high = ranking["entries"][0]["metrics"]["DoseError"]["interval"]
    assert low < result.scores["DoseError"] < high


def test_the_cache_follows_both_references(trial, tmp_path, caplog):
    first = trial.score(trial.entry, cache=tmp_path / "cache")
    everything = nibabel.Nifti1Image(np.ones((8, 7, 6), np.uint8), np.diag([2.0, 2.0, 3.0, 1.0]))
    everything.to_filename(trial.truth / "structures/case_0.nii.gz")
    with caplog.at_level(logging.INFO, "scanjudge"):
        second = trial.score(trial.entry, cache=tmp_path / "cache")
    assert "5 of 6 came from the cache" in caplog.text
    assert first.scores != second.scores == trial.score(trial.entry).scores
    assert first.provenance.references["case_0"] != second.provenance.references["case_0"]


def test_dask(trial):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        assert trial.score(trial.entry, scheduler=cluster.scheduler_address).scores == trial.score(trial.entry).scores
