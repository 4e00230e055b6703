"""The truth is never scored in a prediction's place, and no file is scored as another case."""

import numpy as np
import pytest
from PIL import Image

import scanjudge
from scanjudge import SubmissionError
from scanjudge.io.ids import UNKNOWN, Ids
from support import save

RNG = np.random.default_rng(0)
TRUTH = np.zeros((12, 12, 8), np.uint8)
TRUTH[2:6, 2:6, 2:6] = 1
HALF = np.roll(TRUTH, 2, axis=0)  # Dice 0.5
CT = RNG.integers(-1000, 1000, TRUTH.shape).astype(np.int16)
MR = RNG.integers(0, 900, TRUTH.shape).astype(np.int16)
SOFTMAX = RNG.random(TRUTH.shape).astype(np.float32)
PHOTO = RNG.integers(0, 256, (12, 12, 3)).astype(np.uint8)


def each(template, values, numbers=(1, 2, 3)):
    return {template.format(n): values for n in numbers}


@pytest.fixture
def score(tmp_path):
    def scored(entry, references=None, kind="segmentation"):
        for side, files in (("truth", references or each("c{}.nii", TRUTH)), ("entry", entry)):
            for name, values in files.items():
                path = tmp_path / side / name
                path.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(values, bytes):
                    path.write_bytes(values)
                elif path.suffix in (".png", ".jpg"):
                    Image.fromarray(values).save(path)
                elif path.suffix in (".npy", ".npz"):
                    (np.save if path.suffix == ".npy" else np.savez)(path, values)
                else:
                    save(path, values)
        (tmp_path / "truth/task.yaml").write_text(f"task: {{id: t, kind: {kind}}}")
        return scanjudge.evaluate(tmp_path / "entry", tmp_path / "truth", workers=1)

    return scored


def dicom(storage_class):
    return bytes(128) + b"DICM" + b"1.2.840.10008.5.1.4.1.1." + storage_class + b"\0"


@pytest.mark.parametrize(
    ("kind", "failed", "values", "copy", "reference"),
    [
        ("segmentation", "nnunet/c{}.nii", HALF[:8], "labelsTs/c{}.nii", TRUTH),
        ("segmentation", "c{}_prob.nii", HALF * np.float32(0.9), "c{}_label.nii", TRUTH),
        ("segmentation", "c{}_unet.nii", (SOFTMAX - 0.5) * 40, "c{}_seg.nii", TRUTH),
        ("segmentation", "c{}_unet.nii", HALF * 255, "c{}.nii", TRUTH),
        ("segmentation", "c{}.npy", HALF, "c{}_gt.nii", TRUTH),
        ("segmentation", "c{}.dcm", dicom(b"66.4"), "c{}_gt.nii", TRUTH),
        ("segmentation", "c{}_pred.jpg", HALF[..., 3], "c{}_gt.png", TRUTH[..., 3]),
        ("segmentation", "c{}.jpg", HALF[..., 3] * 255, "masks/c{}.png", TRUTH[..., 3]),
        ("detection", "c{}_softmax.nii", SOFTMAX, "c{}_label.nii", TRUTH),
        ("detection", "c{}_detection_map.npy", HALF / 2, "c{}_label.nii", TRUTH),
        ("synthesis", "c{}/sct.nii", CT[:8], "c{}/ct.nii", CT),
        ("synthesis", "c{}_fake_B.nii", CT * np.nan, "c{}_real_B.nii", CT),
    ],
    ids=range(12),
)
def test_a_failed_prediction_beside_the_truth_is_refused(kind, failed, values, copy, reference, score):
    references = each("c{}.png" if reference.ndim == 2 else "c{}.nii", reference)
    with pytest.raises(SubmissionError, match="c1: duplicate") as refusal:
        score(each(failed, values) | each(copy, reference), references, kind)
    assert failed.format(1) in str(refusal.value) and copy.format(1) in str(refusal.value)


@pytest.mark.parametrize(
    ("prediction", "spare", "values"),
    [
        ("c{}_unet.nii", "c{}.nii", CT),
        ("c{}.nii", "imagesTs/c{}_0000.nii", MR),
        ("c{}/unet.nii", "c{}/dicom/IM1.dcm", dicom(b"2")),
        ("c{}.nii", "c{}.npz", SOFTMAX),
        ("c{}.nii", "c{}_pred.png", PHOTO),
        ("c{}_unet.png", "c{}.jpg", PHOTO),
        ("c{}_unet.png", "c{}.png", PHOTO),
    ],
    ids=range(7),
)
def test_a_scan_or_a_preview_is_passed_over(prediction, spare, values, score):
    view, suffix = (np.s_[..., 3], "png") if prediction.endswith("png") else (np.s_[:], "nii")
    labels = {"eval_spec.yaml": b"label_space: {0: background, 1: organ}"}
    result = score(each(prediction, HALF[view]) | each(spare, values), each("c{}." + suffix, TRUTH[view]) | labels)
    assert result.scores["Dice"] == 0.5


@pytest.mark.parametrize("folder", ["GT_masks", "y_true", "Ground-Truth-1", "expert", "pred/gt", "c3_gt", "."])
def test_a_file_from_another_folder_stands_in_for_no_prediction(folder, score):
    with pytest.raises(SubmissionError, match=r"named in different ways.*pred/c1\.nii, .*c3\.nii"):
        score(each("pred/c{}.nii", HALF, (1, 2)) | {f"{folder}/c3.nii": TRUTH})


@pytest.mark.parametrize(
    "folders",
    [
        ("fold_0/validation", "fold_1/validation", "fold_10/validation"),
        ("HGG", "LGG", "late additions"),
        ("site_A", "site_B", "site_B"),
        ("out/c1", "out/c2", "out"),
        ("c1_run", "c2_run", "c3_run"),
        ("3fa85f64-5717-4562/output", "9b1deb4d-3b7d-4bad/output", "1b9d6bcd-bbfd-4b2d/output"),
    ],
)
def test_predictions_may_be_split_into_numbered_folders(folders, score):
    assert score({f"{folder}/c{n}.nii": HALF for n, folder in enumerate(folders, 1)}).scores["Dice"] == 0.5


@pytest.mark.parametrize(
    ("case", "given", "fits"),
    [
        ("patient00{}_ED", "patient00{}_ES", False),
        ("p{}_left", "p{}_right", False),
        ("p{}_left", "right_p{}", False),
        ("p{}_ED_gt", "p{}_ES_pred", False),
        ("c{}_ct", "c{}_mr", False),
        ("c{}_ct", "c{}_sct", True),
        ("p{}_ED_gt", "p{}_ED_unet", True),
        ("label000{}", "img000{}", True),
        ("segmentation-{}", "volume-{}", True),
    ],
)
def test_files_and_table_ids_never_swap_a_word_that_tells_cases_apart(case, given, fits, score):
    assert Ids(each(case, None)).places(list(each(given, None))) == ([0, 1, 2] if fits else [UNKNOWN] * 3)
    sides = each(given + ".nii", HALF), each(case + ".nii", TRUTH)
    if fits:
        assert score(*sides).scores["Dice"] == 0.5
    else:
        with pytest.raises(SubmissionError, match="no predictions were found"):
            score(*sides)


@pytest.mark.parametrize(
    ("case", "others"), [("p{}_post", each("p{}_pre.nii", TRUTH)), ("c{}", {"c1_followup.nii": TRUTH})]
)
def test_exact_names_are_scored_beside_unknown_cases(case, others, score):
    result = score(each(case + ".nii", HALF) | others, each(case + ".nii", TRUTH))
    assert result.scores["Dice"] == 0.5
    assert next(iter(others)) in " ".join(result.notices)


@pytest.mark.parametrize("name", ["c1_pred.nii", "c1 (1).nii", "c1_copy.nii", "new/c1_unet.nii"])
def test_a_lone_second_prediction_is_no_unknown_case(name, score):
    with pytest.raises(SubmissionError, match="c1: duplicate"):
        score(each("c{}.nii", TRUTH) | {name: HALF})


def test_predictions_in_a_ground_truth_folder_are_told_why_they_are_not_found(score):
    with pytest.raises(SubmissionError, match="outside a folder named `ground_truth`, which is ignored"):
        score(each("ground_truth/c{}.nii", HALF))
