"""Each segmentation metric and setting in a task, on boxes whose scores are worked out beside them."""

import math

import numpy as np
import pytest
from PIL import Image

import scanjudge
from scanjudge import ChallengeError, ScanjudgeError
from scanjudge.core.errors import GroundTruthError
from scanjudge.kinds.segmentation.metrics import METRICS
from scanjudge.kinds.segmentation.type_metrics import TYPE_METRICS
from support import ROOT, save, write_task

SHAPE, VOXEL_ML = (24, 20, 12), 0.5 * 1.0 * 2.5 / 1000
BINARY = {"label_space": {0: "background", 1: "lesion"}}
NAMES = [metric.name for metric in METRICS]


def boxes(*along_x, label=1):
    """Each is 4 by 2 voxels in cross-section, so that a step along x is 8 voxels and 0.5 mm."""
    labels = np.zeros(SHAPE, np.uint8)
    for first, end in along_x:
        labels[first:end, 4:8, 4:6] = label
    return labels


def write(folder, cases, task=None, **spec):
    truth = write_task(folder / "truth", "segmentation", {"id": "t", **(task or {})}, **spec)
    for n, (reference, prediction) in enumerate(cases):
        save(truth / f"c{n}.nii", reference)
        if prediction is not None:
            save(folder / f"input/c{n}.nii", prediction)


def score(folder, **options):
    return scanjudge.evaluate(folder / "input", folder / "truth", workers=1, **options).details["tasks"]["t"]


def scored(folder, *cases, **spec):
    write(folder, cases, **BINARY | spec)
    return score(folder)


def test_the_metrics_of_voxels_and_objects(tmp_path):
    """Of two lesions, one is found with an IoU of 4/6 and one is missed. Two predicted objects are false."""
    task = scored(tmp_path, (boxes((2, 8), (20, 22)), boxes((4, 8), (10, 11), (13, 17))), metrics=NAMES)
    expected = {
        "Sensitivity": 4 / 8,
        "Precision": 4 / 9,
        "Specificity": 1 - 5 * 8 / (math.prod(SHAPE) - 8 * 8),
        "PooledDice": 2 * 4 / (8 + 9),
        "VolumeDiff": 8 * VOXEL_ML,
        "VolumeRMSE": 8 * VOXEL_ML,
        "LesionF1": 2 / (2 + 2 + 1),
        "LesionCountDiff": 1,
        "FPVolume": 5 * 8 * VOXEL_ML,
        "FNVolume": 2 * 8 * VOXEL_ML,
        "SQ": 4 / 6,
        "RQ": 2 / 5,
        "PQ": 4 / 6 * 2 / 5,
        "Betti0": 1,
    }
    assert {key: task["scores"][key] for key in expected} == pytest.approx(expected)
    assert task["per_case"]["c0"]["lesion"]["reference_ml"] == pytest.approx(8 * 8 * VOXEL_ML)


def test_a_task_and_the_array_functions_agree(tmp_path):
    rng = np.random.default_rng(0)
    reference, prediction = (np.kron(rng.random((8, 5, 4)) < 0.15, np.ones((3, 4, 3), np.uint8)) for _ in "rp")
    pair, spacing, functions = (reference, prediction), (0.5, 1.0, 2.5), scanjudge.metrics
    settings = {"surface_connectivity": 26, "connectivity": 6, "pq_min_iou": 0.1, "nsd_tolerance_mm": 2}
    matching = {"rule": "one_to_one", "min_iou": 0.05, "min_volume_mm3": 50}
    scores = scored(tmp_path, pair, metrics=NAMES, matching=matching, **settings)["scores"]
    found = functions.lesion_detection(
        *pair, spacing, connectivity=6, match="one_to_one", min_iou=0.05, min_volume_mm3=50
    )
    expected = {
        "MASD": functions.masd(*pair, spacing, connectivity=26),
        "LesionNSD": functions.lesion_nsd(*pair, spacing, 2),
        "clDice": functions.cldice(*pair),
        "Betti0": functions.betti0_error(*pair, connectivity=6),
        "PQ": functions.panoptic_quality(*pair, connectivity=6, min_iou=0.1).pq,
        "LesionF1": found.f1,
        "FPVolume": found.fp_volume_ml,
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("spec", [{}, {"penalty_mm": 1}, {"skip_empty_reference": NAMES}, {"both_empty": "perfect"}])
def test_a_failed_case_beats_no_case_that_was_sent(tmp_path, spec):
    speckles = (np.indices(SHAPE) % 2).sum(axis=0) == 0
    far = np.zeros(SHAPE, np.uint8)
    far[-1, -1, -1] = 1
    sent = [boxes(), np.ones(SHAPE, np.uint8), 1 - boxes((2, 12)), speckles.astype(np.uint8), far]
    for n, reference in enumerate((boxes((2, 12)), boxes())):
        other = boxes((2, 12)), boxes((14, 20))
        failed, *others = (
            scored(tmp_path / f"{n}-{k}", other, (reference, prediction), metrics=NAMES, on_missing="worst", **spec)
            for k, prediction in enumerate([None, *sent])
        )
        for metric in METRICS:
            merit = [metric.score_key.sign * task["scores"][metric.key] for task in (failed, *others)]
            assert merit[0] <= min(merit[1:]) + 1e-9, metric.key


def test_distances_in_voxels(tmp_path):
    cases = (boxes((2, 8)), boxes((5, 11))), (boxes((2, 8)), boxes())
    task = scored(tmp_path, *cases, metrics=["hd", "nsd", "volume_diff"], distance_unit="voxels", nsd_tolerance_mm=2)
    shifted, empty = (task["per_case"][case]["lesion"] for case in ("c0", "c1"))
    assert (shifted["hd"], shifted["nsd"], empty["hd"]) == pytest.approx((3, 5 / 6, math.hypot(*SHAPE)))
    assert [own["unit"] for own in task["metrics"].values()] == ["voxels", "", "mL"]


def test_a_picture_without_a_spacing_has_no_millimetres(tmp_path):
    write_task(tmp_path / "truth", "segmentation", {"id": "t"}, **BINARY, metrics=["hd"])
    (tmp_path / "input").mkdir()
    for place in ("truth", "input"):
        Image.fromarray(boxes((2, 8))[:, :, 4]).save(tmp_path / place / "c0.png")
    assert score(tmp_path)["metrics"]["hd"]["unit"] == "pixels"


def test_an_ignored_voxel_counts_on_neither_side(tmp_path):
    reference = boxes((2, 8)) + boxes((8, 14), label=255)
    task = scored(tmp_path, (reference, boxes((2, 12), (20, 22))), metrics=["dice", "specificity"], ignore_label=255)
    assert task["scores"]["Dice"] == pytest.approx(2 * 6 / (6 + 8))
    assert task["scores"]["Specificity"] == pytest.approx(1 - 2 * 8 / (math.prod(SHAPE) - 12 * 8))
    assert task["unscored"] == {"c0": {"voxels": 48, "reference": 0, "prediction": 32}}
    assert "ignore_label 255 left 48 voxels of 1 case unscored" in task["notices"][0]


def test_the_ignore_label_is_never_a_region_or_a_way_to_abstain(tmp_path):
    reference = boxes((2, 8)) + boxes((8, 14), label=255)
    write(tmp_path, [(reference, reference)], ignore_label=255)
    assert score(tmp_path)["scores"] == {"Dice": 1, "HD95": 0, "Dice_1": 1, "HD95_1": 0}
    save(tmp_path / "input/c0.nii", boxes((2, 8), label=255))
    assert score(tmp_path)["scores"]["Dice"] == 0


@pytest.mark.parametrize("ignored", [(8, 14), (16, 20)], ids=["ignored in the reference", "scored in the reference"])
def test_a_predicted_ignore_label_is_accepted_whatever_the_reference_holds(tmp_path, ignored):
    reference = boxes((2, 8)) + boxes(ignored, label=255)
    write(tmp_path, [(reference, boxes((2, 8)) + boxes((8, 14), label=255))], ignore_label=255)
    scanjudge.init(tmp_path / "truth")
    scanjudge.check(tmp_path / "input", tmp_path / "truth/participants")
    assert score(tmp_path)["scores"]["Dice"] == 1


def test_a_region_of_interest(tmp_path):
    whole = scored(tmp_path, (boxes((2, 8), (20, 22)), boxes((2, 8), (14, 18))))
    inside = np.zeros(SHAPE, np.uint8)
    inside[:12] = 1
    save(tmp_path / "truth/roi/c0.mha", inside)
    task = score(tmp_path)
    assert (whole["scores"]["Dice"], task["scores"]["Dice"]) == (pytest.approx(12 / 18), 1)
    assert task["unscored"]["c0"] == {"voxels": 12 * 20 * 12, "reference": 16, "prediction": 32}
    assert "regions of interest left" in task["notices"][0]
    assert task["provenance"]["references"] != whole["provenance"]["references"]
    write(tmp_path, [], **BINARY, roi=False)
    assert score(tmp_path)["scores"] == whole["scores"]


def test_a_changed_region_of_interest_is_not_served_from_the_cache(tmp_path):
    write(tmp_path, [(boxes((2, 8)), boxes((2, 5)))], **BINARY)
    for end, dice in ((5, 1), (8, 2 / 3)):
        save(tmp_path / "truth/roi/c0.nii.gz", boxes((0, end)))
        assert score(tmp_path, cache=tmp_path / "cache")["scores"]["Dice"] == pytest.approx(dice)


@pytest.mark.parametrize(
    ("rois", "spec", "cause"),
    [
        ({"c0.nii": boxes((0, 9))}, {}, "c1: a region of interest is missing"),
        ({}, {"roi": True}, "c0, c1: a region of interest is missing"),
        ({"c0.nii": boxes((0, 9)), "c1.nii": boxes()}, {}, "region of interest is empty"),
        (dict.fromkeys(["c0.nii", "c1.nii", "c1.mha"], boxes((0, 9))), {}, "several files in roi/"),
        ({"c0.nii": boxes((0, 9)), "c1.nii": boxes((0, 9))[:9]}, {}, "shape"),
    ],
)
def test_faulty_regions_of_interest(tmp_path, rois, spec, cause):
    write(tmp_path, [(boxes((2, 8)), boxes((2, 8)))] * 2, **BINARY, **spec)
    for name, inside in rois.items():
        save(tmp_path / "truth/roi" / name, inside)
    with pytest.raises(GroundTruthError) as raised:
        score(tmp_path)
    assert cause in str(raised.value.finding)


def test_a_probability_map_is_cut_by_evaluate_and_accepted_by_check(tmp_path):
    probabilities = (0.7 * boxes((2, 5)) + 0.69 * boxes((5, 8))).astype(np.float32)
    task = scored(tmp_path, (boxes((2, 8)), probabilities), (boxes((2, 8)), boxes((2, 8))), threshold=0.7)
    assert [own["lesion"]["dice"] for own in task["per_case"].values()] == [pytest.approx(2 / 3), 1]
    scanjudge.init(tmp_path / "truth", workers=1)
    manifest = tmp_path / "truth/participants"
    scanjudge.check(tmp_path / "input", manifest, workers=1)
    save(tmp_path / "input/c0.nii", 8 * probabilities - 4)  # logits
    for run in (lambda: score(tmp_path), lambda: scanjudge.check(tmp_path / "input", manifest, workers=1)):
        with pytest.raises(ScanjudgeError, match="0 to 1"):
            run()


def test_metrics_that_skip_an_empty_reference(tmp_path):
    spec = {"metrics": ["dice", "fp_volume"], "skip_empty_reference": "dice"}
    half_found, healthy = (boxes((2, 8)), boxes((2, 4))), (boxes(), boxes((2, 4)))
    scores = scored(tmp_path / "both", half_found, healthy, **spec)["scores"]
    assert (scores["Dice"], scores["FPVolume"]) == pytest.approx((1 / 2, 16 * VOXEL_ML / 2))
    task = scored(tmp_path / "healthy", healthy, **spec)
    assert list(task["scores"]) == ["FPVolume", "FPVolume_lesion"]
    assert task["notices"] == ["Dice is left out, as every reference is empty."]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"ignore_label": 1}, "never scored"),
        ({"ignore_label": 255, "label_map": {255: 1}}, "no voxel would keep"),
        ({"threshold": 0.5, "label_space": {1: "a", 2: "b"}}, "exactly one"),
        ({"threshold": 0.5, "label_map": {0: 1, 1: 0}}, "cannot rename"),
        ({"threshold": 50}, "threshold"),
        ({"skip_empty_reference": ["dise"]}, "'dise', which is not in `metrics`"),
        ({"surface": "area_weighted", "surface_connectivity": 26}, "does not use"),
        ({"connectivity": 8}, "6, 18 or 26"),
        ({"distance_unit": "voxels", "metrics": ["lesion_hd95"]}, "in mm only"),
        ({"per_region": {"lesion": {"distance_unit": "voxels"}}}, "same in all regions"),
        ({"per_region": {"lesion": {"nsd_tolerance_mm": {"other": 1}}}, "metrics": ["nsd"]}, "each region by name"),
    ],
)
def test_settings_that_contradict_each_other(tmp_path, spec, message):
    with pytest.raises(ChallengeError, match=message):
        scored(tmp_path, (boxes((2, 8)), boxes((2, 8))), **spec)


@pytest.mark.parametrize(
    ("task", "spec", "idle"),
    [
        ({}, {"connectivity": 6}, "connectivity"),
        ({}, {"metrics": ["lesion_f1"], "pq_min_iou": 0.2}, "pq_min_iou"),
        ({}, {"per_region": {"lesion": {"nsd_tolerance_mm": 2}}}, "per_region.lesion.nsd_tolerance_mm"),
        ({"mode": "3d_instance"}, {"metrics": ["pq"], "connectivity": 6}, "connectivity"),
    ],
)
def test_a_setting_that_no_metric_reads_is_pointed_out(tmp_path, task, spec, idle):
    write(tmp_path, [(boxes((2, 8)), boxes((2, 8)))], task, **BINARY, **spec)
    (notice,) = score(tmp_path)["notices"]
    assert "no effect" in notice
    assert idle in notice


def docs_row(metric):
    settings = ", ".join(f"`{name}`" for name in (metric.settings.model_fields if metric.settings else ()))
    key = " ".join(filter(None, [f"`{metric.key}`", "↑" if metric.higher_is_better else "↓", metric.unit]))
    return f"| `{metric.name}` | {key} | {metric.description} | {settings} |".replace("|  |", "| |")


def test_the_docs_table_is_that_of_the_records():
    """`PYTHONPATH=tests python tests/kinds/segmentation/test_segmentation_settings.py` prints its rows."""
    table = (ROOT / "docs/segmentation.md").read_text().partition("| Name | Key |")[2].partition("\n\n")[0]
    assert table.splitlines()[2:] == [docs_row(metric) for metric in (*METRICS, *TYPE_METRICS)]


if __name__ == "__main__":
    print(*map(docs_row, (*METRICS, *TYPE_METRICS)), sep="\n")
