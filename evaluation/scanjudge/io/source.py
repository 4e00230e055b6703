"""A file to read, on disk or inside a zip, as a small value that can be sent to a worker. Nothing is unpacked."""

from __future__ import annotations

import errno
import hashlib
import io
import os
import re
import shutil
import stat
import struct
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from zlib_ng import zlib_ng

from scanjudge.core.errors import BadFileError, Finding, LimitError, MachineError, raise_if_machine_fault
from scanjudge.core.limits import Limits
from scanjudge.io import streams
from scanjudge.io.streams import CHUNK, Reader

ZIP_METHODS: dict[int, Callable[[Reader], Iterator[bytes]]] = {
    0: iter,
    8: partial(streams.inflate, wbits=-15),
    9: streams.inflate64,
    12: streams.bunzip,
    14: streams.unlzma,
}
_REZIP = "Zip the prediction files again, with the usual settings and no password."
_FEWER = "Send the prediction files only."
_DIRECTORY_BYTES_PER_MEMBER = 200
_ENTRY = b"PK\x01\x02"  # starts each entry of the directory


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

    @classmethod
    def of(cls, entry: zipfile.ZipInfo) -> ZipMember:
        return cls(entry.header_offset, entry.compress_type, entry.compress_size, entry.file_size, entry.CRC)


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
            file = self.path.open("rb", buffering=0)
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
def _readable(what: str = "file") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise_if_machine_fault(error)
        detail = f"{error.strerror}, as {user_id()}"
        raise BadFileError(f"{what} cannot be opened", detail, "Make it readable for every user.") from None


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


@dataclass(frozen=True)
class Listing:
    files: list[Source]
    problems: list[Finding]
    limits_left: Limits  # for a zip inside this one


class _ScratchFile:
    """A temporary file that lasts while this process holds a `Source` in it. A copy in a worker owns nothing.

    Where workers can reach it through /proc it has no name, so that it goes with the process, however that ends.
    """

    def __init__(self) -> None:
        handle, name = tempfile.mkstemp(".zip", "scanjudge-")
        self.path = Path(f"/proc/{os.getpid()}/fd/{handle}")
        if self.path.exists() and self.path.samefile(name):
            Path(name).unlink()
        else:
            self.path = Path(name)
        weakref.finalize(self, _remove, handle, Path(name), os.getpid())


def _remove(handle: int, path: Path, owner: int) -> None:
    if os.getpid() == owner:
        os.close(handle)
        path.unlink(missing_ok=True)


class _BoundedFile(io.FileIO):
    """zipfile loads the whole directory in one read; this stops an oversized one before it is parsed."""

    max_files = 0

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > self.max_files * _DIRECTORY_BYTES_PER_MEMBER + (1 << 17):
            raise LimitError("the zip lists too many files", f"its directory takes {size} bytes", _FEWER)
        data = super().read(-1 if size is None else size)
        if data.startswith(_ENTRY) and (members := data.count(_ENTRY)) > self.max_files:
            raise LimitError("the zip lists too many files", f"{members}, at most {self.max_files}", _FEWER)
        return data


def list_zip(path: Path, limits: Limits) -> Listing:
    with _readable("the zip"):
        file = _BoundedFile(path)
    file.max_files = limits.max_files
    with file, streams.refusing(BadFileError("the zip is damaged, truncated or not a zip", fix=_REZIP)):
        members = zipfile.ZipFile(file).infolist()
    expanded = sum(member.file_size for member in members)
    if expanded > limits.max_bytes:
        raise LimitError("the zip expands past the size limit", f"{expanded} bytes, at most {limits.max_bytes}", _FEWER)

    left = replace(limits, max_files=limits.max_files - len(members), max_bytes=limits.max_bytes - expanded)
    listing = Listing([], [], left)
    zip_size = path.stat().st_size
    for member in members:
        name = _name(member)
        if fault := _fault(member, name, zip_size, limits):
            listing.problems.append(Finding(name, fault, fix=_REZIP))
        elif not name.endswith("/"):
            name = "/".join(step for step in name.split("/") if step not in ("", "."))
            listing.files.append(Source(name, path, ZipMember.of(member)))
    return listing


def on_disk(member: Source, what: str) -> Source:
    """For a file that is read at many places. If it lies in a zip, it is copied to a temporary file."""
    if member.member is None:
        return member
    try:
        scratch = _ScratchFile()
        if member.size > shutil.disk_usage(tempfile.gettempdir()).free // 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with member.open() as reader, scratch.path.open("wb") as copy:
            copy.writelines(reader)
    except OSError as error:
        raise MachineError(
            f"{what} inside the zip cannot be copied to the temporary folder: {error.strerror}. "
            "Give TMPDIR more room, or put the files themselves in one zip."
        ) from None
    return Source(member.name, scratch.path, scratch=scratch)


def list_inner_zip(member: Source, limits: Limits) -> Listing:
    inner = on_disk(member, "A zip")
    listing = list_zip(inner.path, limits)
    return replace(listing, files=[replace(file, scratch=inner.scratch) for file in listing.files])


def _name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & 0x800:
        # macOS and Info-ZIP write UTF-8 names without the flag that says so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode("utf-8")
    return name.replace("\\", "/")


def _fault(member: zipfile.ZipInfo, name: str, zip_size: int, limits: Limits) -> str:
    if ".." in name.split("/") or re.match(r"/.|[A-Za-z]:/", name):
        return "zip member has an absolute path or `..` in its name"
    if name.count("/") > limits.max_depth:
        return "zip member is nested in too many folders"
    if stat.S_ISLNK(member.external_attr >> 16):
        return "zip member is a link"
    if member.flag_bits & 1:
        return "zip member is encrypted"
    if member.compress_type not in ZIP_METHODS:
        return "zip member uses an unsupported compression method"
    if not 0 <= member.header_offset <= zip_size - member.compress_size:
        return "zip member is truncated"
    return ""
