"""The four layouts, and what participants may read on each."""

import json
import shutil

import numpy as np
import pytest

import scanjudge
from scanjudge import ChallengeError, SubmissionError
from scanjudge.platforms import base
from support import GLIOMA, read_json, run, save, toy_pair, write_algorithm_jobs, write_task

REFERENCE, PREDICTION = toy_pair()
ALGORITHM = "grand-challenge-algorithm"


@pytest.fixture
def challenge(tmp_path):
    truth = write_task(tmp_path / "vault", "segmentation", {"id": "toy"}, **GLIOMA)
    for case, prediction in (("secret_1", PREDICTION), ("secret_2", REFERENCE)):
        save(truth / f"{case}.mha", REFERENCE)
        save(tmp_path / "files" / f"{case}.mha", prediction)
    return truth, tmp_path / "files", scanjudge.evaluate(tmp_path / "files", truth).metrics


@pytest.mark.parametrize("key", ["socket", "interface"])
@pytest.mark.parametrize("ending", [".nii.gz", "_0000.mha"])
def test_algorithm_jobs(key, ending, challenge, tmp_path):
    truth, files, expected = challenge
    write_algorithm_jobs(tmp_path / "input", files, key, ending)
    result = scanjudge.evaluate(tmp_path / "input", truth, platform=ALGORITHM)
    assert result.metrics == expected
    assert result.details["tasks"]["toy"]["per_case"]["secret_2"]["WT"]["dice"] == 1


def edited(jobs, **changes):
    return [jobs[0] | changes, *jobs[1:]]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda jobs: jobs[1:], "1 case: prediction is missing"),
        (lambda jobs: edited(jobs, status="Failed"), "1 case: prediction is missing"),
        (lambda jobs: edited(jobs, inputs=jobs[1]["inputs"]), "duplicate"),
        (lambda jobs: edited(jobs, inputs=jobs[0]["inputs"] + jobs[1]["inputs"]), "several cases"),
        (lambda jobs: [], "no predictions were found"),
        (lambda jobs: edited(jobs, pk="../vault"), "leads out"),
        (lambda jobs: edited(jobs, outputs=[{"socket": {"relative_path": "../../../vault"}}]), "leads out"),
        (lambda jobs: [{"outputs": [{"value": 1}]}], "not a list of jobs"),
    ],
)
def test_faulty_jobs(edit, message, challenge, tmp_path):
    truth, files, _ = challenge
    jobs = write_algorithm_jobs(tmp_path / "input", files)
    (tmp_path / "input/predictions.json").write_text(json.dumps(edit(jobs)))
    with pytest.raises(SubmissionError, match=message) as refusal:
        scanjudge.evaluate(tmp_path / "input", truth, platform=ALGORITHM)
    assert "secret" not in str(refusal.value)


def test_several_image_outputs_need_a_socket(challenge, tmp_path):
    truth, files, expected = challenge
    jobs = write_algorithm_jobs(tmp_path / "input", files)
    for job in jobs:
        job["outputs"].append({"socket": {"slug": "heat", "relative_path": "images/heat"}})
        save(tmp_path / "input" / job["pk"] / "output/images/heat/output.mha", REFERENCE)
    (tmp_path / "input/predictions.json").write_text(json.dumps(jobs))
    with pytest.raises(SubmissionError, match="output_socket"):
        scanjudge.evaluate(tmp_path / "input", truth, platform=ALGORITHM)
    write_task(truth, "segmentation", **GLIOMA, output_socket="mask")
    assert scanjudge.evaluate(tmp_path / "input", truth, platform=ALGORITHM).metrics == expected


@pytest.mark.parametrize(
    ("platform", "predictions", "references", "file"),
    [("forithmus", "predictions", "ground_truth", "metrics.json"), ("codabench", "res", "ref", "scores.json")],
)
def test_mounted_ground_truth(platform, predictions, references, file, challenge, tmp_path):
    truth, files, expected = challenge
    (tmp_path / "input").mkdir()
    (tmp_path / "input" / references).symlink_to(truth)
    (tmp_path / "input" / predictions).mkdir()
    arguments = ["--platform", platform, "--input", tmp_path / "input", "--output", tmp_path / "out"]
    assert run(*arguments).returncode == 3  # never the references against themselves
    shutil.copytree(files, tmp_path / "input" / predictions / "wrapper")
    assert run(*arguments).returncode == 0
    assert [path.name for path in (tmp_path / "out").iterdir()] == [file]
    assert read_json(tmp_path / "out" / file) == ({"metrics": expected} if platform == "forithmus" else expected)


def test_the_submission_cannot_choose_the_platform(challenge):
    truth, files, expected = challenge
    shutil.copytree(files, files.parent / "copy")
    shutil.move(files.parent / "copy", files / "ground_truth")
    (files / "predictions.json").write_text("[]")
    assert scanjudge.evaluate(files, truth).metrics == expected


def test_uploaded_ground_truth_wins_and_keeps_the_baked_settings(challenge, tmp_path, monkeypatch):
    truth, files, expected = challenge
    (tmp_path / "uploaded").mkdir()
    monkeypatch.setattr(base, "BAKED_GROUND_TRUTH", truth)
    monkeypatch.setattr(base, "UPLOADED_GROUND_TRUTH", tmp_path / "uploaded")
    assert scanjudge.evaluate(files).metrics == expected
    save(tmp_path / "uploaded/secret_2.mha", REFERENCE)
    assert scanjudge.evaluate(files).metrics["Dice_WT"] == 1


@pytest.mark.parametrize("fault", ["submission", "ground truth", "none"])
def test_hidden_cases_stay_hidden(fault, challenge, tmp_path):
    truth, files, _ = challenge
    write_task(truth, "segmentation", {"id": "toy"}, **GLIOMA, hide_cases=True)
    (files / "secret_2.mha").rename(files / "SECRET_2.mha")
    save(files / "secret_3.mha", REFERENCE)
    if fault == "submission":
        save(files / "secret_1.mha", PREDICTION[1:])
    if fault == "ground truth":
        save(truth / "secret_1.mha", np.where(REFERENCE, 77, 0).astype(np.uint8))
    done = run("--input", files, "--ground-truth", truth, "--output", tmp_path / "out", "--workers", 2)
    assert done.returncode == {"submission": 3, "ground truth": 4, "none": 0}[fault]
    public = done.stdout + done.stderr + "".join(path.read_text() for path in (tmp_path / "out").glob("metrics.json"))
    assert not [word for word in ("secret", "vault", "24x20", "found 77") if word in public.lower()]


def test_a_references_content_is_told_to_the_organiser_only(challenge):
    truth, files, _ = challenge
    save(truth / "secret_1.mha", np.where(REFERENCE, 77, 0).astype(np.uint8))
    with pytest.raises(ChallengeError, match=r"secret_1\.mha: file holds labels outside the task\. The organiser"):
        scanjudge.evaluate(files, truth)
    with pytest.raises(ChallengeError, match="found 77"):
        scanjudge.prepare(truth)


def test_the_last_line_is_short_and_cannot_be_forged(challenge, tmp_path):
    truth, files, _ = challenge
    deep = files.joinpath(*["x" * 200] * 8, "a\nAll is well")
    for name in ("secret_1.mha", "secret_1.nii", "secret_1.nrrd", "secret_2.nii"):
        save(deep / name, REFERENCE)
    lines = run("--input", files, "--ground-truth", truth, "--output", tmp_path / "out").stderr.splitlines()
    assert lines[-1].startswith("Submission refused, 2 problems. 2 cases: duplicate files for one case. Keep one.")
    assert len(lines[-1]) < 1024
    assert not any(line.startswith("All is well") for line in lines)
