"""Writes an .npz from pieces that were deflated apart, in any thread, which `zipfile` cannot take.

The archive is always Zip64 and holds no time, so the same pieces give the same bytes.
"""

import io
import struct
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple, Self

import numpy as np
from isal import isal_zlib

_ZIP64 = 45  # the version that a reader needs
_DEFLATED = 8
_FIRST_DATE = 33  # 1980-01-01
_SEE_ZIP64 = 0xFFFFFFFF
_LAST_BLOCK = b"\x03\x00"  # an empty one, which ends a deflate stream


class Piece(NamedTuple):
    plain: bytes | memoryview
    deflated: bytes

    @classmethod
    def of(cls, plain: bytes | memoryview) -> Self:
        """ISA-L is four times as fast as zlib-ng on images, for about the same size."""
        encoder = isal_zlib.compressobj(2, wbits=-15)
        return cls(plain, encoder.compress(plain) + encoder.flush(isal_zlib.Z_SYNC_FLUSH))


def npy_start(shape: tuple[int, ...], dtype: type[np.generic]) -> bytes:
    """What precedes an array's values, in C order."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape})
    return header.getvalue()


class NpzWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._directory: list[bytes] = []

    def add_array(self, name: str, pieces: Iterable[Piece]) -> int:
        """The pieces are those of a whole .npy file. Returns its CRC-32."""
        file, member = self._file, f"{name}.npy".encode()
        offset = file.tell()
        start = offset + file.write(_local_header(member, 0, 0, 0))
        checksum = size = 0
        for piece in pieces:
            file.write(piece.deflated)
            checksum = isal_zlib.crc32(piece.plain, checksum)
            size += len(piece.plain)
        file.write(_LAST_BLOCK)
        packed_size = file.tell() - start
        file.seek(offset)
        file.write(_local_header(member, checksum, size, packed_size))
        file.seek(0, io.SEEK_END)
        extra = struct.pack("<2H3Q", 1, 24, size, packed_size, offset)
        entry = struct.pack("<4sH", b"PK\x01\x02", _ZIP64) + _description(member, checksum, extra)
        self._directory.append(entry + struct.pack("<3H2I", 0, 0, 0, 0, _SEE_ZIP64) + member + extra)
        return checksum

    def finish(self, comment: bytes) -> None:
        file, members = self._file, len(self._directory)
        start = file.tell()
        size = file.write(b"".join(self._directory))
        file.write(struct.pack("<4sQ2H2I4Q", b"PK\x06\x06", 44, _ZIP64, _ZIP64, 0, 0, members, members, size, start))
        file.write(struct.pack("<4sIQI", b"PK\x06\x07", 0, start + size, 1))
        file.write(struct.pack("<4s4H2IH", b"PK\x05\x06", 0, 0, members, members, size, _SEE_ZIP64, len(comment)))
        file.write(comment)


def _description(member: bytes, checksum: int, extra: bytes) -> bytes:
    """The fields that a member's header shares with its entry in the directory."""
    storage = struct.pack("<5H", _ZIP64, 0, _DEFLATED, 0, _FIRST_DATE)
    return storage + struct.pack("<3I2H", checksum, _SEE_ZIP64, _SEE_ZIP64, len(member), len(extra))


def _local_header(member: bytes, checksum: int, size: int, packed_size: int) -> bytes:
    extra = struct.pack("<2H2Q", 1, 16, size, packed_size)
    return b"PK\x03\x04" + _description(member, checksum, extra) + member + extra
