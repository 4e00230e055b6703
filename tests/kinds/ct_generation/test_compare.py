"""`scanjudge compare` on folders, and `VolumeMetrics` on arrays and tensors."""

import re

import numpy as np
import pytest
import torch

import scanjudge
from generator_fixtures import SMALL, notices_with, phantoms, write_set
from scanjudge import ChallengeError, UsageError, VolumeMetrics
from scanjudge.features import measure
from scanjudge.metrics import kid
from support import ROOT, SMALL_CT, read_json, run

SETTINGS = SMALL | {"fid": SMALL_CT["fid"], "ms_ssim": {"max_volumes": 3}}
REAL, TRAINING = phantoms(0, 4), phantoms(300, 3)
GENERATED = [*phantoms(100, 3), np.roll(TRAINING[2], 2, 1), REAL[0]]
SPACING_MM = (7, 7, 8)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("compare")
    write_set(root / "real", REAL, "patient{}/ct.nii.gz")
    return root / "real", write_set(root / "generated", GENERATED), write_set(root / "training", TRAINING)


@pytest.fixture(scope="module")
def of_files(folders):
    real, generated, training = folders
    return scanjudge.compare(real, generated, training=training, settings=SETTINGS, workers=1)


@pytest.fixture(scope="module")
def judge():
    return VolumeMetrics(REAL, spacing_mm=SPACING_MM, training=TRAINING, axes="LPS", **SETTINGS)


def test_the_command_needs_no_task_files_and_writes_the_report(folders, tmp_path):
    real, generated, training = folders
    options = ["--training", training, "--metric", "copies", "--intensity", "-1000,1000", "--workers", "1"]
    done = run("compare", real, generated, "--output", tmp_path / "out", *options)
    assert done.returncode == 0, done.stderr
    assert read_json(tmp_path / "out/metrics.json") == {"Copies": 0.2}
    assert "v04 = patient0/ct.nii.gz" in done.stderr
    assert "Training scan v02.mha" in (tmp_path / "out/report.html").read_text()
    assert sorted(path.name for path in real.iterdir()) == [f"patient{n}" for n in range(4)]


def test_compare_gives_every_score_that_needs_no_pairs(of_files):
    keys = ["KID", "Precision", "Recall", "Density", "Coverage", "MS_SSIM", "Copies"]
    assert list(of_files.scores) == ["FVD_CTNet", *(f"FID_2p5D_{p}" for p in ("Avg", "XY", "XZ", "YZ")), *keys]
    assert notices_with(of_files, "protocol quick")


def test_the_commands_options_and_a_tasks_settings_are_keywords(folders, tmp_path):
    real, generated, training = folders
    chosen = scanjudge.compare(real, generated, metric="kid", backbone="resnet50", settings=SMALL, workers=1)
    assert list(chosen.scores) == ["KID"]
    assert notices_with(chosen, "fvd on resnet50")
    with pytest.raises(scanjudge.SubmissionError, match="takes exactly 3 volumes, and got 5"):
        scanjudge.compare(real, generated, metric="ms_ssim", settings={"count": 3}, workers=1)
    with pytest.raises(scanjudge.SubmissionError, match="v02: prediction is missing"):
        scanjudge.compare(training, write_set(tmp_path, TRAINING[:2]), metric="ms_ssim", settings={"paired": True})


def test_a_training_scan_that_cannot_be_read_is_not_passed_over(folders, tmp_path):
    (write_set(tmp_path, TRAINING[:1]) / "v01.mnc").touch()
    with pytest.raises(ChallengeError, match=r"v01\.mnc: .*format that cannot be read"):
        scanjudge.compare(*folders[:2], training=tmp_path, metric="copies")


def test_mri_is_scored_between_percentiles_and_refused_as_ct(tmp_path):
    def mri(volumes, gain):
        return [gain * (hu + 1000.0) for hu in volumes]

    real, settings = write_set(tmp_path / "real", mri(REAL, 1)), SMALL | {"metrics": ["fvd"]}
    brighter = write_set(tmp_path / "brighter", mri(REAL, 4))
    assert scanjudge.compare(real, brighter, intensity="percentiles", settings=settings, workers=1).scores == {
        "FVD_CTNet": pytest.approx(0, abs=1e-6)
    }
    with pytest.raises(ChallengeError, match=r"A real volume cannot be used: v00\.mha.*`percentiles` for MRI"):
        scanjudge.compare(real, brighter, settings=settings, workers=1)


def test_folders_that_cannot_be_compared(folders, tmp_path):
    real, generated, training = folders
    for arguments, options, message in [
        ((tmp_path, generated), {}, "is no folder with volumes"),
        ((real, tmp_path / "absent"), {}, "does not exist"),
        ((real.parent, generated), {}, "lies inside"),
        ((real, generated), {"training": training.parent}, "lies inside"),
        ((real, generated), {"settings": {"metrics": ["copies"]}}, "go together"),
        ((real, generated), {"settings": {"metrics": ["kid"]}, "training": training}, "go together"),
        ((real, generated), {"intensity": (1, 0)}, "low below high"),
    ]:
        with pytest.raises(UsageError, match=message):
            scanjudge.compare(*arguments, **options)


def test_arrays_and_tensors_score_as_files_do_and_the_networks_are_kept(of_files, judge, monkeypatch):
    monkeypatch.setattr(measure, "open_network", None)
    judge.reset()
    judge.update(phantoms(200, 2))
    assert judge.compute()["FVD_CTNet"] != pytest.approx(of_files.scores["FVD_CTNet"])
    judge.reset()
    judge.update(torch.tensor(np.stack(GENERATED[:2]), dtype=torch.float32, requires_grad=True)[:, None])
    assert "Precision" not in judge.compute()
    judge.update(GENERATED[2])
    judge.update(iter([np.stack(GENERATED[3:])]))
    scores = judge.compute()
    assert scores == pytest.approx(of_files.scores, rel=1e-5)
    assert scores.copies == {3: 2}
    assert notices_with(scores, "1 volume equal to a reference (4 = 0)")
    assert kid(judge.real_features, judge.generated_features) == pytest.approx(scores["KID"])


def test_features_are_returned_and_obey_the_axes(judge):
    features = judge.features(REAL[:2])
    assert {name: rows.shape[1] for name, rows in features.items()} == dict.fromkeys(("fvd", "XY", "XZ", "YZ"), 2048)
    assert features["fvd"] == pytest.approx(judge.real_features[:2])
    turned = VolumeMetrics([hu[::-1].transpose(2, 0, 1) for hu in REAL], (8, 7, 7), axes="SRP", metrics="kid", **SMALL)
    assert turned.real_features == pytest.approx(judge.real_features)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda judge: judge.update(np.zeros((2, 40, 40, 40))), r"generated volume 0: volume is scaled to \[0, 1\]"),
        (lambda judge: judge.update(np.full((40, 40, 40), np.nan)), "NaN"),
        (lambda judge: judge.update(np.zeros((2, 3, 40, 40, 40))), r"got \(2, 3, 40, 40, 40\)"),
        (lambda judge: judge.update(REAL[0][:, :, 0]), r"got \(48, 48\)"),
        (lambda judge: judge.update("folder"), "For files, use `compare`"),
        (lambda judge: judge.update([{"image": REAL[0]}]), "got dict"),
        (lambda judge: judge.update(REAL[0], spacing_mm=(7, 7)), "one positive number or three"),
        (lambda judge: judge.update(REAL[0], spacing_mm=0.007), "absurd size"),
        (lambda judge: judge.compute(), "at least two generated volumes, got 0"),
        (lambda _: VolumeMetrics(REAL, 7, axes="RLS"), "axes must have"),
        (lambda _: VolumeMetrics(REAL, 7, metrics=["copies"]), "go together"),
        (lambda _: VolumeMetrics(REAL, 7, metrics=["clip", "kid"]), "unpaired"),
        (lambda _: VolumeMetrics(REAL, 7, intensty="hu"), "intensty"),
        (lambda _: VolumeMetrics(REAL[:1], 7, metrics="ms_ssim"), "at least two real volumes"),
        (
            lambda _: VolumeMetrics([hu / 2000 + 0.5 for hu in REAL], 7, metrics="ms_ssim", check_hounsfield=False),
            "real volume 0: volume fills only a sliver.*`intensity`",
        ),
    ],
)
def test_unusable_input_is_refused(call, message, judge):
    judge.reset()
    with pytest.raises(UsageError, match=message):
        call(judge)


def test_the_training_loop_of_the_docs(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/generators.md").read_text(), re.DOTALL)
    small = code.replace("metrics=[", 'fvd={"shape": [12, 48, 48]}, metrics=[')
    exec(small, {"real": REAL[:2], "training": TRAINING, "batches": [np.stack(GENERATED[2:4])]})
    assert "{1: 2}" in capsys.readouterr().out
