"""The detection kind and PI-CAI's bundle, from files to scores, groups, the report and a ranking."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import scanjudge
from boxes import painted
from scanjudge import ChallengeError, SubmissionError
from scanjudge.engine.load import load_tasks, task_folders
from scanjudge.io.source import Source
from scanjudge.organiser.prepare import write_perfect_submission
from support import SHARED, TOY_AFFINE, golden, needs_real_data, reorder, save, write_task

PICAI = golden("picai")
SHAPE = (20, 12, 6)


def golden_pair(case):
    if "pair" not in case:
        return [painted(case["shape"], case[side]).astype(np.uint8) for side in ("reference", "prediction")]
    folder, crop = SHARED / "segmentation/real" / case["pair"], tuple(slice(*ends) for ends in case["crop"])
    images = [nib.load(folder / f"{side}.nii.gz") for side in ("reference", "prediction")]
    return [(np.asarray(image.dataobj)[crop] == 3).astype(np.uint8) for image in images]


def score_golden(root, names):
    for name in names:
        reference, prediction = golden_pair(PICAI["cases"][name])
        pieces = ndimage.label(prediction, np.ones((3, 3, 3)))[0]
        sizes = np.bincount(pieces.ravel())
        save(root / f"truth/{name}.nii.gz", reference)
        save(root / f"input/{name}.mha", (prediction * (sizes / (sizes + 100))[pieces]).astype(np.float32))
    result = scanjudge.evaluate(root / "input", root / "truth", benchmark="picai", workers=1)
    for name in names:
        official = PICAI["cases"][name]["official"]
        lesions, hits, false_positives, confidence = result.tasks["picai"].cases.terms[name][""]["ap"]
        ours = [(1, c) for c in hits] + [(1, 0)] * int(lesions - len(hits)) + [(0, c) for c in false_positives]
        assert sorted(ours) == sorted((own[0], own[1]) for own in official["lesions_islesion_confidence_iou"])
        assert (lesions > 0, confidence) == (official["case_target"], official["case_confidence"])
    return result


def test_toy_cases_match_picai_eval(tmp_path):
    score_golden(tmp_path, [name for name in PICAI["cases"] if name.startswith("toy")])


@needs_real_data
def test_the_whole_set_matches_picai_eval(tmp_path):
    official = PICAI["aggregate_over_cases"]
    expected = {"AP": official["AP"], "AUROC": official["AUROC"], "Score": official["score"]}
    assert score_golden(tmp_path, PICAI["cases"]).scores == pytest.approx(expected, abs=1e-9)


def spots(*values):
    """Up to three cubes that do not touch."""
    array = np.zeros(SHAPE, np.float32)
    for n, value in enumerate(values):
        array[6 * n : 6 * n + 4, 2:6, 1:4] = value
    return array


@pytest.fixture
def folders(tmp_path):
    """By falling confidence: hit 0.9, false 0.8, hit 0.6, false 0.3. A third lesion is missed."""
    truth = write_task(
        tmp_path / "truth",
        "detection",
        {"id": "t"},
        metrics=["ap", "auroc", "sensitivity"],
        false_positives_per_case=[0, 0.25],
    )
    cases = {"a": ((2, 5), (0.9, 0, 0.3)), "b": ((1,), (0.6,)), "c": ((), (0.8,)), "d": ((), ())}
    for case, (grades, confidences) in cases.items():
        save(truth / f"{case}.nii.gz", spots(*grades).astype(np.uint8))
        save(tmp_path / f"input/{case}.nii.gz", spots(*confidences))
    return tmp_path / "input", truth


SCORES = {
    "AP": (1 + 2 / 3) / 3,
    "AUROC": 3 / 4,
    "Sensitivity": 1 / 2,
    "Sensitivity_0FP": 1 / 3,
    "Sensitivity_0_25FP": 2 / 3,
}


def test_scores_in_closed_form_whatever_the_axis_order_the_workers_and_the_cache(folders, tmp_path):
    save(folders[0] / "a.nii.gz", *reorder(spots(0.9, 0, 0.3), TOY_AFFINE, (2, 0, 1), (True, False, True)))
    for workers in (2, 1):
        result = scanjudge.evaluate(*folders, workers=workers, cache=tmp_path / "cache")
        assert result.scores == pytest.approx(SCORES)
    assert result.tasks["t"].cases.view()["a"] == pytest.approx(
        {"lesions": 2, "found": 1, "false_positives": 1, "confidence": 0.9}
    )

    save(folders[0] / "b.nii.gz", np.roll(spots(0.6), 2, axis=0))  # IoU 1/3
    for min_iou, ap in ((0.3, SCORES["AP"]), (0.4, 1 / 3)):
        result = scanjudge.evaluate(*folders, workers=1, cache=tmp_path / "cache", settings={"min_iou": min_iou})
        assert result.scores["AP"] == pytest.approx(ap)


def test_connectivity_decides_what_one_lesion_is(folders):
    corners = np.zeros(SHAPE, np.uint8)
    corners[0, 0, 0] = corners[1, 1, 0] = corners[2, 2, 1] = 1
    save(folders[1] / "b.nii.gz", corners)
    for connectivity, lesions in (("6", 3), ("18", 2), ("26", 1)):
        result = scanjudge.evaluate(*folders, workers=1, settings={"connectivity": connectivity})
        assert result.tasks["t"].cases.view()["b"]["lesions"] == lesions


@pytest.mark.parametrize(
    ("detection_map", "message"),
    [
        (ndimage.gaussian_filter(spots(0.9), 1), "raw softmax.* fill each connected piece with one confidence"),
        (spots(0.5, np.nan), "NaN or not from 0 to 1"),
        (spots(3.5, -2), "found -2 to 3.5"),
        (spots(0.5)[1:], "shape differs"),
    ],
)
def test_a_faulty_map_is_refused_and_check_says_the_same(folders, detection_map, message):
    scanjudge.init(folders[1], workers=1)
    save(folders[0] / "b.nii.gz", detection_map)
    with pytest.raises(SubmissionError, match=f"b.nii.gz: .*{message}") as refusal:
        scanjudge.evaluate(*folders, workers=1)
    with pytest.raises(SubmissionError) as checked:
        scanjudge.check(folders[0], folders[1] / "participants/manifest.json", workers=1)
    assert checked.value.problems == refusal.value.problems


def test_a_map_of_too_many_candidates_is_refused(folders):
    dust = np.zeros((44, 44, 44), np.float32)
    save(folders[1] / "d.nii.gz", dust)
    dust[::2, ::2, ::2] = 0.5
    save(folders[0] / "d.nii.gz", dust)
    with pytest.raises(SubmissionError, match="10648 candidates, at most 10000"):
        scanjudge.evaluate(*folders, workers=1)


def test_leaving_out_a_healthy_case_costs_more_than_a_false_positive(folders):
    (folders[0] / "c.nii.gz").unlink()
    scores = scanjudge.evaluate(*folders, workers=1, on_missing="worst").scores
    assert [scores[key] for key in ("AP", "AUROC", "FailedCases")] == pytest.approx(
        [(1 / 10_001 + 2 / 10_002) / 3, 1 / 2, 1]
    )


def test_auroc_without_a_healthy_case_is_the_organisers_fault(folders):
    for case in "cd":
        (folders[1] / f"{case}.nii.gz").unlink()
    with pytest.raises(ChallengeError, match="AUROC needs cases with and without a lesion"):
        scanjudge.evaluate(*folders, workers=1)


@pytest.mark.parametrize("healthy", [True, False])
def test_init_writes_a_task_whose_references_score_perfectly(tmp_path, healthy):
    truth = save(tmp_path / "truth/a.nii.gz", spots(2, 5)).parent
    save(truth / "b.mha", spots() if healthy else spots(1))
    scanjudge.init(truth, kind="detection", workers=1)
    write_perfect_submission(load_tasks(task_folders(truth))[0], tmp_path / "input")
    scores = scanjudge.evaluate(tmp_path / "input", truth, workers=1).scores
    assert scores == ({"AP": 1, "AUROC": 1, "Score": 1} if healthy else {"AP": 1})


def test_groups_the_report_and_a_ranking(folders, tmp_path):
    (folders[1] / "groups.csv").write_text("case,centre\na,x\nb,y\nc,y\nd,z\n")
    result = scanjudge.evaluate(*folders, workers=1, output=tmp_path / "fair", report=True)
    groups = {group.name: group.scores for group in result.tasks["t"].groups}
    assert groups["y"] == {"AP": 0.5, "AUROC": 0, "Sensitivity": 0, "Sensitivity_0FP": 0, "Sensitivity_0_25FP": 0}
    assert ("AUROC" in groups["x"], groups["x"]["Sensitivity_0FP"], groups["z"]) == (False, 0.5, {})
    page = (tmp_path / "fair/report.html").read_text()
    assert 'label="FROC"' in page and 'label="Precision and recall"' in page

    save(folders[0] / "c.nii.gz", spots())
    scanjudge.evaluate(*folders, workers=1, output=tmp_path / "good", details=True)
    first, second = scanjudge.rank([tmp_path / "fair", tmp_path / "good"], ["AP", "AUROC", "Sensitivity_0FP"])[
        "entries"
    ]
    assert (first["name"], first["metrics"]["AP"]["value"]) == ("good", pytest.approx(2 / 3))
    assert second["metrics"]["AP"]["interval"] is None  # only two cases have a lesion
    low, high = second["metrics"]["AUROC"]["interval"]
    assert low < SCORES["AUROC"] < high


def test_a_plugin_cannot_change_the_maps(folders):
    (task,) = load_tasks(task_folders(folders[1]))
    case = task.task.case("a", (Source.of(folders[0] / "a.nii.gz"),), scanjudge.Limits())
    ((_, subject),) = task.kind.subjects(case, task.task.spec)
    assert not subject.reference.flags.writeable and not subject.prediction.flags.writeable
