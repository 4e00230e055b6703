"""Byte streams that decompress in bounded pieces and never pass a cut-off file as whole."""

import bz2
import lzma
from collections.abc import Iterator
from contextlib import contextmanager

from zlib_ng import zlib_ng

from scanjudge.core.errors import BadFileError, raise_if_machine_fault

CHUNK = 1 << 19  # small enough to stay in the CPU's cache while it is scanned
_FIRST_CHUNK = 1 << 12  # often only a header is wanted
GZIP_MAGIC = b"\x1f\x8b"
MAX_DEFLATE_RATIO = 1032
AGAIN = "Write the file again and upload it once more."


def truncated(detail: str = "") -> BadFileError:
    return BadFileError("file is truncated", detail, AGAIN)


def damaged(detail: str = "") -> BadFileError:
    return BadFileError("file is damaged", detail, AGAIN)


@contextmanager
def refusing(refusal: BadFileError) -> Iterator[None]:
    """Libraries raise almost any type on a damaged file. That becomes `refusal`, unless the machine is at fault."""
    try:
        yield
    except Exception as error:
        raise_if_machine_fault(error)
        if isinstance(error, BadFileError):
            raise
        raise refusal from None


class Reader:
    """Reads by size or by line from an iterator of chunks; iterating gives what is left."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = b""

    def peek(self, size: int) -> bytes:
        pieces = [self._buffer]
        have = len(self._buffer)
        while have < size and (chunk := next(self._chunks, None)) is not None:
            pieces.append(chunk)
            have += len(chunk)
        self._buffer = b"".join(pieces)
        return self._buffer[:size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._buffer = self._buffer[len(data) :]
        return data

    def readline(self, limit: int) -> bytes:
        return self.read(self.peek(limit).find(b"\n") + 1 or limit)

    def unread(self, data: bytes) -> None:
        self._buffer = data + self._buffer

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        data, self._buffer = self._buffer, b""
        return data or next(self._chunks)


def _expand(reader: Reader, decoder: bz2.BZ2Decompressor | lzma.LZMADecompressor) -> Iterator[bytes]:
    while not decoder.eof:
        data = next(reader, None) if decoder.needs_input else b""
        if data is None:
            raise truncated("the compressed data stops early")
        with refusing(damaged("the compressed data does not decode")):
            yield decoder.decompress(data, CHUNK)
    reader.unread(decoder.unused_data)


def inflate(reader: Reader, wbits: int = 47) -> Iterator[bytes]:
    """One zlib or gzip stream (raw deflate with `wbits=-15`), with its checksum verified."""
    # `decompressobj` would copy its input and its output at every call.
    decoder = zlib_ng._ZlibDecompressor(wbits)  # type: ignore[no-untyped-call]
    size = _FIRST_CHUNK
    while not decoder.eof:
        data = next(reader, None) if decoder.needs_input else b""
        try:
            chunk = decoder.decompress(data or b"", size)
        except zlib_ng.error as error:  # type: ignore[misc]  # its stub calls the class an instance
            raise_if_machine_fault(error)
            raise damaged("the compressed data or its checksum is wrong") from None
        if data is None and not chunk and not decoder.eof:
            raise truncated("the compressed data stops early")
        yield chunk
        size = CHUNK
    reader.unread(decoder.unused_data)


def gunzip(reader: Reader) -> Iterator[bytes]:
    """Every member of a gzip file. Only padding may follow the last one."""
    members = size = 0
    while not members or reader.peek(2) == GZIP_MAGIC:
        members += 1
        if members > 1000 + size // 4096:  # no writer does this, and reading such a file could take hours
            raise damaged("it is split into countless tiny gzip members")
        for chunk in inflate(reader):
            size += len(chunk)
            yield chunk
    if reader.read(CHUNK).strip(b"\0\r\n") or reader.peek(1):
        raise damaged("other bytes follow the compressed data")


def bunzip(reader: Reader) -> Iterator[bytes]:
    return _expand(reader, bz2.BZ2Decompressor())


def unlzma(reader: Reader) -> Iterator[bytes]:
    """LZMA as zip stores it: a version, a length and five bytes of properties before the data."""
    properties = reader.read(9)[4:]
    reader.unread(properties + b"\xff" * 8)
    return _expand(reader, lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=1 << 28))


def inflate64(reader: Reader) -> Iterator[bytes]:
    """Deflate64, which Windows Explorer uses for large zips."""
    from inflate64 import Inflater

    decoder = Inflater()
    step = 1024  # the decoder has no output limit, and a byte can expand about 30,000-fold
    for chunk in reader:
        for start in range(0, len(chunk), step):
            with refusing(damaged("the compressed data does not decode")):
                yield decoder.inflate(chunk[start : start + step])
