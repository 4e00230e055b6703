"""`predict` saves on a grid that scores rightly, whatever the image's format and however its header can be read."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import scanjudge as sj
from scanjudge.inference.run import predict
from support import TOY_AFFINE, nifti, save, toy_pair, write_task

GLIOMA = "glioma_wt_tc_et"
REFERENCE, PREDICTION = toy_pair()
SAME = {"Dice_WT": 0.5545, "Dice_TC": 0.25, "Dice_ET": 0.1}


class Echo:
    def predict(self, image):
        return image[-1]


@pytest.fixture
def data(tmp_path):
    for folder in ("imagesTs", "labelsTs"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    (tmp_path / "data/manifest_test.json").write_text('{"test": ["c"]}')
    return tmp_path / "data"


def placeholder_sform(array):
    image = nib.Nifti1Image(array, np.diag([-1.0, -1, 1, 1]))
    image.header["pixdim"][1:4] = (0.5, 1, 2.5)
    return image


def mirrored_qform(array):
    image, qform = nifti(array), TOY_AFFINE.copy()
    qform[0] = (-0.5, 0, 0, -88.5)
    image.set_sform(TOY_AFFINE, 2)
    image.set_qform(qform, 1)
    return image


def sheared(array):
    sform = TOY_AFFINE.copy()
    sform[1, 2] = 0.05
    return nifti(array, sform)


def with_simpleitk(array, like, target):
    image = sitk.GetImageFromArray(array.T)
    image.CopyInformation(sitk.ReadImage(like))
    sitk.WriteImage(image, target)


def scores(data, output, model=None):
    """Through `--no-score` too, which cannot look at the reference."""
    predict(model or Echo(), GLIOMA, data, output, score=False)
    metrics = sj.evaluate(output / "predictions", data, benchmark=GLIOMA, workers=1).metrics
    assert predict(model or Echo(), GLIOMA, data, output, workers=1).metrics == metrics
    return metrics


@pytest.mark.parametrize(
    ("header", "rewritten"),
    [
        *((header, side) for header in (placeholder_sform, sheared) for side in ("neither", "image", "label")),
        (mirrored_qform, "neither"),
        (mirrored_qform, "image"),
    ],
)
def test_headers_with_two_readings(header, rewritten, data, tmp_path):
    nib.save(header(REFERENCE), tmp_path / "original.nii.gz")
    for side, array in (("image", PREDICTION), ("label", REFERENCE)):
        path = data / f"{side}sTs/c.nii.gz"
        if side == rewritten:
            with_simpleitk(array, tmp_path / "original.nii.gz", path)
        else:
            nib.save(header(array), path)
    metrics = scores(data, tmp_path / "out")
    assert {key: metrics[key] for key in SAME} == SAME
    assert metrics["HD95_WT"] == pytest.approx(2.6926, abs=1e-3)


def test_an_image_that_fits_its_label_in_two_ways_is_refused(data, tmp_path):
    nib.save(mirrored_qform(PREDICTION), data / "imagesTs/c.nii.gz")
    with_simpleitk(REFERENCE, data / "imagesTs/c.nii.gz", data / "labelsTs/c.nii.gz")
    with pytest.raises(sj.ChallengeError, match="the image and its label lie on different grids"):
        predict(Echo(), GLIOMA, data, tmp_path / "out")


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr", ".hdr", ".nrrd", ".mgz"])
def test_images_in_other_formats(suffix, data, tmp_path):
    save(data / "labelsTs/c.nii.gz", REFERENCE)
    if suffix == ".mgz":
        nib.save(nib.MGHImage(PREDICTION, TOY_AFFINE), data / "imagesTs/c.mgz")
    else:
        save(data / f"imagesTs/c{suffix}", PREDICTION, compress=False)
    metrics = scores(data, tmp_path / "out")
    assert {key: metrics[key] for key in SAME} == SAME


@pytest.mark.parametrize("score", [True, False])
def test_a_tasks_own_layout_and_threshold_apply(score, tmp_path):
    task = write_task(
        tmp_path, "segmentation", {"layout": "ct/{case},masks/{case}"}, label_space={1: "a"}, threshold=0.2
    )
    (task / "manifest_test.json").write_text('{"test": ["c"]}')
    save(task / "masks/c.nii.gz", (REFERENCE > 0).astype(np.uint8))
    save(task / "ct/c.nii.gz", np.where(PREDICTION, 0.3, 0.1).astype(np.float32))
    predict(Echo(), task, task, tmp_path / "out", score=score, workers=1)
    assert sj.evaluate(tmp_path / "out/predictions", task, benchmark=task, workers=1).metrics["Dice"] == SAME["Dice_WT"]
    with pytest.raises(sj.UsageError, match="The layout names no images"):
        predict(Echo(), task, task, tmp_path / "out", layout="masks/{case}")


def test_changed_voxels_beside_an_unchanged_header_are_predicted_again(data, tmp_path):
    save(data / "labelsTs/c.nii.gz", REFERENCE)
    (tmp_path / "predictor.py").write_text("class load:\n    def predict(self, image): return image[0]")
    for image, dice in ((PREDICTION, 0.1), (REFERENCE, 1)):
        save(data / "imagesTs/c.mhd", image, compress=False)
        assert predict(tmp_path, GLIOMA, data, tmp_path / "out", workers=1).metrics["Dice_ET"] == dice
    assert not (tmp_path / "out/predictions.previous").exists()
