"""`scanjudge corrupt` against the official generator: CPU time for a dataset's whole set, and the files' differences.

The official package needs ImageMagick and a NumPy below 2.3, so it has an environment of its own:

    python -m venv OFFICIAL && OFFICIAL/bin/pip install medmnistc "numpy<2.3" "opencv-python<4.11"

Arguments: OFFICIAL/bin/python, the number of test images (40), and the datasets (breast, chest, derma and blood).
Imports and compiling are not timed on either side.

With `memory` and a number of images (ChestMNIST's 22,433), it measures the command's peak memory instead. All of
ChestMNIST-C would take some 50 GB, so each file is deleted once it is whole.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.measure import command_usage, print_table, stay_on_one_core
from scanjudge import corrupt_datasets, list_corruptions
from scanjudge.corruptions.levels import COLOUR_DATASETS
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.published import ImageFile

OFFICIAL = """
import sys, time
from pathlib import Path
import cv2, medmnist, medmnistc.dataset_manager as official, torch
cv2.setNumThreads(1)
torch.set_num_threads(1)
start = time.process_time()
official.DatasetManager(sys.argv[1], sys.argv[2]).create_dataset(sys.argv[3])
print(Path(official.__file__).with_name("assets"), time.process_time() - start, sep="\\n")
"""


def write_clean(root: Path, dataset: str, count: int) -> None:
    """Smooth pictures with a little noise, which compress about as well as scans do."""
    rng = np.random.default_rng(0)
    shape = (224, 224, 3) if dataset in COLOUR_DATASETS else (224, 224)
    smooth = gaussian_filter(rng.normal(size=(min(count, 100), *shape)), 8, axes=(1, 2))
    pictures = np.clip(128 + 50 * smooth / smooth.std() + 2 * rng.normal(size=smooth.shape), 0, 255).astype(np.uint8)
    root.mkdir()
    labels = np.arange(count, dtype=np.uint8)[:, None] % 2
    np.savez(root / f"{dataset}_224", test_images=np.resize(pictures, (count, *shape)), test_labels=labels)


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*.npz")) / 1e6


def differences(ours: Path, official: Path) -> str:
    found = []
    for path in sorted(official.glob("*.npz")):
        with np.load(ours / path.name) as mine, np.load(path) as theirs:
            assert np.array_equal(mine["test_labels"], theirs["test_labels"])
            gaps = np.abs(mine["test_images"].astype(np.int16) - theirs["test_images"])
        if gaps.any():
            found.append(f"{path.stem} {100 * np.count_nonzero(gaps) / gaps.size:.2g}% by up to {gaps.max()}")
    return "; ".join(found) or "none"


def compare(python: str, dataset: str, count: int, folder: Path) -> list[object]:
    write_clean(folder / "clean", dataset, count)
    line = [python, "-c", OFFICIAL, folder / "clean", folder / "official", dataset]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    assets, seconds = done.stdout.splitlines()[-2:]
    write_clean(folder / "warm", dataset, 1)
    corrupt_datasets(folder / "warm", folder / "warm", weights=assets)
    start = time.process_time()
    corrupt_datasets(folder / "clean", folder / "ours", weights=assets)
    ours_s, official_s = time.process_time() - start, float(seconds)
    sizes = megabytes(folder / "ours") / megabytes(folder / "official")
    differing = differences(folder / "ours" / dataset, folder / "official" / dataset)
    return [dataset, f"{official_s:.1f}", f"{ours_s:.2f}", f"{official_s / ours_s:.1f}x", f"{sizes:.2f}", differing]


def speed(python: str, count: str = "40", *datasets: str) -> None:
    stay_on_one_core()
    rows = []
    for dataset in datasets or ("breastmnist", "chestmnist", "dermamnist", "bloodmnist"):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(compare(python, dataset, int(count), Path(scratch)))
    print_table(("Dataset", "Official CPU s", "Ours", "Faster", "File size / official", "Values that differ"), rows)


def memory(count: str = "22433") -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as waiter:
        root = Path(scratch, "data")
        write_clean(root, "chestmnist", int(count))
        run = waiter.submit(command_usage, "corrupt", "--data-root", root, "--output", root)
        images_by_file = {}
        is_running = True
        while is_running:
            is_running = not wait([run], timeout=1).done
            for name in list_corruptions("chestmnist"):
                if (path := root / f"chestmnist/{name}.npz").exists():
                    images_by_file[name] = len(ImageFile.read_header(Source.of(path)))
                    path.unlink()
        used = run.result()
    row = [count, len(images_by_file), sum(images_by_file.values()), f"{used.cpu_s:.0f}", f"{used.peak_mb:.0f}"]
    print_table(("Clean images", "Corruptions", "Images written", "CPU s", "Peak MB"), [row])


if __name__ == "__main__":
    if sys.argv[1] == "memory":
        memory(*sys.argv[2:])
    else:
        speed(*sys.argv[1:])
