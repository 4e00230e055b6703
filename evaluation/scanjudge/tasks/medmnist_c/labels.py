"""The ground truth: each dataset's test labels."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import numpy as np

from scanjudge.core.errors import BadFileError, blame_ground_truth
from scanjudge.core.types import Array
from scanjudge.io.arrays import open_npz, read_npy
from scanjudge.io.folders import list_files
from scanjudge.io.source import Source
from scanjudge.tasks.medmnist_c.datasets import DATASETS, Dataset, dataset_of_label_file


def labels_by_dataset(root: Path, chosen: Collection[str] | None) -> dict[str, Array]:
    """Of the `chosen` datasets, or else of every label file. Unless datasets are chosen, no array may be a stray."""
    names = [name for name in list_files(root) if name.lower().endswith((".npy", ".npz"))]
    if chosen:
        names = [name for dataset in chosen for name in _label_files(names, dataset)]
    labels: dict[str, Array] = {}
    for name in names:
        with blame_ground_truth(name):
            if dataset := dataset_of_label_file(name):
                found = read_labels(Source(name, root / name), DATASETS[dataset])
                if not np.array_equal(labels.setdefault(dataset, found), found):
                    raise BadFileError("another file gives other labels for the same dataset")
            elif not _holds_corrupted_images(name):
                raise BadFileError("file is not named after one of the twelve MedMNIST-C datasets")
    return dict(sorted(labels.items()))


def _label_files(names: list[str], dataset: str) -> list[str]:
    """Those at the top if there are any, since results with the same names may lie below."""
    own = [name for name in names if dataset_of_label_file(name) == dataset]
    return [name for name in own if "/" not in name] or own


def _holds_corrupted_images(name: str) -> bool:
    path = Path(name.lower())
    return path.suffix == ".npz" and path.parent.name in DATASETS and path.stem in DATASETS[path.parent.name].alexnet


def read_labels(file: Source, dataset: Dataset) -> Array:
    """As uint8 (image, 1), or (image, label) for a multi-label dataset."""

    def check_shape(shape: tuple[int, ...]) -> None:
        if not shape or not shape[0] or shape[1:] not in ([(dataset.classes,)] if dataset.multi_label else [(), (1,)]):
            raise BadFileError("labels have the wrong shape", str(shape))

    if file.name.lower().endswith(".npz"):
        with open_npz(file, None) as bundle:
            if "test_labels" not in bundle.names:
                raise BadFileError("file has no array named test_labels")
            labels = bundle.read("test_labels", check_shape)
    else:
        with file.open() as reader:
            labels = read_npy(reader, check_shape)
    try:
        truth = dataset.truth(labels)
    except ValueError:
        raise BadFileError("labels are not this dataset's class numbers") from None
    if not truth.has_auc.any():
        raise BadFileError("labels hold a single class, so there is no AUC")
    return labels.astype(np.uint8).reshape(len(labels), -1)
