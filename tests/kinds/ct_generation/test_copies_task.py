"""`Copies` in a task: the training folder, its store, the notices and the report."""

import shutil

import numpy as np
import pytest

import scanjudge
from generator_fixtures import notices_with, phantoms, write_set, write_unpaired_task
from scanjudge import ChallengeError
from scanjudge.engine.load import load_tasks, task_folders
from scanjudge.kinds.ct_generation import training
from scanjudge.kinds.ct_generation.training import PREPARED_TRAINING
from scripts.phantoms import DISGUISES
from support import CHEST_AFFINE, reorder, save, write_task

TRAINING = phantoms(300, 6)
SOURCES = {"v00": "site/t1.mha", "v01": "site/t2.mha", "turned": "site/t4.mha"}


@pytest.fixture
def task(tmp_path):
    """Three of the five volumes are copies: one exact, one noisy and mirrored, one blurred in another axis order."""
    truth = write_unpaired_task(tmp_path / "truth", phantoms(0, 2), metrics=["copies"])
    write_set(truth / "training", TRAINING, "site/t{}.mha")
    rng = np.random.default_rng(0)
    noisy, blurred = (
        DISGUISES["noise of 30 HU"](TRAINING[2][::-1], rng),
        DISGUISES["blur of one voxel"](TRAINING[4], rng),
    )
    folder = write_set(tmp_path / "in", [TRAINING[1], noisy, *phantoms(100, 2)])
    save(folder / "turned.nii.gz", *reorder(blurred, CHEST_AFFINE, (2, 0, 1), (1, 0, 1)))
    return truth, folder


def sources(result):
    return {case: copy["source"] for case, copy in result.details["tasks"]["chest"]["copies"].items()}


def test_each_copy_is_named_and_shown_beside_its_source_without_the_scans(task, tmp_path):
    truth, folder = task
    fresh = scanjudge.evaluate(folder, truth, workers=1)
    assert (fresh.scores, sources(fresh)) == ({"Copies": 0.6}, SOURCES)
    assert notices_with(fresh, "3 volumes of 5 copied from the training set")
    assert list(fresh.details["tasks"]["chest"]["provenance"]["references"]) == ["real00", "real01"]

    (loaded,) = load_tasks(task_folders(truth))
    assert loaded.shipment.superseded_folders == []
    scanjudge.prepare(truth, workers=1)
    assert loaded.shipment.superseded_folders == [truth / "training"]
    assert truth / PREPARED_TRAINING in loaded.shipment.prepared_files
    shutil.rmtree(truth / "training")
    stored = scanjudge.evaluate(folder, truth, output=tmp_path / "out", report=True, workers=1)
    assert stored.details["tasks"]["chest"]["copies"] == fresh.details["tasks"]["chest"]["copies"]
    page = (tmp_path / "out/report.html").read_text()
    assert all(f"Training scan {source}" in page for source in SOURCES.values())
    assert page.count("mirrored back") == 1


def test_training_scans_never_stand_in_for_removed_references(task):
    truth, folder = task
    scanjudge.prepare(truth, workers=1)
    for scan in truth.glob("*.mha"):
        scan.unlink()
    result = scanjudge.evaluate(folder, truth, workers=1)
    assert list(result.details["tasks"]["chest"]["provenance"]["references"]) == ["real00", "real01"]


def test_a_stale_store_is_not_used_and_rank_refuses_another_training_set(task, tmp_path, monkeypatch):
    truth, folder = task
    scanjudge.prepare(truth, workers=1)
    scanjudge.evaluate(folder, truth, output=tmp_path / "before", workers=1)
    (truth / "training/site/t1.mha").unlink()
    after = scanjudge.evaluate(folder, truth, output=tmp_path / "after", workers=1)
    assert after.scores == {"Copies": 0.4}
    assert notices_with(after, "prepared training scans were not used: stored for other files")
    with pytest.raises(ChallengeError, match=r"settings differ \(training\)"):
        scanjudge.rank([tmp_path / "before", tmp_path / "after"], metrics=["Copies"])

    shutil.rmtree(truth / "training")
    monkeypatch.setattr(training, "IMPRINT_VERSION", 2)
    with pytest.raises(ChallengeError, match="its prepared training scans cannot be used"):
        scanjudge.evaluate(folder, truth, workers=1)


def test_a_copier_ranks_below_an_honest_generator(task, tmp_path):
    truth, folder = task
    for name, submission in (("copier", folder), ("honest", write_set(tmp_path / "fresh", phantoms(200, 3)))):
        scanjudge.evaluate(submission, truth, output=tmp_path / name, workers=1)
    none_of_three = pytest.approx([0, 1 - 0.025 ** (1 / 3)])  # Clopper and Pearson's interval
    honest, copier = scanjudge.rank([tmp_path / "copier", tmp_path / "honest"], metrics=["Copies"])["entries"]
    assert (honest["name"], honest["metrics"]["Copies"]["interval"]) == ("honest", none_of_three)
    low, high = copier["metrics"]["Copies"]["interval"]
    assert 0 <= low < 0.6 < high <= 1


def test_repeats_and_drawings_in_the_training_set(task):
    truth, folder = task
    drawing = np.select([TRAINING[0] < -300, TRAINING[0] < 500], [-1000, 40], 900).astype(np.int16)
    write_set(truth / "training/z", [drawing, *[TRAINING[2]] * 7])
    result = scanjudge.evaluate(write_set(folder, [drawing], "drawing.mha"), truth, workers=1)
    assert sources(result) == SOURCES | {"drawing": "z/v00.mha"}
    assert notices_with(result, "only exact copies can be found of 1 training scan without fine texture (z/v00.mha)")


def test_an_unreadable_training_scan_is_the_organisers_fault(task):
    truth, _ = task
    (truth / "training/broken.nii.gz").write_bytes(b"nothing")
    with pytest.raises(ChallengeError, match=r"training/broken\.nii\.gz"):
        scanjudge.prepare(truth, workers=1)


def test_init_asks_for_copies_where_there_is_a_training_set_and_an_unused_one_is_announced(tmp_path):
    truth = write_set(tmp_path / "truth/chest", phantoms(0, 2))
    write_set(truth / "training", TRAINING[:2])
    scanjudge.init(truth.parent, pack=tmp_path / "pack", workers=1)
    assert "metrics: [fvd, clip, fid, copies]" in (truth / "eval_spec.yaml").read_text()
    (loaded,) = load_tasks(task_folders(write_task(truth, "ct_generation", metrics=["kid"])))
    assert any("training/ of task chest is not used" in str(notice) for notice in loaded.notices)
