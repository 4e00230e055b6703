"""Generation tasks without pairs, and the scores of whole sets: in the result, the report and the ranking."""

import json
import re
import shutil
import zipfile

import nibabel as nib
import numpy as np
import pytest

import scanjudge
from generator_fixtures import SMALL, notices_with, phantoms, write_set, write_unpaired_task
from scanjudge import ChallengeError, SubmissionError
from scanjudge.engine.load import load_tasks, task_folders
from scanjudge.io.records import read_record, write_record
from scanjudge.kinds.ct_generation.stores import PREPARED
from scanjudge.metrics import frechet_distance, kid, prdc
from scanjudge.organiser.prepare import write_perfect_submission
from support import CHEST_AFFINE, SMALL_CT, reorder, save, write_task

REAL, FRESH = phantoms(0, 8), phantoms(100, 7)
SET_KEYS = ["FVD_CTNet", "KID", "Precision", "Recall", "Density", "Coverage", "MS_SSIM"]


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    """A good generator with 7 volumes, and one that repeats a single volume 5 times."""
    root = tmp_path_factory.mktemp("unpaired")
    metrics = ["fvd", "clip", "fid", "kid", "prdc", "ms_ssim"]
    truth = write_unpaired_task(root / "truth", REAL, metrics=metrics, fid=SMALL_CT["fid"], ms_ssim={"max_volumes": 4})
    write_set(root / "in/good", FRESH, "seed {}/sample.nii.gz")
    write_set(root / "in/collapsed", [FRESH[0]] * 5)
    return root, {
        name: scanjudge.evaluate(root / "in" / name, truth, output=root / name, workers=1, report=True)
        for name in ("good", "collapsed")
    }


def test_any_names_and_any_number_are_scored_without_the_keys_that_need_pairs(entries):
    root, results = entries
    good = results["good"]
    assert [key for key in good.metrics if not key.startswith("FID")] == SET_KEYS
    assert notices_with(good, "CLIP scores need pairs")
    assert list(good.details["tasks"]["chest"]["per_case"]) == [f"seed {n}/sample.nii.gz" for n in range(7)]
    rows = read_record(root / "good/resampling/chest/fvd.npz")
    real, generated = rows["reference"], rows["prediction"]
    expected = [frechet_distance(real, generated), kid(real, generated), *prdc(real, generated, neighbours=2)]
    assert [good.scores[key] for key in SET_KEYS[:-1]] == pytest.approx(expected)
    for words in ("KID is mostly chance", "Coverage mean little", "MS_SSIM is mostly chance"):
        assert notices_with(good, words)


def test_collapse_shows_in_the_scores_and_in_a_notice(entries):
    good, collapsed = entries[1].values()
    assert (collapsed.scores["MS_SSIM"], collapsed.scores["Recall"]) == (pytest.approx(1), 0)
    assert good.scores["MS_SSIM"] < 0.9
    assert collapsed.scores["KID"] > good.scores["KID"]
    assert notices_with(collapsed, "volumes are repeated: 1 distinct one among 5")
    assert not notices_with(good, "repeated")


def test_the_report_has_an_interval_and_a_yardstick_for_each_key(entries):
    root, results = entries
    page = (root / "good/report.html").read_text()
    for key in results["good"].scores:
        assert re.search(rf"<td>{key}\b((?!</tr>).)*\d to -?\d", page, re.DOTALL), key
    yardsticks = results["good"].details["tasks"]["chest"]["yardsticks"]
    assert set(yardsticks) == {*SET_KEYS, "FID_2p5D_Avg"}
    assert yardsticks["MS_SSIM"]["generated"] == results["good"].scores["MS_SSIM"]


@pytest.mark.parametrize("key", ["FVD_CTNet", "FID_2p5D_XY", "KID", "Recall", "MS_SSIM"])
def test_entries_of_different_sizes_are_ranked_with_intervals(entries, key):
    root, results = entries
    ranking = scanjudge.rank([root / "collapsed", root / "good"], metrics=[key], resamples=20)
    first = ranking["entries"][0]
    low, high = first["metrics"][key]["interval"]
    assert first["name"] == "good"
    assert low < results["good"].scores[key] <= high
    assert any("from 5 to 7 volumes" in notice for notice in ranking["notices"])


def test_count_is_enforced_by_check_and_the_pack_names_no_reference(tmp_path):
    truth = write_unpaired_task(tmp_path / "truth", REAL[:3], metrics=["kid"], count=4)
    scanjudge.init(truth, pack=tmp_path / "pack", workers=1)
    assert "real0" not in (tmp_path / "pack/manifest.json").read_text()
    assert "exactly 4 volumes, under any names" in (tmp_path / "pack/README.md").read_text()
    with pytest.raises(SubmissionError, match="takes exactly 4 volumes, and got 3"):
        scanjudge.check(write_set(tmp_path / "in", FRESH[:3]), tmp_path / "pack", workers=1)
    (loaded,) = load_tasks(task_folders(truth))
    write_perfect_submission(loaded, tmp_path / "perfect")
    scanjudge.check(tmp_path / "perfect", tmp_path / "pack", workers=1)


def test_files_that_do_not_belong_in_a_set_are_named(tmp_path):
    truth = write_unpaired_task(tmp_path / "truth", REAL[:2], metrics=["ms_ssim"], intensity="percentiles")
    folder = write_set(tmp_path / "in", FRESH[:1])
    save(truth / "images/real02.mha", REAL[2], CHEST_AFFINE)
    for path in (truth / "labelsTr/real00.mha", folder / "v00_seg.mha"):
        save(path, (REAL[0] > 0).astype(np.uint8), CHEST_AFFINE)
    with pytest.raises(ChallengeError, match=r"labelsTr/real00.mha: a file with the name of a label map"):
        scanjudge.evaluate(folder, truth, workers=1)
    (truth / "labelsTr/real00.mha").unlink()
    with pytest.raises(SubmissionError, match=r"v00_seg.mha: a file with the name of a label map"):
        scanjudge.evaluate(folder, truth, workers=1)
    (folder / "v00_seg.mha").unlink()
    result = scanjudge.evaluate(write_set(folder, FRESH[:2]), truth, workers=1)
    assert len(result.details["tasks"]["chest"]["provenance"]["references"]) == 2
    compared = scanjudge.compare(truth, folder, metric="ms_ssim", workers=1)
    assert len(compared.details["tasks"]["comparison"]["provenance"]["references"]) == 3
    (truth / "real02.mnc").touch()
    with pytest.raises(ChallengeError, match=r"real02\.mnc: a reference is in a format that cannot be read"):
        scanjudge.evaluate(folder, truth)


def test_too_few_volumes_for_neighbours_leave_those_keys_out_and_one_is_refused(tmp_path):
    truth = write_unpaired_task(tmp_path / "truth", REAL[:3], metrics=["kid", "prdc"])
    result = scanjudge.evaluate(write_set(tmp_path / "two", FRESH[:2]), truth, workers=1)
    assert list(result.scores) == ["KID"]
    assert notices_with(result, "Coverage are left out: they need 3 volumes in each set")
    with pytest.raises(SubmissionError, match="takes at least 2 volumes, and got 1"):
        scanjudge.evaluate(write_set(tmp_path / "one", FRESH[:1]), truth)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"paired": True, "count": 3}, "count needs `paired: false`"),
        ({"protocol": "vlm3d-2026", "fvd": {}}, "fvd.chunk_size cuts the pairs"),
        ({"metrics": ["clip"]}, "leaves nothing to score"),
        ({"metrics": ["prdc"], "count": 2}, "count must be at least 3"),
        ({"metrics": ["copies"]}, "has no training scans"),
        ({"fvd": {"backbone": "nothing"}}, "fvd.backbone cannot be 'nothing'"),
    ],
)
def test_settings_that_do_not_fit_together(spec, message, tmp_path):
    with pytest.raises(ChallengeError, match=message):
        scanjudge.evaluate(tmp_path / "in", write_unpaired_task(tmp_path / "truth", REAL[:2], **spec))


def test_a_volume_equal_to_a_reference_is_told_to_the_organiser_only(tmp_path, caplog):
    truth = write_unpaired_task(tmp_path / "truth", REAL[:3], metrics=["fvd"])
    folder = write_set(tmp_path / "in", FRESH[:2])
    save(folder / "leak.nii.gz", *reorder(REAL[1].astype(np.float32), CHEST_AFFINE, (2, 0, 1), (1, 0, 1)))
    expected = ["1 volume equal to a reference (leak = real01)."]
    result = scanjudge.evaluate(folder, truth, output=tmp_path / "out", workers=1)
    assert notices_with(result, "equal to") == expected
    assert "Notice" in caplog.text
    assert "equal to" not in caplog.text + (tmp_path / "out/metrics.json").read_text()

    scanjudge.prepare(truth, workers=1)
    assert notices_with(scanjudge.evaluate(folder, truth, workers=1), "equal to") == expected
    key = read_json_member(truth / PREPARED)["key"]
    as_released = {name: value for name, value in read_record(truth / PREPARED).items() if name != "digests"}
    write_record(truth / PREPARED, as_released, key)
    assert notices_with(scanjudge.evaluate(folder, truth, workers=1), "equal to") == expected


def read_json_member(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("record.json"))


def test_ms_ssim_depends_on_neither_names_nor_the_store(tmp_path):
    truth = write_unpaired_task(tmp_path / "truth", REAL[:2], metrics=["ms_ssim"], ms_ssim={"max_volumes": 3})
    expected = scanjudge.evaluate(write_set(tmp_path / "a", FRESH), truth, workers=1)
    assert expected.details["tasks"]["chest"]["ms_ssim"]["volumes"] == 3
    scanjudge.prepare(truth, workers=1)
    for scan in truth.glob("*.mha"):
        scan.unlink()
    assert scanjudge.evaluate(write_set(tmp_path / "b", FRESH[::-1]), truth, workers=1).scores == expected.scores


def test_a_paired_task_has_the_same_scores_of_whole_sets(tmp_path):
    truth = write_set(tmp_path / "truth", REAL[:4])
    write_task(truth, "ct_generation", metrics=["kid", "prdc"], **SMALL)
    paired = scanjudge.evaluate(write_set(tmp_path / "in", FRESH[:4]), truth, output=tmp_path / "a", workers=1)
    unpaired = scanjudge.evaluate(tmp_path / "in", truth, settings={"paired": False}, workers=1)
    assert paired.scores == unpaired.scores
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    ranking = scanjudge.rank([tmp_path / "a", tmp_path / "b"], metrics=["KID", "Coverage"], resamples=20)
    assert [entry["rank_interval"] for entry in ranking["entries"]] == [[1, 1], [1, 1]]


def test_a_unit_sform_beside_the_true_spacing_scores_as_a_clean_file_with_a_notice(tmp_path):
    truth = write_unpaired_task(tmp_path / "truth", REAL[:2], metrics=["fid"], fid=SMALL_CT["fid"])
    (tmp_path / "sloppy").mkdir()
    for n, hu in enumerate(FRESH[:2]):
        save(tmp_path / f"clean/v{n}.nii.gz", hu, np.diag([7.0, 7.0, 8.0, 1.0]))
        image = nib.Nifti1Image(hu, np.eye(4))
        image.header.set_zooms((7, 7, 8))
        nib.save(image, tmp_path / f"sloppy/v{n}.nii.gz")
    clean, sloppy = (scanjudge.evaluate(tmp_path / name, truth, workers=1) for name in ("clean", "sloppy"))
    assert sloppy.scores == clean.scores
    assert [notice[:3] for notice in sloppy.notices if notice not in clean.notices] == ["v0:", "v1:"]


@pytest.mark.parametrize("year", ["2025", "2026"])
def test_the_vlm3d_bundles_are_the_released_protocols(year, tmp_path):
    truth = write_set(tmp_path / "truth", REAL[:4])
    (truth / "prompts.csv").write_text("case,prompt\n" + "".join(f"v{n:02},Clear lungs.\n" for n in range(4)))
    (loaded,) = load_tasks(task_folders(write_task(truth, "ct_generation", extends=f"vlm3d_ct_generation_{year}")))
    assert (loaded.task.spec.protocol, loaded.task.spec.overrides()) == (f"vlm3d-{year}", {})
    assert len(loaded.keys) == 8
