"""What an organiser uploads to a platform: archives of the ground truth, and an image within its size limits."""

from __future__ import annotations

import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from scanjudge.io.folders import list_files

GIB = 1 << 30


@dataclass(frozen=True)
class Upload:
    """`write` makes the file from the ground-truth folder. The stream that it gets cannot seek."""

    name: str
    write: Callable[[Path, BinaryIO], None]


@dataclass(frozen=True)
class SizeLimit:
    """A limit on the compressed image. One that is not `binding` holds for some organisers only."""

    size_bytes: int
    description: str
    binding: bool = False


def write_tar(folder: Path, stream: BinaryIO) -> None:
    with tarfile.open(fileobj=stream, mode="w|gz") as archive:
        for name in list_files(folder):
            archive.add(folder / name, name)


def write_zip(folder: Path, stream: BinaryIO) -> None:
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name in list_files(folder):
            archive.write(folder / name, name)
