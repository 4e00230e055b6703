"""Typed instances, and one array for all cases, against brute force and as people get them wrong."""

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import challenge_fixtures
import scanjudge
from scanjudge import ChallengeError, SubmissionError
from scanjudge.organiser.init import init
from scanjudge.submission.validation import check
from support import write_task, zip_folder

TYPES = dict(enumerate(challenge_fixtures.NUCLEUS_TYPES, 1))
NUCLEI = challenge_fixtures.nuclei(1)


def panoptic_terms(reference, prediction):
    """The summed IoU of the matches above a half, and TP + FP/2 + FN/2."""
    ours, theirs = ([ids == n for n in np.unique(ids[ids > 0])] for ids in (reference, prediction))
    ious = [(a & b).sum() / (a | b).sum() for a in ours for b in theirs]
    return sum(iou for iou in ious if iou > 0.5), (len(ours) + len(theirs)) / 2


def of_type(patch, label):
    return patch[..., 0] * (patch[..., 1] == label)


def written(folder, reference=NUCLEI["reference"], prediction=NUCLEI["prediction"], mode="2d_instance", **spec):
    spec = {"array_file": "labels.npy", "instance_types": TYPES, "metrics": ["mpq", "pq"]} | spec
    truth = write_task(folder / "truth", "segmentation", {"id": "t", "mode": mode}, **spec)
    (folder / "input").mkdir()
    np.save(truth / "labels.npy", reference)
    np.save(folder / "input/pred.npy", prediction)
    return folder / "input", truth


def scores(*folders, **options):
    return scanjudge.evaluate(*folders, **{"workers": 1} | options).scores


@pytest.mark.parametrize("seed", [1, 2])
def test_conic_equals_brute_force(tmp_path, seed):
    data = challenge_fixtures.nuclei(seed)
    reference, prediction = data["reference"], data["prediction"]
    for side in (reference, prediction):
        side[side[..., 1] == 5, 1] = 0  # nuclei without a type, and a type on neither side
        side[4, :2, :2] = side[4, 9:11, :2] = 7, 1  # the only id of its patch, in two pieces
        side[3, :, 30:, 1] = np.minimum(side[3, :, 30:, 1], 2)  # some nuclei get two types
    reference[5] = 0
    patches = list(zip(reference, prediction, strict=True))
    by_type = np.array([[panoptic_terms(of_type(a, n), of_type(b, n)) for n in TYPES] for a, b in patches]).sum(0)
    by_patch = np.array([panoptic_terms(a[..., 0], b[..., 0]) for a, b in patches])

    found = scores(*written(tmp_path, reference, prediction), benchmark="conic22")
    for key, (summed_iou, objects) in {"mPQ": by_type.T, "PQ": by_patch.T}.items():
        assert found[key] == pytest.approx(np.mean(summed_iou / np.maximum(objects, 1e-9)), abs=1e-9)


@pytest.mark.parametrize(("both_empty", "expected"), [("skip", 0.75), ("perfect", 2.5 / 3), ("zero", 0.5)])
def test_a_type_that_is_on_neither_side(tmp_path, both_empty, expected):
    reference = np.zeros((1, 4, 8, 2), np.uint8)
    reference[0, :, :2], reference[0, :, 4:] = (1, 1), (2, 2)
    prediction = reference.copy()
    prediction[0, :, 6:] = 0
    spec = {"instance_types": {1: "a", 2: "b", 3: "c"}, "both_empty": both_empty, "metrics": ["mpq", "class_pq"]}
    found = scores(*written(tmp_path, reference, prediction, **spec))
    assert [found["mPQ"], found["ClassPQ"], found["mPQ_b"]] == pytest.approx([expected, expected, 0.5])
    assert ("mPQ_c" in found) == (both_empty != "skip")


def test_the_form_changes_nothing(tmp_path):
    sent, truth = written(tmp_path)
    plain = scores(sent, truth, cache=tmp_path / "cache")
    np.save(sent / "pred.npy", np.asfortranarray(NUCLEI["prediction"].astype(">f4")))
    np.save(sent / "counts.npy", NUCLEI["prediction_counts"])
    zip_folder(sent, tmp_path / "sent.zip")
    assert scores(tmp_path / "sent.zip", truth, workers=2, report=True, output=tmp_path / "out") == plain
    init(truth, pack=tmp_path / "pack", workers=1)
    assert check(tmp_path / "sent.zip", tmp_path / "pack", workers=1) == {"t": 6}
    np.save(sent / "pred.npy", NUCLEI["reference"])
    assert scores(sent, truth, cache=tmp_path / "cache")["mPQ"] == 1

    spec = {"instance_types": TYPES, "metrics": ["mpq", "pq"]}
    write_task(tmp_path / "reference", "segmentation", {"id": "t", "mode": "2d_instance"}, **spec)
    (tmp_path / "prediction").mkdir()
    for side in ("reference", "prediction"):
        for n, patch in enumerate(NUCLEI[side]):
            nib.Nifti1Image(patch[:, :, None], np.eye(4)).to_filename(tmp_path / side / f"c{n}.nii.gz")
    assert scores(tmp_path / "prediction", tmp_path / "reference") == pytest.approx(plain)


def test_an_array_of_label_maps_has_groups_and_subsets(tmp_path):
    reference = np.zeros((3, 2, 4, 5), bool)
    reference[:, :, :2] = True
    prediction = reference.copy()
    prediction[2, :, 1] = False
    spec = {"instance_types": None, "label_space": {1: "a"}, "metrics": ["dice", "hd"], "spacing_mm": [1, 3, 1]}
    sent, truth = written(tmp_path, reference, prediction, "3d_volumetric", **spec)
    (truth / "groups.csv").write_text("case,site\n0,A\n1,A\n2,B\n")
    groups = scanjudge.evaluate(sent, truth, workers=1).tasks["t"].groups
    assert [group.scores[key] for group in groups for key in ("Dice", "HD")] == pytest.approx([1, 0, 2 / 3, 3])
    (tmp_path / "cases.txt").write_text("2\n")
    assert scores(sent, truth, cases=tmp_path / "cases.txt")["HD"] == 3


def test_a_region_of_interest_cuts_typed_objects(tmp_path):
    reference = np.ones((1, 4, 8, 2), np.uint8)
    prediction = reference.copy()
    prediction[0, :, 3:] = 2
    sent, truth = written(tmp_path, reference, prediction)
    assert scores(sent, truth)["mPQ"] == 0
    (truth / "roi").mkdir()
    Image.fromarray(np.uint8(prediction[0, ..., 0] == 1)).save(truth / "roi/0.png")
    assert scores(sent, truth)["mPQ"] == 1


def test_a_failed_case_never_beats_a_poor_one(tmp_path):
    prediction = NUCLEI["prediction"].copy()
    prediction[4, ..., 0], prediction[4, ..., 1] = np.arange(1, 72 * 72 + 1).reshape(72, 72), 2
    sent, truth = written(tmp_path, prediction=prediction, on_missing="worst")
    poor = scores(sent, truth)
    prediction[4, 0, 0, 1] = 9
    np.save(sent / "pred.npy", prediction)
    failed = scores(sent, truth)
    assert failed.pop("FailedCases") == 1
    assert all(value <= poor[key] for key, value in failed.items())


@pytest.mark.parametrize(
    ("prediction", "cause"),
    [
        (NUCLEI["prediction"][1:], r"wrong shape.*\(5, 72, 72, 2\), expected \(6, 72, 72, 2\)"),
        (NUCLEI["prediction"][..., ::-1], "second channel holds a value that is no type"),
        (NUCLEI["prediction"] / 2, "not whole labels"),
        (NUCLEI["prediction"].astype(object), "does not hold real numbers"),
    ],
)
def test_a_faulty_array_is_refused(tmp_path, prediction, cause):
    with pytest.raises(SubmissionError, match=cause):
        scores(*written(tmp_path, prediction=prediction))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mode": "2d"}, "its mode must be 2d_instance"),
        ({"instance_types": None}, r"ask for \(cases, rows, columns\)"),
        ({"instance_types": {1: "a", 2: "a"}}, "another name for each type"),
        ({"ignore_label": 9}, "cannot be used with instance_types"),
        ({"array_file": "masks.npy"}, "has no masks.npy"),
    ],
)
def test_settings_that_do_not_fit_the_array_are_refused(tmp_path, settings, cause):
    with pytest.raises(ChallengeError, match=cause):
        scores(*written(tmp_path, **settings))
