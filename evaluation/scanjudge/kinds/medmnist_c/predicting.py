"""A classifier's run over the published files: `<dataset>_224.npz` and `<dataset>/<corruption>.npz`."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.offers import Model, Request, Schedule, Series
from scanjudge.core.console import announce, log
from scanjudge.core.errors import (
    BadFileError,
    Finding,
    MissingDataError,
    UsageError,
    blame_ground_truth,
    count,
    excerpt,
)
from scanjudge.core.types import Array
from scanjudge.io.grid import size_text
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES, find_dataset
from scanjudge.kinds.medmnist_c.published import SIDE, ImageFile, label_source, read_labels
from scanjudge.kinds.medmnist_c.spec import MedMnistSpec
from scanjudge.kinds.medmnist_c.values import Expectation, checked_rows, interpreted

_IMAGES_PER_CALL = 64  # enough to make a call to another process cheap, and at most 10 MB


@dataclass(frozen=True)
class Condition:
    """One dataset's clean images, or those under one corruption."""

    condition: str
    images: ImageFile
    expected: Expectation

    @property
    def name(self) -> str:
        return f"{self.expected.dataset.name}/{self.condition}"

    @property
    def file_name(self) -> str:
        return f"{self.condition}.npy"

    def images_key(self) -> str:
        """From the zip's checksum, which reading verifies; a digest would mean reading the file twice."""
        assert self.images.source.member
        return fingerprint(self.images.shape, self.images.source.member.crc)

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
    _check_seed(request, spec)
    datasets = _chosen_datasets(root, request.datasets, spec)
    if missing := [name for dataset in datasets for name in _file_names(dataset) if not (root / name).is_file()]:
        raise MissingDataError(
            f"{count(len(missing), 'image file')} not found under {root}: {excerpt(missing)}. Each dataset needs "
            f"its clean images at {SIDE} pixels, and every corruption."
        )
    series = [
        Series(
            _conditions(root, dataset, spec, request.score),
            folder=_folder(dataset, request.seed),
            title=f"Predicting {dataset}",
            load_arguments={"dataset": dataset} | ({} if request.seed is None else {"seed": request.seed}),
        )
        for dataset in datasets
    ]
    return Schedule(series, scoring_settings=partial(_finished_runs, root, request.predictions, datasets, spec))


def _file_names(dataset: str) -> list[str]:
    """In the order of the dataset's conditions."""
    return [f"{dataset}_{SIDE}.npz", *(f"{dataset}/{corruption}.npz" for corruption in DATASETS[dataset].alexnet)]


def _folder(dataset: str, seed: int | None) -> str:
    return dataset if seed is None else f"seed{seed}/{dataset}"


def _saved_seeds(predictions: Path) -> list[int]:
    folders = {path.parent.parent.name for path in predictions.glob("seed*/*/*.npy")}
    return sorted(int(name.removeprefix("seed")) for name in folders if re.fullmatch(r"seed[0-9]+", name))


def _check_seed(request: Request, spec: MedMnistSpec) -> None:
    if request.seed is not None and not re.fullmatch(r"[0-9]{1,18}", str(request.seed)):
        raise UsageError(f"seed must be a whole number from 0, of at most 18 digits; got {request.seed!r}.")
    if spec.seeds and request.seed not in spec.seeds:
        raise UsageError(f"This benchmark takes the seeds {excerpt(spec.seeds, 50)}; name one with --seed.")
    mixed = _saved_seeds(request.predictions) if request.seed is None else any(request.predictions.glob("*/*.npy"))
    if mixed:
        raise UsageError(
            f"Runs with and without a seed would be averaged in {request.predictions}. "
            "Give every run a --seed, or use another output."
        )


def _chosen_datasets(root: Path, asked: Sequence[str], spec: MedMnistSpec) -> list[str]:
    if names := sorted({find_dataset(name).name for name in asked or spec.datasets or ()}):
        if spec.datasets and not set(names) <= set(spec.datasets):
            raise UsageError(f"This benchmark has only the datasets {excerpt(spec.datasets, 12)}.")
        return names
    present = [name for name in sorted(DATASETS) if (root / name).is_dir()]
    if not present:
        raise MissingDataError(
            f"{root} has no MedMNIST-C dataset. It needs <dataset>_{SIDE}.npz and <dataset>/<corruption>.npz."
        )
    if clean_only := [name for name in DATASETS if name not in present and (root / _file_names(name)[0]).exists()]:
        announce([Finding.general("datasets without corrupted images were left out", excerpt(clean_only, 12))], False)
    return present


def _conditions(root: Path, name: str, spec: MedMnistSpec, score: bool) -> list[Condition]:
    """Every file's header and labels are checked here, before any inference."""
    dataset, files = DATASETS[name], [Source(file, root / file) for file in _file_names(name)]
    conditions: list[Condition] = []
    for condition, file in zip(dataset.conditions, files, strict=True):
        with blame_ground_truth(file.name):
            images = ImageFile.read_header(file)
            labels = read_labels(label_source(file), name) if score or images.has_labels else None
            if labels is not None and len(labels) != len(images):
                raise BadFileError("images and labels differ in number", f"{len(images)} and {len(labels)}")
            if condition == CLEAN:
                clean_labels = labels
                shape = (SEVERITIES * len(images), *images.shape[1:])
                expected = Expectation(dataset, len(images), spec.scores == "logits", spec.needs_auc, False)
            elif images.shape != shape:
                detail = f"found {size_text(images.shape)}, expected {size_text(shape)}"
                raise BadFileError("file does not hold each clean image at five severities", detail)
            elif labels is not None and clean_labels is not None:
                _require_same_labels(labels, clean_labels)
        conditions.append(Condition(condition, images, expected))
    return conditions


def _require_same_labels(corrupted: Array, clean: Array) -> None:
    if (rows := np.flatnonzero((corrupted != np.tile(clean, (SEVERITIES, 1))).any(axis=1))).size:
        detail = f"in {count(len(rows), 'row')}, the first being row {rows[0]}"
        fix = (
            "They should be the clean labels five times over: all images at severity 1, then at severity 2, and so on."
        )
        raise BadFileError("labels differ from those of the clean file", detail, fix)


def _finished_runs(root: Path, predictions: Path, datasets: Sequence[str], spec: MedMnistSpec) -> dict[str, Any]:
    """The seeds under which this run's datasets are all saved, and every dataset that is saved under those seeds."""

    def saved(dataset: str, seed: int | None) -> bool:
        folder = predictions / _folder(dataset, seed)
        return all((folder / f"{condition}.npy").is_file() for condition in DATASETS[dataset].conditions)

    seeds = spec.seeds or [seed for seed in _saved_seeds(predictions) if all(saved(name, seed) for name in datasets)]
    others = [name for name in DATASETS if (root / _file_names(name)[0]).is_file()]
    finished = {*datasets, *(name for name in others if all(saved(name, seed) for seed in seeds or (None,)))}
    names = spec.datasets or sorted(finished)
    log.info("Scoring %s%s", excerpt(names, 12), f" under the seeds {excerpt(seeds)}" if seeds else "")
    # The model has seen the corrupted images, in their order.
    return {"datasets": names, "seeds": seeds or None, "check_corruptions": False}
