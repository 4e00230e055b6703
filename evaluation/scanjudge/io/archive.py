"""Lists a zip's members without unpacking any, but for a zip that lies inside it."""

import errno
import io
import os
import re
import shutil
import stat
import struct
import tempfile
import weakref
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from scanjudge.core.errors import BadFileError, Finding, LimitError, MachineError, raise_if_machine_fault
from scanjudge.core.limits import Limits
from scanjudge.io.source import ZIP_METHODS, Source, ZipMember, user_id

_REZIP = "Zip the prediction files again, with the usual settings and no password."
_FEWER = "Send the prediction files only."
_DIRECTORY_BYTES_PER_MEMBER = 200
_ENTRY = b"PK\x01\x02"  # starts each entry of the directory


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
    try:
        with _BoundedFile(path) as file:
            file.max_files = limits.max_files
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
    except PermissionError:
        raise BadFileError("the zip cannot be opened", user_id(), "Make it readable for every user.") from None
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError, OverflowError, struct.error) as error:
        raise_if_machine_fault(error)
        raise BadFileError("the zip is damaged, truncated or not a zip", fix=_REZIP) from None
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
            place = ZipMember(
                member.header_offset, member.compress_type, member.compress_size, member.file_size, member.CRC
            )
            name = "/".join(step for step in name.split("/") if step not in ("", "."))
            listing.files.append(Source(name, path, place))
    return listing


def list_inner_zip(member: Source, limits: Limits) -> Listing:
    """A zip is read from its end and at many places, so one inside another is first copied to a temporary file."""
    try:
        scratch = _ScratchFile()
        if member.size > shutil.disk_usage(tempfile.gettempdir()).free // 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with member.open() as reader, scratch.path.open("wb") as copy:
            copy.writelines(reader)
    except OSError as error:
        raise MachineError(
            f"A zip inside the zip cannot be copied to the temporary folder: {error.strerror}. "
            "Give TMPDIR more room, or put the files themselves in one zip."
        ) from None
    listing = list_zip(scratch.path, limits)
    return replace(listing, files=[replace(file, scratch=scratch) for file in listing.files])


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
