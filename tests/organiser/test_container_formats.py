"""The real pairs in every format that is read, in one zip, scored in the real image."""

import shutil
import zipfile

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from containers import build, builds_with_torch, checkout, engine, run_image
from image_writers import FORMATS, write
from support import SHARED, golden, needs_real_data, read_json, write_task

pytestmark = [pytest.mark.container, builds_with_torch, needs_real_data]
PAIRS = golden("segmentation")["cases"]
TAG = "scanjudge-test-formats"


def write_pairs(root):
    """A task for each pair, with a case for each format. Both sides have that format, but for the TIFF's reference."""
    (root / "input").mkdir()
    with zipfile.ZipFile(root / "input/submission.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for pair, entry in PAIRS.items():
            regions = {name: region["labels"] for name, region in entry["regions"].items()}
            # A TIFF has no geometry. The notices show that no other format needs this setting.
            truth = write_task(root / "truth" / pair, "segmentation", eval_regions=regions, geometry="trust_reference")
            real, files = SHARED / "segmentation/real" / pair, root / pair
            for side, folder in (("reference", truth), ("prediction", files)):
                image = nib.load(real / f"{side}.nii.gz")
                for form in FORMATS:
                    write(folder / form.replace(".", " "), form, np.asarray(image.dataobj), image.affine)
            shutil.copy(real / "reference.nii.gz", truth / "tif.nii.gz")
            sitk.WriteImage(sitk.ReadImage(real / "prediction.nii.gz"), files / "tif.tif", True)
            for path in files.iterdir():
                archive.write(path, f"{pair}/{path.name}")
            shutil.rmtree(files)


def assert_golden(details):
    for pair, entry in PAIRS.items():
        per_case = details["tasks"][pair]["per_case"]
        assert len(per_case) == len(FORMATS) + 1
        for case, regions in per_case.items():
            for name, region in entry["regions"].items():
                in_reference, in_prediction = region["voxels"]["reference"], region["voxels"]["prediction"]
                if in_reference and in_prediction:
                    assert regions[name]["dice"] == pytest.approx(region["monai"]["dice"], abs=1e-6), (pair, case)
                    assert regions[name]["hd95"] == pytest.approx(region["monai"]["hd95"], abs=1e-4), (pair, case)
                elif in_reference or in_prediction:
                    assert regions[name]["dice"] == 0, (pair, case)
                else:  # left out by default
                    assert name not in regions, (pair, case)
        trusted = [notice for notice in details["tasks"][pair]["notices"] if "trusted" in notice]
        assert [notice.partition(":")[0] for notice in trusted] == ["tif"]


def test_every_format_gives_the_golden_values(tmp_path):
    write_pairs(tmp_path)
    (tmp_path / "checkout").mkdir()
    build(checkout(tmp_path / "checkout"), TAG)
    try:
        mounts = {"/input": tmp_path / "input", "/opt/ml/input/data/ground_truth": tmp_path / "truth"}
        run_image(TAG, mounts, tmp_path / "output")
    finally:
        engine("rmi", "--no-prune", TAG)
        shutil.rmtree(tmp_path / "truth")
    assert_golden(read_json(tmp_path / "output/details.json"))
