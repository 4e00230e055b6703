"""Writes the example challenge, its imperfect submission and the scores that they are expected to give.

Run train_example_clip.py first. Needs the development requirements.
"""

from __future__ import annotations

import csv
import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

import scanjudge
from phantoms import CHEST_SPACING_MM, Findings, chest, tumour
from scanjudge.example import EXPECTED, GROUND_TRUTH, SUBMISSION
from scanjudge.kinds.medmnist_c.datasets import DATASETS, SEVERITIES

TASKS = {
    "brain": (
        "  kind: segmentation\n  mode: 3d_volumetric\n",
        "label_space: {0: background, 1: necrotic_core, 2: edema, 3: enhancing}\n"
        "eval_regions: {WT: [1, 2, 3], TC: [1, 3], ET: [3]}\nmetrics: [dice, hd95]\n",
    ),
    "chest": (
        "  kind: ct_generation\n"
        "  description: synthetic phantoms, scored with a tiny CLIP that is for the example only\n",
        "protocol: standard\n# Small grids, so that the example is quick. A real challenge should keep the defaults.\n"
        "fvd: {backbone: ctnet_imagenet, shape: [36, 96, 96]}\n"
        "fid: {backbone: resnet50, spacing_mm: 6.0, shape: [64, 64, 64], slice_stride: 3}\n"
        "# For the example only: this model has seen nothing but these phantoms.\n"
        'clip: {model: "local-dir:example-only-clip", slices: 6}\n',
    ),
    "robustness": ("  kind: medmnist_c\n", "thresholds: 0.5\n"),
}


def write_volume(path: Path, array_xyz: NDArray[np.generic], spacing_mm: tuple[float, ...]) -> None:
    image = sitk.GetImageFromArray(array_xyz.T)
    image.SetSpacing(spacing_mm)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, str(path), useCompression=True)


def write_brain() -> None:
    for n, error in enumerate((0.05, 0.1, 0.07, 0.2, 0.04, 0.12, 0.08, 0.32, 0.06, 0.15), 1):
        reference, prediction = (tumour(np.random.default_rng(n), amount) for amount in (0, error))
        if n == 6:
            prediction[12:20, 70:78, 30:34] = 2  # a false alarm, which HD95 sees and Dice hardly does
        for root, labels in ((GROUND_TRUTH, reference), (SUBMISSION, prediction)):
            write_volume(root / "brain" / f"brain_{n:02}.mha", labels, (1.5, 1.5, 3.0))


def write_chest() -> None:
    rows = [("case", "prompt")]
    for n in range(1, 9):
        rng = np.random.default_rng(100 + n)
        findings, name = Findings.draw(rng), f"chest_{n:02}"
        write_volume(GROUND_TRUTH / "chest" / f"{name}.mha", chest(findings, rng), CHEST_SPACING_MM)
        drawn = findings if n % 4 else Findings.draw(rng)  # the "generator" blurs, and ignores every fourth prompt
        generated = 10 * np.rint(gaussian_filter(chest(drawn, rng).astype(float), 0.6) / 10)
        write_volume(SUBMISSION / "chest" / f"{name}.mha", generated.astype(np.int16), CHEST_SPACING_MM)
        rows.append((name, findings.prompt))
    with (GROUND_TRUTH / "chest" / "prompts.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def write_robustness() -> None:
    rng = np.random.default_rng(0)
    (SUBMISSION / "robustness").mkdir(parents=True, exist_ok=True)
    for name, skill in (("breastmnist", 2.1), ("retinamnist", 1.7)):
        dataset = DATASETS[name]
        labels = rng.integers(dataset.classes, size=dataset.test_images)
        np.save(GROUND_TRUTH / "robustness" / f"{name}.npy", labels.astype(np.uint8)[:, None])
        difficulty, signal = rng.normal(size=(len(labels), dataset.classes)), skill * np.eye(dataset.classes)[labels]
        arrays = {"clean": softmax(difficulty + signal, axis=1)}
        for corruption in dataset.alexnet:
            harm = rng.uniform(0.05, 0.18) * np.arange(1, SEVERITIES + 1).reshape(-1, 1, 1)
            logits = difficulty + signal * (1 - harm) + harm * rng.normal(size=(SEVERITIES, *signal.shape))
            arrays[corruption] = softmax(np.concatenate(logits), axis=1)
        np.savez_compressed(SUBMISSION / "robustness" / name, **{k: v.astype(np.float16) for k, v in arrays.items()})


def main() -> None:
    for name, (task, spec) in TASKS.items():
        (GROUND_TRUTH / name).mkdir(parents=True, exist_ok=True)
        (GROUND_TRUTH / name / "task.yaml").write_text(f"format: 1\ntask:\n  id: {name}\n{task}")
        (GROUND_TRUTH / name / "eval_spec.yaml").write_text(f"format: 1\n{spec}")
    write_brain()
    write_chest()
    write_robustness()
    EXPECTED.write_text(json.dumps(scanjudge.evaluate(SUBMISSION, GROUND_TRUTH).metrics, indent=2) + "\n")


if __name__ == "__main__":
    main()
