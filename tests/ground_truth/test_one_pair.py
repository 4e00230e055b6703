"""One file against another, and the command that only prints."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import scanjudge
from scanjudge import ChallengeError, SubmissionError, UsageError, platforms, testing
from scanjudge.cli.commands import app
from support import ROOT, read_json, save, toy_pair, write_task


def score(prediction, reference, **options):
    return scanjudge.evaluate(prediction, reference, workers=1, **options)


@pytest.fixture
def files(tmp_path):
    reference, prediction = toy_pair()
    return save(tmp_path / "input/c.nii.gz", prediction), save(tmp_path / "truth/c.nii.gz", reference)


@pytest.mark.parametrize(
    ("reference", "prediction"),
    [
        ("a/segmentation.nii.gz", "b/segmentation.nii.gz"),
        ("a/c1.mhd", "a/c1_seg.nhdr"),
        ("a/Zoë 1.nrrd", "ground_truth/other case (2).mhd"),
        ("a/.hidden.nii", "a/._c_0000.mha"),
    ],
)
def test_any_names_and_formats_score_as_folders_do(files, tmp_path, reference, prediction):
    paths = [save(tmp_path / name, labels) for name, labels in zip((reference, prediction), toy_pair(), strict=True)]
    before = sorted(tmp_path.rglob("*"))
    assert score(*paths[::-1]).scores == pytest.approx(score(*(file.parent for file in files)).scores)
    assert sorted(tmp_path.rglob("*")) == before


def test_files_without_an_ending(files, tmp_path):
    bare = [shutil.copy(file, tmp_path / name) for file, name in zip(files, "xy", strict=True)]
    assert score(*bare).scores == score(*files).scores


def test_a_benchmark_a_metric_and_a_report(files, tmp_path):
    options = {"benchmark": "brats2023_gli", "metric": ["dice", "nsd"]}
    result = score(*files, output=tmp_path / "out", report=True, **options)
    assert read_json(tmp_path / "out/metrics.json") == score(*(file.parent for file in files), **options).metrics
    assert {"Dice_WT", "NSD_ET"} < result.scores.keys()
    assert (tmp_path / "out/report.html").exists()


def test_the_settings_of_the_references_folder_hold(files, tmp_path):
    truth = files[1].parent
    (truth / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "a": 1, "b": 2, "ignore": 3}}))
    write_task(truth, "segmentation", {"layout": "{case}"}, metrics=["iou"])
    region = np.ones((24, 20, 12), np.uint8)
    region[18:] = 0
    save(truth / "roi/c.mha", region)
    expected = score(files[0].parent, truth).scores
    (truth / "manifest_test.json").write_text('{"test": ["c", "d"]}')
    result = score(*files)
    assert result.scores == expected
    assert "its folder's task files and dataset.json and roi/" in result.notices[0]


def test_a_label_that_only_the_prediction_holds_is_a_false_positive(files):
    reference, _ = toy_pair()
    save(files[0], reference)
    save(files[1], np.where(reference == 3, 0, reference))
    assert score(*files).scores["Dice"] == pytest.approx(2 / 3)
    save(files[1], np.zeros_like(reference))
    assert score(*files).scores["Dice"] == 0


def test_two_images_need_a_metric(files):
    scan = np.random.default_rng(0).integers(-1000, 1000, (24, 20, 12)).astype(np.int16)
    save(files[0], scan + 2)
    with pytest.raises(SubmissionError):
        score(*files)
    save(files[1], scan)
    with pytest.raises(ChallengeError, match="Give --metric: mae"):
        score(*files)
    assert score(*files, metric="mae").scores == {"MAE": 2}


def test_two_tables(tmp_path):
    (tmp_path / "a.csv").write_text("case,sick\nw,0\nx,0\ny,1\nz,1\n")
    (tmp_path / "b.csv").write_text("case,sick\nw,0.1\nx,0.6\ny,0.5\nz,0.9\n")
    assert score(tmp_path / "b.csv", tmp_path / "a.csv").scores["AUROC"] == 0.75


def test_two_files_of_a_plugins_kind(tmp_path):
    trial = testing.Trial(*testing.kind_tasks(ROOT / "tests/contract/marks_kind.py"), tmp_path)
    name = min(trial.entry)
    expected = trial.score(trial.entry, cases=[Path(name).stem]).scores
    renamed = tmp_path / f"mine{Path(name).suffix}"
    renamed.write_bytes(trial.entry[name])
    assert score(renamed, trial.truth / name).scores == expected


def test_the_same_file_and_swapped_names_are_told(files):
    assert "the same file" in score(files[1], files[1]).notices[0]
    assert "may be swapped" in score(*files[::-1]).notices[0]
    assert "swapped" not in " ".join(score(*files).notices)


def test_the_reference_is_never_found_as_its_own_prediction(files):
    with pytest.raises(SubmissionError, match="no predictions were found"):
        score(files[1].parent, files[1])


def test_faults_name_their_file(files, tmp_path):
    with pytest.raises(UsageError, match=r"nothing\.nii does not exist"):
        score(tmp_path / "nothing.nii", files[1])
    with pytest.raises(ChallengeError, match=r"nothing\.nii does not exist"):
        score(files[0], tmp_path / "nothing.nii")
    with pytest.raises(SubmissionError, match=r"small\.mha: .*shape"):
        score(save(tmp_path / "small.mha", np.ones((3, 3, 3), np.uint8)), files[1])
    files[1].write_bytes(b"")
    with pytest.raises(ChallengeError, match=r"ground truth is at fault: c\.nii\.gz: file is empty"):
        score(*files)


@pytest.mark.parametrize(
    ("exists", "options", "writes"), [(False, [], False), (True, [], True), (False, ["--platform", "files"], True)]
)
def test_it_only_prints_away_from_a_platform(files, tmp_path, monkeypatch, exists, options, writes):
    output = tmp_path / "output"
    monkeypatch.setitem(platforms.PLATFORMS, "files", replace(platforms.PLATFORMS["files"], output=output))
    if exists:
        output.mkdir()
    done = CliRunner().invoke(app, ["evaluate", "--input", str(files[0]), "--ground-truth", str(files[1]), *options])
    assert "Dice" in done.stdout
    assert (output / "metrics.json").exists() == output.exists() == writes
