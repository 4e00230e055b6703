"""Builders shared by the tests."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import yaml

ROOT = Path(__file__).parent.parent
DATA = Path(__file__).parent / "data"
SHARED = Path(os.environ.get("SCANJUDGE_TEST_DATA", ROOT.parent / "shared"))
needs_real_data = pytest.mark.skipif(
    not (SHARED / "segmentation/real").is_dir(), reason="third-party data is not kept here; set SCANJUDGE_TEST_DATA"
)

TOY_SPACING = (0.5, 1.0, 2.5)
TOY_AFFINE = np.array([[0.5, 0, 0, -100], [0, 1, 0, 50], [0, 0, 2.5, 20], [0, 0, 0, 1]])
GLIOMA = {
    "label_space": {0: "background", 1: "necrotic_core", 2: "edema", 3: "enhancing"},
    "eval_regions": {"WT": [1, 2, 3], "TC": [1, 3], "ET": [3]},
}


def golden(name):
    return json.loads((DATA / f"{name}_golden.json").read_text())


def toy_pair():
    reference = np.zeros((24, 20, 12), np.uint8)
    reference[4:14, 4:12, 3:8] = 2
    reference[6:10, 6:10, 4:7] = 3
    reference[6:8, 6:8, 4:6] = 1
    prediction = np.roll(reference, (2, 1, 1), (0, 1, 2))
    prediction[20:22, 16:18, 9:11] = 2
    return reference, prediction


def nifti(array, affine=TOY_AFFINE, kind=nib.Nifti1Image):
    image = kind(array, affine, dtype=array.dtype)
    image.set_qform(affine, 1)
    image.set_sform(affine, 1)
    return image


def save(path, array_ijk, affine=TOY_AFFINE, compress=True):
    """Write with nibabel or SimpleITK, so that the product always reads another library's files."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if ".nii" in path.name:
        nib.save(nifti(array_ijk, affine), path)
        return path
    n = array_ijk.ndim
    lps = np.diag([-1.0, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image = sitk.GetImageFromArray(array_ijk.T)
    image.SetSpacing(spacing[:n].tolist())
    image.SetOrigin(lps[:n, 3].tolist())
    image.SetDirection((lps[:3, :3] / spacing)[:n, :n].ravel().tolist())
    sitk.WriteImage(image, str(path), compress)
    return path


def reorder(array, affine, axes, flips):
    """The same image stored in another axis order, with a true header."""
    image = nib.Nifti1Image(array, affine, dtype=array.dtype)
    image = image.as_reoriented(np.array([[axis, -1 if flip else 1] for axis, flip in zip(axes, flips, strict=True)]))
    return np.asarray(image.dataobj), image.affine


def write_task(folder, kind, task=None, **spec):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.yaml").write_text(yaml.safe_dump({"task": {"kind": kind, **(task or {})}}))
    (folder / "eval_spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    return folder


def zip_folder(folder, target, method=zipfile.ZIP_DEFLATED, prefix=""):
    target.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(target, "w", method) as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, prefix + path.relative_to(folder).as_posix())
    return target


def command(*arguments):
    return [sys.executable, "-m", "scanjudge", *map(str, arguments)]


def run(*arguments, env=None, **options):
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    return subprocess.run(command(*arguments), capture_output=True, text=True, env=environment, check=False, **options)


def read_json(path):
    return json.loads(Path(path).read_text())
