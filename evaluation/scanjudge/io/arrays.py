"""NumPy's .npy and .npz files. Nothing is unpickled, and a shape is checked before it is allocated."""

import io
import math
import tokenize
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io import streams
from scanjudge.io.source import Source

NPY_MAGIC = b"\x93NUMPY"
ShapeCheck = Callable[[tuple[int, ...]], None]
_NUMERIC = "Save a plain numeric array with numpy.save."


def read_npy(file: IO[bytes] | streams.Reader, check_shape: ShapeCheck) -> Array:
    shape, fortran, dtype = npy_header(file)
    if dtype.hasobject:
        raise BadFileError("array holds pickled Python objects", fix=_NUMERIC)
    if dtype.kind not in "biuf":
        raise BadFileError("array does not hold real numbers", f"its type is {dtype}", _NUMERIC)
    check_shape(shape)
    expected = math.prod(shape) * dtype.itemsize
    data = file.read(expected + 1)
    if len(data) < expected:
        raise streams.truncated(f"expected {expected} bytes of values, found {len(data)}")
    if len(data) > expected:
        raise BadFileError("file holds more data than its header declares", fix=_NUMERIC)
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    return array.astype(dtype.newbyteorder("="), copy=False)


def npy_header(file: IO[bytes] | streams.Reader) -> tuple[tuple[int, ...], bool, np.dtype]:
    start = file.read(8)
    if not start:
        raise BadFileError("file is empty", fix=streams.AGAIN)
    if len(start) < 8 or not start.startswith(NPY_MAGIC):
        raise BadFileError("file is not a NumPy array", fix=_NUMERIC)
    length = int.from_bytes(file.read(2 if start[6] == 1 else 4), "little")
    text = file.read(min(length, 4096))
    try:
        with warnings.catch_warnings(action="ignore"):
            header = np.lib.format.read_array_header_1_0(io.BytesIO(len(text).to_bytes(2, "little") + text))
    except (ValueError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError, tokenize.TokenError):
        header = None  # Python's parser also calls deep nesting a lack of memory
    if not header or len(text) < length or min(header[0], default=0) < 0:
        raise streams.damaged("the array's header does not parse")
    return header


class Npz:
    """The arrays of an .npz file, read one at a time."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names = [name.removesuffix(".npy") for name in archive.namelist()]

    def read(self, name: str, check_shape: ShapeCheck) -> Array:
        member = self._archive.infolist()[self.names.index(name)]
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadFileError("zip member uses an unsupported compression method", fix="Save it with numpy.savez.")
        with streams.refusing(streams.damaged(f"the array {name} does not decode")), self._archive.open(member) as file:
            return read_npy(file, check_shape)


@contextmanager
def open_npz(source: Source, max_bytes: int) -> Iterator[Npz]:
    with streams.refusing(BadFileError("file is truncated or not an .npz archive", fix="Save it with numpy.savez.")):
        archive = zipfile.ZipFile(io.BytesIO(source.read_bytes(max_bytes)))
    with archive:
        yield Npz(archive)
