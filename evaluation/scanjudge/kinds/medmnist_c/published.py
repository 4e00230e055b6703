"""The published files: each dataset's test labels, and its images, which are too large to load and come as a stream."""

import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from scanjudge.contract.rules import Expected, Files, Read, Reader
from scanjudge.core.console import announce
from scanjudge.core.errors import BadFileError, Finding, MissingDataError, blame_ground_truth, excerpt
from scanjudge.core.limits import DEFAULT_LIMITS
from scanjudge.core.types import Array
from scanjudge.corruptions.levels import SIDE as SIDE
from scanjudge.io import streams
from scanjudge.io.arrays import npy_header, read_npy
from scanjudge.io.folders import list_files
from scanjudge.io.grid import size_text
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source, list_zip
from scanjudge.kinds.medmnist_c.datasets import DATASETS, dataset_of

LABELS = "labels"  # their role among the inputs
_AGAIN = "Delete the file. Then download it again or, if `scanjudge corrupt` wrote it, run that again."


@contextmanager
def blame_published(name: str) -> Iterator[None]:
    """Nobody uploads these files, so a damaged one gets other advice than a submission's."""
    with blame_ground_truth(name):
        try:
            yield
        except BadFileError as error:
            error.fix = error.fix.replace(streams.AGAIN, _AGAIN)
            raise


class Labels(Reader[Array]):
    def read(self, files: Files, expected: Expected) -> Read[Array]:
        return Read(read_labels(files[0], dataset_of(expected.case)))


def find_labels(root: Path, chosen: Sequence[str] | None) -> dict[str, Files]:
    """Of the `chosen` datasets, or else every label file. Unless datasets are chosen, no array may be a stray."""
    names = [name for name in list_files(root) if name.lower().endswith((".npy", ".npz"))]
    if chosen:
        names = [name for dataset in chosen for name in _label_files(names, dataset)]
    found: dict[str, Source] = {}
    for name in names:
        with blame_ground_truth(name):
            if dataset := _dataset_of_label_file(name):
                file = label_source(Source(name, root.absolute() / name))
                first = found.setdefault(dataset, file)
                if first != file and not np.array_equal(read_labels(first, dataset), read_labels(file, dataset)):
                    fix = "Keep only the file whose labels are to be scored."
                    raise BadFileError("another file gives other labels for the same dataset", first.name, fix)
            elif not _holds_corrupted_images(name):
                raise BadFileError("file is not named after one of the twelve MedMNIST-C datasets")
    return {dataset: (found[dataset],) for dataset in sorted(found)}


def _dataset_of_label_file(name: str) -> str | None:
    match = re.fullmatch(r"([a-z]+)(_\d+)?\.np[yz]", name.rsplit("/", 1)[-1].lower())
    return match[1] if match and match[1] in DATASETS else None


def is_label_file(name: str) -> bool:
    return _dataset_of_label_file(name) is not None


def _label_files(names: list[str], dataset: str) -> list[str]:
    """Those at the top if there are any, since results with the same names may lie below."""
    of_dataset = [name for name in names if _dataset_of_label_file(name) == dataset]
    return [name for name in of_dataset if "/" not in name] or of_dataset


def _holds_corrupted_images(name: str) -> bool:
    path = Path(name.lower())
    return path.suffix == ".npz" and path.parent.name in DATASETS and path.stem in DATASETS[path.parent.name].alexnet


def label_source(file: Source) -> Source:
    return _array(_npz_arrays(file), "test_labels") if file.name.lower().endswith(".npz") else file


def read_labels(file: Source, name: str) -> Array:
    """As uint8 (image, 1), or (image, label) for a multi-label dataset."""
    dataset = DATASETS[name]

    def check_shape(shape: tuple[int, ...]) -> None:
        if not shape or not shape[0] or shape[1:] not in ([(dataset.classes,)] if dataset.multi_label else [(), (1,)]):
            raise BadFileError("labels have the wrong shape", str(shape))

    with blame_published(file.name), file.open() as reader:
        labels = read_npy(reader, check_shape)
        try:
            truth = dataset.truth(labels)
        except ValueError:
            raise BadFileError("labels are not this dataset's class numbers") from None
        if not truth.has_auc.any():
            raise BadFileError("labels hold a single class, so there is no AUC")
    return labels.astype(np.uint8).reshape(len(labels), -1)


def stored_labels(file: Source) -> Array:
    """An image file's labels, in their own shape and type."""

    def check_shape(shape: tuple[int, ...]) -> None:
        if len(shape) not in (1, 2):
            raise BadFileError("labels have the wrong shape", str(shape))

    with label_source(file).open() as reader:
        return read_npy(reader, check_shape)


def clean_name(dataset: str) -> str:
    return f"{dataset}_{SIDE}.npz"


def _other_sizes(root: Path, dataset: str) -> list[str]:
    """MedMNIST's file at 28 pixels has no size in its name."""
    names = sorted(path.name for path in root.glob(f"{dataset}*.npz"))
    return [name for name in names if is_label_file(name) and name != clean_name(dataset)]


def has_corrupted_files(root: Path, dataset: str) -> bool:
    """At any depth in the dataset's folder. A folder of that name may also hold something else, such as results."""
    return any(path.stem.lower() in DATASETS[dataset].alexnet for path in (root / dataset).rglob("*.npz"))


def datasets_in(root: Path, *, folders: bool) -> list[str]:
    """Those with a clean file or, if `folders` count, with corrupted ones. Failing that, those of any size."""
    present = [
        name
        for name in DATASETS
        if (root / clean_name(name)).is_file() or (folders and has_corrupted_files(root, name))
    ]
    resized = [name for name in DATASETS if name not in present and _other_sizes(root, name)]
    if not present and not resized:
        raise MissingDataError(f"{root} has no MedMNIST-C dataset. It needs MedMNIST's {clean_name('<dataset>')}.")
    if present and resized:
        cause = f"datasets without images at {SIDE} pixels were left out"
        announce([Finding.general(cause, excerpt(resized, 12), _how_to_get(resized))], hide_cases=False)
    return sorted(present or resized)


def require_clean_files(root: Path, datasets: Sequence[str]) -> None:
    if missing := [name for name in datasets if not (root / clean_name(name)).is_file()]:
        others = [file for name in missing for file in _other_sizes(root, name)]
        found = f", only {excerpt(others, 12)}" if others else ""
        raise MissingDataError(
            f"{root} has no clean images of {excerpt(missing, 12)} at {SIDE} pixels{found}. The corruptions and "
            f"AlexNet's errors hold at that size only. {_how_to_get(missing)}"
        )


def _how_to_get(datasets: Sequence[str]) -> str:
    return f"Get {excerpt(map(clean_name, datasets), 12)}, which the medmnist package downloads with size={SIDE}."


@dataclass(frozen=True)
class ImageFile:
    """`source` is the array of test images inside the file, of the shape (image, row, column[, colour])."""

    source: Source
    shape: tuple[int, ...]
    has_labels: bool

    @classmethod
    def read_header(cls, file: Source) -> Self:
        arrays = _npz_arrays(file)
        source = _array(arrays, "test_images")
        with source.open() as reader:
            shape, fortran_order, dtype = npy_header(reader)
        if shape[1:3] != (SIDE, SIDE):
            dataset = _dataset_of_label_file(file.name)
            advice = _how_to_get([dataset]) if dataset else "Use the files of that size."
            fix = f"The corruptions and AlexNet's errors hold at {SIDE} pixels only. {advice}"
            raise BadFileError(f"images are not {SIDE} x {SIDE} pixels", f"the array is {size_text(shape)}", fix)
        if not shape[0]:
            raise BadFileError("file holds no images")
        if shape[3:] not in ((), (3,)):
            fix = "Grey images have no axis of channels, and colour images have three channels."
            raise BadFileError("images are not stored as published", f"the array is {size_text(shape)}", fix)
        if dtype != np.uint8 or fortran_order:
            found = "Fortran order" if fortran_order else str(dtype)
            fix = "Save values from 0 to 255, as numpy.ascontiguousarray(images, numpy.uint8)."
            raise BadFileError("images are not stored as published", f"found {found}, expected uint8 in C order", fix)
        return cls(source, shape, "test_labels" in arrays)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def checksum(self) -> int:
        """The zip's, which reading verifies."""
        assert self.source.member
        return self.source.member.crc

    @property
    def key(self) -> str:
        """Changes whenever the images do. A digest of them would mean reading the file twice."""
        return fingerprint(self.shape, self.checksum)

    def stacks(self, size: int) -> Iterator[Array]:
        """Up to `size` images at a time, as uint8 (image, channel, row, column).

        The next stack is read while the caller works on this one.
        """
        with blame_published(self.source.name), self.source.open() as reader, ThreadPoolExecutor(1) as thread:
            npy_header(reader)
            pixels = math.prod(self.shape[1:])
            lengths = [min(size, len(self) - start) * pixels for start in range(0, len(self), size)]
            coming = thread.submit(_read, reader, lengths[0])
            for length in [*lengths[1:], None]:
                values = coming.result()
                if length:
                    coming = thread.submit(_read, reader, length)
                elif reader.peek(1):  # reaching the end is what verifies the checksum
                    raise BadFileError("file holds more data than its header declares", fix=_AGAIN)
                yield np.moveaxis(values.reshape(len(values) // pixels, SIDE, SIDE, -1), -1, 1)


def is_intact(file: Source) -> bool:
    """Reads every array to its end, which verifies its checksum."""
    try:
        for array in _npz_arrays(file).values():
            with array.open() as reader:
                for _ in reader:
                    pass
    except BadFileError:
        return False
    return True


def _npz_arrays(file: Source) -> dict[str, Source]:
    """Each as a file of its own, so that nothing reads or hashes the gigabytes around it."""
    try:
        listing = list_zip(file.path, DEFAULT_LIMITS)
    except BadFileError:
        raise BadFileError("file is unreadable, truncated or not an .npz archive", fix=_AGAIN) from None
    if listing.problems:
        raise BadFileError(listing.problems[0].cause, fix=_AGAIN)
    return {array.name.removesuffix(".npy"): replace(array, name=file.name) for array in listing.files}


def _array(arrays: dict[str, Source], name: str) -> Source:
    if name not in arrays:
        raise BadFileError(f"file has no array named {name}")
    return arrays[name]


def _read(reader: streams.Reader, length: int) -> Array:
    """Exactly that many bytes, copied once."""
    values, filled = np.empty(length, np.uint8), 0
    while filled < length:
        chunk = next(reader, None)
        if chunk is None:
            raise BadFileError("file holds fewer images than its header declares", fix=_AGAIN)
        taken = min(len(chunk), length - filled)
        values[filled : filled + taken] = np.frombuffer(chunk, np.uint8, taken)
        filled += taken
        reader.unread(chunk[taken:])
    return values
