"""Voxels that SimpleITK decodes: those in a file of their own, behind skipped bytes, or written as text.

SimpleITK follows any path in a header and fills a short file with zeros. So it gets a scratch folder with a copy of
the data, whose size has been checked, and a header that we wrote from the checked fields.
"""

from __future__ import annotations

import itertools
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.io import simpleitk, streams
from scanjudge.io.header import MAX_PADDING, Header, bad_header, too_much_data
from scanjudge.io.source import Source
from scanjudge.io.streams import Reader

AT_THE_END = -1  # as `skip_bytes`: the voxels are the file's last bytes
_MAX_SKIPPED = 1 << 26
_MAX_TEXT_BYTES_PER_VALUE = 40
_NUMBER = re.compile(rb"(?i)[-+]?(nan|inf|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)")
_DATA = "voxels"
_NRRD_KINDS = {"u": "uint", "i": "int"}
_METAIMAGE_TYPES = {1: "CHAR", 2: "SHORT", 4: "INT", 8: "LONG_LONG"}

Encoding = Literal["raw", "gzip", "zlib", "ascii"]
_DECODERS: dict[Encoding, Callable[[Reader], Iterator[bytes]]] = {
    "raw": iter,
    "gzip": streams.gunzip,
    "zlib": streams.inflate,
}


@dataclass(frozen=True)
class Storage:
    """Lines are skipped before decompression and bytes after it, as NRRD defines."""

    encoding: Encoding
    skip_lines: int = 0
    skip_bytes: int = 0


def through_simpleitk(header: Header, storage: Storage) -> Header:
    """`header` with a `decode` that has SimpleITK read the voxels."""
    skips_too_far = not (0 <= storage.skip_lines <= 10_000 and AT_THE_END <= storage.skip_bytes <= _MAX_SKIPPED)
    cannot_skip = storage.encoding in ("zlib", "ascii") or (storage.encoding, storage.skip_bytes) == (
        "gzip",
        AT_THE_END,
    )
    if skips_too_far or (storage.skip_bytes and cannot_skip):
        raise bad_header("the bytes or lines to skip do not fit the data")
    if storage.encoding == "ascii":  # read as an integer type, 259 would become 3 and 0.7 nothing
        header = replace(header, dtype=np.dtype(np.float64))

    def decode(reader: Reader) -> Iterator[bytes]:
        for _ in range(storage.skip_lines):
            reader.readline(1 << 16)
        with tempfile.TemporaryDirectory() as folder:
            image = _read(_stage(reader, header, storage, Path(folder)))
        with simpleitk.library() as sitk:
            voxels = sitk.GetArrayViewFromImage(image).reshape(-1)
        step = streams.CHUNK // voxels.itemsize
        for start in range(0, voxels.size, step):
            yield voxels[start : start + step].tobytes()

    return replace(header, dtype=header.dtype.newbyteorder("="), decode=decode)


def _stage(reader: Reader, header: Header, storage: Storage, folder: Path) -> Path:
    is_text = storage.encoding == "ascii"
    most = header.values * _MAX_TEXT_BYTES_PER_VALUE if is_text else header.nbytes + header.nbytes // 100
    with (folder / _DATA).open("wb") as copy:
        for chunk in reader:
            if copy.tell() + len(chunk) > most + _MAX_SKIPPED:
                raise too_much_data(header.nbytes)
            copy.write(chunk.replace(b",", b" ") if is_text else chunk)
    with Source.of(folder / _DATA).open() as data:
        if is_text:
            _check_words(data, header.values)
        else:
            _check_size(_DECODERS[storage.encoding](data), header.nbytes, storage.skip_bytes)
    i, j, k = header.grid.shape
    sizes = f"{i * header.channels} {j} {k}"  # the values keep the file's order wherever the channels lie in it
    if storage.encoding == "zlib":
        path, lines = folder / "image.mhd", _metaimage_lines(sizes, header.dtype)
    else:
        path, lines = folder / "image.nhdr", _nrrd_lines(sizes, header.dtype, storage)
    path.write_text("\n".join([*lines, ""]))
    return path


def _check_size(chunks: Iterator[bytes], expected: int, skip_bytes: int) -> None:
    found = -max(skip_bytes, 0)
    spare = _MAX_SKIPPED if skip_bytes == AT_THE_END else MAX_PADDING
    for chunk in chunks:
        surplus = chunk[max(expected - found, 0) :]
        found += len(chunk)
        if found > expected + spare or (skip_bytes != AT_THE_END and surplus.strip(b"\0\r\n")):
            raise too_much_data(expected)
    if found < expected:
        raise streams.truncated(f"expected {expected} bytes of voxels, found {max(found, 0)}")


def _check_words(chunks: Iterator[bytes], expected: int) -> None:
    """SimpleITK takes `1-2` for 1, and a very long word overruns its buffer."""
    found, unfinished = 0, b""
    for chunk in itertools.chain(chunks, [b" "]):
        words = (unfinished + chunk).split()
        unfinished = b"" if chunk[-1:].isspace() else words.pop()
        found += len(words)
        too_long = max(map(len, {unfinished, *words})) > _MAX_TEXT_BYTES_PER_VALUE
        if too_long or not all(map(_NUMBER.fullmatch, set(words))):
            raise streams.damaged("its text holds more than numbers")
    if found < expected:
        raise streams.truncated(f"expected {expected} values, found {found}")
    if found > expected:
        raise too_much_data(expected, "values")


def _nrrd_lines(sizes: str, dtype: np.dtype[Any], storage: Storage) -> list[str]:
    whole = f"{_NRRD_KINDS[dtype.kind]}{8 * dtype.itemsize}" if dtype.kind in _NRRD_KINDS else ""
    return [
        "NRRD0004",
        f"type: {whole or ('float' if dtype.itemsize == 4 else 'double')}",
        "dimension: 3",
        f"sizes: {sizes}",
        f"endian: {'big' if dtype.str[0] == '>' else 'little'}",
        f"encoding: {storage.encoding}",
        f"byte skip: {storage.skip_bytes}",
        f"data file: {_DATA}",
    ]


def _metaimage_lines(sizes: str, dtype: np.dtype[Any]) -> list[str]:
    if dtype.kind == "f":
        kind = "FLOAT" if dtype.itemsize == 4 else "DOUBLE"
    else:
        kind = ("U" if dtype.kind == "u" else "") + _METAIMAGE_TYPES[dtype.itemsize]
    return [
        "NDims = 3",
        f"DimSize = {sizes}",
        f"ElementType = MET_{kind}",
        "BinaryData = True",
        f"BinaryDataByteOrderMSB = {dtype.str[0] == '>'}",
        "CompressedData = True",
        f"ElementDataFile = {_DATA}",
    ]


def _read(path: Path) -> Any:
    with simpleitk.library() as sitk:
        try:
            return sitk.ReadImage(str(path))
        except RuntimeError as error:
            raise BadFileError("file is damaged", "its voxels do not decode", streams.AGAIN) from error
