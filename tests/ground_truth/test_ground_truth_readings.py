"""A ground truth has one reading, or the run stops and names the setting that decides."""

import json
import re

import numpy as np
import pytest

import scanjudge
from image_writers import write_dicom
from scanjudge import ChallengeError, UsageError
from scanjudge.io.folders import list_files
from scanjudge.organiser import image
from support import read_json, save, write_task

ORGANS = np.zeros((12, 12, 6), np.uint8)
ORGANS[1:5, 1:5, 1:5], ORGANS[7:11, 7:11, 1:5] = 1, 2
MASK = (ORGANS > 0).astype(np.uint8)
CT = np.random.default_rng(0).integers(-1000, 1000, ORGANS.shape).astype(np.int16)
MR = np.abs(CT)
NAMES = {"background": 0, "liver": 1, "spleen": 2}


def tree(root, files, cases=("p1", "p2")):
    for template, voxels in files.items():
        for case in cases:
            save(root / f"{template.format(case)}.nii.gz", voxels)
    return root


def score(tmp_path, truth="truth", **options):
    return scanjudge.evaluate(tmp_path / "entry", tmp_path / truth, workers=1, **options)


def init(tmp_path, **options):
    return scanjudge.init(tmp_path / "truth", workers=1, **options)


@pytest.mark.parametrize(
    ("files", "kind", "message"),
    [
        ({"{}/liver": ORGANS, "{}/spleen": ORGANS}, None, "could be tasks, or cases"),
        ({"{}/frame01": MASK, "{}/frame12": MASK}, None, "could be tasks, or cases"),
        ({"{}/rater1": MASK, "{}/rater2": MASK}, None, "could be tasks, or cases"),
        ({"{0}/{0}_expert": MASK, "{0}/{0}_student": MASK}, None, "could be tasks, or cases"),
        ({"{}/reader_a": MASK, "{}/reader_b": MASK}, "segmentation", "several reference files"),
        ({"{}/liver": MASK, "{}/organs": ORGANS}, None, "{case}/{structure}, organs: the cases have a mask"),
        ({"{}/segmentations/liver": MASK, "{}/combined": ORGANS}, None, "combined: the cases have a mask"),
        ({"{}/mask": MASK, "{}/tumour": MASK}, "segmentation", "{case}/mask, {case}/tumour: each of several"),
        ({"{}/ct": CT, "{}/mr": MR, "{}/mask": MASK}, None, "{case}/mask, {case}/ct, {case}/mr: each"),
        ({"{}/ct": CT, "{}/mask": MASK}, "synthesis", "{case}/mask, {case}/ct: each"),
        ({"{0}/{0}-seg": MASK, "{0}/{0}-t1n": MR}, "synthesis", "{case}/{case}-seg, {case}/{case}-t1n: each"),
        ({"{0}/{0}-seg": MASK, "labelsTr/{}": MASK}, None, "several layouts"),
        ({"labelsTr/{}": MASK, "masks/{}": MASK}, None, "masks/{case}: each"),
        ({"labelsTr/{}": MASK, "other_{}": MASK}, None, ", {case}: each"),
        ({"labelsTr/{}_0001_0000": MASK, "imagesTr/{}_0001_0000": MR}, None, "registration"),
        ({"{}": MR, "{}_mask": MASK}, "synthesis", "p1, p1_mask: several files seem to be one case's"),
        ({"{}": MASK, "roi/{}": MASK}, None, "fit segmentation and synthesis"),
        ({"{}": CT, "roi/{}": MASK}, None, "fit ct_generation and synthesis"),
    ],
)
def test_init_and_evaluate_ask_and_write_nothing(files, kind, message, tmp_path):
    truth = tree(tmp_path / "truth", files)
    tree(tmp_path / "entry", {"{}": MASK})
    if kind:
        (truth / "task.yaml").write_text(f"task: {{kind: {kind}}}")
    before = list_files(truth)
    for command in (init, score):
        with pytest.raises(ChallengeError) as refusal:
            command(tmp_path)
        assert message in str(refusal.value)
        assert "--layout" in str(refusal.value) or "--kind" in str(refusal.value)
    assert list_files(truth) == before


@pytest.mark.parametrize(
    ("files", "name", "text"),
    [
        ({"{}/ct": CT, "{}/mask": MASK}, "notes.txt", ""),
        ({"{}/ct": CT, "{}/mr": MR, "{}/mask": MASK}, "task.yaml", "task: {kind: segmentation}"),
        ({"{}/liver": MASK, "{}/spleen": 1 - MASK}, "task.yaml", "task: {layout: '{case}/liver'}"),
        ({"{}": MASK, "roi/{}": MASK}, "eval_spec.yaml", "metrics: [dice]\nboth_empty: skip"),
        ({"labelsTr/{}": MASK, "predicted/{}": 1 - MASK}, "dataset.json", '{"labels": {"tumour": 1}}'),
    ],
)
def test_one_reading_is_scored(files, name, text, tmp_path):
    (tree(tmp_path / "truth", files) / name).write_text(text)
    tree(tmp_path / "entry", {"{}": MASK})
    assert score(tmp_path).scores["Dice"] == 1


@pytest.mark.parametrize("options", [{"kind": "synthesis"}, {"benchmark": "synthrad2023"}], ids=str)
def test_init_stores_the_layout_that_it_is_given(options, tmp_path):
    tree(tmp_path / "truth", {"{}/ct": np.tile(CT, 2), "{}/mr": np.tile(MR, 2), "roi/{}": np.ones((12, 12, 12))})
    tree(tmp_path / "entry", {"{}": np.tile(CT, 2) + 20})
    for _ in range(2):
        init(tmp_path, layout="{case}/ct", **options)
        assert score(tmp_path).scores["MAE"] == 20


def test_tasks_may_share_the_names_of_their_cases(tmp_path):
    for side in ("truth", "entry"):
        tree(tmp_path / side, {"liver/{}": MASK, "spleen/{}": MASK})
    assert list(score(tmp_path).tasks) == ["liver", "spleen"]


def test_a_table_of_labels_beside_scans_is_a_second_kind_and_its_rows_are_the_cases(tmp_path):
    truth = tree(tmp_path / "truth", {"{}_scan": CT})
    (truth / "labels.csv").write_text("case,ill\na,1\nb,0\nc,1\n")
    with pytest.raises(ChallengeError, match="fit classification and ct_generation"):
        init(tmp_path)
    init(tmp_path, kind="Classification")
    assert not (truth / "manifest_test.json").exists()
    assert read_json(truth / "participants/manifest.json")["tasks"][0]["cases"] == ["a", "b", "c"]


@pytest.mark.parametrize("white", [255, 65535])
def test_masks_that_disagree_on_the_foregrounds_value(white, tmp_path):
    for side in ("truth", "entry"):
        tree(tmp_path / side, {"{}": MASK.astype(np.uint16) * white})
    save(tmp_path / "truth/p1.nii.gz", MASK)
    with pytest.raises(ChallengeError, match=f"hold both 1 and {white}"):
        score(tmp_path)
    assert score(tmp_path, settings={"label_map": {white: 1}}).scores["Dice"] == 1


def test_a_case_list_accounts_for_every_reference_and_spells_ids_freely(tmp_path):
    truth = tree(tmp_path / "truth", {"{}_label": MASK, "roi/{}_body": MASK}, ["p1", "p2", "p3"])
    write_task(truth, "segmentation")
    tree(tmp_path / "entry", {"{}_label": MASK})
    (truth / "manifest_test.json").write_text('{"test": ["P1", "p2.nii.gz"]}')
    with pytest.raises(ChallengeError, match="does not list 1 reference") as refusal:
        score(tmp_path)
    assert "p3" not in str(refusal.value)
    (truth / "manifest_test.json").write_text('{"test": ["p2.nii.gz", "P1"], "train": ["p3"]}')
    assert list(score(tmp_path).details["tasks"]["truth"]["per_case"]) == ["p1_label", "p2_label"]


def test_a_benchmarks_case_list_chooses_and_init_keeps_the_choice(tmp_path):
    bundle = write_task(tmp_path / "bundle", "segmentation", {"id": "t"})
    (bundle / "manifest_test.json").write_text('{"test": ["p1"]}')
    tree(tmp_path / "truth", {"{}": MASK})
    save(tmp_path / "entry/p1.nii.gz", MASK)
    chosen = score(tmp_path, benchmark=bundle)
    assert "1 reference in task t left out" in chosen.notices[-1]
    for _ in range(2):
        init(tmp_path, benchmark=bundle)
        assert score(tmp_path).scores == chosen.scores


@pytest.mark.parametrize(
    "options",
    [{"kind": "detection"}, {"mode": "3d_instance"}, {"benchmark": "liver_lesion_ct"}, {"layout": "{case}"}],
    ids=str,
)
def test_an_option_of_init_that_cannot_take_effect_is_refused(options, tmp_path):
    tree(tmp_path / "truth", {"{}": ORGANS})
    init(tmp_path)
    with pytest.raises(UsageError, match=f"--{next(iter(options))}"):
        init(tmp_path, **options)
    assert init(tmp_path, kind="segmentation", mode="3d_volumetric").written == []


@pytest.mark.parametrize("kind", [None, "segmentation", "synthesis", "detection", "classification"])
def test_init_changes_neither_the_id_nor_a_score_nor_a_setting(kind, tmp_path):
    truth, entry = tmp_path / "ground-truth", tmp_path / "entry"
    for side, shift in ((truth, 0), (entry, 1)):
        voxels = np.roll(np.tile(CT if kind == "synthesis" else MASK, 2), shift, axis=0)
        if kind == "classification":
            side.mkdir()
            (side / "labels.csv").write_text(f"case,ill\na,1\nb,0\nc,{shift}\n")
        else:
            save(side / "p1.nii.gz", voxels)
            save(side / "p2.nii.gz", voxels if kind == "synthesis" else 0 * voxels)
    if kind:
        (truth / "task.yaml").write_text(f"task: {{kind: {kind}}}")
    (before,) = score(tmp_path, truth).tasks.values()
    scanjudge.init(truth, workers=1)
    (after,) = score(tmp_path, truth).tasks.values()
    assert (after.id, after.scores, after.provenance.settings) == (before.id, before.scores, before.provenance.settings)


def test_a_mode_is_refused_for_a_kind_without_one(tmp_path):
    tree(tmp_path / "truth", {"{}": MASK})
    with pytest.raises(UsageError, match="--mode cannot take effect"):
        init(tmp_path, kind="detection", mode="2d")


def test_the_organisers_own_files_in_a_pack_stay_as_they_are(tmp_path):
    truth, pack = tree(tmp_path / "truth", {"{}": MASK}), tmp_path / "site"
    pack.mkdir()
    (pack / "README.md").write_text("Prizes")
    (pack / "manifest.json").write_text('{"name": "our web site"}')
    with pytest.raises(ChallengeError, match=r"manifest\.json is not as `init` wrote it"):
        init(tmp_path, pack=pack)
    assert list_files(truth) == ["p1.nii.gz", "p2.nii.gz"]
    (pack / "manifest.json").unlink()
    for name in ("lesion", "tumour"):
        (truth / "eval_spec.yaml").write_text(f"label_space: {{1: {name}}}")
        assert "SUBMITTING.md" in init(tmp_path, pack=pack).warnings[-1]
        assert f"1 ({name})" in (pack / "SUBMITTING.md").read_text()
    assert (pack / "README.md").read_text() == "Prizes"


def test_an_edit_inside_the_instructions_is_kept(tmp_path):
    readme = tree(tmp_path / "truth", {"{}": MASK}) / "participants/README.md"
    init(tmp_path)
    readme.write_text(edited := readme.read_text().replace("one zip", "one zip, by Friday"))
    init(tmp_path)
    assert readme.read_text() == edited


def test_names_in_settings_may_have_any_letter_case(tmp_path):
    tree(tmp_path / "truth", {"{}": ORGANS})
    tree(tmp_path / "entry", {"{}": np.roll(ORGANS, 1, axis=2)})

    def scored(spelling):
        settings = {
            "eval_regions": {"WT": [1, 2], "ET": [2]},
            "metrics": ["dice", "nsd", "hd95"],
            "nsd_tolerance_mm": {spelling("WT"): 1, spelling("ET"): 3},
            "per_region": {spelling("ET"): {"metrics": ["dice", "nsd"]}},
            "weighted_keys": {"Score": {"weights": {spelling("Dice"): 1, spelling("NSD_ET"): 2}}},
        }
        (task,) = score(tmp_path, settings=settings).tasks.values()
        return task.scores, task.provenance.settings

    assert scored(str.lower) == scored(str)
    assert scored(str.lower)[0]["Score"] == 2.75


def nnunet(tmp_path, labels, reference=ORGANS):
    truth = tree(tmp_path / "truth", {"labelsTr/{}": reference, "imagesTr/{}_0000": CT})
    (truth / "dataset.json").write_text(json.dumps({"labels": labels, "training": ["p1", "p2"]}))
    tree(tmp_path / "entry", {"{}": ORGANS})
    return truth


def sparse():
    reference = ORGANS.copy()
    reference[:, :, ::2] = 3
    return reference


def dice(result):
    return {key: value for key, value in result.scores.items() if key.startswith("Dice_")}


@pytest.mark.parametrize("folder", ["truth", "truth/labelsTr"])
@pytest.mark.parametrize(
    "labels",
    [
        NAMES | {"ignore": 3},
        {"Ignore": "3", "spleen": [2], "liver": "1", "background": "0"},
        {"0": "background", "1": "liver", "2": "spleen", "3": "ignore"},
    ],
)
def test_dataset_json_names_the_labels_before_and_after_init(labels, folder, tmp_path):
    nnunet(tmp_path, labels, sparse())
    before = score(tmp_path, folder)
    assert dice(before) == {"Dice_liver": 1, "Dice_spleen": 1}
    scanjudge.init(tmp_path / folder, workers=1)
    (first,), (second,) = before.tasks.values(), score(tmp_path, folder).tasks.values()
    assert (second.scores, second.provenance.settings) == (first.scores, first.provenance.settings)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"Dice_whole": 1, "Dice_core": 1}),
        ({"label_space": {1: "a", 2: "b"}}, {"Dice_whole": 1, "Dice_core": 1}),
        ({"eval_regions": {"rim": [1]}}, {"Dice_rim": 1}),
        ({"eval_regions": {"gap": [3]}}, {"Dice_gap": 0}),
        ({"ignore_label": None}, {"Dice_whole": 2 / 3, "Dice_core": 2 / 3, "Dice_ignore": 0}),
    ],
)
def test_task_files_override_dataset_json(settings, expected, tmp_path):
    nnunet(tmp_path, {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3}, sparse())
    assert dice(score(tmp_path, settings=settings)) == pytest.approx(expected)


@pytest.mark.parametrize(("label_map", "keys"), [({2: 1}, ["liver"]), ({1: 2, 2: 1}, ["spleen", "liver"])])
def test_dataset_jsons_names_follow_a_label_map(label_map, keys, tmp_path):
    nnunet(tmp_path, NAMES)
    assert list(dice(score(tmp_path, settings={"label_map": label_map}))) == [f"Dice_{key}" for key in keys]


@pytest.mark.parametrize(
    ("labels", "message"),
    [({"liver": "one"}, "not whole numbers"), ({"all": [0, 1]}, "background"), ({"1": "a", "2": "a"}, "same name")],
)
def test_a_faulty_dataset_json_is_named(labels, message, tmp_path):
    nnunet(tmp_path, labels)
    with pytest.raises(ChallengeError, match=f"dataset.json: .*{message}"):
        score(tmp_path)


def test_a_label_space_that_merely_counts_the_ignore_label_is_refused(tmp_path):
    nnunet(tmp_path, NAMES | {"ignore": 3}, sparse())
    with pytest.raises(ChallengeError, match="says to ignore label 3"):
        score(tmp_path, settings={"label_space": {1: "1", 2: "2", 3: "3"}})


def test_the_split_chooses_the_folder_before_and_after_init(tmp_path):
    truth = nnunet(tmp_path, NAMES)
    assert score(tmp_path, split="train").scores["Dice"] == 1
    save(truth / "labelsTs/p1.nii.gz", np.roll(ORGANS, 1, axis=2))
    for _ in range(2):
        assert [score(tmp_path, split=split).scores["Dice"] for split in ("train", "test")] == [1, 0.75]
        init(tmp_path)


def test_dataset_jsons_labels_travel_into_an_image_without_its_cases(tmp_path, monkeypatch):
    truth = write_task(nnunet(tmp_path, NAMES | {"ignore": 3}, sparse()), "segmentation", metrics=["dice"])
    image.ship(truth, "settings", "codabench", tmp_path)
    assert read_json(truth / "dataset.json") == {"labels": NAMES | {"ignore": 3}}
    monkeypatch.setattr("scanjudge.platforms.base.BAKED_GROUND_TRUTH", truth)
    monkeypatch.setattr("scanjudge.platforms.base.UPLOADED_GROUND_TRUTH", tree(tmp_path / "mounted", {"{}": sparse()}))
    assert dice(scanjudge.evaluate(tmp_path / "entry", workers=1)) == {"Dice_liver": 1, "Dice_spleen": 1}


@pytest.mark.parametrize("task_file", ["", "task: {kind: synthesis}"])
def test_nested_dicom_folders_are_told_the_layout_that_works(task_file, tmp_path):
    for case in ("c1", "c2"):
        write_dicom(tmp_path / "truth" / case / "study/series", np.tile(CT, 2), np.eye(4))
    if task_file:
        (tmp_path / "truth/task.yaml").write_text(task_file)
    with pytest.raises(ChallengeError, match=re.escape("'{case}/*/*'")):
        scanjudge.prepare(tmp_path / "truth", workers=1)
    (tmp_path / "truth/task.yaml").write_text("task: {kind: synthesis, layout: '{case}/*/*'}")
    init(tmp_path)
    assert read_json(tmp_path / "truth/manifest_test.json")["test"] == ["c1", "c2"]
