"""One Learn2Reg pair from its files, against SciPy with surface-distance. Optional arguments: the volume's size."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import surface_distance
from scipy import ndimage

import scanjudge
from benchmarks.measure import command_usage, in_turns, print_table

SPACING = (1.75, 1.25, 1.75)
ORGANS, LANDMARKS = 13, 300
FIXED, MOVING, FIELD = "Bench_0001_0000", "Bench_0001_0001", "disp_0001_0001"


def write_pair(root: Path, shape: tuple[int, ...]) -> None:
    """Ellipsoids that lie a few voxels apart in the two images, and a smooth field with all its digits."""
    rng = np.random.default_rng(0)
    for folder in ("truth/labelsTr", "truth/landmarksTr", "nii.gz", "npz"):
        (root / folder).mkdir(parents=True)
    axes = np.ogrid[tuple(map(slice, shape))]
    centres, radii = rng.uniform(0.25, 0.75, (ORGANS, 3)) * shape, rng.uniform(0.06, 0.18, (ORGANS, 3)) * shape
    points = rng.uniform(0.1, 0.9, (LANDMARKS, 3)) * shape
    for name in (FIXED, MOVING):
        labels = np.zeros(shape, np.uint8)
        for label, (centre, radius) in enumerate(zip(centres + rng.normal(0, 2, centres.shape), radii, strict=True), 1):
            labels[sum(((x - c) / r) ** 2 for x, c, r in zip(axes, centre, radius, strict=True)) < 1] = label
        nib.Nifti1Image(labels, np.diag([*SPACING, 1])).to_filename(root / f"truth/labelsTr/{name}.nii.gz")
        np.savetxt(root / f"truth/landmarksTr/{name}.csv", points + rng.normal(0, 2, points.shape), delimiter=",")
    waves = [3 * np.sin(sum(x * rng.uniform(-0.08, 0.08) for x in axes)).astype(np.float32) for _ in range(3)]
    field = np.stack(waves, axis=-1)
    nib.Nifti1Image(field, np.eye(4)).to_filename(root / f"nii.gz/{FIELD}.nii.gz")
    np.savez_compressed(root / f"npz/{FIELD}.npz", field.astype(np.float16))
    pair = {"fixed": f"imagesTr/{FIXED}.nii.gz", "moving": f"imagesTr/{MOVING}.nii.gz"}
    (root / "truth/evaluation_config.json").write_text(json.dumps({"eval_pairs": [pair]}))


def with_scipy(root: Path, form: str) -> dict[str, float]:
    path = root / form / f"{FIELD}.{form}"
    field = np.load(path)["arr_0"].astype(np.float32) if form == "npz" else nib.load(path).get_fdata()
    field = np.moveaxis(field, -1, 0)
    fixed, moving = (np.asarray(nib.load(root / f"truth/labelsTr/{name}.nii.gz").dataobj) for name in (FIXED, MOVING))
    starts, ends = (np.loadtxt(root / f"truth/landmarksTr/{name}.csv", delimiter=",") for name in (FIXED, MOVING))

    moved = starts + np.transpose([ndimage.map_coordinates(component, starts.T) for component in field])
    warped = ndimage.map_coordinates(moving, np.indices(fixed.shape) + field, order=0)
    dice, hd95 = [], []
    for label in np.intersect1d(fixed, moving)[1:]:
        masks = fixed == label, warped == label
        dice.append(surface_distance.compute_dice_coefficient(*masks))
        distances = surface_distance.compute_surface_distances(*masks, (1, 1, 1))
        hd95.append(surface_distance.compute_robust_hausdorff(distances, 95))
    (a, b, c), (d, e, f), (g, h, i) = (
        [ndimage.correlate1d(field[row], [-0.5, 0, 0.5], axis) + (row == axis) for axis in range(3)] for row in range(3)
    )
    determinants = (a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))[2:-2, 2:-2, 2:-2]
    return {
        "TRE": np.linalg.norm((moved - ends) * SPACING, axis=1).mean(),
        "Dice": np.mean(dice),
        "HD95": np.mean(hd95),
        "SDlogJ": np.log((determinants + 3).clip(1e-9, 1e9)).std(dtype=float),
    }


def with_scanjudge(root: Path, form: str) -> dict[str, float]:
    return scanjudge.evaluate(root / form, root / "truth", benchmark="learn2reg", workers=1).tasks["learn2reg"].scores


def compare(root: Path, form: str) -> tuple[str, ...]:
    values = [with_scanjudge(root, form)]  # which also compiles the kernels
    peer_s, ours_s = in_turns([lambda: values.append(with_scipy(root, form)), lambda: with_scanjudge(root, form)], 3)
    np.testing.assert_allclose([values[0][key] for key in values[1]], list(values[1].values()), atol=1e-6)
    folders = "--input", root / form, "--ground-truth", root / "truth", "--output", root / f"output-{form}"
    usage = command_usage(*folders, "--benchmark", "learn2reg", "--workers", 1)
    return f".{form}", f"{peer_s:.2f}", f"{ours_s:.2f}", f"{peer_s / ours_s:.1f}x", f"{usage.peak_mb:.0f}"


def main(shape: tuple[int, ...]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_pair(Path(scratch), shape)
        rows = [compare(Path(scratch), form) for form in ("nii.gz", "npz")]
    title = f"A pair of {'x'.join(map(str, shape))}, CPU s"
    print_table((title, "SciPy with surface-distance", "scanjudge", "Ratio", "The command's peak MB"), rows)


if __name__ == "__main__":
    main(tuple(map(int, sys.argv[1:])) or (192, 192, 208))
