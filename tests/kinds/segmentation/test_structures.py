"""A mask for each structure, DICOM SEG and RTSTRUCT, on either side, against the scores of the same label maps."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest

import scanjudge
from dicom_writers import FRAME, write_rtstruct, write_seg, write_series
from scanjudge import ChallengeError, SubmissionError
from scanjudge.core.errors import PluginError
from scanjudge.engine.load import load_tasks, task_folders
from scanjudge.io.folders import list_files
from scanjudge.kinds.segmentation import overlaps
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.organiser.prepare import write_perfect_submission
from support import GLIOMA, SHARED, TOY_AFFINE, golden, needs_real_data, save, toy_pair, write_task, zip_folder

REFERENCE, PREDICTION = toy_pair()
NAMES = {1: "necrotic_core", 2: "edema", 3: "enhancing"}
CT = np.random.default_rng(0).integers(-1000, 1000, REFERENCE.shape).astype(np.int16)
METRICS = ["dice", "hd95", "specificity", "lesion_dice", "lesion_f1"]
CASES = ("s1", "s2")


def masks(labels, names=NAMES):
    return {name: labels == label for label, name in names.items()}


def regions(labels):
    return {name: np.isin(labels, values) for name, values in GLIOMA["eval_regions"].items()}


def write_masks(root, by_name, template="{case}/{name}.nii.gz", cases=CASES, white=1, affine=TOY_AFFINE):
    for case in cases:
        for name, mask in by_name.items():
            save(root / template.format(case=case, name=name), mask.astype(np.uint8) * np.uint8(white), affine)
    return root


def write(root, labels, form, with_scan=False):
    if "{" in form:
        return write_masks(root, masks(labels), form)
    for case in CASES:
        if form == "map":
            save(root / f"{case}.nii.gz", labels)
        else:
            writer = write_seg if form == "seg" else write_rtstruct
            writer(root / case / f"RS.{case}.1.dcm", masks(labels), TOY_AFFINE)
            if with_scan:
                write_series(root / case / "CT", CT, TOY_AFFINE)
    return root


def score(entry, truth, **options):
    return scanjudge.evaluate(entry, truth, workers=1, **options)


def dice(reference, prediction):
    return 2 * (reference & prediction).sum() / (reference.sum() + prediction.sum())


def dices(result):
    return {key.removeprefix("Dice_"): value for key, value in result.scores.items() if key.startswith("Dice_")}


def expected(reference, prediction):
    return pytest.approx({name: dice(mask, prediction[name]) for name, mask in reference.items()})


MASKS = "{case}/{name}.nii.gz"
RIGHT = expected(masks(REFERENCE), masks(PREDICTION))


@pytest.mark.parametrize(
    ("truth", "entry"),
    [
        (MASKS, "map"),
        ("map", "{case}/segmentations/{name}.mha"),
        ("{case}/segmentations/{name}.nrrd", "{case}_{name}.nii.gz"),
        ("{case}/{case}_{name}_mask.nii.gz", "run/{case}_seg/{name}.nii"),
        ("seg", "rtstruct"),
        ("rtstruct", MASKS),
        ("map", "seg"),
    ],
)
def test_every_form_scores_and_ranks_as_the_label_maps_do(truth, entry, tmp_path):
    roi = np.ones_like(REFERENCE)
    roi[:5] = 0
    results = []
    for name, (truth_form, entry_form) in {"maps": ("map", "map"), "other": (truth, entry)}.items():
        folder = write(tmp_path / name / "truth", REFERENCE, truth_form, with_scan=True)
        write_masks(folder, {"roi": roi}, "roi/{case}.nii.gz")
        write_task(folder, "segmentation", **GLIOMA, metrics=METRICS)
        sent = write(tmp_path / name / "entry", PREDICTION, entry_form)
        results.append(score(sent, folder, output=tmp_path / "results" / name, report=name == "other"))
    assert results[0].scores == results[1].scores
    scanjudge.rank([tmp_path / "results/maps", tmp_path / "results/other"], "Dice")


@pytest.mark.parametrize("template", [MASKS, "{case}/segmentations/{name}.nii.gz"])
def test_masks_on_both_sides_need_no_task_file_and_may_overlap(template, tmp_path):
    truth = write_masks(tmp_path / "truth", regions(REFERENCE), template)
    entry = write_masks(tmp_path / "entry", {n.lower(): m for n, m in regions(PREDICTION).items()}, white=255)
    write_masks(entry, {f"rib_left_{n}": REFERENCE > 0 for n in range(1, 6)})
    for case in CASES:
        save(truth / case / "planning.nii.gz", CT)
        save(entry / case / "ct.nii.gz", CT)
    before = score(zip_folder(entry, tmp_path / "entry.zip"), truth)
    assert dices(before) == expected(regions(REFERENCE), regions(PREDICTION))
    assert before.scores["HD95_WT"] == pytest.approx(2.692582)
    assert any("rib_left_1" in notice for notice in before.notices)

    scanjudge.init(truth, workers=1)
    assert score(entry, truth).scores == before.scores
    assert scanjudge.check(entry, truth / "participants", workers=1) == {"truth": 2}
    maps = write(tmp_path / "maps", PREDICTION, "map")
    for command in (lambda: score(maps, truth), lambda: scanjudge.check(maps, truth / "participants", workers=1)):
        with pytest.raises(SubmissionError, match="nothing says which value is which structure"):
            command()
    (loaded,) = load_tasks(task_folders(truth))
    write_perfect_submission(loaded, tmp_path / "perfect")
    assert score(tmp_path / "perfect", truth).scores["Dice"] == 1


def test_dataset_json_names_the_masks_in_any_spelling(tmp_path):
    truth = write(tmp_path / "truth", REFERENCE, "map")
    (truth / "dataset.json").write_text(json.dumps({"labels": {name: label for label, name in NAMES.items()}}))
    entry = write_masks(tmp_path / "entry", masks(PREDICTION, {1: "Necrotic Core", 2: "EDEMA", 3: "enhancing-label"}))
    assert dices(score(entry, truth)) == RIGHT


def test_a_zip_for_each_case_and_one_case_without_a_folder(tmp_path):
    truth, entry = write(tmp_path / "truth", REFERENCE, MASKS), write(tmp_path / "entry", PREDICTION, MASKS)
    for case in CASES:
        zip_folder(entry / case, tmp_path / "zips" / f"{case}.zip")
    assert dices(score(tmp_path / "zips", truth)) == RIGHT
    shutil.rmtree(truth / "s2")
    assert dices(score(entry / "s1", truth)) == RIGHT
    shutil.rmtree(entry / "s1")
    with pytest.raises(SubmissionError):
        score(entry, truth)


@pytest.mark.parametrize("template", ["{name}.nii.gz", "segmentations/{name}.nii.gz"])
def test_one_cases_folder_as_the_ground_truth(template, tmp_path):
    truth = write_masks(tmp_path / "s1", masks(REFERENCE), template)
    save(truth / "ct.nii.gz", CT)
    entry = write_masks(tmp_path / "entry", masks(PREDICTION), "{name}.nii.gz")
    assert dices(score(entry, truth)) == RIGHT
    save(truth / template.format(name="edema"), (REFERENCE == 2) * 0.6)
    with pytest.raises(ChallengeError, match="probabilities"):
        score(entry, truth)


def test_one_mask_against_a_structure_set(tmp_path):
    reference = write_rtstruct(tmp_path / "export/RS.dcm", masks(REFERENCE), TOY_AFFINE)
    mask = save(tmp_path / "entry/Edema.nii.gz", (PREDICTION == 2).astype(np.uint8))
    assert dices(score(mask, reference)) == {"edema": pytest.approx(dice(REFERENCE == 2, PREDICTION == 2))}


def test_masks_may_be_of_the_regions(tmp_path):
    truth = write_task(write(tmp_path / "truth", REFERENCE, "map"), "segmentation", **GLIOMA)
    entry = write_masks(tmp_path / "entry", regions(PREDICTION))
    assert dices(score(entry, truth)) == expected(regions(REFERENCE), regions(PREDICTION))
    with pytest.raises(SubmissionError, match="masks of regions and masks of their labels"):
        score(write(entry, REFERENCE, MASKS), truth)


def test_a_region_is_the_union_of_overlapping_masks_and_ignore_covers_all(tmp_path):
    sides = [{"big": labels > 0, "small": np.roll(labels == 3, 6, 0)} for labels in (REFERENCE, PREDICTION)]
    ignored = np.zeros(REFERENCE.shape, bool)
    ignored[:, :7] = True
    truth = write_masks(tmp_path / "truth", sides[0] | {"ignore": ignored})
    entry = write_masks(tmp_path / "entry", sides[1])
    scored = [{name: mask & ~ignored for name, mask in side.items()} for side in sides]
    assert dices(score(entry, truth)) == expected(*scored)
    settings = {"label_space": {1: "big", 2: "small"}, "eval_regions": {"all": [1, 2]}, "ignore_label": 9}
    unions = [{"all": side["big"] | side["small"]} for side in scored]
    assert dices(score(entry, truth, settings=settings)) == expected(*unions)


def test_a_missing_structure_is_refused_or_declared_empty(tmp_path):
    truth, entry = write(tmp_path / "truth", REFERENCE, MASKS), write(tmp_path / "entry", REFERENCE, MASKS)
    (entry / "s1/edema.nii.gz").unlink()
    with pytest.raises(SubmissionError, match=r"s1: structures are missing \(edema\)"):
        score(entry, truth)
    assert score(entry, truth, on_missing="worst").scores["Dice"] == 0.5
    result = score(entry, truth, settings={"missing_structures": "empty"})
    assert dices(result) == {"edema": 0.5, "enhancing": 1, "necrotic_core": 1}
    assert any("count as empty" in notice for notice in result.notices)


def test_a_structure_that_some_references_lack_is_empty_there(tmp_path):
    truth, entry = write(tmp_path / "truth", REFERENCE, MASKS), write(tmp_path / "entry", REFERENCE, MASKS)
    (truth / "s1/edema.nii.gz").unlink()
    assert dices(score(entry, truth))["edema"] == 0.5
    assert dices(score(entry, truth, settings={"skip_empty_reference": ["dice"]}))["edema"] == 1
    (entry / "s1/edema.nii.gz").rename(entry / "s1/oedema.nii.gz")
    with pytest.raises(SubmissionError, match="edema; not in the task: oedema"):
        score(entry, truth)
    (entry / "s1/oedema.nii.gz").unlink()
    assert score(entry, truth).scores["Dice"] == 1
    with pytest.raises(ChallengeError, match="No reference has a structure called oedema"):
        score(entry, truth, settings={"label_space": {1: "enhancing", 2: "oedema"}})


@pytest.mark.parametrize(
    ("name", "voxels", "message"),
    [
        ("s1.nii.gz", REFERENCE, "duplicate files"),
        ("s1/try.nii.gz", REFERENCE, "duplicate files"),
        ("s1/prediction.nii.gz", REFERENCE, "duplicate files"),
        ("s1/Edema.mha", REFERENCE == 2, "there twice"),
        ("s1/segmentations/edema.nii.gz", REFERENCE == 2, "duplicate files"),
        ("s1/enhancing.nii.gz", REFERENCE, "s1/enhancing.nii.gz: a structure's mask has several values"),
        ("s1/enhancing.nii.gz", REFERENCE / 4, "s1/enhancing.nii.gz: .* probabilities"),
        ("s1/necrotic_core.nii.gz", REFERENCE[1:] == 1, "s1/necrotic_core.nii.gz: shape"),
    ],
)
def test_a_second_reading_or_a_bad_mask_is_refused_by_name(name, voxels, message, tmp_path):
    truth = write_task(write(tmp_path / "truth", REFERENCE, "map"), "segmentation", **GLIOMA)
    entry = write(tmp_path / "entry", PREDICTION, MASKS)
    save(entry / name, voxels.astype(np.uint8) if voxels.dtype == bool else voxels)
    with pytest.raises(SubmissionError, match=message):
        score(entry, truth)


def test_init_asks_where_the_masks_may_be_raters(tmp_path):
    truth = write_masks(tmp_path / "truth", {"anna": REFERENCE > 0, "ben": np.roll(REFERENCE > 0, 1, 0)})
    before = list_files(truth)
    with pytest.raises(ChallengeError, match="several raters"):
        scanjudge.init(truth, workers=1)
    assert list_files(truth) == before
    scanjudge.init(truth, layout="{case}/{structure}", workers=1)
    assert list(dices(score(write_masks(tmp_path / "entry", {"anna": CT > 0, "ben": CT > 0}), truth))) == [
        "anna",
        "ben",
    ]


def test_the_pack_does_not_tell_which_case_lacks_a_structure(tmp_path):
    packs = []
    for case in CASES:
        truth = write(tmp_path / case / "truth", REFERENCE, MASKS)
        (truth / case / "edema.nii.gz").unlink()
        scanjudge.init(truth, workers=1)
        packs.append([(truth / "participants" / name).read_bytes() for name in ("manifest.json", "README.md")])
    assert packs[0] == packs[1]


def test_the_cache_knows_which_structure_a_file_is(tmp_path):
    truth = write(tmp_path / "truth", REFERENCE, MASKS)
    options = {"cache": tmp_path / "cache", "settings": {"missing_structures": "empty"}}
    for name, right in (("edema", 1), ("enhancing", 0)):
        entry = write_masks(tmp_path / name, {name: REFERENCE == 2})
        assert dices(score(entry, truth, **options))["edema"] == right


PLUGIN = """
from scanjudge.plugins import segmentation_metric

@segmentation_metric(key="Size", higher_is_better=True)
def size(pair):
    return pair.prediction.sum()

@segmentation_metric(key="Top", higher_is_better=True)
def top(pair):
    return pair.prediction_labels.max()
"""


def test_a_plugin_gets_whole_masks_and_no_invented_labels(tmp_path):
    truth, entry = write_masks(tmp_path / "truth", regions(REFERENCE)), tmp_path / "entry"
    (truth / "mine.py").write_text(PLUGIN)
    (truth / "task.yaml").write_text("plugins: [mine.py]")
    write_masks(entry, regions(PREDICTION))
    assert score(entry, truth, settings={"metrics": ["size"]}).scores["Size_WT"] == (PREDICTION > 0).sum()
    with pytest.raises(PluginError, match="ValueError"):
        score(entry, truth, settings={"metrics": ["top"]})


@pytest.mark.parametrize("few_runs", [1 << 20, 4])
def test_merged_masks_come_apart_again(few_runs, monkeypatch):
    monkeypatch.setattr(overlaps, "_FEW_RUNS", few_runs)
    noise = np.random.default_rng(0).random((6, 5, 7, 9)) < 0.3
    empty = Runs.from_array(np.zeros(noise.shape[1:], np.uint8))
    side = overlaps.merged(empty, ((label, Runs.from_array(mask)) for label, mask in enumerate(noise, 1)))
    (runs,), mixtures = overlaps.with_shared_values([side], 7)
    for label, mask in enumerate(noise, 1):
        assert np.array_equal(runs.among(overlaps.values_of("", [label], mixtures)).to_array(), mask)


@pytest.mark.parametrize("writer", [write_seg, write_rtstruct])
@pytest.mark.parametrize("scan", ["", "CT", "ct.nii.gz", None])
def test_a_dicom_reference_as_one_of_a_pair(writer, scan, tmp_path):
    reference = writer(tmp_path / "export/structures.dcm", masks(REFERENCE), TOY_AFFINE)
    if scan is None:
        prediction = write_masks(tmp_path / "entry", masks(PREDICTION), "{name}.nii.gz")
    else:
        prediction = write_rtstruct(tmp_path / "auto/RS.dcm", masks(PREDICTION), TOY_AFFINE)
        (save if "." in scan else write_series)(tmp_path / "export" / scan, CT, TOY_AFFINE)
    assert dices(score(prediction, reference)) == RIGHT


def test_dicom_is_matched_by_number_where_names_are_absent(tmp_path):
    close = REFERENCE * (np.random.default_rng(0).random(REFERENCE.shape) < 0.9).astype(np.uint8)
    right = expected(masks(REFERENCE), masks(close))
    maps, seg = write(tmp_path / "maps", REFERENCE, "map"), write(tmp_path / "seg", close, "seg", with_scan=True)
    by_number = score(seg, maps)
    assert {NAMES[int(label)]: value for label, value in dices(by_number).items()} == right
    assert any("edema as 2" in notice for notice in by_number.notices)
    assert dices(score(maps, seg)) == right


def test_a_prediction_that_fits_other_numbers_better_needs_label_space(tmp_path):
    maps, seg = write(tmp_path / "maps", REFERENCE, "map"), write(tmp_path / "seg", PREDICTION, "seg", with_scan=True)
    for sides in ((seg, maps), (maps, seg)):
        with pytest.raises(SubmissionError, match="label_space"):
            score(*sides)
        assert dices(score(*sides, settings={"label_space": NAMES})) == RIGHT


def test_segments_that_have_the_regions_names_are_not_their_numbers(tmp_path):
    for side, labels in (("truth", REFERENCE), ("entry", PREDICTION)):
        write_seg(tmp_path / side / "s1.dcm", regions(labels), TOY_AFFINE)
    result = score(tmp_path / "entry", tmp_path / "truth", settings={"eval_regions": GLIOMA["eval_regions"]})
    assert dices(result) == expected(regions(REFERENCE), regions(PREDICTION))


def test_without_a_scan_only_a_researchers_run_takes_the_predictions_grid(tmp_path):
    seg, contours = write(tmp_path / "seg", REFERENCE, "seg"), write(tmp_path / "contours", REFERENCE, "rtstruct")
    assert dices(score(write(tmp_path / "entry", PREDICTION, "seg"), seg)) == RIGHT
    assert dices(score(write(tmp_path / "maps", PREDICTION, "map"), contours, settings={"label_space": NAMES})) == RIGHT
    drawn = write(tmp_path / "drawn", PREDICTION, "rtstruct")
    for path in list(drawn.glob("*/*")):
        path.rename(path.with_name("IM0001"))
    assert dices(score(drawn, seg)) == dices(score(tmp_path / "entry", contours)) == RIGHT
    with pytest.raises(SubmissionError, match="tells the grid of the scan"):
        score(drawn, contours)
    with pytest.raises(SubmissionError, match="lies elsewhere"):
        score(write_masks(tmp_path / "lost", masks(PREDICTION), affine=np.eye(4)), contours)
    with pytest.raises(ChallengeError, match="no scan lies beside it"):
        scanjudge.init(seg, workers=1)
    with pytest.raises(ChallengeError, match="no scan lies beside it"):
        score(tmp_path / "maps", seg, on_missing="worst")


def test_check_and_evaluate_refuse_another_frame_of_reference(tmp_path):
    truth = write(tmp_path / "truth", REFERENCE, "rtstruct", with_scan=True)
    scanjudge.init(truth, workers=1)
    entry = write(tmp_path / "entry", PREDICTION, "seg")
    write_seg(entry / "s1/RS.s1.1.dcm", masks(PREDICTION), TOY_AFFINE, frame=FRAME + "9")
    for command in (lambda: score(entry, truth), lambda: scanjudge.check(entry, truth / "participants", workers=1)):
        with pytest.raises(SubmissionError, match="another frame of reference"):
            command()


@needs_real_data
@pytest.mark.parametrize("case", golden("segmentation")["cases"])
def test_real_pairs_as_masks_on_either_side(case, tmp_path):
    gold = {f"region_{name}": region for name, region in golden("segmentation")["cases"][case]["regions"].items()}
    eval_regions = {name: region["labels"] for name, region in gold.items()}
    named = {"label_space": {values[0]: name for name, values in eval_regions.items()}} if "organs" in case else {}
    for side in ("reference", "prediction"):
        path = SHARED / "segmentation/real" / case / f"{side}.nii.gz"
        image = nib.load(path)
        labels = np.asarray(image.dataobj)
        (tmp_path / side / "masks/c1").mkdir(parents=True)
        for name, values in eval_regions.items():
            mask = nib.Nifti1Image(np.isin(labels, values).astype(np.uint8), image.affine, image.header, dtype="uint8")
            mask.to_filename(tmp_path / side / f"masks/c1/{name}.nii.gz")
        (tmp_path / side / "map").mkdir()
        shutil.copy(path, tmp_path / side / "map/c1.nii.gz")
    for truth, entry in (("masks", "map"), ("map", "masks")):
        folder = write_task(tmp_path / "reference" / truth, "segmentation", eval_regions=eval_regions, **named)
        per_case = score(tmp_path / "prediction" / entry, folder).details["tasks"][truth]["per_case"]["c1"]
        for name, region in gold.items():
            if region["voxels"]["reference"] and region["voxels"]["prediction"]:
                assert per_case[name]["dice"] == pytest.approx(region["monai"]["dice"], abs=1e-6)
                assert per_case[name]["hd95"] == pytest.approx(region["monai"]["hd95"], abs=1e-4)
            elif region["voxels"]["reference"] or region["voxels"]["prediction"]:
                assert per_case[name]["dice"] == 0
