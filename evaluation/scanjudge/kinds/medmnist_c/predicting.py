"""A classifier's run over `<dataset>_224.npz`, and over `<dataset>/<corruption>.npz` or images made as it goes."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.offers import Model, Request, Schedule, Series
from scanjudge.core.console import log
from scanjudge.core.errors import (
    BadFileError,
    MissingDataError,
    UsageError,
    blame_ground_truth,
    count,
    excerpt,
)
from scanjudge.core.types import Array
from scanjudge.io.grid import size_text
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES, find_dataset
from scanjudge.kinds.medmnist_c.generating import Corrupter, GeneratedImages
from scanjudge.kinds.medmnist_c.origin import Origin, origin_of_files
from scanjudge.kinds.medmnist_c.published import (
    ImageFile,
    blame_published,
    clean_name,
    datasets_in,
    has_corrupted_files,
    label_source,
    read_labels,
    require_clean_files,
)
from scanjudge.kinds.medmnist_c.saved_runs import check_seed, note_origin, run_folder, scoring_settings
from scanjudge.kinds.medmnist_c.spec import MedMnistSpec
from scanjudge.kinds.medmnist_c.values import Expectation, checked_rows, interpreted

_IMAGES_PER_CALL = 64  # enough to make a call to another process cheap, and at most 10 MB


@dataclass(frozen=True)
class Condition:
    """One dataset's clean images, or those under one corruption."""

    condition: str
    images: ImageFile | GeneratedImages
    expected: Expectation

    @property
    def name(self) -> str:
        return f"{self.expected.dataset.name}/{self.condition}"

    @property
    def file_name(self) -> str:
        return f"{self.condition}.npy"

    def images_key(self) -> str:
        return self.images.key

    def calls(self, model: Model) -> int:
        return math.ceil(len(self.images) / _stack_size(model))

    def results(self, model: Model) -> Iterator[Array]:
        dataset = self.expected.dataset
        for images in self.images.stacks(_stack_size(model)):
            rows = model.predict_each(images)
            if not dataset.takes_columns(rows.shape[1]):
                detail = f"found {rows.shape[1]} for an image, and {dataset.name} has {dataset.classes} classes"
                fix = (
                    "Return one per class. For a model per dataset, give load() the parameter `dataset`, or choose one."
                )
                raise BadFileError("the result has the wrong number of scores", detail, fix)
            checked_rows(rows, self.expected)
            yield rows

    def file_content(self, results: Sequence[Array]) -> bytes:
        if len({rows.shape[1] for rows in results}) > 1:
            raise BadFileError("the number of scores differs from image to image")
        scores, file = np.concatenate(results), io.BytesIO()
        interpreted(scores, self.condition, self.expected)
        np.save(file, scores)
        return file.getvalue()


def _stack_size(model: Model) -> int:
    """A whole number of batches."""
    return model.batch_size * math.ceil(_IMAGES_PER_CALL / model.batch_size)


def schedule(definition: Definition, request: Request) -> Schedule:
    spec, root = definition.spec(MedMnistSpec), definition.folder.data
    if definition.folder.split != "test" or definition.folder.layout or request.on_missing == "worst":
        raise UsageError("MedMNIST-C has one layout, only a test split and no worst values. Leave those options out.")
    check_seed(request, spec)
    datasets = _chosen_datasets(root, request.datasets, spec)
    _require_files(root, datasets)
    series = []
    for dataset in datasets:
        conditions, origin = _conditions(root, dataset, spec, request)
        folder = run_folder(dataset, request.seed)
        series.append(
            Series(
                conditions,
                folder=folder,
                title=f"Predicting {dataset}",
                load_arguments={"dataset": dataset} | ({} if request.seed is None else {"seed": request.seed}),
                on_start=partial(note_origin, request.predictions / folder, origin),
            )
        )
    settings = partial(scoring_settings, root, request.predictions, datasets, request.seed, spec)
    return Schedule(series, scoring_settings=settings)


def _chosen_datasets(root: Path, asked: Sequence[str], spec: MedMnistSpec) -> list[str]:
    names = sorted({find_dataset(name).name for name in asked or spec.datasets or ()})
    if spec.datasets and not set(names) <= set(spec.datasets):
        raise UsageError(f"This benchmark has only the datasets {excerpt(spec.datasets, 12)}.")
    return names or datasets_in(root, folders=True)


def _corruption_files(root: Path, dataset: str) -> dict[str, Source]:
    """Those that the dataset needs, unless its images are to be made during the run."""
    if not has_corrupted_files(root, dataset):
        return {}
    names = {corruption: f"{dataset}/{corruption}.npz" for corruption in DATASETS[dataset].alexnet}
    return {corruption: Source(name, root / name) for corruption, name in names.items()}


def _require_files(root: Path, datasets: Sequence[str]) -> None:
    require_clean_files(root, datasets)
    files = [file for dataset in datasets for file in _corruption_files(root, dataset).values()]
    if missing := [file.name for file in files if not file.path.is_file()]:
        raise MissingDataError(
            f"{count(len(missing), 'image file')} not found under {root}: {excerpt(missing)}. A dataset's folder needs "
            "every corruption. Finish it with `scanjudge corrupt`, or remove it to have the images made during the run."
        )


def _conditions(root: Path, dataset: str, spec: MedMnistSpec, request: Request) -> tuple[list[Condition], Origin]:
    """Every file's header and labels are checked here, before any inference."""
    file = Source(clean_name(dataset), root / clean_name(dataset))
    clean, labels = _read_header(file, dataset, request.score)
    corrupted: Mapping[str, ImageFile | GeneratedImages]
    if files := _corruption_files(root, dataset):
        corrupted = {name: _corrupted_file(file, dataset, clean, labels, request.score) for name, file in files.items()}
        origin = origin_of_files(clean, corrupted)
        if request.corruption_seed not in (None, origin.seed):
            raise UsageError(
                f"The images in {root / dataset} are not known to have the corruption seed {request.corruption_seed} "
                f"({origin}). Leave that option out, or use a data root without that folder."
            )
    else:
        corrupter = Corrupter.of(dataset, clean, request.corruption_seed or 0, request.weights, request.offline)
        corrupted = corrupter.streams(request.workers)
        origin = corrupter.recipe.origin("generated")
        log.info("%s has no corrupted files, so they are made during the run, with the seed %d", dataset, origin.seed)
    expected = Expectation(DATASETS[dataset], len(clean), spec.scores == "logits", spec.needs_auc, False)
    corruptions = [Condition(name, images, expected) for name, images in corrupted.items()]
    return [Condition(CLEAN, clean, expected), *corruptions], origin


def _read_header(file: Source, dataset: str, needs_labels: bool) -> tuple[ImageFile, Array | None]:
    with blame_published(file.name):
        images = ImageFile.read_header(file)
        labels = read_labels(label_source(file), dataset) if needs_labels or images.has_labels else None
        if labels is not None and len(labels) != len(images):
            raise BadFileError("images and labels differ in number", f"{len(images)} and {len(labels)}")
    return images, labels


def _corrupted_file(
    file: Source, dataset: str, clean: ImageFile, clean_labels: Array | None, needs_labels: bool
) -> ImageFile:
    images, labels = _read_header(file, dataset, needs_labels)
    shape = (SEVERITIES * len(clean), *clean.shape[1:])
    with blame_ground_truth(file.name):
        if images.shape != shape:
            detail = f"found {size_text(images.shape)}, expected {size_text(shape)}"
            raise BadFileError("file does not hold each clean image at five severities", detail)
        if labels is not None and clean_labels is not None:
            _require_same_labels(labels, clean_labels)
    return images


def _require_same_labels(corrupted: Array, clean: Array) -> None:
    if (rows := np.flatnonzero((corrupted != np.tile(clean, (SEVERITIES, 1))).any(axis=1))).size:
        detail = f"in {count(len(rows), 'row')}, the first being row {rows[0]}"
        fix = (
            "They should be the clean labels five times over: all images at severity 1, then at severity 2, and so on."
        )
        raise BadFileError("labels differ from those of the clean file", detail, fix)
