"""Groups, resamples and plug-ins' metrics, on the sample's phantoms and its backbone without weights."""

import shutil

import nibabel
import numpy as np
import pytest

import scanjudge
from scanjudge import ChallengeError, SubmissionError
from scanjudge.engine.load import load_tasks, task_folders
from scanjudge.kinds.ct_generation.sample import sample
from scanjudge.metrics import frechet_distance
from scanjudge.metrics.feature_sets import Distances, chunked_distance
from scanjudge.results.entries import NotStoredError
from support import write_task

PLUGIN = """
from scanjudge.plugins import metric

@metric("ct_generation", key="MeanHU", higher_is_better=True)
def mean_hu(generated):
    assert generated.spacing_mm == (20, 20, 25) and not generated.prediction.flags.writeable
    return generated.prediction.mean()

@metric("ct_generation", key="Brightest", higher_is_better=True, reduce=lambda terms: max(hu for hu, in terms))
def brightest(generated):
    return (generated.prediction.max(),)

@metric("ct_generation", key="Gap", higher_is_better=False)
def gap(generated):
    return -1 if generated.reference is None else generated.prediction.mean() - generated.reference.mean()
"""


def write_sample(root, metrics, **settings):
    truth, entry = root / "truth", root / "entry"
    root.mkdir(exist_ok=True)
    spec = sample(truth, entry, np.random.default_rng(0), 0.5, {"metrics": metrics})
    write_task(truth, "ct_generation", **spec | settings)
    (truth / "added.py").write_text(PLUGIN)
    (truth / "task.yaml").write_text("task: {id: t, kind: ct_generation}\nplugins: [moments.py, added.py]\n")
    return truth, entry


def voxels(folder):
    return np.array([nibabel.load(path).get_fdata() for path in sorted(folder.glob("*.nii.gz"))])


def test_a_group_scores_as_its_cases_alone_do_and_lacks_the_keys_that_it_is_too_small_for(tmp_path):
    fvd = {"backbone": "moments", "shape": [12, 16, 16], "chunk_size": 2}
    metrics = ["fvd", "fid", "kid", "prdc", "mean_hu"]
    truth, entry = write_sample(tmp_path, metrics, fvd=fvd)
    rows = [f"case_{n:02},{centre}\n" for n, centre in enumerate("ABAABACB")]
    (truth / "groups.csv").write_text("".join(["case,centre\n", *rows]))
    whole = scanjudge.evaluate(entry, truth, workers=1).tasks["t"]
    groups = {group.name: group.scores for group in whole.groups}
    assert list(groups["B"]) == list(whole.scores)
    assert list(groups["C"]) == ["MeanHU"]

    (truth / "groups.csv").unlink()
    for n in (1, 4, 6, 7):
        for folder in (truth, entry):
            (folder / f"case_{n:02}.nii.gz").unlink()
    assert groups["A"] == pytest.approx(scanjudge.evaluate(entry, truth, workers=1).scores, rel=1e-6)


def test_a_plugins_arithmetic_does_not_overflow_the_files_type(tmp_path):
    truth, entry = write_sample(tmp_path, ["mean_hu"])
    (truth / "added.py").write_text(PLUGIN.replace("return generated.prediction.", "return (generated.prediction**2)."))
    for path in entry.glob("*.nii.gz"):
        image = nibabel.load(path)
        nibabel.Nifti1Image(image.get_fdata().astype(np.int16), image.affine).to_filename(path)
    scores = scanjudge.evaluate(entry, truth, workers=1).scores
    assert scores["MeanHU"] == pytest.approx((voxels(entry) ** 2).mean())


def test_ms_ssim_of_a_group_is_that_of_its_own_volumes(tmp_path):
    truth, entry = write_sample(tmp_path, ["ms_ssim"], ms_ssim={"max_volumes": 3})
    for path in tmp_path.glob("*/case_0[3-7].nii.gz"):
        path.unlink()
    shutil.copy(entry / "case_00.nii.gz", entry / "case_02.nii.gz")
    (truth / "groups.csv").write_text("case,centre\ncase_00,A\ncase_01,B\ncase_02,A\n")
    whole = scanjudge.evaluate(entry, truth, workers=1).tasks["t"]
    assert whole.scores["MS_SSIM"] < 0.999
    assert [group.scores for group in whole.groups] == [{"MS_SSIM": pytest.approx(1)}, {}]


@pytest.mark.parametrize("paired", [True, False])
def test_plugin_metrics_stand_beside_the_choices_and_are_ranked(paired, tmp_path):
    truth, entry = write_sample(tmp_path, ["gap", "kid", "mean_hu", "brightest"], paired=paired)
    scores = scanjudge.evaluate(entry, truth, output=tmp_path / "a", workers=1).scores
    generated = voxels(entry)
    gap = generated.mean() - voxels(truth).mean() if paired else -1
    expected = {"KID": scores["KID"], "Gap": gap, "MeanHU": generated.mean(), "Brightest": generated.max()}
    assert scores == pytest.approx(expected)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    ranking = scanjudge.rank([tmp_path / "a", tmp_path / "b"], ["MeanHU", "Brightest"], resamples=50)
    low, high = ranking["entries"][0]["metrics"]["MeanHU"]["interval"]
    assert low < scores["MeanHU"] < high


def test_a_metric_that_needs_the_scans_keeps_them_in_an_image_and_fails_without_them(tmp_path):
    truth, entry = write_sample(tmp_path, ["kid", "gap"])
    scanjudge.prepare(truth, workers=1)
    assert not load_tasks(task_folders(truth))[0].shipment.prepared_files
    for scan in truth.glob("*.nii.gz"):
        scan.unlink()
    with pytest.raises(ChallengeError, match="a metric reads the reference scan"):
        scanjudge.evaluate(entry, truth, workers=1)


def test_an_unknown_metric_is_named_with_the_choices(tmp_path):
    truth, entry = write_sample(tmp_path, ["kid", "precision"])
    with pytest.raises(ChallengeError, match=r"metrics\.1: 'precision' is no metric.*prdc.*mean_hu"):
        scanjudge.evaluate(entry, truth)


def test_ranking_needs_features_only_for_the_keys_that_rest_on_them(tmp_path):
    truth, entry = write_sample(tmp_path, ["fvd", "fid", "mean_hu"])
    outputs = [tmp_path / "a", tmp_path / "b"]
    scanjudge.evaluate(entry, truth, output=outputs[0], workers=1)
    shutil.copytree(*outputs)
    assert scanjudge.rank(outputs, "MeanHU", resamples=20)["entries"]
    for key in ("FVD_CTNet", "FID_2p5D_Avg"):
        with pytest.raises(NotStoredError, match="--features"):
            scanjudge.rank(outputs, key, resamples=20)


@pytest.mark.parametrize("name", ["gt/{}", "real/{}", "Ground-Truth-1/{}", "labelsTs/{}", "run/ref_{}", "gt_{}"])
def test_scans_that_are_named_as_real_do_not_join_an_unpaired_set(name, tmp_path):
    truth, entry = write_sample(tmp_path, ["kid"], paired=False)
    stray = entry / name.format("case_00.nii.gz")
    stray.parent.mkdir(exist_ok=True)
    shutil.copy(truth / "case_00.nii.gz", stray)
    with pytest.raises(SubmissionError, match="named as a real scan"):
        scanjudge.evaluate(entry, truth, workers=1)


def test_a_folder_that_holds_the_whole_unpaired_set_may_have_any_name(tmp_path):
    truth, entry = write_sample(tmp_path, ["kid"], paired=False)
    shutil.copytree(entry, tmp_path / "wrapped/gt")
    plain, wrapped = (scanjudge.evaluate(folder, truth, workers=1) for folder in (entry, tmp_path / "wrapped"))
    assert wrapped.scores == plain.scores


def test_a_row_drawn_twice_counts_twice_for_others_and_is_not_its_own_neighbour():
    real, generated = [[0.0], [2.0], [10.0]], [[1.5], [5.0], [30.0]]
    # With two neighbours the balls reach 10 from 0, and 2 from 2, whose two neighbours both lie at 0, and 10 from 10.
    scores = Distances.of(real, generated).scores(2, np.array([2, 1, 1]), np.ones(3))
    assert scores.density == pytest.approx((4 + 3 + 0) / 3 / 2)


def test_a_lone_last_pair_joins_the_chunk_before_it():
    real, generated = np.random.default_rng(0).normal(size=(2, 5, 3))
    chunks = frechet_distance(real[:2], generated[:2]), frechet_distance(real[2:], generated[2:])
    assert chunked_distance(real, generated, 2, 0) == pytest.approx(np.mean(chunks))
