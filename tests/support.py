"""Builders shared by the tests."""

import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import psutil
import pytest
import SimpleITK as sitk
import yaml

from scanjudge import example
from scanjudge.results.cases import CaseTable
from scanjudge.results.keys import Key
from scanjudge.results.model import Provenance, ScoredTask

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


def write_algorithm_jobs(target, files, key="socket", ending=".nii.gz"):
    """Grand Challenge's layout for an algorithm that produced the .mha files in `files`."""
    jobs = []
    for n, path in enumerate(sorted(files.glob("*.mha"), reverse=True)):
        folder = target / f"job-{n}/output/images/mask"
        folder.mkdir(parents=True)
        (folder / "output.mha").write_bytes(path.read_bytes())
        given = {key: {"slug": "ct", "relative_path": "images/ct"}, "image": {"name": path.stem + ending}, "file": None}
        mask = {key: {"slug": "mask", "relative_path": "images/mask"}, "image": {"name": "output.mha"}}
        number = {key: {"slug": "p", "relative_path": "p.json"}, "image": None, "value": 0.8}
        jobs.append({"pk": f"job-{n}", "inputs": [given], "outputs": [mask, number], "status": "Succeeded"})
    (target / "predictions.json").write_text(json.dumps(jobs))
    (target / "inputs.json").write_text("[]")
    return jobs


def write_slow_cases(folder, cases):
    """Noise, which takes about a second a case. Returns the ground truth and the submission."""
    rng = np.random.default_rng(0)
    truth = write_task(
        folder / "truth", "segmentation", eval_regions={"a": [1]}, metrics=["dice", "assd"], surface="area_weighted"
    )
    for n in range(cases):
        for place, share in ((truth, 0.002), (folder / "input", 0.3)):
            save(place / f"c{n:02}.nii", (rng.random((96, 96, 96)) < share).astype(np.uint8))
    return truth, folder / "input"


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


CHEST_AFFINE = np.diag([-7.0, -7.0, 8.0, 1.0])
SMALL_CT = {
    "fvd": {"shape": [12, 48, 48]},
    "fid": {"backbone": "resnet50", "spacing_mm": 12.0, "shape": [32, 32, 32], "slice_stride": 4},
    "clip": {"model": "local-dir:example-only-clip", "slices": 6},
}


def chests(side, cases):
    """Some of the example's phantoms, of its `ground-truth` or its `submission`."""
    paths = sorted((example.GROUND_TRUTH.with_name(side) / "chest").glob("*.mha"))[:cases]
    return {path.stem: sitk.GetArrayFromImage(sitk.ReadImage(path)).T for path in paths}


def write_ct_task(folder, cases, **spec):
    shutil.copytree(example.GROUND_TRUTH / "chest", folder)
    for path in sorted(folder.glob("*.mha"))[cases:]:
        path.unlink()
    return write_task(folder, "ct_generation", **SMALL_CT | spec)


def write_brats(root, reference=None, prediction=None, affine=TOY_AFFINE, suffix=".nii.gz"):
    """Three cases in the BraTS layout. The second channel holds what a predictor should return."""
    if reference is None:
        reference, prediction = toy_pair()
    flat = np.zeros_like(reference)
    for case in "abc":
        for kind, array in {
            "t1n": flat + 10,
            "t1c": prediction,
            "t2w": flat + 30,
            "t2f": flat + 40,
            "seg": reference,
        }.items():
            save(root / case / f"{case}-{kind}{suffix}", array, affine)
    (root / "manifest_test.json").write_text('{"train": ["c"], "test": ["a", "b"]}')
    return root


def write_result(folder, dice, hd95=None):
    """A segmentation result with these per-case values, without going through image files."""
    hd95 = 10 * (1 - np.asarray(dice)) if hd95 is None else hd95
    per_case = {
        f"c{n:03}": {"r": {"dice": float(d), "hd95": float(h)}} for n, (d, h) in enumerate(zip(dice, hd95, strict=True))
    }
    keys = [Key("Dice", True, "dice"), Key("HD95", False, "hd95")]
    keys += [key.of_part("r") for key in keys]
    task = ScoredTask(
        "t",
        "segmentation",
        keys=keys,
        scores={key.name: np.mean(dice if key.metric == "dice" else hd95) for key in keys},
        cases=CaseTable.from_view(per_case),
        provenance=Provenance(settings={"surface": "directed"}),
    ).details()
    folder.mkdir(parents=True)
    (folder / "details.json").write_text(json.dumps({"format": 1, "tasks": {"t": task}, "notices": []}))
    return folder
