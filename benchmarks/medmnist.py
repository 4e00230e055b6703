"""BE, rBE and all AUCs at ChestMNIST's size, from .npy files, against medmnistc and medmnist together."""

from __future__ import annotations

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
from medmnist.evaluator import getAUC
from medmnistc.eval import Evaluator

import scanjudge
from benchmarks.measure import cpu_seconds, print_table
from scanjudge.kinds.medmnist_c.datasets import DATASETS

CHEST, TASK = DATASETS["chestmnist"], "multi-label, binary-class"


def with_peers(root: Path, scores: dict[str, float]) -> None:
    labels, thresholds = np.load(root / "truth/chestmnist.npy"), [0.5] * CHEST.classes
    evaluator, aucs = Evaluator(CHEST.name, labels, list(CHEST.alexnet), str(root), "model", TASK), []
    for part in CHEST.conditions:
        array = np.load(root / f"input/{part}.npy")
        evaluator.evaluate_clean(array, thresholds) if part == "clean" else evaluator.evaluate(array, part, thresholds)
        aucs += [getAUC(labels, block, TASK) for block in np.split(array, len(array) // len(labels))]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator.dump_summary()
    log = evaluator.output_log["metrics"]
    scores.update(BE=100 * log["be"], rBE=100 * log["rbe"], AUC=aucs[0], AUC_corrupted=np.mean(aucs[1:]))


def main() -> None:
    rng, theirs, ours = np.random.default_rng(0), {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for folder in ("truth", "input"):
            (root / folder).mkdir()
        np.save(root / "truth/chestmnist.npy", (rng.random((CHEST.test_images, CHEST.classes)) < 0.05).astype(np.uint8))
        for part in CHEST.conditions:
            rows = CHEST.test_images * (1 if part == "clean" else 5)
            np.save(root / f"input/{part}.npy", rng.random((rows, CHEST.classes), np.float32))
        peer_s = cpu_seconds(lambda: with_peers(root, theirs))
        ours_s = cpu_seconds(lambda: ours.update(scanjudge.evaluate(root / "input", root / "truth", workers=1).scores))
    np.testing.assert_allclose([ours[key] for key in theirs], list(theirs.values()), atol=1e-9, rtol=0)
    row = "22,433 images, 14 labels, 66 blocks", f"{peer_s:.2f}", f"{ours_s:.2f}", f"{peer_s / ours_s:.1f}x"
    print_table(("ChestMNIST, CPU s", "medmnistc and medmnist", "scanjudge", "Ratio"), [row])


if __name__ == "__main__":
    main()
