"""A folder of DICOM slices as one volume, through SimpleITK. Only the organiser's own data is read this way."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from scanjudge.core.errors import BadFileError, raise_if_machine_fault
from scanjudge.io import simpleitk
from scanjudge.io.grid import RELATIVE_TOLERANCE, Grid, same_grid
from scanjudge.io.header import Header
from scanjudge.io.source import Source
from scanjudge.io.streams import Reader

_ENDINGS = ("dcm", "ima", "dicom")
RTSTRUCT = "1.2.840.10008.5.1.4.1.1.481.3"
_SEGS = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")  # the second holds a label map
_SERIES_UID, _FRAME_UID, _POSITION = "0020|000e", "0020|0052", "0020|0032"
_START_BYTES = 1024  # they hold the signature and the SOP class, which says what sort of object a file is
_CLASS_TAG = re.compile(rb"(?s)(?:\x02\0\x02\0|\x08\0\x16\0)(?:UI(.)\0|(.)\0\0\0)")  # explicit or implicit VR
_DOSE = "1.2.840.10008.5.1.4.1.1.481.2"
# Radiotherapy's objects but for a dose; registrations and segmentations; reports.
_ABOUT_A_SERIES = re.compile(r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.(481\.(?!2$)|66|88\.)")
_READING_BYTES = 1 << 27  # more than decoding a compressed slice takes
_GAP_TOLERANCE = 0.1  # of a step: positions are often written with two decimals
_ONE_SERIES = "Keep one whole axial series in the folder, or convert it to NIfTI."


def recognises(start: bytes) -> bool:
    return start[128:132] == b"DICM"


def _may_be_slice(name: str) -> bool:
    """Scanners also name slices after a number or a UID, with no ending."""
    _, dot, ending = name.lower().rpartition(".")
    return ending in _ENDINGS or (ending.isdigit() if dot else ending != "dicomdir")


def is_slice(path: Path) -> bool:
    if not _may_be_slice(path.name) or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    is_dicom = path.suffix[1:].lower() in _ENDINGS or recognises(start)
    return is_dicom and not _ABOUT_A_SERIES.match(_sop_class(start))


def _sop_class(start: bytes) -> str:
    """Empty if the file does not state one whole."""
    tag = _CLASS_TAG.search(start)
    if not tag:
        return ""
    length = ord(tag[1] or tag[2])
    uid = start[tag.end() : tag.end() + length]
    return uid.rstrip(b"\0 ").decode() if len(uid) == length and re.fullmatch(rb"[\d.]+[\0 ]?", uid) else ""


def sop_class_of(file: Source) -> str:
    """Empty for a file that is not DICOM. Old planning systems write no signature, and start with group 2 or 8."""
    with file.open() as reader:
        start = reader.peek(_START_BYTES)
    return _sop_class(start) if recognises(start) or start.startswith((b"\2\0", b"\x08\0")) else ""


def holds_structures(file: Source) -> bool:
    """Whether a file is a SEG or an RTSTRUCT, whatever it is called. False if it cannot be read."""
    with suppress(BadFileError):
        return sop_class_of(file) in (RTSTRUCT, *_SEGS)
    return False


def frame_of_reference(uids: set[str]) -> str:
    """Empty unless there is exactly one."""
    digest, *others = set(map(uid_digest, uids)) or {""}
    return "" if others else digest


def uid_digest(uid: str) -> str:
    """A UID itself can be traced to its patient."""
    uid = uid.strip("\0 ")
    return uid and hashlib.sha256(uid.encode("utf-8", "replace")).hexdigest()[:16]


def series_of(file: Source) -> str:
    """The digest of a slice's series. Empty for any other file."""
    with suppress(BadFileError):
        return uid_digest(_slice(file).series)
    return ""


def dicom_folders(root: Path, names: Sequence[str]) -> list[str]:
    """The folders below `root` that hold a series, judged by two of their files. `names` are all files below it."""
    by_folder = defaultdict(list)
    for name in names:
        folder, _, file = name.rpartition("/")
        if folder and _may_be_slice(file):
            by_folder[folder].append(root / name)
    return [folder for folder, files in by_folder.items() if len(list(islice(filter(is_slice, files), 2))) == 2]


@dataclass(frozen=True)
class _Slice:
    file: Source
    grid: Grid
    series: str
    frame: str
    is_float: bool


def parse(files: Sequence[Source]) -> Header:
    """The header's `decode` yields the slices, rescaled as each says: Hounsfield units for a CT."""
    slices = _series(files)
    if len(slices) < 2:
        raise BadFileError("folder holds fewer than two DICOM slices", fix=_ONE_SERIES)
    first = slices[0]
    if any(other.series != first.series or not _same_plane(other.grid, first.grid) for other in slices):
        raise BadFileError("folder holds DICOM slices of several series, sizes or orientations", fix=_ONE_SERIES)
    normal = np.cross(*first.grid.directions[:2])
    slices.sort(key=lambda one: float(normal @ one.grid.origin_mm))
    origins = np.array([one.grid.origin_mm for one in slices])
    step = (origins[-1] - origins[0]) / (len(slices) - 1)
    gaps = np.diff(origins, axis=0)
    even_origins = np.linspace(origins[0], origins[-1], len(slices))
    errors_mm = np.linalg.norm(np.vstack([gaps - step, origins - even_origins]), axis=1)
    if not errors_mm.max() < _GAP_TOLERANCE * np.linalg.norm(step):
        lengths = np.linalg.norm(gaps, axis=1)
        detail = f"{lengths.min():.4g} to {lengths.max():.4g} mm apart"
        raise BadFileError("DICOM slices are missing, repeated or unevenly spaced", detail, _ONE_SERIES)
    shape = (*first.grid.shape[:2], len(slices))
    in_plane = first.grid.affine[:3, :2]
    as_written = Grid.placed(shape, 3, np.column_stack([in_plane, step]), origins[0])
    # A tilted gantry shears the grid. SimpleITK stacks the slices squarely instead, and most tools follow it.
    square = Grid.placed(shape, 3, np.column_stack([in_plane, normal * np.linalg.norm(step)]), origins[0])
    dtype = np.dtype(np.float32 if any(one.is_float for one in slices) else np.int32)

    def decode(_: Reader) -> Iterator[bytes]:
        for one in slices:
            with simpleitk.library() as sitk:
                try:
                    pixels = sitk.GetArrayFromImage(sitk.ReadImage(str(one.file.path), imageIO="GDCMImageIO"))
                except RuntimeError as error:
                    raise _unreadable(one.file, error) from error
            yield pixels.astype(dtype).tobytes()

    frame = frame_of_reference({one.frame for one in slices})
    if same_grid(square, as_written):
        return Header(as_written, dtype, decode=decode, frame_of_reference=frame)
    return Header(square, dtype, decode=decode, frame_of_reference=frame, as_written=as_written)


def _series(files: Sequence[Source]) -> list[_Slice]:
    """A file that cannot be read as a slice is a fault, unless it says that it is another sort of object than they."""
    classes = {file: sop_class_of(file) for file in files}
    slices, faults = [], []
    without_doses = [file for file in files if classes[file] != _DOSE]
    for file in without_doses or files:
        try:
            slices.append(_slice(file))
        except BadFileError as fault:
            faults.append((classes[file], fault))
    of_slices = {classes[one.file] for one in slices}
    for sop_class, error in faults:
        if not slices or not sop_class or sop_class in of_slices:
            raise error
    return slices


def _slice(file: Source) -> _Slice:
    with simpleitk.library() as sitk:
        reader = sitk.ImageFileReader()
        reader.SetImageIO("GDCMImageIO")
        reader.SetFileName(str(file.path))
        try:
            reader.ReadImageInformation()
        except RuntimeError as error:
            raise _unreadable(file, error) from error
        is_float = reader.GetPixelID() in (sitk.sitkFloat32, sitk.sitkFloat64)
    if reader.GetSize()[2:] != (1,) or reader.GetNumberOfComponents() > 1 or not reader.HasMetaDataKey(_POSITION):
        raise BadFileError("a DICOM file is not one grey slice with a position", file.name, _ONE_SERIES)
    series, frame = (reader.GetMetaData(key) if reader.HasMetaDataKey(key) else "" for key in (_SERIES_UID, _FRAME_UID))
    return _Slice(file, simpleitk.grid_of(reader, reader.GetSize(), 3), series, frame, is_float)


def _same_plane(one: Grid, other: Grid) -> bool:
    slack = RELATIVE_TOLERANCE * min(one.spacing_mm[:2])
    return one.shape == other.shape and np.allclose(one.affine[:3, :2], other.affine[:3, :2], rtol=0, atol=slack)


def _unreadable(file: Source, error: RuntimeError) -> BadFileError:
    raise_if_machine_fault(error)
    # GDCM has the same words for a failed allocation as for damage. This raises MemoryError if there was no room.
    np.empty(_READING_BYTES + 8 * file.size, np.uint8)
    return BadFileError("a DICOM slice is truncated or damaged", file.name, "Export the series again.")
