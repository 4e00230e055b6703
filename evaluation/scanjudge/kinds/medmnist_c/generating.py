"""From a dataset's clean file to a stream of its corrupted images."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from scanjudge.core.errors import (
    BadFileError,
    UsageError,
    blame_ground_truth,
)
from scanjudge.core.types import Array
from scanjudge.corruptions.catalogue import STAINED, checked_seed
from scanjudge.corruptions.levels import COLOUR_DATASETS
from scanjudge.corruptions.overlays import Stains, load_stains
from scanjudge.corruptions.sequence import VERSION, CorruptedSet
from scanjudge.execution.jobs import ahead
from scanjudge.execution.resources import usable_cpus
from scanjudge.io.grid import size_text
from scanjudge.io.records import fingerprint
from scanjudge.kinds.medmnist_c.datasets import DATASETS, SEVERITIES
from scanjudge.kinds.medmnist_c.origin import Recipe
from scanjudge.kinds.medmnist_c.published import SIDE, ImageFile

_STACK = 8  # images that a thread takes at once. Each stack is compressed by itself, so this decides the files' bytes
_MOST_THREADS = 32  # each holds a few MB of scratch arrays


@dataclass(frozen=True)
class Corrupter:
    """One dataset's clean file, and all else that its corruptions need."""

    dataset: str
    clean: ImageFile
    seed: int
    stains: Stains

    @classmethod
    def of(cls, dataset: str, clean: ImageFile, seed: int, weights: str | Path | None, offline: bool) -> Self:
        shape = (len(clean), SIDE, SIDE, 3) if dataset in COLOUR_DATASETS else (len(clean), SIDE, SIDE)
        if clean.shape != shape:
            with blame_ground_truth(clean.source.name):
                detail = f"found {size_text(clean.shape)}, expected {size_text(shape)}"
                raise BadFileError("images do not have this dataset's channels", detail, "Use MedMNIST's own file.")
        stains = load_stains(weights, offline) if STAINED in DATASETS[dataset].alexnet else {}
        return cls(dataset, clean, checked_seed(seed), stains)

    @property
    def recipe(self) -> Recipe:
        return Recipe(generator=VERSION, seed=self.seed, clean=self.clean.key)

    def clean_stacks(self) -> Iterator[Array]:
        return (np.moveaxis(images, 1, -1) for images in self.clean.stacks(_STACK))

    def corrupted(self, clean: Callable[[], Iterable[Array]] | None = None) -> CorruptedSet:
        return CorruptedSet(self.dataset, clean or self.clean_stacks, self.seed, self.stains)

    def streams(self, workers: int | None) -> dict[str, "GeneratedImages"]:
        corrupted, threads = self.corrupted(), thread_count(workers)
        return {name: GeneratedImages(self, corrupted, name, threads) for name in DATASETS[self.dataset].alexnet}


def thread_count(workers: int | None) -> int:
    if workers is not None and workers < 1:
        raise UsageError(f"workers must be at least 1; got {workers}.")
    return min(workers or usable_cpus(), _MOST_THREADS)


@dataclass(frozen=True)
class GeneratedImages:
    """Stands in for a corruption's file. Nothing is stored."""

    corrupter: Corrupter
    corrupted: CorruptedSet  # shared by the dataset's corruptions, so that none repeats another's draws
    corruption: str
    threads: int

    @property
    def key(self) -> str:
        return fingerprint(self.corrupter.recipe.model_dump(), self.corruption)

    def __len__(self) -> int:
        return SEVERITIES * len(self.corrupter.clean)

    def stacks(self, size: int) -> Iterator[Array]:
        """The same stacks as `ImageFile.stacks` gives of the file."""
        waiting: list[Array] = []
        with ThreadPoolExecutor(self.threads) as pool:
            for images in ahead(map(pool.submit, self.corrupted.stacks(self.corruption)), lambda: 2 * self.threads):
                waiting.extend(images.result())
                while len(waiting) >= size:
                    yield np.moveaxis(np.stack(waiting[:size]), -1, 1)
                    del waiting[:size]
        if waiting:
            yield np.moveaxis(np.stack(waiting), -1, 1)
