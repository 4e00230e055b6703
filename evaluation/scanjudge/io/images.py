"""Opens an image by its content, checks its declared size, and streams exactly that many voxels.

General readers fill a cut-off file with zeros, follow a header to any file, or allocate whatever a header
declares. None of that is acceptable for files that strangers upload, hence this module.
"""

import io
import math
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from scanjudge.core.errors import BadFileError, LimitError
from scanjudge.core.limits import DEFAULT_LIMITS, Limits
from scanjudge.core.types import Array
from scanjudge.io import dicom, metaimage, nifti, nrrd, pictures, streams
from scanjudge.io.folders import children
from scanjudge.io.grid import Grid, size_text
from scanjudge.io.header import MAX_PADDING, RESAVE, Header, too_much_data
from scanjudge.io.names import DETACHED_SUFFIXES, split_name, split_unread
from scanjudge.io.source import Source
from scanjudge.io.streams import Reader

MAX_AXIS = 260_000  # a coordinate must fit the 18 bits that masks give it
_MAX_PICTURE_BYTES = 1 << 31
_SEND_DATA_FILE = (
    "Send that file in the same folder as its .mhd, .nhdr or .hdr, or save one .mha, .nii.gz or .nrrd file."
)
_LEAST_SPAN = 100  # probabilities and logits have less
_MOST_LABELS = 32
_DICOM_OF_LABELS = re.compile(rb"10008\.5\.1\.4\.1\.1\.(66|481)\.")  # the storage classes of SEG and RTSTRUCT
_SAMPLE = 1 << 16
_MAX_PHOTO_BYTES = 1 << 26


@dataclass(frozen=True)
class Image:
    """An open image. Its voxels can be read once, by either method."""

    header: Header
    _reader: Reader

    def pieces(self) -> Iterator[Array]:
        """The stored values in file order, unscaled, a few at a time."""
        header = self.header
        together = header.channels if header.interleaved else 1  # a piece never splits a voxel's values
        itemsize = header.dtype.itemsize * together
        chunks = header.decode(self._reader) if header.decode else self._reader
        expected = header.nbytes
        found = 0
        carry = b""
        for chunk in chunks:
            wanted = max(expected - found, 0)
            found += len(chunk)
            if found > expected + MAX_PADDING or chunk[wanted:].strip(b"\0\r\n"):
                raise too_much_data(expected)
            data = carry + chunk[:wanted]
            whole = len(data) // itemsize
            carry = data[whole * itemsize :]
            if whole:
                yield np.frombuffer(data, header.dtype, whole * together)
        if found < expected:
            raise streams.truncated(f"expected {expected} bytes of voxels, found {found}")

    def stored(self) -> Array:
        """The unscaled values as (channel, i, j, k)."""
        header = self.header
        flat = np.empty(header.values, header.dtype.newbyteorder("="))
        filled = 0
        for piece in self.pieces():
            flat[filled : filled + piece.size] = piece
            filled += piece.size
        if header.interleaved:
            return flat.reshape(*header.grid.shape[::-1], header.channels).T
        return flat.reshape(header.channels, *header.grid.shape[::-1]).transpose(0, 3, 2, 1)

    def scaled(self, values: Array, dtype: type[np.floating] = np.float32) -> Array:
        """Stored values as the header means them. Without scaling they keep their type."""
        if (self.header.slope, self.header.intercept) == (1, 0):
            return values
        with np.errstate(over="ignore", invalid="ignore"):
            result = values.astype(dtype)
            result *= self.header.slope
            result += self.header.intercept
        return result

    def require_one_channel(self, what: str) -> None:
        if self.header.channels != 1:
            raise _several_channels(self.header, what)

    def one_channel(self, what: str) -> Self:
        """This image with one value a voxel: grey stored as colour, and Slicer's layers, are merged while read."""
        header = self.header
        if header.may_be_lossy:
            raise BadFileError("picture's compression can change its values", fix="Save it with LZW or deflate.")
        if header.channels == 1:
            return self
        if header.channel_kind == "values":
            raise _several_channels(header, what)
        merged = Reader(piece.tobytes() for piece in _merged(self.pieces(), header, what))
        return replace(self, header=replace(header, channels=1, decode=None), _reader=merged)


def _several_channels(header: Header, what: str) -> BadFileError:
    detail = f"{header.channels} channels of {size_text(header.grid.shape[: header.grid.ndim])}"
    fix = f"Save one {what}, as a grey or palette picture." if header.channel_kind == "colour" else f"Save one {what}."
    return BadFileError(f"file has several channels where one {what} is expected", detail, fix)


def _merged(pieces: Iterator[Array], header: Header, what: str) -> Iterator[Array]:
    """One value a voxel, from pieces of whole voxels in which the channel varies fastest."""
    alpha = None
    for piece in pieces:
        voxels = piece.reshape(-1, header.channels)
        if header.channel_kind == "layers":
            if np.count_nonzero(voxels) > np.count_nonzero(voxels.any(axis=1)):
                raise BadFileError("segments in different layers overlap", fix=nrrd.FROM_SLICER)
            yield voxels.sum(axis=1).astype(header.dtype)
            continue
        if header.channels in (2, 4):  # a mask may be drawn in the alpha channel alone, so that must be even
            alpha = voxels[0, -1] if alpha is None else alpha
            if np.any(voxels[:, -1] != alpha):
                raise _several_channels(header, what)
            voxels = voxels[:, :-1]
        if np.any(voxels != voxels[:, :1]):
            raise _several_channels(header, what)
        yield voxels[:, 0]


@contextmanager
def open_image(source: Source, limits: Limits = DEFAULT_LIMITS) -> Iterator[Image]:
    if source.is_folder:
        header = dicom.parse(source.companions)
        check_limits(header.grid, header.channels, limits)
        yield Image(header, Reader(iter(())))
        return
    with ExitStack() as stack:
        header, reader, capacity = _open_header(source, stack)
        check_limits(header.uncropped_grid or header.grid, header.channels, limits)
        if header.data_files:
            if not source.companions:
                cause = "header points to another file, which does not lie beside it"
                raise BadFileError(cause, header.data_files[0], _SEND_DATA_FILE)
            source = source.companions[0]
            reader, capacity = stack.enter_context(source.open()), source.size
            if header.format == "nifti" and source.name.lower().endswith(".gz"):
                reader, capacity = Reader(streams.gunzip(reader)), capacity * streams.MAX_DEFLATE_RATIO
        if header.decode is streams.gunzip:
            capacity *= streams.MAX_DEFLATE_RATIO
        if header.decode in (None, streams.gunzip) and header.nbytes > capacity:
            detail = f"its header declares {header.nbytes} bytes of voxels, and the file has {source.size} bytes"
            raise streams.truncated(detail)
        image = Image(header, reader)
        if header.may_be_cropped and header.grid.shape == (1, 1, 1):
            voxel = np.concatenate(list(image.pieces()), dtype=header.dtype)
            image = Image(replace(header, decode=None, is_blank=not voxel.any()), Reader(iter([voxel.tobytes()])))
        yield image


def read_header(source: Source, limits: Limits = DEFAULT_LIMITS) -> Header:
    with open_image(source, limits) as image:
        return image.header


def with_data_file(source: Source, beside: Callable[[str], Source | None]) -> Source:
    """A detached header together with the file that it names, if `beside` has one of that name.

    Any other file comes back as it is, and so does a faulty header: opening it will say what is wrong.
    """
    if split_name(source.name)[1] in DETACHED_SUFFIXES:
        with suppress(BadFileError), ExitStack() as stack:
            for name in _open_header(source, stack)[0].data_files:
                name = name.removeprefix("./")
                if "/" not in name and "\\" not in name and (data := beside(name)):
                    return replace(source, companions=(data,))
    return source


def image_at(name: str, path: Path) -> Source:
    """One of the organiser's images with its companions: a file, or a folder of DICOM slices."""
    if path.is_dir():
        return Source(name, path, companions=tuple(map(Source.of, filter(dicom.is_slice, children(path)))))

    def beside(data_name: str) -> Source | None:
        if data_name.isprintable() and len(data_name) < 250 and (path.parent / data_name).is_file():
            return Source.of(path.parent / data_name)
        return next((Source.of(p) for p in children(path.parent) if p.name.lower() == data_name.lower()), None)

    return with_data_file(Source(name, path), beside)


def copy_image(source: Source, folder: Path, stem: str) -> None:
    """Copies one of the organiser's images under a name and in a form that a submission may have."""
    if not source.companions:
        shutil.copyfile(source.path, folder / (stem + split_name(source.name)[1]))
        return
    import nibabel as nib

    with open_image(source) as image:
        values = image.scaled(image.one_channel("image").stored()[0])
    nib.Nifti1Image(values, image.header.grid.affine, dtype=values.dtype).to_filename(folder / f"{stem}.nii.gz")


def _open_header(source: Source, stack: ExitStack) -> tuple[Header, Reader, int]:
    """Also what follows the header, and how many bytes that can be at most."""
    reader, capacity = stack.enter_context(source.open()), source.size
    if not capacity:
        raise BadFileError("file is empty", fix=streams.AGAIN)
    if reader.peek(2) == streams.GZIP_MAGIC:
        reader, capacity = Reader(streams.gunzip(reader)), capacity * streams.MAX_DEFLATE_RATIO
    return _parse(reader, source.name, capacity), reader, capacity


def check_limits(grid: Grid, channels: int, limits: Limits) -> None:
    if math.prod(grid.shape) * channels > limits.max_voxels or max(grid.shape) > MAX_AXIS:
        detail = f"{size_text(grid.shape)}; at most {limits.max_voxels} voxels, {MAX_AXIS} on an axis"
        raise LimitError("header declares more voxels than the limit", detail, "Check the image's size.")


def _parse(reader: Reader, name: str, capacity: int) -> Header:
    start = reader.peek(1024)
    if nifti.recognises(start):
        return nifti.parse(reader, name)
    if nrrd.recognises(start):
        return nrrd.parse(reader)
    if dicom.recognises(start):  # before TIFF, whose signature a DICOM file may also have
        fix = "Save the volume as one .mha or .nii.gz file. Only a reference may be a folder of DICOM slices."
        raise BadFileError("file is a DICOM file, which cannot be read on its own", fix=fix)
    if pictures.recognises(start):
        if capacity > _MAX_PICTURE_BYTES:
            raise LimitError("picture file is too large", f"at most {_MAX_PICTURE_BYTES} bytes", "Use .nii.gz or .mha.")
        return pictures.parse(reader)
    if nifti.recognises_mgh(start):
        return nifti.parse_mgh(reader)
    if metaimage.recognises(start):
        return metaimage.parse(reader)
    if start.startswith(b"version https://git-lfs"):
        raise BadFileError("file is a Git LFS pointer, not the image", fix="Run `git lfs pull` and send the real file.")
    if start.startswith(b"\xff\xd8\xff"):
        raise BadFileError("file is a JPEG, whose compression changes the values", fix="Save the original as PNG.")
    suffix = split_unread(name)[1]
    detail = f"{suffix} files are not read" if suffix else ""
    raise BadFileError("file is not a NIfTI, MetaImage, NRRD, MGH, PNG or TIFF image", detail, RESAVE)


def has_intensities(file: Source, limits: Limits) -> bool:
    """False for a file that cannot be read."""
    suffix = split_unread(file.name)[1]
    with suppress(BadFileError):
        if suffix in (".dcm", ".ima"):
            with file.open() as reader:
                return _DICOM_OF_LABELS.search(reader.peek(512)) is None
        if suffix:
            return _is_photo(file.read_bytes(_MAX_PHOTO_BYTES))
        with open_image(file, limits) as image:
            return any(_are_intensities(image.scaled(piece)) for piece in image.pieces())
    return False


def _is_photo(data: bytes) -> bool:
    from PIL import Image

    with streams.refusing(streams.damaged()), Image.open(io.BytesIO(data), formats=("JPEG", "BMP")) as picture:
        picture.draft("L", (256, 256))
        return _are_intensities(np.asarray(picture.convert("L")))


def _are_intensities(values: Array) -> bool:
    """Labels are few and not negative. Probabilities scaled to 255, and masks blurred by JPEG, lie at the two ends."""
    values = values.ravel()[:: values.size // _SAMPLE + 1].astype(float)
    low, high = values.min(), values.max()
    if not np.isfinite(values).all() or high - low < _LEAST_SPAN:
        return False
    in_between = np.abs(values - (low + high) / 2) < 0.4 * (high - low)
    return bool(low < -_LEAST_SPAN or (np.unique(values).size > _MOST_LABELS and in_between.mean() > 0.05))
