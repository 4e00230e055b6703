"""How the voxels of a volume are stored: raw, compressed or as text, and perhaps behind bytes to skip."""

import itertools
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from scanjudge.io import streams
from scanjudge.io.header import Header, bad_header, too_much_data
from scanjudge.io.streams import Reader

Encoding = Literal["raw", "gzip", "bzip2", "ascii"]
_AT_THE_END = -1  # as `skip_bytes`: the voxels are the file's last bytes
_MAX_SKIPPED = 1 << 26
_MAX_TEXT_BYTES_PER_VALUE = 40
_NUMBER = re.compile(rb"(?i)[-+]?(nan|inf|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)")
_EXPANDERS = {"gzip": streams.gunzip, "bzip2": streams.bunzip}


def stored_as(header: Header, encoding: Encoding = "raw", skip_lines: int = 0, skip_bytes: int = 0) -> Header:
    """`header` with its `decode`. Lines are skipped before decompression and bytes after it, as NRRD defines."""
    fewest_bytes = _AT_THE_END if encoding == "raw" else 0
    most_bytes = 0 if encoding == "ascii" else _MAX_SKIPPED
    if not (0 <= skip_lines <= 10_000 and fewest_bytes <= skip_bytes <= most_bytes):
        raise bad_header("the bytes or lines to skip do not fit the data")
    expand = _EXPANDERS.get(encoding)
    if encoding == "ascii":  # read as an integer type, 259 would become 3 and 0.7 nothing
        header = replace(header, dtype=np.dtype(np.float64))
    elif not (skip_lines or skip_bytes):
        return replace(header, decode=expand)

    def decode(reader: Reader) -> Iterator[bytes]:
        for _ in range(skip_lines):
            reader.readline(1 << 16)
        if encoding == "ascii":
            return _from_text(reader, header.values)
        if skip_bytes == _AT_THE_END:
            return _last_bytes(reader, header.nbytes)
        data = Reader(expand(reader)) if expand else reader
        data.read(skip_bytes)
        return data

    return replace(header, decode=decode)


def _last_bytes(chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
    kept: deque[bytes] = deque()
    surplus = -size
    for chunk in chunks:
        kept.append(chunk)
        surplus += len(chunk)
        if surplus > _MAX_SKIPPED:
            raise too_much_data(size)
    while kept:
        chunk = kept.popleft()
        yield chunk[max(surplus, 0) :]
        surplus -= len(chunk)


def _from_text(chunks: Iterator[bytes], expected: int) -> Iterator[bytes]:
    found, unfinished = 0, b""
    bytes_left = expected * _MAX_TEXT_BYTES_PER_VALUE + _MAX_SKIPPED
    for chunk in itertools.chain(chunks, [b" "]):
        text = unfinished + chunk.replace(b",", b" ")
        words = text.split()
        unfinished = words.pop() if text[-1:].strip() else b""
        too_long = max(map(len, {unfinished, *words})) > _MAX_TEXT_BYTES_PER_VALUE
        if too_long or not all(map(_NUMBER.fullmatch, set(words))):
            raise streams.damaged("its text holds more than numbers")
        found += len(words)
        bytes_left -= len(chunk)
        if found > expected or bytes_left < 0:
            raise too_much_data(expected, "values")
        yield np.fromiter(map(float, words), np.float64).tobytes()
    if found < expected:
        raise streams.truncated(f"expected {expected} values, found {found}")
