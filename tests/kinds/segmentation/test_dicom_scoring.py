"""The whole command on DICOM SEG and RTSTRUCT: the real pairs, and what it may say of the patient."""

import nibabel as nib
import numpy as np
import pytest

import scanjudge
from dicom_writers import FRAME, PATIENT_ID, write_rtstruct, write_seg, write_series
from support import SHARED, TOY_AFFINE, golden, needs_real_data, run, toy_pair


@needs_real_data
@pytest.mark.parametrize("case", golden("segmentation")["cases"])
def test_real_pairs_as_seg(case, tmp_path):
    regions = golden("segmentation")["cases"][case]["regions"]
    for side in ("reference", "prediction"):
        image = nib.load(SHARED / "segmentation/real" / case / f"{side}.nii.gz")
        labels = np.asarray(image.dataobj)
        masks = {name: np.isin(labels, region["labels"]) for name, region in regions.items()}
        write_seg(tmp_path / f"{side}.dcm", masks, image.affine)
    result = scanjudge.evaluate(tmp_path / "prediction.dcm", tmp_path / "reference.dcm", workers=1)
    (task,) = result.details["tasks"].values()
    (scores,) = task["per_case"].values()
    for name, region in regions.items():
        if region["voxels"]["reference"] and region["voxels"]["prediction"]:
            assert scores[name]["dice"] == pytest.approx(region["monai"]["dice"], abs=1e-6)
            assert scores[name]["hd95"] == pytest.approx(region["monai"]["hd95"], abs=1e-4)
        elif region["voxels"]["reference"] or region["voxels"]["prediction"]:
            assert scores[name]["dice"] == 0


@pytest.mark.parametrize("frame", [FRAME, f"{FRAME}9"], ids=["scored", "refused"])
def test_no_output_tells_who_the_patient_is(frame, tmp_path):
    reference, prediction = ({f"{PATIENT_ID} edema": labels == 2} for labels in toy_pair())
    write_series(tmp_path / "export", np.zeros(toy_pair()[0].shape), TOY_AFFINE)
    truth = write_rtstruct(tmp_path / "export/RS.dcm", reference, TOY_AFFINE)
    entry = write_seg(tmp_path / "model.dcm", prediction, TOY_AFFINE, frame)
    done = run("evaluate", "--ground-truth", truth, "--input", entry, "--output", tmp_path / "out", "--report")
    assert done.returncode == (0 if frame == FRAME else 3), done.stderr
    said = done.stdout + done.stderr + "".join(path.read_text() for path in tmp_path.glob("out/*.*"))
    assert ("Dice_edema" if frame == FRAME else "another frame of reference") in said
    assert not any(word in said for word in ("Quillfeather", "Marigold", "90417", FRAME))
