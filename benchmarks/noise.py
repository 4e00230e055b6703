"""What an untrained model's noise costs: whole commands under a memory cap, and lesion-wise scores by lesion count.

`python -m benchmarks.noise` runs the first two inputs and the lesions; name others, or `all`, to run those.
"""

from __future__ import annotations

import argparse
import itertools
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import scanjudge
from benchmarks.measure import command_usage, in_turns, print_table
from support import save, write_task

CAP_BYTES = 3 * 10**9
REGIONS = 117
BRATS_SHAPE = (240, 240, 155)
Shape = tuple[int, ...]


def organs(shape: Shape) -> np.ndarray:
    """117 ellipsoids, which fill a quarter of the grid."""
    cell = [size // count for size, count in zip(shape, (3, 3, 13), strict=True)]
    axes = np.ix_(*(np.linspace(-1.25, 1.25, size) for size in cell))
    inside, labels = sum(axis**2 for axis in axes) <= 1, np.zeros(shape, np.uint8, order="F")
    for label, place in enumerate(np.ndindex(3, 3, 13), 1):
        labels[tuple(slice(n * size, (n + 1) * size) for n, size in zip(place, cell, strict=True))] = label * inside
    return labels


def random_labels(shape: Shape, regions: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, regions + 1, shape[::-1], np.uint8).T


def checkerboard(shape: Shape, regions: int) -> np.ndarray:
    """Every second voxel is background, and the others take the labels in turn, slice by slice."""
    k, j, i = np.ix_(*(np.arange(size, dtype=np.int16) for size in shape[::-1]))
    return (((k + j) % 2 == i % 2) * (k % regions + 1).astype(np.uint8)).T


class Noise(NamedTuple):
    title: str
    make: Callable[[Shape, int], np.ndarray]
    regions: int
    dtype: str = "uint8"
    surface: str = "directed"
    on_both_sides: bool = False


INPUTS = {
    "labels": Noise("Random labels", random_labels, REGIONS),
    "mask": Noise("Random 0/1 mask", random_labels, 1),
    "checkerboard": Noise("Checkerboard", checkerboard, REGIONS),
    "checkered-mask": Noise("Checkerboard of 0/1", checkerboard, 1),
    "int16": Noise("Random labels, 16-bit", random_labels, REGIONS, "int16"),
    "float64": Noise("Random 0/1 mask, float64", random_labels, 1, "float64"),
    "area": Noise("Random 0/1 mask, area-weighted", random_labels, 1, surface="area_weighted"),
    "both": Noise("Random labels on both sides", random_labels, REGIONS, on_both_sides=True),
    "both-masks": Noise("Random 0/1 masks on both sides", random_labels, 1, on_both_sides=True),
}


def capped_row(noise: Noise, shape: Shape) -> tuple[object, ...]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        space = {label: str(label) for label in range(noise.regions + 1)}
        write_task(folder / "truth", "segmentation", label_space=space, surface=noise.surface)
        reference = organs(shape).clip(max=noise.regions)
        if noise.on_both_sides:
            reference = random_labels(shape, noise.regions, seed=1)
        prediction = noise.make(shape, noise.regions)
        save(folder / "truth/case.nii", reference, np.diag([0.8, 0.8, 1.5, 1]))
        save(folder / "input/case.nii", prediction.astype(noise.dtype), np.diag([0.8, 0.8, 1.5, 1]))
        places = "--input", folder / "input", "--ground-truth", folder / "truth", "--output", folder / "output"
        usage = command_usage(*places, cap_bytes=CAP_BYTES)
        scores = json.loads((folder / "output/metrics.json").read_text())
    r, p = reference == 1, prediction == 1
    np.testing.assert_allclose(scores["Dice_1"], 2 * (r & p).sum() / (r.sum() + p.sum()), atol=1e-4)
    return noise.title, noise.regions, f"{usage.cpu_s:.0f}", f"{usage.peak_mb:.0f}", scores["Dice"], scores["HD95"]


def lesions(count: int) -> np.ndarray:
    """Balls of 2 mL, far apart."""
    ball = sum(axis**2 for axis in np.ogrid[-8:9, -8:9, -8:9]) <= 64
    mask = np.zeros(BRATS_SHAPE, np.uint8)
    for i, j, k in list(itertools.product((60, 120, 180), (60, 120, 180), (40, 75, 110)))[:count]:
        mask[i : i + 17, j : j + 17, k : k + 17] = ball
    return mask


def lesion_row(share: float) -> tuple[object, ...]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, calls = Path(scratch), []
        noise = np.random.default_rng(0).random(BRATS_SHAPE) < share
        save(folder / "input/case.nii.gz", noise.astype(np.uint8), np.eye(4))
        for count in (1, 25):
            settings = {"label_space": {0: "background", 1: "lesion"}, "metrics": ["lesion_dice", "lesion_hd95"]}
            truth = write_task(folder / str(count), "segmentation", **settings)
            save(truth / "case.nii.gz", lesions(count), np.eye(4))
            calls.append(partial(scanjudge.evaluate, folder / "input", truth, workers=1))
        calls[0]()  # loads the kernels
        one, many = in_turns(calls, rounds=3)
    return f"{share:.0%}", f"{one:.2f}", f"{many:.2f}", f"{many / one:.1f}x", "4x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"among {', '.join(INPUTS)}, lesions and all")
    parser.add_argument("--slices", type=int, default=900)
    options = parser.parse_args()
    names = [*INPUTS, "lesions"] if options.names == ["all"] else options.names or ["labels", "mask", "lesions"]
    if "lesions" in names:
        header = "Random mask on the BraTS grid, share of ones", "1 lesion, CPU s", "25 lesions", "Ratio", "At most"
        print_table(header, map(lesion_row, (0.5, 0.15)))
    if inputs := [INPUTS[name] for name in names if name != "lesions"]:
        header = f"512x512x{options.slices}, 3 GB cap", "Regions", "CPU s", "Peak MB", "Dice", "HD95"
        print_table(header, (capped_row(noise, (512, 512, options.slices)) for noise in inputs))


if __name__ == "__main__":
    main()
