"""3D SSIM against scikit-image's, and the memory of a whole synthesis case. Optional arguments: the volume's size."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
from skimage.metrics import structural_similarity

from benchmarks.measure import command_usage, in_turns, print_table
from scanjudge.metrics.intensity import ssim
from support import save, write_task

LOW, HIGH = -1024, 3000


def main(shape_ijk: tuple[int, ...]) -> None:
    rng = np.random.default_rng(0)
    reference = 1200 * rng.random(shape_ijk[::-1], np.float32).T - 1000
    prediction = reference + 200 * rng.random(shape_ijk[::-1], np.float32).T
    raised = [(volume - LOW).T for volume in (reference, prediction)]  # scikit-image's best case: float32, C order
    ssim(reference[:8, :8, :8], prediction[:8, :8, :8], (LOW, HIGH))  # compiles the kernels

    values = []
    peer_s, own_s = in_turns(
        [
            lambda: values.append(structural_similarity(*raised, data_range=HIGH - LOW)),
            lambda: values.append(ssim(reference, prediction, (LOW, HIGH))),
        ],
        rounds=3,
    )
    np.testing.assert_allclose(values, values[0], atol=1e-5)

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        truth = write_task(root / "truth", "synthesis", extends="synthrad2023")
        save(truth / "case.nii", reference)
        save(truth / "roi/case.nii", np.ones(shape_ijk, np.uint8, order="F"))
        save(root / "input/case.nii", prediction)
        folders = "--input", root / "input", "--ground-truth", truth, "--output", root / "output"
        usage = command_usage(*folders, "--workers", 1)

    size = "x".join(map(str, shape_ijk))
    row = size, f"{peer_s:.2f}", f"{own_s:.2f}", f"{peer_s / own_s:.1f}x"
    print_table(("SSIM, CPU s", "scikit-image", "scanjudge", "Ratio"), [row])
    row = size, f"{usage.wall_s:.1f}", f"{usage.peak_mb:.0f}"
    print_table(("The command: MAE, PSNR and SSIM from files", "Wall s", "Peak MB"), [row])


if __name__ == "__main__":
    main(tuple(map(int, sys.argv[1:])) or (512, 512, 250))
