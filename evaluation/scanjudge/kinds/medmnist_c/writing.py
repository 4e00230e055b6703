"""`scanjudge corrupt`: the official generator's files, in bounded memory and on all cores."""

import io
import math
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryFile
from typing import Self

import numpy as np

from scanjudge.core.console import log, track
from scanjudge.core.errors import (
    BadFileError,
    MissingDataError,
    UsageError,
    blame_machine,
    excerpt,
    for_the_organiser,
)
from scanjudge.core.types import Array
from scanjudge.corruptions.catalogue import Finish
from scanjudge.execution.jobs import ahead
from scanjudge.io.folders import remove_unfinished, replacing
from scanjudge.io.npz_writer import NpzWriter, Piece, npy_start
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.datasets import DATASETS, SEVERITIES, find_dataset
from scanjudge.kinds.medmnist_c.generating import Corrupter, thread_count
from scanjudge.kinds.medmnist_c.origin import Mark
from scanjudge.kinds.medmnist_c.published import (
    ImageFile,
    blame_published,
    clean_name,
    datasets_in,
    is_intact,
    require_clean_files,
    stored_labels,
)
from scanjudge.results.folder import locked, writing_to

_LANES_AT_ONCE = 4  # enough for the three streams, and one more that keeps the pool busy
_MOST_WAITING = 12  # stacks of one lane, of up to 4 MB each


def corrupt_datasets(
    data_root: str | Path,
    output: str | Path,
    *,
    dataset: str | Sequence[str] = (),
    seed: int = 0,
    weights: str | Path | None = None,
    offline: bool = False,
    workers: int | None = None,
) -> list[Path]:
    """Write `<dataset>/<corruption>.npz` from each `<dataset>_224.npz`, and return the paths of all those files.

    The arguments are the options of `scanjudge corrupt`. Files that an earlier run finished are kept, if intact.
    """
    root, output, threads = Path(data_root), Path(output), thread_count(workers)
    if not root.is_dir():
        raise MissingDataError(f"The data root {root} is not a folder.")
    asked = [dataset] if isinstance(dataset, str) else dataset
    names = sorted({find_dataset(name).name for name in asked}) or datasets_in(root, folders=False)
    require_clean_files(root, names)
    with blame_machine(), for_the_organiser():
        jobs = [_Job.of(root, output / name, name, seed, weights, offline) for name in names]
        with locked(output):
            lacking = [job.lacking(threads) for job in jobs]  # a refusal comes before hours of work
            for job, corruptions in zip(jobs, lacking, strict=True):
                if kept := len(job.paths) - len(corruptions):
                    log.info("%s: %d of %d files were already written", job.corrupter.dataset, kept, len(job.paths))
                if corruptions:
                    with writing_to(job.folder):
                        job.write(corruptions, threads)
    return [path for job in jobs for path in job.paths.values()]


class _StoppedError(Exception):
    """Another thread has failed, or the user has interrupted."""


@dataclass(frozen=True)
class _Job:
    """The files of one dataset."""

    corrupter: Corrupter
    labels: Array  # of all five severities
    folder: Path

    @classmethod
    def of(cls, root: Path, folder: Path, dataset: str, seed: int, weights: str | Path | None, offline: bool) -> Self:
        file = Source(clean_name(dataset), root.absolute() / clean_name(dataset))
        with blame_published(file.name):
            clean = ImageFile.read_header(file)
            labels = stored_labels(file)
            if len(labels) != len(clean):
                raise BadFileError("images and labels differ in number", f"{len(clean)} and {len(labels)}")
        corrupter = Corrupter.of(dataset, clean, seed, weights, offline)
        return cls(corrupter, np.concatenate([labels] * SEVERITIES), folder)

    @property
    def paths(self) -> dict[str, Path]:
        return {name: self.folder / f"{name}.npz" for name in DATASETS[self.corrupter.dataset].alexnet}

    def lacking(self, threads: int) -> list[str]:
        """Those that are absent or damaged. Refuses a folder with files that this run would not have written."""
        if self.folder.is_file():
            raise UsageError(f"{self.folder} is a file, not a folder. Move it away, or choose another --output.")
        present = {name: Source.of(path) for name, path in self.paths.items() if os.path.lexists(path)}
        if others := [file for name, file in present.items() if not self._is_ours(name)]:
            raise UsageError(self._refusal(others))
        if present:
            log.info("%s: checking the files that are already written", self.corrupter.dataset)
        with ThreadPoolExecutor(threads) as pool:
            intact = dict(zip(present, pool.map(is_intact, present.values()), strict=True))
        if stale := [file.name for name, file in present.items() if intact[name] and not self._has_our_labels(file)]:
            raise UsageError(
                f"{self.folder} holds {excerpt(stale)}, whose labels are not those of the clean file. "
                "Move that away, or choose another --output."
            )
        if damaged := [file.name for name, file in present.items() if not intact[name]]:
            log.warning("%s: damaged files are written again (%s)", self.corrupter.dataset, excerpt(damaged))
        return [name for name in self.paths if not intact.get(name)]

    def _is_ours(self, corruption: str) -> bool:
        try:
            mark = Mark.of(ImageFile.read_header(Source.of(self.paths[corruption])))
        except BadFileError:
            return False
        return mark is not None and (mark.corruption, mark.recipe) == (corruption, self.corrupter.recipe)

    def _has_our_labels(self, file: Source) -> bool:
        with blame_published(file.name):
            return np.array_equal(stored_labels(file).ravel(), self.labels.ravel())

    def _refusal(self, files: Sequence[Source]) -> str:
        if not is_intact(files[0]):
            return (
                f"{files[0].path} is damaged, truncated or no .npz archive. Delete it or move it away, and run again."
            )
        return (
            f"{self.folder} holds {excerpt(file.name for file in files)}, which this version of scanjudge did not make "
            f"from these clean images with the seed {self.corrupter.seed}. Move that away, or choose another --output."
        )

    def write(self, corruptions: Sequence[str], threads: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        remove_unfinished(self.folder)
        total = len(corruptions) * SEVERITIES * len(self.corrupter.clean)
        with closing(self._steps(corruptions, threads)) as steps:
            for _ in track(steps, total, f"Corrupting {self.corrupter.dataset}"):
                pass

    def _steps(self, corruptions: Sequence[str], threads: int) -> Generator[int]:
        """One for each image that is written. A thread for each lane draws and writes, and the pool does the rest."""
        news: SimpleQueue[int | Future[None]] = SimpleQueue()  # a number of images, or a lane that has ended
        stop = threading.Event()
        with _unpacked(self.corrupter, self.folder, stop) as clean, ThreadPoolExecutor(threads) as pool:
            corrupted = self.corrupter.corrupted(clean)

            def write_lane(lane: Sequence[str]) -> None:
                for name in lane:
                    if name in corruptions:
                        self._write_file(name, corrupted.stacks(name), pool, min(threads, _MOST_WAITING), news.put)

            with ThreadPoolExecutor(min(threads, _LANES_AT_ONCE)) as drivers:
                try:
                    running = [drivers.submit(write_lane, lane) for lane in corrupted.lanes()]
                    for lane in running:
                        lane.add_done_callback(news.put)
                    while running:
                        message = news.get()
                        if isinstance(message, Future):
                            message.result()
                            running.remove(message)
                        else:
                            yield from range(message)
                finally:
                    stop.set()

    def _write_file(
        self, corruption: str, stacks: Iterable[Finish], pool: Executor, window: int, advance: Callable[[int], None]
    ) -> None:
        images, *image_shape = self.corrupter.clean.shape
        labels = io.BytesIO()
        np.save(labels, self.labels)

        def pieces() -> Iterator[Piece]:
            yield Piece.of(npy_start((SEVERITIES * images, *image_shape), np.uint8))
            for future in ahead((pool.submit(_packed, finish) for finish in stacks), lambda: window):
                yield future.result()
                advance(len(future.result().plain) // math.prod(image_shape))

        with replacing(self.paths[corruption]) as file:
            archive = NpzWriter(file)
            checksum = archive.add_array("test_images", pieces())
            archive.add_array("test_labels", [Piece.of(labels.getvalue())])
            mark = Mark(recipe=self.corrupter.recipe, corruption=corruption, checksum=checksum)
            archive.finish(comment=mark.model_dump_json().encode())


def _packed(finish: Finish) -> Piece:
    return Piece.of(finish().reshape(-1).data)


@contextmanager
def _unpacked(corrupter: Corrupter, folder: Path, stop: threading.Event) -> Iterator[Callable[[], Iterator[Array]]]:
    """The clean images are read some fifty times, so they are inflated once, into a file that has no name."""
    shapes: list[tuple[int, ...]] = []
    lock = threading.Lock()

    def stacks() -> Iterator[Array]:
        offset = 0
        for shape in shapes:
            if stop.is_set():
                raise _StoppedError
            images = np.empty(shape, np.uint8)
            with lock:
                file.seek(offset)
                offset += file.readinto(images.data)
            yield images

    with TemporaryFile(dir=folder) as file:
        for clean in corrupter.clean_stacks():
            shapes.append(clean.shape)
            file.write(clean.tobytes())
        yield stacks
