"""Arrays from .npy, .npz and tables of numbers. Nothing is unpickled, and a shape is checked before it is allocated."""

import io
import itertools
import math
import re
import tokenize
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Array
from scanjudge.io import streams
from scanjudge.io.source import Source
from scanjudge.io.tables import SAMPLE_CHARACTERS, Row, Table, filled_width, read_table

NPY_MAGIC = b"\x93NUMPY"
ShapeCheck = Callable[[tuple[int, ...]], None]
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_FILL = "Write a number in every cell."
_SAVEZ = "Save it with numpy.savez."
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

    def __init__(self, source: Source, max_bytes: int) -> None:
        with streams.refusing(BadFileError("file is truncated or not an .npz archive", fix=_SAVEZ)):
            self._archive = zipfile.ZipFile(io.BytesIO(source.read_bytes(max_bytes)))
        self.names = [name.removesuffix(".npy") for name in self._archive.namelist()]

    def read(self, name: str, check_shape: ShapeCheck) -> Array:
        member = self._archive.infolist()[self.names.index(name)]
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadFileError("zip member uses an unsupported compression method", fix=_SAVEZ)
        with streams.refusing(streams.damaged(f"the array {name} does not decode")), self._archive.open(member) as file:
            return read_npy(file, check_shape)


class NumericTable(NamedTuple):
    names: list[str]  # none if there is no header
    numbers: Array
    open_ended: bool  # an empty cell follows the numbers, and no header shows that it is not a column


def numeric_table(data: bytes) -> NumericTable:
    """A table of numbers only, below any titles and a header."""
    table = read_table(data, spaces=True)
    rows = table.rows()
    heading: list[str] = []
    one_column = _has_one_column(table)
    for first in rows:
        if _starts_the_numbers(first.cells, one_column):
            break
        heading = first.cells
    else:
        raise BadFileError("table has no rows of numbers", fix=_FILL)
    numbers = _plain_numbers(table.text.content, table.separator, skip=first.number - 1)
    if numbers is None:
        numbers = _numbers_cell_by_cell(first, rows)
    width = filled_width(first.cells)
    open_ended = table.separator != " " and width < len(first.cells) and filled_width(heading) != width
    return NumericTable([cell for cell in heading if cell], numbers, open_ended)


def _has_one_column(table: Table) -> bool:
    """Of numbers, judged by the last line."""
    last_line = table.text.content[-SAMPLE_CHARACTERS:].rstrip(table.separator + " \n").rpartition("\n")[2]
    return sum(bool(_NUMBER.match(cell.strip(" \"'"))) for cell in last_line.split(table.separator)) < 2


def _bare(cell: str) -> str:
    """Without a spreadsheet's mark for text, and with a plain minus sign."""
    return cell.strip("'").replace("\u2212", "-")


def _starts_the_numbers(cells: list[str], one_column: bool) -> bool:
    if len(cells) > 1 and cells == ["", *map(str, range(len(cells) - 1))]:
        return False  # the header that pandas writes
    first, *others = itertools.dropwhile(lambda cell: not cell, cells)
    if not _NUMBER.fullmatch(_bare(first)):
        return False
    if one_column or not others:
        return one_column
    # After the index 0 anything counts, so that a bad first row is named instead of taken for a header.
    return first == "0" or bool(_NUMBER.match(_bare(others[0])))


def _plain_numbers(content: str, separator: str, skip: int = 0) -> Array | None:
    """The quick way, for text that holds nothing but finite numbers with decimal points."""
    with suppress(ValueError):
        numbers = np.loadtxt(io.StringIO(content), delimiter=separator, comments=None, skiprows=skip, ndmin=2)
        if np.isfinite(numbers).all():
            return numbers
    return None


def numbers_or_nan(cells: Sequence[str]) -> Array:
    """float64, with NaN for a cell that is empty or not a finite number. A comma is a decimal mark."""
    if cells and all(cells):
        numbers = _plain_numbers("\n".join(cells).replace(",", "."), ",")
        if numbers is not None and len(numbers) == len(cells):
            return numbers[:, 0]
    return np.array([_number_or_nan(cell) for cell in cells], np.float64)


def _number_or_nan(cell: str) -> float:
    cell = _bare(cell)
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
    return value if math.isfinite(value) else math.nan


def _numbers_cell_by_cell(first: Row, others: Iterator[Row]) -> Array:
    margin = next(column for column, cell in enumerate(first.cells) if cell)  # empty columns on the left
    width = filled_width(first.cells) - margin
    flat = []
    for number, cells in itertools.chain([first], others):
        if cells[0].startswith("#"):
            continue
        cells = cells[0 if any(cells[:margin]) else margin : filled_width(cells)]
        for column, cell in enumerate(cells, 1):
            flat.append(_number_or_nan(cell))
            if math.isnan(flat[-1]):
                detail = f"row {number}, column {column} is {repr(cell[:20]) if cell else 'empty'}"
                raise BadFileError("table has a cell that is empty, NaN or not a number", detail, _FILL)
        if len(cells) != width:
            detail = f"row {number} has {len(cells)} cells, the first has {width}"
            raise BadFileError("table has an empty cell or rows of different lengths", detail, _FILL)
    return np.reshape(flat, (-1, width))
