"""What each score does for a faulty generator (`faults`), and the memory that `compare` needs (`memory`)."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import command_usage, print_table
from scanjudge import VolumeMetrics
from scanjudge.core.types import Array
from scripts.phantoms import CHEST_SPACING_MM, DISGUISES, Findings, chest, random_chest
from support import save

KEYS = ("FVD_CTNet", "FID_2p5D_Avg", "KID", "Precision", "Recall", "Density", "Coverage", "MS_SSIM", "Copies")
DECIMALS = {"FVD_CTNet": 1, "FID_2p5D_Avg": 1, "KID": 4}
SMALL_GRIDS = {
    "fvd": {"shape": [36, 48, 48]},
    "fid": {"spacing_mm": 7.0, "shape": [48, 48, 48], "slice_stride": 10},
    "ms_ssim": {"max_volumes": 12},
}
REAL_SEED, TRAINING_SEED, FRESH_SEED = 3_000_000, 4_000_000, 5_000_000
FULL_SIZE, FULL_SPACING_MM = (512, 512, 250), (0.75, 0.75, 1.3)


def phantoms(first_seed: int, number: int) -> list[Array]:
    return [random_chest(first_seed + n) for n in range(number)]


def generators(training: list[Array]) -> Iterator[tuple[str, list[Array]]]:
    rng, fresh = np.random.default_rng(0), phantoms(FRESH_SEED, len(training))
    noisy, blurred, shifted = (
        DISGUISES[name] for name in ("noise of 30 HU", "blur of one voxel", "shift of two voxels")
    )
    yield "Perfect: fresh phantoms", fresh
    yield "Another perfect one", phantoms(FRESH_SEED + len(training), len(training))
    yield "Copies of the training set", training
    yield "Copies, shifted by two voxels", [shifted(hu, rng) for hu in training]
    yield "Collapse onto 4 anatomies", [random_chest(FRESH_SEED + n % 4, noise_seed=n) for n in range(len(fresh))]
    yield "Noise of 30 HU added", [noisy(hu, rng) for hu in fresh]
    yield "Blur of one voxel", [blurred(hu, rng) for hu in fresh]
    yield "Mirrored, left for right", [hu[::-1] for hu in fresh]
    yield "Axial slices shuffled", [rng.permutation(hu, axis=2) for hu in fresh]
    yield "Nothing but noise", [rng.uniform(-1000, 1000, hu.shape) for hu in fresh]


def fault_rows(volumes: int) -> Iterator[list[str]]:
    training = phantoms(TRAINING_SEED, volumes)
    judge = VolumeMetrics(phantoms(REAL_SEED, volumes), CHEST_SPACING_MM, training=training, axes="LPS", **SMALL_GRIDS)
    for name, generated in generators(training):
        judge.reset()
        judge.update(generated)
        scores = judge.compute()
        yield [name, *(f"{scores[key]:.{DECIMALS.get(key, 2)}f}" for key in KEYS)]


def memory(volumes: int, shape: tuple[int, int, int]) -> None:
    """Rolled copies of one phantom stand in for all sets: the memory does not depend on what the volumes show."""
    rng = np.random.default_rng(0)
    hu = chest(Findings.draw(rng), rng, shape).astype(np.float32)
    affine = np.diag([*np.multiply(FULL_SPACING_MM, FULL_SIZE) / shape * (-1, -1, 1), 1])
    with tempfile.TemporaryDirectory() as scratch:
        real, generated, training = (Path(scratch, name) for name in ("real", "generated", "training"))
        paths = [folder / f"{n}.nii" for folder in (real, generated) for n in range(volumes)]
        for shift, path in enumerate([*paths, training / "0.nii"]):
            save(path, np.roll(hu, shift, 0), affine)
        options = ("--training", training, "--workers", 1, "--output", Path(scratch, "output"))
        usage = command_usage("compare", real, generated, *options)
    row = (volumes, "x".join(map(str, shape)), f"{usage.peak_mb * 1e6 / 2**30:.2f}", f"{usage.cpu_s:.0f}")
    print_table(("Volumes a side", "Voxels, float32", "Peak GiB", "CPU s"), [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["faults", "memory"])
    parser.add_argument("--volumes", type=int, help="in each set; by default 50 for faults and 3 for memory")
    parser.add_argument("--shape", type=int, nargs=3, default=FULL_SIZE, help="for memory")
    options = parser.parse_args()
    if options.what == "faults":
        print_table(("Generator", *(f"`{key}`" for key in KEYS)), fault_rows(options.volumes or 50))
    else:
        memory(options.volumes or 3, tuple(options.shape))


if __name__ == "__main__":
    main()
