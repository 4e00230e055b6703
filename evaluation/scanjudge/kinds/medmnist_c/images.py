"""The published .npz files of images, which are too large to load: their headers, and their images as a stream."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from scanjudge.core.errors import BadFileError, raise_if_machine_fault
from scanjudge.core.types import Array
from scanjudge.io.arrays import npy_header
from scanjudge.io.grid import size_text
from scanjudge.io.source import ZIP_METHODS, Source, ZipMember
from scanjudge.io.streams import Reader

SIDE = 224
_AGAIN = "Download or generate the file again."


@dataclass(frozen=True)
class ImageFile:
    """`source` is the array of test images inside the file, of the shape (image, row, column[, colour])."""

    source: Source
    shape: tuple[int, ...]
    checksum: int  # the zip's own, which reading verifies; a digest would mean reading the file twice
    has_labels: bool

    @classmethod
    def read_header(cls, file: Source) -> ImageFile:
        entries = npz_entries(file)
        source = npz_array(file, entries, "test_images")
        with source.open() as reader:
            shape, fortran_order, dtype = npy_header(reader)
        if shape[1:] not in ((SIDE, SIDE), (SIDE, SIDE, 3)):
            fix = f"AlexNet's errors, and so BE and rBE, hold at {SIDE} pixels only. Use the files of that size."
            raise BadFileError(f"images are not {SIDE} x {SIDE} pixels", f"the array is {size_text(shape)}", fix)
        if not shape[0]:
            raise BadFileError("file holds no images")
        if dtype != np.uint8 or fortran_order:
            found = "Fortran order" if fortran_order else str(dtype)
            raise BadFileError("images are not stored as published", f"found {found}, expected uint8 in C order")
        return cls(source, shape, entries["test_images"].CRC, "test_labels" in entries)

    def __len__(self) -> int:
        return self.shape[0]

    def stacks(self, size: int) -> Iterator[Array]:
        """Up to `size` images at a time, as uint8 (image, channel, row, column).

        The next stack is read while the caller works on this one.
        """
        with self.source.open() as reader, ThreadPoolExecutor(1) as thread:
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


def npz_entries(file: Source) -> dict[str, zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(file.path) as archive:
            return {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
    except (zipfile.BadZipFile, OSError) as error:
        raise_if_machine_fault(error)
        raise BadFileError("file is unreadable, truncated or not an .npz archive", fix=_AGAIN) from None


def npz_array(file: Source, entries: dict[str, zipfile.ZipInfo], name: str) -> Source:
    """As a file of its own, so that nothing reads or hashes the gigabytes around it."""
    if (entry := entries.get(name)) is None:
        raise BadFileError(f"file has no array named {name}")
    if entry.compress_type not in ZIP_METHODS:
        raise BadFileError("zip member uses an unsupported compression method", fix="Save it with numpy.savez.")
    member = ZipMember(entry.header_offset, entry.compress_type, entry.compress_size, entry.file_size, entry.CRC)
    return Source(file.name, file.path, member)


def _read(reader: Reader, length: int) -> Array:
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
