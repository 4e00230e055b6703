"""Each segmentation bundle, through the command line, against the values of its challenge's official code.

`PYTHONPATH=tests python tests/bundles/test_segmentation_bundles.py` prints each bundle's largest error.
"""

import contextlib
import re
import tempfile
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from scanjudge.cli.commands import app
from scanjudge.ground_truth.task_files import TaskFiles, find_bundle, list_benchmarks
from support import ROOT, SHARED, golden, needs_real_data, read_json, save

GOLDEN = golden("segmentation_bundles")
GOLDEN["brats2025_met"] = GOLDEN.pop("brats2024_met")  # these values are from the script of May 2025


def scanjudge(*arguments):
    app([str(argument) for argument in arguments], standalone_mode=False)


def evaluate(folder, *options, submission="input", output="output"):
    """Returns metrics.json, and the one task of details.json."""
    places = "--ground-truth", folder / "truth", "--input", folder / submission, "--output", folder / output
    scanjudge("evaluate", *places, "--workers", 1, "--details", *options)
    (task,) = read_json(folder / output / "details.json")["tasks"].values()
    return read_json(folder / output / "metrics.json"), task


@cache
def real_map(pair, side):
    return np.asarray(nib.load(SHARED / "segmentation/real" / pair / f"{side}.nii.gz").dataobj).astype(np.uint8)


def label_map(case, side):
    if "pair" not in case:
        labels = np.zeros(case["shape"], np.uint8)
        for box in case[side]:
            labels[tuple(slice(*ends) for ends in box["box"])] = box["value"]
        return labels
    labels = real_map(case["pair"], side)
    if case["crop"]:
        labels = labels[tuple(slice(*ends) for ends in case["crop"])]
    if case["remap"]:
        labels = np.array([case["remap"].get(str(label), 0) for label in range(256)], np.uint8)[labels]
    return labels


def write_cases(folder, bundle, cases):
    for name, case in cases.items():
        # PANTHER's script swaps two spacings. The bundle does not, so it gets files in which they are swapped.
        spacing = case["spacing"][::-1] if bundle == "panther" else case["spacing"]
        for side, place in (("reference", "truth"), ("prediction", "input")):
            save(folder / place / f"{name}.nii", label_map(case, side), np.diag([*spacing, 1]))


def by_region(official, names, region="lesion"):
    return {(region, ours): official[theirs] for ours, theirs in names.items()}


def brats(**names):
    names |= {"lesion_tp": "Num_TP", "lesion_fp": "Num_FP", "lesion_fn": "Num_FN"}
    return lambda official: {
        (region, ours): own[theirs] for region, own in official.items() for ours, theirs in names.items()
    }


def isles(official):
    names = {"volume_diff": "abs_volume_difference_ml", "lesion_count_diff": "abs_lesion_count_difference"}
    return by_region(official, names | {"dice": "dice", "lesion_f1": "lesion_f1"})


def autopet(official):
    names = {"dice": "dice", "fp_volume": "false_positive_volume_ml", "fn_volume": "false_negative_volume_ml"}
    return by_region(official, names)


def kits(official):
    names = {"Dice": "dice", "SD": "nsd"}
    return {(key.partition("_")[2], names[key.partition("_")[0]]): value for key, value in official.items()}


def flare(official):
    names = {"DSC": "flare_dice", "NSD": "flare_nsd"}
    return {(key.partition("_")[0], names[key.partition("_")[2]]): value for key, value in official.items()}


def toothfairy(official):
    return {(label, metric): value for metric, own in official.items() for label, value in own.items()}


def topcow(official):
    names = {"Dice": "topcow_dice", "HD95": "topcow_hd95", "B0err": "topcow_betti0"}
    expected = {("MergedBin", "topcow_cldice"): official["clDice"]}
    for key, value in official.items():
        metric, _, region = key.partition("_")
        if metric in names and region != "MergedBin":
            expected["average" if region.startswith("ClsAvg") else region, names[metric]] = value
    for own in official["all_detection_dicts"].values():
        expected[own["label"], "topcow_detection"] = {"TP": [1, 0], "TN": [0, 0]}.get(own["Detection"], [0, 1])
    return expected


def hecktor(official):
    return {
        (region, "pooled_dice"): [official[f"TP{label}"] / 1000, official[f"vol_sum{label}"] / 1000]
        for label, region in ((1, "GTVp"), (2, "GTVn"))
    }


def panther(official):
    names = {"dice": "volumetric_dice", "nsd": "surface_dice", "hd95": "hausdorff95", "masd": "masd"}
    in_ml = {"reference_ml": official["gt_volume"] / 1000, "prediction_ml": official["pred_volume"] / 1000}
    return by_region(official | in_ml, names | {name: name for name in in_ml}, "tumor")


BRATS_2023 = brats(
    lesion_dice="LesionWise_Score_Dice", lesion_hd95="LesionWise_Score_HD95", dice="Legacy_Dice", hd95="Legacy_HD95"
)
BRATS_2024 = brats(
    brats24_lesion_dice="LesionWise_Score_Dice",
    brats24_lesion_hd95="LesionWise_Score_HD95",
    brats24_lesion_nsd_0p5="LesionWise_Score_NSD @ 0.5",
    brats24_lesion_nsd_1="LesionWise_Score_NSD @ 1.0",
    brats24_dice="Legacy_Dice",
)
# Each turns a case's official values into (region, metric) -> value.
EXPECTED = {
    "kits23": kits,
    **dict.fromkeys(["brats2023_gli", "brats2023_met"], BRATS_2023),
    **dict.fromkeys(["brats2024_gli", "brats2025_met", "brats2024_ped", "brats2024_men_rt"], BRATS_2024),
    **dict.fromkeys(["isles22", "isles24"], isles),
    "autopet": autopet,
    "topcow24": topcow,
    "toothfairy2": toothfairy,
    "hecktor22": hecktor,
    "flare22": flare,
    "panther": panther,
}
TOLERANCE = {"flare22": 5e-5}  # its script rounds to four decimals


def found(task, case, region, metric):
    values = task["per_case"][case]
    if region == "average":
        return np.mean([own[metric] for own in values.values() if metric in own])
    return values[region][metric] if metric in values[region] else task["terms"][case][region][metric]


def errors(folder, bundle, cases):
    write_cases(folder, bundle, cases)
    _, task = evaluate(folder, "--benchmark", bundle)
    result = {}
    for name, case in cases.items():
        for (region, metric), value in EXPECTED[bundle](case["official"]).items():
            if bundle == "autopet" and metric != "fp_volume" and not label_map(case, "reference").any():
                assert metric not in task["per_case"][name][region]  # as on the leaderboard
            else:
                result[name, region, metric] = np.abs(np.subtract(found(task, name, region, metric), value)).max()
    return result


def cases_of(bundle, real):
    return {name: case for name, case in GOLDEN[bundle]["cases"].items() if ("pair" in case) == real}


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=needs_real_data)], ids=["toy", "real"])
@pytest.mark.parametrize("bundle", GOLDEN)
def test_every_case_has_the_official_values(tmp_path, bundle, real):
    differences = errors(tmp_path, bundle, cases_of(bundle, real))
    assert len(differences) >= 4
    assert {where: error for where, error in differences.items() if not error <= TOLERANCE.get(bundle, 1e-6)} == {}


@needs_real_data
def test_the_official_scores_of_whole_sets(tmp_path):
    write_cases(tmp_path / "h", "hecktor22", GOLDEN["hecktor22"]["cases"])
    scores = evaluate(tmp_path / "h", "--benchmark", "hecktor22")[1]["scores"]
    official = GOLDEN["hecktor22"]["aggregate_over_cases"]["all_cases_that_ran"]["AggregatedDsc"]
    assert list(scores.values()) == pytest.approx([official["mean"], official["GTVp"], official["GTVn"]], abs=1e-6)

    write_cases(tmp_path / "p", "panther", GOLDEN["panther"]["cases"])
    scores = evaluate(tmp_path / "p", "--benchmark", "panther")[1]["scores"]
    ours = [scores["Dice"], scores["NSD"], scores["HD95"], scores["MASD"], 1000 * scores["VolumeRMSE"]]
    assert ours == pytest.approx(list(GOLDEN["panther"]["aggregate_over_cases"].values()), abs=1e-6)


def toy(reference, prediction, spacing=(1, 1, 1)):
    """Each box is (label, first x, end x), or has a first and end z as well. It is 8 voxels deep, and 6 high."""

    def boxes(side):
        return [{"box": [box[1:3], (8, 16), box[3:] or (8, 14)], "value": box[0]} for box in side]

    return {"shape": (60, 32, 24), "spacing": spacing, "reference": boxes(reference), "prediction": boxes(prediction)}


def scores_of(folder, bundle, *cases):
    write_cases(folder, None, {f"c{n}": case for n, case in enumerate(cases)})
    return evaluate(folder, "--benchmark", bundle)[1]["scores"]


def test_a_resection_cavity_joins_the_lesions_around_it(tmp_path):
    """No golden case has label 4. Two enhancing lesions lie 20 voxels apart, and the first is found."""
    lesions, cavity = [(3, 4, 10), (3, 30, 36)], (4, 10, 30)
    apart = scores_of(tmp_path / "apart", "brats2024_gli", toy(lesions, lesions[:1]))
    joined = scores_of(tmp_path / "joined", "brats2024_gli", toy([*lesions, cavity], [lesions[0], cavity]))
    assert apart["LesionDice_ET"] == (1 + 0) / 2
    assert joined["LesionDice_ET"] == pytest.approx(2 * 6 / (12 + 6))
    assert joined["LesionDice_RC"] == 1


def test_meningiomas_have_their_own_growth_and_smallest_lesion(tmp_path):
    """No golden case is of that track. Lesions 4 voxels apart stay two, and one of 48 mm³ is dropped."""
    case = toy([(3, 4, 10), (3, 14, 20), (3, 50, 51)], [(3, 4, 10)])
    scores = {track: scores_of(tmp_path / track, f"brats2023_{track}", case) for track in ("gli", "men", "met")}
    assert [own["LesionDice_ET"] for own in scores.values()] == pytest.approx([2 / 3, 1 / 2, 1 / 3])


def test_flare_scores_an_aorta_of_one_slice(tmp_path):
    scores = scores_of(tmp_path, "flare22", toy([(5, 4, 10, 8, 9)], [(5, 4, 7, 2, 20)]))
    assert scores["Dice_Aorta"] == pytest.approx(2 * 3 / (6 + 3))


def test_panther_gives_each_axis_its_own_spacing(tmp_path):
    scores = scores_of(tmp_path, "panther", toy([(1, 4, 10)], [(1, 6, 12)], (0.5, 1, 3)))
    assert scores["HD95"] == 2 * 0.5


def test_topcow_keeps_the_merged_mask_out_of_the_class_means(tmp_path):
    found, missed = toy([(1, 4, 10), (10, 20, 26)], [(1, 4, 10), (10, 20, 26)]), toy([(10, 20, 26)], [(1, 20, 26)])
    scores = scores_of(tmp_path, "topcow24", found, missed)
    assert (scores["Dice"], scores["HD95"], scores["Betti0"]) == (1 / 2, 90 / 2, 1 / 2)
    assert scores["DetectionF1"] == pytest.approx((2 / 3 + 0 + 0 + 0) / 4)
    assert not {"Dice_MergedBin", "clDice_BA", "DetectionF1_BA"} & scores.keys()


def test_hecktor_takes_a_prediction_of_another_extent(tmp_path):
    case = toy([(1, 10, 20), (2, 30, 34)], [(1, 15, 20), (2, 30, 34)])
    write_cases(tmp_path, None, {"c": case})
    shifted = np.eye(4)
    shifted[0, 3] = 5
    save(tmp_path / "input/c.nii", label_map(case, "prediction")[5:50], shifted)
    assert evaluate(tmp_path, "--benchmark", "hecktor22")[1]["scores"]["PooledDice"] == pytest.approx((2 / 3 + 1) / 2)


HEADLINE_KEYS = {
    **dict.fromkeys(["kits23", "flare22"], "Dice NSD"),
    **dict.fromkeys([name for name in GOLDEN if name.startswith("brats")], "LesionDice LesionHD95"),
    "brats2024_met": "LesionDice LesionHD95",
    "brats2023_men": "LesionDice LesionHD95 LesionDice_WT",
    **dict.fromkeys(["isles22", "isles24"], "Dice VolumeDiff LesionCountDiff LesionF1"),
    "autopet": "Dice FPVolume FNVolume",
    "topcow24": "Dice HD95 Betti0 clDice",
    "toothfairy2": "Dice HD95",
    "panther": "Dice NSD HD95 MASD VolumeRMSE",
    "hecktor22": "PooledDice",
}


@pytest.mark.parametrize("bundle", HEADLINE_KEYS)
def test_an_organiser_starts_from_a_bundle_and_ranks_without_options(tmp_path, bundle):
    for team, shift in (("near", 1), ("far", 5)):
        cases = {f"c{n}": toy([(1, 4, 20 + n)], [(1, 4 + shift, 20 + n + 2 * shift)]) for n in range(2)}
        write_cases(tmp_path, None, cases)
        (tmp_path / "input").rename(tmp_path / team)
    scanjudge("init", tmp_path / "truth", "--benchmark", bundle, "--workers", 1)
    assert f"extends: {bundle}" in (tmp_path / "truth/eval_spec.yaml").read_text()
    for team in ("far", "near"):
        metrics, task = evaluate(tmp_path, submission=team, output=f"results/{team}")
        assert set(HEADLINE_KEYS[bundle].split()) <= metrics.keys()
        assert task["notices"] == []
    scanjudge("rank", tmp_path / "results/far", tmp_path / "results/near", "--output", tmp_path, "--resamples", 20)
    assert [entry["name"] for entry in read_json(tmp_path / "ranking.json")["entries"]] == ["near", "far"]


def test_a_task_overrides_the_bundle_that_it_extends(tmp_path):
    write_cases(tmp_path, None, {"c": toy([(1, 4, 14)], [(1, 4, 7)])})  # an IoU of 0.3
    for own, f1 in (("", 1), ("matching: {min_iou: 0.5}", 0)):
        (tmp_path / "truth/eval_spec.yaml").write_text(f"extends: isles24\n{own}")
        metrics, task = evaluate(tmp_path)
        assert (metrics["LesionF1"], task["provenance"]["settings"]["matching"]["rule"]) == (f1, "one_to_one")


def test_the_docs_table_has_every_challenge_with_its_commit():
    rows = (ROOT / "docs/challenges.md").read_text().partition("| Bundle | Keys |")[2].split("\n\n")[0].splitlines()
    for name in list_benchmarks():
        if bundle := TaskFiles.read(find_bundle(name)).task_file.bundle:
            (row,) = (row for row in rows if f"`{name}`" in row.split("|")[1])
            commits = re.findall(r"\b[0-9a-f]{7}(?=[0-9a-f]{33}\b)", " ".join(bundle.sources))
            assert all(commit in row for commit in commits), name
            assert name not in GOLDEN or commits == [GOLDEN[name]["commit"][:7]]


if __name__ == "__main__":
    for name in GOLDEN:
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):
            largest = max(errors(Path(scratch), name, GOLDEN[name]["cases"]).values())
        print(f"{name}: {largest:.1e}")
