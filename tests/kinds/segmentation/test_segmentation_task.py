"""Task files, inference from a bare folder, and the files that a run writes."""

import csv
import shutil

import numpy as np
import pytest

import scanjudge
from scanjudge import ChallengeError
from support import GLIOMA, SHARED, golden, needs_real_data, read_json, run, save, toy_pair, write_task

REFERENCE, PREDICTION = toy_pair()
DIAGONAL = float(np.linalg.norm([12, 20, 30]))


def test_a_bare_folder_through_the_command_line(tmp_path):
    for case, labels in (("=c1", 3), ("c2", 2)):
        save(tmp_path / "truth" / f"{case}.mha", np.minimum(REFERENCE, labels))
        save(tmp_path / "input" / f"{case}.mha", np.minimum(PREDICTION, labels))
    done = run(
        env={
            f"SCANJUDGE_{name.upper()}": tmp_path / folder
            for name, folder in (("input", "input"), ("ground_truth", "truth"), ("output", "out"))
        }
    )
    assert done.returncode == 0, done.stderr
    assert "inferred to be segmentation" in done.stderr
    assert "Dice_3" in done.stdout
    metrics, details = (read_json(tmp_path / "out" / name) for name in ("metrics.json", "details.json"))
    assert list(metrics) == ["Dice", "HD95", "Dice_1", "Dice_2", "Dice_3", "HD95_1", "HD95_2", "HD95_3"]
    assert (metrics["Dice_3"], metrics["HD95_3"]) == (0.1, 2.752)  # c2 has no label 3, and is skipped
    per_case = details["tasks"]["truth"]["per_case"]
    assert list(per_case["c2"]) == ["1", "2"]
    assert metrics["Dice"] == round(
        np.mean([np.mean([r["dice"] for r in regions.values()]) for regions in per_case.values()]), 4
    )
    with (tmp_path / "out/cases.csv").open() as file:
        rows = list(csv.reader(file))
    assert rows[0] == ["task", "case", "region", "metric", "value"]
    assert ["truth", "'=c1", "3", "dice", "0.1"] in rows
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        ".gitignore",
        ".scanjudge",
        "cases.csv",
        "details.json",
        "metrics.json",
    ]


@needs_real_data
@pytest.mark.parametrize(
    ("convention", "tool"), [("directed", "monai"), ("pooled", "medpy"), ("area_weighted", "surface_distance")]
)
def test_real_pairs_from_files(convention, tool, tmp_path):
    for case, entry in golden("segmentation")["cases"].items():
        regions = {name: region["labels"] for name, region in entry["regions"].items()}
        truth = write_task(tmp_path / case, "segmentation", eval_regions=regions, surface=convention)
        shutil.copy(SHARED / "segmentation/real" / case / "reference.nii.gz", truth / "prediction.nii.gz")
        task = scanjudge.evaluate(SHARED / "segmentation/real" / case, truth).details["tasks"][case]
        assert task["convention"] == convention
        for name, region in entry["regions"].items():
            scores = task["per_case"]["prediction"].get(name)
            if region["voxels"]["reference"] and region["voxels"]["prediction"]:
                assert scores["dice"] == pytest.approx(region[tool]["dice"], abs=1e-6)
                assert scores["hd95"] == pytest.approx(region[tool]["hd95"], abs=1e-4)
            elif region["voxels"]["reference"] or region["voxels"]["prediction"]:
                assert scores["dice"] == 0
            else:
                assert scores is None


def test_every_metric_has_its_key(toy):
    truth, submission = toy
    names = ["dice", "iou", "hd", "hd95", "assd", "nsd", "lesion_dice", "lesion_hd95", "pq"]
    write_task(
        truth,
        "segmentation",
        **GLIOMA,
        metrics=names,
        nsd_tolerance_mm={"WT": 2, "TC": 1, "ET": 3},
        surface="area_weighted",
    )
    save(submission / "c1.mha", PREDICTION)
    result, expected = scanjudge.evaluate(submission, truth), golden("segmentation")["toy"]["masks"]
    assert list(result.scores)[:9] == ["Dice", "IoU", "HD", "HD95", "ASSD", "NSD", "LesionDice", "LesionHD95", "PQ"]
    for region, mm in (("WT", 2), ("TC", 1), ("ET", 3)):
        assert result.scores[f"NSD_{region}"] == pytest.approx(
            expected[f"base_{region}"]["surface_distance"][f"nsd_{mm}mm"]
        )
    whole = result.details["tasks"]["truth"]["per_case"]["c1"]["WT"]
    assert (whole["lesion_tp"], whole["lesion_fp"], whole["lesion_dice"]) == (1, 1, pytest.approx(224 / 400 / 2))


@pytest.mark.parametrize(
    ("reference", "prediction", "spec", "expected"),
    [
        (1, 0, {}, (0, DIAGONAL)),
        (0, 1, {}, (0, DIAGONAL)),
        (0, 1, {"both_empty": "skip", "penalty_mm": 374}, (0, 374)),
        (0, 0, {}, (1, 0)),
        (0, 0, {"both_empty": "perfect"}, (1, 0)),
    ],
)
def test_empty_masks(reference, prediction, spec, expected, toy):
    truth, submission = toy
    write_task(truth, "segmentation", **GLIOMA, **spec)
    save(truth / "c1.nii.gz", REFERENCE * reference)
    save(submission / "c1.mha", PREDICTION * prediction)
    scores = scanjudge.evaluate(submission, truth).scores
    assert (scores["Dice"], scores["HD95"]) == (scores["Dice_ET"], scores["HD95_ET"]) == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_task_files_as_people_type_them(encoding, toy):
    truth, submission = toy
    (truth / "eval_spec.yaml").unlink()
    text = "# r\u00e9glages\n\nEval-Regions:\n\tNO: [1, 2, 3]  \n\t1.5: 3\n"
    text += "Metrics: [Dice, NSD]\nNSD_tolerance_mm: 2,0\nSurface: Directed\n"
    (truth / "Eval_Spec.YML").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    save(submission / "c1.mha", PREDICTION)
    metrics = scanjudge.evaluate(submission, truth).metrics
    assert (metrics["NSD_NO"], metrics["Dice_1_5"]) == (0.6769, 0.1)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("eval_spec.yaml", "metric: [dice]", "metric: unknown key"),
        ("eval_spec.yaml", "metrics: [dice, hd99]", "metrics.1"),
        ("eval_spec.yaml", "surface: pooled\nsurface: directed", "given twice"),
        ("eval_spec.yaml", "eval_regions: {WT: [1, 2", "not valid YAML"),
        ("eval_spec.yaml", "label_space: {1: a}\neval_regions: {WT: [1, 2]}", "label 2"),
        ("eval_spec.yaml", "eval_regions: {a.b: [1], a_b: [2]}", "share the key"),
        ("eval_spec.yaml", "penalty_mm: 1,000", "decimal or thousands"),
        ("eval_spec.yaml", "format: 2", "format"),
        ("evalspec.yaml", "surface: pooled", "not a task file"),
        ("task.yaml", "task: {kind: captioning}", "task.kind"),
        ("manifest_test.json", '{"test": ["c1", "c2"]}', "1 case without a reference"),
        ("manifest_test.json", '{"test": ["c1", "c1.mha"]}', "lists a case twice"),
        ("c1.mha", "", "several reference files"),
    ],
)
def test_faulty_settings(name, text, message, toy):
    truth, submission = toy
    (truth / name).write_text(text)
    save(submission / "c1.mha", PREDICTION)
    with pytest.raises(ChallengeError, match=message):
        scanjudge.evaluate(submission, truth)


@pytest.mark.parametrize("voxels", [np.random.default_rng(0).random((9, 9, 9)), np.arange(729.0).reshape(9, 9, 9)])
def test_an_unclear_kind_points_to_init(voxels, tmp_path):
    save(tmp_path / "truth/c1.mha", voxels)
    with pytest.raises(ChallengeError, match=r"unclear.*scanjudge init"):
        scanjudge.evaluate(tmp_path, tmp_path / "truth")


def test_exit_codes_and_the_previous_result(toy, tmp_path):
    truth, submission = toy
    arguments = ["evaluate", "--input", submission, "--ground-truth", truth, "--output", tmp_path / "out"]
    save(submission / "c1.mha", PREDICTION)
    assert run(*arguments).returncode == 0
    first = (tmp_path / "out/metrics.json").read_bytes()
    assert run(*arguments, "--no-such-flag").returncode == run(*arguments, "--platform", "kaggle").returncode == 2
    save(submission / "c1.mha", PREDICTION[1:])
    refused = run(*arguments)
    assert (refused.returncode, refused.stdout) == (3, "")
    assert refused.stderr.splitlines()[-1].startswith("Submission refused: c1.mha: shape differs")
    shutil.rmtree(truth)
    assert run(*arguments).returncode == 4
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == [
        ".gitignore",
        ".scanjudge",
        "cases.previous.csv",
        "details.previous.json",
        "metrics.previous.json",
    ]
    assert (tmp_path / "out/metrics.previous.json").read_bytes() == first
