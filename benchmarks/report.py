"""The size of report.html for 300 full-size CT cases with scans.

The cases are links to three distinct ones of 512x512x300 voxels, with 13 organs and a noisy scan.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.cases import ORGANS, real_pair
from benchmarks.measure import command_usage, print_table
from support import write_task

SHAPE = np.array([512, 512, 300])
FOLDERS = ("truth", "input", "truth/images")


def write_cases(folder: Path, cases: int, distinct: int = 3) -> None:
    (reference, prediction), affine = real_pair("ct_organs_3mm")
    index = np.ix_(*(np.arange(new) * old // new for old, new in zip(reference.shape, SHAPE, strict=True)))
    affine = affine @ np.diag([*(reference.shape / SHAPE), 1])
    write_task(folder / "truth", "segmentation", label_space={label: f"organ{label}" for label in ORGANS})
    rng = np.random.default_rng(0)
    for n in range(min(distinct, cases)):
        masks = [(labels * np.isin(labels, ORGANS)).astype(np.uint8)[index] for labels in (reference, prediction)]
        masks[1] = np.roll(masks[1], 2 * n, axis=0)
        scan = rng.integers(-100, 200, 256, dtype=np.int16)[reference][index]
        scan += (20 * rng.standard_normal(SHAPE, np.float32)).astype(np.int16)  # a clinical CT's noise, in HU
        for name, array, suffix in zip(FOLDERS, (*masks, scan), (".nii.gz", ".nii.gz", ".nii"), strict=True):
            first = folder / name / f"case_{n}{suffix}"
            first.parent.mkdir(exist_ok=True)
            nib.save(nib.Nifti1Image(array, affine), first)
            for copy in range(n + distinct, cases, distinct):
                first.with_name(f"case_{copy}{suffix}").hardlink_to(first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=300)
    cases = parser.parse_args().cases
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_cases(folder, cases)
        command = ("evaluate", "--ground-truth", folder / "truth", "--input", folder / "input", "--workers", 1)
        usage = command_usage(*command, "--output", folder / "report", "--report")
        size_mb = (folder / "report/report.html").stat().st_size / 1e6
    row = (cases, f"{size_mb:.1f}", f"{usage.peak_mb:.0f}")
    print_table(("Cases", "report.html, MB", "Peak MB"), [row])


if __name__ == "__main__":
    main()
