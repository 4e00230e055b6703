"""lesions.csv, and the count of the cases whose distance is a penalty."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import scanjudge
from scanjudge.cli.tables import print_scores
from support import save, write_task

AFFINE = np.array([[-2.0, 0, 0, 10], [0, 1, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])  # 6 mm3 a voxel
LESION = {"label_space": {0: "background", 1: "lesion"}}


def scored(folder, pairs, kind="segmentation", task=None, options=None, **spec):
    write_task(folder / "truth", kind, task, **spec)
    for case, (reference, prediction) in pairs.items():
        save(folder / f"truth/{case}.nii.gz", reference, AFFINE)
        if prediction is not None:
            save(folder / f"entry/{case}.nii.gz", prediction, AFFINE)
    options = {"output": folder / "out", "workers": 1} | (options or {})
    return scanjudge.evaluate(folder / "entry", folder / "truth", **options)


def three_lesions():
    """A third of the first is found. The second is missed, and the third is one voxel. One object is false."""
    reference, prediction = np.zeros((2, 40, 30, 8), np.uint8)
    reference[2:8, 2:6, 1:3] = prediction[2:4, 2:6, 1:3] = 1
    reference[20:23, 20:25, 4:6] = 1
    reference[35, 3, 7] = 1
    prediction[30:32, 26:28, 7] = 1
    return reference, prediction


def rows_of(result, *columns, **wanted):
    rows = [row._asdict() for row in result.lesion_rows()]
    return [tuple(row[name] for name in columns) for row in rows if wanted.items() <= row.items()]


def test_each_matching_says_what_was_missed_and_where(tmp_path):
    metrics = ["lesion_dice", "lesion_hd95", "lesion_f1", "fn_volume", "pq"]
    result = scored(tmp_path, {"007": three_lesions()}, metrics=metrics, **LESION)
    columns = "side", "id", "outcome", "volume_mm3", "match", "iou"
    assert rows_of(result, *columns, matching="lesion") == [
        ("reference", 1, "found", 288, 1, 1 / 3),
        ("reference", 2, "missed", 180, None, 0),
        ("reference", 3, "ignored", 6, None, 0),
        ("prediction", 1, "found", 96, 1, 1 / 3),
        ("prediction", 2, "spurious", 24, None, 0),
    ]
    assert rows_of(result, "outcome", matching="object", side="reference") == [("found",), ("missed",), ("missed",)]
    assert rows_of(result, "outcome", "match", "iou", matching="pq", id=1) == [
        ("missed", None, 1 / 3),
        ("spurious", None, 1 / 3),
    ]
    place = rows_of(result, "i", "j", "k", "x_mm", "y_mm", "z_mm", matching="lesion", outcome="missed")
    assert place == [(21, 22, 4.5, 10 - 2 * 21, 22 - 20, 30 + 3 * 4.5)]

    with (tmp_path / "out/lesions.csv").open() as file:
        header, *rows = csv.reader(file)
    table = result.to_pandas("lesions")
    assert header == list(table.columns)
    assert len(rows) == len(table) == 15
    assert ",".join(rows[1]) == "truth,007,lesion,lesion,reference,2,missed,180.0,,0.0,,21.0,22.0,4.5,-32.0,2.0,43.5"
    assert set(table["case"]) == {"007"}
    assert "volume_mm3" not in json.dumps(result.details).replace("min_volume_mm3", "")


def blobs(rng, labels=1):
    field = ndimage.gaussian_filter(rng.normal(size=(30, 26, 12)), 1)
    sides = [field + 0.3 * ndimage.gaussian_filter(rng.normal(size=field.shape), 0.7) for _ in range(2)]
    return [(np.digitize(side, 0.3 + 0.05 * np.arange(labels))).astype(np.uint8) for side in sides]


@pytest.mark.parametrize(
    ("labels", "prefixes", "spec"),
    [
        (1, {"lesion": "lesion"}, {"metrics": ["lesion_dice"], "lesion": {"growth": 1, "min_volume_mm3": 20}}),
        (1, {"object": "object"}, {"metrics": ["lesion_f1"], "matching": {"min_volume_mm3": 13, "min_iou": 0.1}}),
        (2, {"object": "object", "pq": "pq"}, {"metrics": ["fp_volume", "sq"], "matching": {"rule": "one_to_one"}}),
        (3, {"brats24": "lesion"}, {"extends": "brats2024_met"}),
    ],
)
def test_the_rows_add_up_to_the_counts_behind_the_scores(labels, prefixes, spec, tmp_path):
    rng = np.random.default_rng(labels)
    result = scored(tmp_path, {case: blobs(rng, labels) for case in "abc"}, **spec)
    counted = {"tp": ("reference", "found"), "fn": ("reference", "missed"), "fp": ("prediction", "spurious")}
    (task,) = result.tasks.values()
    assert {outcome for (outcome,) in rows_of(result, "outcome")} >= {"found", "missed", "spurious"}
    for case, regions in task.cases.values.items():
        for region, values in regions.items():
            for matching, prefix in prefixes.items():
                rows = rows_of(result, "side", "outcome", "iou", case=case, region=region, matching=matching)
                ious = {name: [row[2] for row in rows if row[:2] == sort] for name, sort in counted.items()}
                assert {name: len(ious[name]) for name in counted} == {n: values[f"{prefix}_{n}"] for n in counted}
                if matching == "pq":
                    assert np.mean(ious["tp"] or 0) == pytest.approx(values["sq"])
                if matching == "lesion":
                    dices = [2 * iou / (1 + iou) for iou in ious["tp"]]
                    assert sum(dices) / sum(map(len, ious.values())) == pytest.approx(values["lesion_dice"])


def test_an_object_beside_a_lesion_is_its_match_though_they_share_no_voxel(tmp_path):
    reference, prediction = np.zeros((2, 20, 10, 6), np.uint8)
    reference[2:6, 2:6, 1:3] = prediction[7:9, 2:6, 1:3] = 1
    result = scored(tmp_path, {"a": (reference, prediction)}, metrics=["lesion_dice"])
    assert rows_of(result, "outcome", "match", "iou") == [("found", 1, 0), ("found", 1, 0)]


def test_nuclei_in_a_picture_keep_their_ids(tmp_path):
    reference, prediction = np.zeros((2, 12, 20), np.uint16)
    reference[1:3, 10:15], reference[6:9, 2:4] = 700, 31
    prediction[1:3, 10:15], prediction[10, 18] = 4, 9
    write_task(tmp_path / "truth", "segmentation", {"mode": "2d_instance"}, metrics=["pq"])
    (tmp_path / "entry").mkdir()
    Image.fromarray(reference).save(tmp_path / "truth/a.png")
    Image.fromarray(prediction).save(tmp_path / "entry/a.png")
    result = scanjudge.evaluate(tmp_path / "entry", tmp_path / "truth", workers=1)
    assert rows_of(result, "id", "match", "i", "j", "k", "x_mm") == [
        (31, None, 2.5, 7, 0, None),
        (700, 4, 12, 1.5, 0, None),
        (4, 700, 12, 1.5, 0, None),
        (9, None, 18, 10, 0, None),
    ]


def test_a_single_slice_keeps_its_axes(tmp_path):
    mask = np.zeros((9, 1, 7), np.uint8)
    mask[6, 0, 2] = 1
    result = scored(tmp_path, {"a": (mask, mask)}, metrics=["lesion_f1"])
    assert rows_of(result, "i", "j", "k", "volume_mm3", side="reference") == [(6, 0, 2, 6)]


def test_detection_lists_its_candidates(tmp_path):
    reference, prediction = three_lesions()
    confidence = prediction * np.float32(0.8)
    confidence[7, 2:6, 1:3] = 0.9  # it overlaps the first lesion too, but less
    pairs = {"a": (reference, confidence), "b": (0 * reference, 0 * confidence), "failed": (reference, None)}
    result = scored(tmp_path, pairs, "detection", metrics=["ap", "sensitivity"], on_missing="worst")
    assert rows_of(result, "outcome", "volume_mm3", "confidence", case="a") == [
        ("found", 288, None),
        ("missed", 180, None),
        ("missed", 6, None),
        ("found", 96, 0.8),
        ("ignored", 48, 0.9),
        ("spurious", 24, 0.8),
    ]
    values = result.tasks["truth"].cases.view()["a"]
    assert (values["lesions"], values["found"], values["false_positives"]) == (3, 1, 1)
    assert rows_of(result, "outcome", case="failed") == [("missed",)] * 3


def test_it_is_kept_as_the_other_details_are(tmp_path):
    pairs, out = {"=1+1": three_lesions()}, tmp_path / "out"
    cached = {"cache": tmp_path / "cache"}
    result = scored(tmp_path, pairs, metrics=["pq"], options=cached | {"details": False})
    assert [path.name for path in out.iterdir()] == ["metrics.json"]
    with pytest.raises(scanjudge.UsageError, match="lists no lesions"):
        result.to_pandas("lesions")

    scored(tmp_path, pairs, metrics=["pq"], options=cached)
    text = (out / "lesions.csv").read_text()
    assert text.count(",'=1+1,") == 5
    assert "/lesions.csv\n/lesions.previous.csv" in (out / ".gitignore").read_text()
    scored(tmp_path, pairs, metrics=["pq"], options=cached)
    assert (out / "lesions.csv").read_text() == text

    (out / ".scanjudge").unlink()
    (out / ".gitignore").unlink()
    scored(tmp_path, pairs, metrics=["dice"])
    assert not (out / "lesions.csv").exists()
    assert (out / "lesions.previous.csv").read_text() == text

    (out / "lesions.csv").write_text("mine\n")
    scored(tmp_path, pairs, metrics=["dice"])
    (out / ".scanjudge").unlink()
    with pytest.raises(scanjudge.UsageError, match=r"holds lesions\.csv"):
        scored(tmp_path, pairs, metrics=["pq"])
    assert (out / "lesions.csv").read_text() == "mine\n"


def test_the_table_and_the_report_count_the_penalties(tmp_path, capsys):
    both = np.zeros((20, 10, 6), np.uint8)
    both[1:5, 1:5, 1:4], both[12:16, 1:5, 1:4] = 1, 2
    first = both * (both == 1)
    pairs = {"missed": (both, first), "false": (first, both), "right": (both, both), "absent": (first, first)}
    metrics = ["dice", "hd95", "lesion_hd95"]
    result = scored(tmp_path, pairs, metrics=metrics, options={"report": True})
    cases = ["false", "missed"]
    assert result.tasks["truth"].penalised == dict.fromkeys(["HD95", "HD95_2", "LesionHD95", "LesionHD95_2"], cases)
    print_scores(result)
    lines = {line.split()[1]: line for line in capsys.readouterr().out.splitlines()[2:]}
    assert "penalty in 2 of 4 cases" in lines["HD95"]
    assert "penalty in 2 of 3 cases" in lines["HD95_2"]
    assert "penalty" not in lines["HD95_1"] + lines["Dice_2"]
    assert "penalty in 2 of 3 cases" in (tmp_path / "out/report.html").read_text()

    print_scores(scored(tmp_path, pairs, metrics=metrics, options={"hide_cases": True}))
    assert "penalty" not in capsys.readouterr().out

    skipping = scored(tmp_path, pairs, metrics=["hd95"], skip_empty_reference=["hd95"])
    assert skipping.tasks["truth"].penalised["HD95_2"] == ["missed"]
