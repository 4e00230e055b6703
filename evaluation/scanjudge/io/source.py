"""A file to read, on disk or inside a zip, as a small value that can be sent to a worker."""

from __future__ import annotations

import hashlib
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO

from zlib_ng import zlib_ng

from scanjudge.core.errors import BadFileError, LimitError, raise_if_machine_fault
from scanjudge.io import streams
from scanjudge.io.streams import CHUNK, Reader

ZIP_METHODS: dict[int, Callable[[Reader], Iterator[bytes]]] = {
    0: iter,
    8: partial(streams.inflate, wbits=-15),
    9: streams.inflate64,
    12: streams.bunzip,
    14: streams.unlzma,
}


def user_id() -> str:
    return f"user id {os.geteuid()}" if hasattr(os, "geteuid") else "this user"


@dataclass(frozen=True)
class ZipMember:
    """Where a member lies in its zip. With this a worker need not parse the zip's directory again."""

    offset: int
    method: int
    packed_size: int
    size: int
    crc: int


@dataclass(frozen=True)
class Source:
    """`name` is the path shown in messages: relative, with forward slashes.

    `companions` are the other files of the same image: the data of a detached header, or a DICOM folder's slices.
    """

    name: str
    path: Path
    member: ZipMember | None = None
    companions: tuple[Source, ...] = ()
    scratch: object = field(default=None, compare=False, repr=False)  # keeps a temporary `path` in existence

    @classmethod
    def of(cls, path: Path) -> Source:
        return cls(path.name, path.absolute())

    @property
    def is_folder(self) -> bool:
        return bool(self.companions) and self.path.is_dir()

    @property
    def size(self) -> int:
        if self.is_folder:
            return sum(companion.size for companion in self.companions)
        with _readable():
            return self.member.size if self.member else self.path.stat().st_size

    def paths(self) -> list[Path]:
        """Every file on disk that is read for this one."""
        return [*([] if self.is_folder else [self.path]), *(companion.path for companion in self.companions)]

    @contextmanager
    def open(self) -> Iterator[Reader]:
        with _readable():
            file = self.path.open("rb")
        with file:
            yield Reader(_member_chunks(file, self.member) if self.member else _chunks(file))

    def read_bytes(self, limit: int) -> bytes:
        if self.size > limit:
            raise LimitError("file is too large for what it should hold", f"{self.size} bytes, at most {limit}")
        with self.open() as reader:
            return b"".join(reader)

    def sha256(self) -> str:
        """Of the file's bytes, followed by its companions' digests."""
        digest = hashlib.sha256()
        if not self.is_folder:
            with self.open() as reader:
                for chunk in reader:
                    digest.update(chunk)
        for companion in self.companions:
            digest.update(companion.sha256().encode())
        return digest.hexdigest()


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise_if_machine_fault(error)
        detail = f"{error.strerror}, as {user_id()}"
        raise BadFileError("file cannot be opened", detail, "Make it readable for every user.") from None


def _chunks(file: BinaryIO, size: int = 1 << 62) -> Iterator[bytes]:
    with _readable():
        while chunk := file.read(min(CHUNK, size)):
            size -= len(chunk)
            yield chunk


def _member_chunks(file: BinaryIO, member: ZipMember) -> Iterator[bytes]:
    file.seek(member.offset)
    header = file.read(30)
    if len(header) < 30 or header[:4] != b"PK\x03\x04":
        raise streams.damaged("the zip's directory does not lead to this member")
    file.seek(sum(struct.unpack_from("<HH", header, 26)), os.SEEK_CUR)
    size = crc = 0
    for chunk in ZIP_METHODS[member.method](Reader(_chunks(file, member.packed_size))):
        size += len(chunk)
        if size > member.size:
            raise streams.damaged("the member is larger than the zip declares")
        crc = zlib_ng.crc32(chunk, crc)
        yield chunk
    if size < member.size:
        raise streams.truncated(f"the zip declares {member.size} bytes and holds {size}")
    if crc != member.crc:
        raise streams.damaged("the zip's checksum does not match")
