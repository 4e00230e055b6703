"""`init` and `check`."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from test_awkward_images import NOTED, REFUSED, SAME

import medmnist_fixtures
import scanjudge
from scanjudge import SubmissionError, example
from support import CHEST_AFFINE, chests, read_json, run, save, toy_pair, write_brats

REFERENCE, PREDICTION = toy_pair()


@pytest.fixture
def bare(tmp_path):
    truth = tmp_path / "truth"
    for case, labels in (("a", REFERENCE), ("b", REFERENCE), ("c", 0 * REFERENCE)):
        save(truth / "brain" / f"{case}.mha", labels)
    for case, hu in chests("ground-truth", 2).items():
        save(truth / "chest" / f"{case}.mha", hu, CHEST_AFFINE)
    (truth / "chest/task.yaml").write_text("task: {kind: ct_generation}")
    medmnist_fixtures.write(truth / "robustness", tmp_path / "input", ["octmnist"], [0])
    return truth


def test_init_writes_files_that_change_no_score_and_warns(bare, tmp_path):
    for case in "abc":
        save(tmp_path / "input" / f"{case}.mha", PREDICTION)
    before = [scanjudge.evaluate(tmp_path / "input", bare / task).scores for task in ("brain", "robustness")]
    done = run("init", bare)
    assert done.returncode == 0, done.stderr
    for warning in (
        "c: reference is empty",
        "a, b: duplicate cases",
        "chest has no prompts",
        "with 2 cases, a Fréchet distance",
    ):
        assert warning in done.stderr
    assert [scanjudge.evaluate(tmp_path / "input", bare / task).scores for task in ("brain", "robustness")] == before
    assert [task["kind"] for task in read_json(bare / "participants/manifest.json")["tasks"]] == [
        "segmentation",
        "ct_generation",
        "medmnist_c",
    ]
    assert "`octmnist`: 148 images, 4 columns" in (bare / "participants/README.md").read_text()
    assert "#" in (bare / "brain/eval_spec.yaml").read_text()


def test_init_keeps_the_task_files_and_refreshes_the_pack(bare):
    written, pack = scanjudge.init(bare).written, bare / "participants"
    assert scanjudge.init(bare).written == []
    spec = bare / "brain/eval_spec.yaml"
    spec.write_text(spec.read_text().replace("on_missing: reject", "on_missing: worst"))
    (pack / "README.md").write_text("Welcome!\n" + (pack / "README.md").read_text() + "Good luck!")
    task_files = {path: path.read_bytes() for path in [*written, bare / "chest/task.yaml"] if path.parent != pack}
    again = scanjudge.init(bare)
    assert (again.written, set(again.kept)) == ([pack / "manifest.json", pack / "README.md"], set(task_files))
    assert {path: path.read_bytes() for path in task_files} == task_files
    assert read_json(pack / "manifest.json")["tasks"][0]["on_missing"] == "worst"
    readme = (pack / "README.md").read_text()
    assert readme.startswith("Welcome!") and readme.endswith("Good luck!") and "gets the worst values" in readme


def test_the_manifest_does_not_depend_on_what_is_hidden(bare, tmp_path):
    scanjudge.init(bare)
    save(bare / "brain/c.mha", PREDICTION)
    np.save(bare / "robustness/octmnist.npy", medmnist_fixtures.labels("octmnist")[::-1])
    save(bare / "chest/chest_01.mha", chests("submission", 1)["chest_01"][2:], CHEST_AFFINE)
    scanjudge.init(bare, pack=tmp_path / "again")
    for name in ("manifest.json", "README.md"):
        assert (tmp_path / "again" / name).read_text() == (bare / "participants" / name).read_text()


def test_init_from_a_bundle(tmp_path):
    data = write_brats(tmp_path / "data")
    scanjudge.init(data, benchmark="glioma_wt_tc_et")
    save(tmp_path / "input/a-seg.mha", PREDICTION)
    save(tmp_path / "input/b-seg.nii.gz", PREDICTION)
    assert scanjudge.check(tmp_path / "input", data) == {"glioma_wt_tc_et": 2}
    assert scanjudge.evaluate(tmp_path / "input", data).metrics["Dice_WT"] == 0.5545


def test_init_for_instance_maps(tmp_path):
    save(tmp_path / "a.mha", np.arange(1000, dtype=np.uint16).reshape(10, 10, 10))
    scanjudge.init(tmp_path, kind="segmentation", mode="3d_instance")
    assert scanjudge.evaluate(tmp_path / "a.mha", tmp_path).metrics["PQ"] == 1


def test_check_agrees_with_the_evaluator_on_every_awkward_file(toy):
    truth, submission = toy
    scanjudge.init(truth)

    def verdict(function, *arguments):
        try:
            function(*arguments)
        except SubmissionError as refusal:
            return str(refusal)
        return None

    for form, data in (SAME | NOTED | REFUSED).items():
        (submission / "c1.nii").write_bytes(data)
        checked = verdict(scanjudge.check, submission, truth / "participants")
        assert checked == verdict(scanjudge.evaluate, submission, truth)
        assert (checked is not None) == (form in REFUSED)


def test_check_needs_no_ground_truth_and_no_torch(tmp_path):
    truth = shutil.copytree(example.GROUND_TRUTH, tmp_path / "truth")
    scanjudge.init(truth, pack=tmp_path)
    shutil.rmtree(truth)
    code = "import sys; sys.modules['torch'] = None; from scanjudge.cli import main; main()"
    submission = shutil.copytree(example.SUBMISSION, tmp_path / "submission")
    arguments = [sys.executable, "-c", code, "check", "--input", submission, "--workers", "1"]
    assert subprocess.check_output(arguments, cwd=tmp_path, text=True).split()[1::4] == ["10", "8", "2"]
    save(submission / "chest/chest_02.mha", np.zeros((9, 9, 9)), CHEST_AFFINE)
    np.savez(submission / "robustness/breastmnist.npz", clean=np.zeros(3))
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 3
    assert "chest_02.mha: volume is scaled" in done.stderr
    assert "breastmnist.npz [clean]: array has the wrong number of rows" in done.stderr
