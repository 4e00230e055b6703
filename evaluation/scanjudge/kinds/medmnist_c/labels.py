"""The ground truth: each dataset's test labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scanjudge.contract.reader import Expected, Files, Read, Reader
from scanjudge.core.errors import BadFileError, blame_ground_truth
from scanjudge.core.types import Array
from scanjudge.io.arrays import read_npy
from scanjudge.io.folders import list_files
from scanjudge.io.grid import Grid
from scanjudge.io.source import Source
from scanjudge.kinds.medmnist_c.datasets import DATASETS, Dataset, dataset_of, dataset_of_label_file
from scanjudge.kinds.medmnist_c.images import npz_array, npz_entries

LABELS = "labels"  # their role among the inputs


class Labels(Reader[Array]):
    def read(self, files: Files, expected: Expected) -> Read[Array]:
        return Read(read_labels(files[0], DATASETS[dataset_of(expected.case)]))

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        return []


def find_labels(root: Path, chosen: Sequence[str] | None) -> dict[str, Files]:
    """Of the `chosen` datasets, or else every label file. Unless datasets are chosen, no array may be a stray."""
    names = [name for name in list_files(root) if name.lower().endswith((".npy", ".npz"))]
    if chosen:
        names = [name for dataset in chosen for name in _label_files(names, dataset)]
    found: dict[str, Source] = {}
    for name in names:
        with blame_ground_truth(name):
            if dataset := dataset_of_label_file(name):
                file = label_source(Source(name, root.absolute() / name))
                first = found.setdefault(dataset, file)
                if first != file and not np.array_equal(labels_in(first, dataset), labels_in(file, dataset)):
                    raise BadFileError("another file gives other labels for the same dataset")
            elif not _holds_corrupted_images(name):
                raise BadFileError("file is not named after one of the twelve MedMNIST-C datasets")
    return {dataset: (found[dataset],) for dataset in sorted(found)}


def is_label_file(name: str) -> bool:
    return dataset_of_label_file(name) is not None


def _label_files(names: list[str], dataset: str) -> list[str]:
    """Those at the top if there are any, since results with the same names may lie below."""
    of_dataset = [name for name in names if dataset_of_label_file(name) == dataset]
    return [name for name in of_dataset if "/" not in name] or of_dataset


def _holds_corrupted_images(name: str) -> bool:
    path = Path(name.lower())
    return path.suffix == ".npz" and path.parent.name in DATASETS and path.stem in DATASETS[path.parent.name].alexnet


def label_source(file: Source) -> Source:
    return npz_array(file, npz_entries(file), "test_labels") if file.name.lower().endswith(".npz") else file


def labels_in(file: Source, dataset: str) -> Array:
    with blame_ground_truth(file.name):
        return read_labels(file, DATASETS[dataset])


def read_labels(file: Source, dataset: Dataset) -> Array:
    """As uint8 (image, 1), or (image, label) for a multi-label dataset."""

    def check_shape(shape: tuple[int, ...]) -> None:
        if not shape or not shape[0] or shape[1:] not in ([(dataset.classes,)] if dataset.multi_label else [(), (1,)]):
            raise BadFileError("labels have the wrong shape", str(shape))

    with file.open() as reader:
        labels = read_npy(reader, check_shape)
    try:
        truth = dataset.truth(labels)
    except ValueError:
        raise BadFileError("labels are not this dataset's class numbers") from None
    if not truth.has_auc.any():
        raise BadFileError("labels hold a single class, so there is no AUC")
    return labels.astype(np.uint8).reshape(len(labels), -1)
