"""`predict`'s work on one 2 GB corruption file, with a model that does next to nothing, against reading the file.

The model runs in its child process and its scores are checked and saved, as in a real run. The other files of a
dataset are left out, to keep this short. Arguments: the size in GB (2), then `stored` for an uncompressed file.
"""

from __future__ import annotations

import multiprocessing
import resource
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.measure import print_table
from scanjudge.contract.offers import Series
from scanjudge.inference.hosts import InChild
from scanjudge.inference.resume import Ledger, ModelFiles
from scanjudge.inference.run import predict_series
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.datasets import DATASETS
from scanjudge.kinds.medmnist_c.predicting import Condition
from scanjudge.kinds.medmnist_c.published import ImageFile
from scanjudge.kinds.medmnist_c.values import Expectation

SHAPES = {"grey": (224, 224), "colour": (224, 224, 3)}
MODEL = """
class Model:
    def predict_batch(self, images):
        return images[:, 0, 0, 0] / 255
load = Model
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


def write_file(path: Path, shape: tuple[int, ...], images: int, compressed: bool) -> None:
    """Smooth pictures with a little noise, which compress about as well as scans do."""
    rng = np.random.default_rng(0)
    smooth = gaussian_filter(rng.normal(size=(50, *shape)), 8, axes=(1, 2))
    pictures = np.clip(128 + 40 * smooth / smooth.std() + rng.normal(size=smooth.shape), 0, 255).astype(np.uint8)
    header = {"descr": "|u1", "fortran_order": False, "shape": (images, *shape)}
    method = zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
    with (
        zipfile.ZipFile(path, "w", method, compresslevel=1) as archive,
        archive.open("test_images.npy", "w", force_zip64=True) as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
        for n in range(images):
            member.write(pictures[n % len(pictures)].tobytes())


def with_numpy(folder: Path) -> None:
    with np.load(folder / "pixelate.npz") as file:
        file["test_images"]


def with_our_reader(folder: Path) -> None:
    for _ in ImageFile.read_header(Source.of(folder / "pixelate.npz")).stacks(64):
        pass


def with_predict(folder: Path) -> None:
    images = ImageFile.read_header(Source.of(folder / "pixelate.npz"))
    part = Condition("pixelate", images, Expectation(DATASETS["breastmnist"], len(images) // 5, logits=False))
    ledger = Ledger(folder / "predictions", folder / "previous", ModelFiles(folder / "model", ()))
    with closing(InChild(folder / "model", {}, timeout_s=600, load_timeout_s=600, chosen_batch_size=None)) as model:
        predict_series(model, Series([part]), ledger, go_on_after_failure=False)
    assert np.load(folder / "predictions/pixelate.npy").shape == (len(images), 1)


def cost(function: Callable[[Path], None], folder: Path) -> Cost:
    """Of this process and its child together."""
    start, cpu_before = time.perf_counter(), time.process_time()
    function(folder)
    parent, child = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    cpu_s = time.process_time() - cpu_before + child.ru_utime + child.ru_stime
    return Cost(time.perf_counter() - start, cpu_s, (parent.ru_maxrss + child.ru_maxrss) * 1024 / 1e6)


def main(gigabytes: str = "2", storage: str = "compressed") -> None:
    rows = []
    # Each step has a process of its own, so that none inherits another's peak memory.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder, images = Path(scratch), 5 * int(np.ceil(float(gigabytes) * 1e9 / np.prod(shape) / 5))
            (folder / "model").mkdir()
            (folder / "model/predictor.py").write_text(MODEL)
            pool.submit(write_file, folder / "pixelate.npz", shape, images, storage != "stored").result()
            steps = {"numpy.load": with_numpy, "our reader alone": with_our_reader, "predict": with_predict}
            costs = {title: pool.submit(cost, step, folder).result() for title, step in steps.items()}
        for title, used in costs.items():
            ratios = (f"{used.wall_s / costs[other].wall_s:.2f}" for other in ("numpy.load", "our reader alone"))
            rows.append(
                (f"{images:,} {name}", title, f"{used.wall_s:.1f}", f"{used.cpu_s:.1f}", *ratios, f"{used.peak_mb:.0f}")
            )
    pool.shutdown()
    print_table(("Images", "Step", "Wall s", "CPU s", "Wall / numpy.load", "Wall / our reader", "Peak MB"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
