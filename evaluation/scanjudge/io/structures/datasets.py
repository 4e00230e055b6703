"""Opens a DICOM file with pydicom, once it is known to be whole and of a bounded size.

pydicom reads a cut-off file as far as it goes, inflates without a limit, and quotes values in its warnings, its log and
its errors. Those may be a patient's, so none of them leaves this module.
"""

import io
import logging
import re
import struct
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.filereader import read_dataset
from pydicom.multival import MultiValue
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from scanjudge.core.errors import BadFileError, LimitError
from scanjudge.core.types import Array
from scanjudge.io import dicom, streams
from scanjudge.io.structures.base import StructureNames
from scanjudge.io.structures.patient import without_patient

_MAX_ELEMENTS, _MAX_ITEMS = 4_000_000, 500_000  # a SEG of 50,000 frames has fewer
_MAX_META_BYTES = 1 << 16
_ITEM, _END_OF_ITEM, _END_OF_SEQUENCE, _PIXEL_DATA = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD, 0x7FE00010
_UNDEFINED_LENGTH = 0xFFFFFFFF
_LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_VR = re.compile(rb"[A-Z]{2}")
_FEWER = "Export only the structures that are scored."
_silence = threading.Lock()  # the filters of warnings are shared by a Dask worker's threads


@contextmanager
def opened(data: bytes, max_bytes: int) -> Iterator[Dataset]:
    """pydicom parses values as they are asked for, so the dataset must not be kept past the block."""
    logger = logging.getLogger("pydicom")
    with _silence, warnings.catch_warnings(action="ignore"), streams.refusing(invalid("it does not parse")):
        was_disabled, logger.disabled = logger.disabled, True
        try:
            yield _parsed(data, max_bytes)
        finally:
            logger.disabled = was_disabled


def _parsed(data: bytes, max_bytes: int) -> Dataset:
    file = io.BytesIO(data[:_MAX_META_BYTES])
    file.seek(132 if dicom.recognises(data) else 0)
    meta = FileMetaDataset(read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2))
    start = file.tell()
    syntax = meta.get("TransferSyntaxUID")
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        data, start = _inflated(data[start:], max_bytes), 0
    is_little_endian = syntax != uid.ExplicitVRBigEndian
    is_explicit = bool(_VR.match(data, start + 4))
    _Walk(data, "<" if is_little_endian else ">").elements(start, len(data), is_explicit)
    file = io.BytesIO(data)
    file.seek(start)
    dataset = read_dataset(file, not is_explicit, is_little_endian)
    dataset.file_meta = meta
    return dataset


def _inflated(data: bytes, max_bytes: int) -> bytes:
    """Measured first, so that a file past the limit takes no memory."""

    def chunks() -> Iterator[bytes]:
        pieces = (data[at : at + streams.CHUNK] for at in range(0, len(data), streams.CHUNK))
        return streams.inflate(streams.Reader(pieces), wbits=-15)

    size = 0
    for chunk in chunks():
        size += len(chunk)
        if size > max_bytes:
            raise LimitError("DICOM file expands past the size limit", f"at most {max_bytes} bytes", _FEWER)
    return b"".join(chunks())


class _Walk:
    """Steps over a file's elements, and refuses it if they are too many or do not nest as their lengths say."""

    def __init__(self, data: bytes, endian: str) -> None:
        self._data, self._endian = data, endian
        self._elements = self._items = 0

    def elements(self, at: int, end: int, is_explicit: bool, is_delimited: bool = False) -> int:
        """Returns where they end."""
        while is_delimited or at < end:
            if end - at < 8 and not is_delimited and not any(self._data[at : self._within(end, end)]):
                return end  # padding
            tag, vr, length, at = self._header(at, end, is_explicit)
            if tag == _END_OF_ITEM and is_delimited:
                break
            if tag in (_ITEM, _END_OF_ITEM, _END_OF_SEQUENCE):
                raise invalid("its sequences do not nest")
            if length == _UNDEFINED_LENGTH:
                at = self._sequence(at, end, is_explicit, True, tag == _PIXEL_DATA)
                continue
            if vr == b"SQ" or _is_sequence(tag):
                self._sequence(at, at + length, is_explicit, False, False)
            at += length
        return self._within(at, end)

    def _sequence(self, at: int, end: int, is_explicit: bool, is_delimited: bool, holds_pixels: bool) -> int:
        while is_delimited or at < end:
            tag, _, length, at = self._header(at, end, False)
            if tag == _END_OF_SEQUENCE and (is_delimited or at == end):
                break
            if tag != _ITEM:
                raise invalid("its sequences do not nest")
            self._items += 1
            stays_explicit = is_explicit and bool(_VR.match(self._data, at + 4))
            if holds_pixels:
                at += length
            elif length == _UNDEFINED_LENGTH:
                at = self.elements(at, end, stays_explicit, is_delimited=True)
            else:
                at = self.elements(at, at + length, stays_explicit)
        return self._within(at, end)

    def _header(self, at: int, end: int, is_explicit: bool) -> tuple[int, bytes, int, int]:
        """The tag, the VR if it is stated, and the length and start of the value."""
        self._elements += 1
        if self._elements > _MAX_ELEMENTS or self._items > _MAX_ITEMS:
            raise LimitError("DICOM file has too many elements", f"at most {_MAX_ITEMS} in sequences", _FEWER)
        start = self._within(at + 8, end)
        group, element, length = struct.unpack_from(self._endian + "HHI", self._data, at)
        vr = self._data[at + 4 : at + 6] if is_explicit and _VR.match(self._data, at + 4) else b""
        if vr in _LONG_VRS:
            start = self._within(at + 12, end)
            (length,) = struct.unpack_from(self._endian + "I", self._data, at + 8)
        elif vr:
            (length,) = struct.unpack_from(self._endian + "H", self._data, at + 6)
        return group << 16 | element, vr, length, start

    def _within(self, at: int, end: int) -> int:
        if at > len(self._data):
            raise streams.truncated("it ends inside a DICOM element")
        if at > end:
            raise invalid("its sequences do not nest")
        return at


@lru_cache(maxsize=4096)
def _is_sequence(tag: int) -> bool:
    return dictionary_has_tag(tag) and dictionary_VR(tag) == "SQ"


def invalid(detail: str) -> BadFileError:
    return BadFileError("DICOM file is damaged or incomplete", detail, "Export it again.")


def raw(dataset: Dataset, keyword: str) -> bytes:
    """A value as it is stored, and empty if it is absent. pydicom would make an object of each number."""
    return (dataset.get_item(keyword).value or b"") if keyword in dataset else b""


def decimals(stored: bytes, how_many: int, keyword: str) -> Array:
    stored = stored.strip(b" \0")
    if stored.count(b"\\") + 1 == how_many:
        with suppress(ValueError, DeprecationWarning):  # which of the two depends on NumPy's version
            values = np.fromstring(stored, sep="\\")
            if values.size == how_many and np.all(np.abs(values) < 1e9):
                return values
    raise invalid(f"{keyword} should be {how_many} numbers")


def integer(dataset: Dataset, keyword: str) -> int:
    value = dataset.get(keyword)
    if not isinstance(value, int):
        raise invalid(f"{keyword} should be a whole number")
    return int(value)


def text(dataset: Dataset, keyword: str) -> str:
    value = dataset.get(keyword) or ""
    return ("\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)).strip()


def series_in(items: Iterable[Dataset]) -> frozenset[str]:
    return frozenset(dicom.uid_digest(text(item, "SeriesInstanceUID")) for item in items) - {""}


def names_by_number(dataset: Dataset, sequence: str, number: str, name: str) -> StructureNames:
    """Of the structures that a sequence lists."""
    names = {integer(item, number): text(item, name)[:256] for item in dataset.get(sequence, ())}
    if len(names) < len(dataset.get(sequence, ())):
        raise invalid(f"two structures have the same {number}")
    cleaned = without_patient(names, text(dataset, "PatientID")[:256], text(dataset, "PatientName")[:256])
    if cleaned.get(0) == "":  # this number can stand for no label
        cleaned[0] = "ROI 0"
    return StructureNames(cleaned, names)
