"""A case's images on their way to a predictor, and its labels on their way to a file."""

from __future__ import annotations

import gzip
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scanjudge.contract.predicting import Model
from scanjudge.contract.readers.label_values import LabelRules, checked_labels
from scanjudge.core.errors import BadFileError, blame_ground_truth
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid, size_text
from scanjudge.io.header import Header
from scanjudge.io.images import open_image
from scanjudge.io.placement import ReferenceGrid, place
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.io.streams import GZIP_MAGIC, Reader, gunzip
from scanjudge.metrics.geometry.runs import Runs

_NIFTI_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


@dataclass(frozen=True)
class ImageCase:
    """`header` is the first channel's. A picture is handed over as its array is usually seen, rows first."""

    name: str
    channels: tuple[Source, ...]
    header: Header
    rules: LabelRules

    @property
    def grid(self) -> Grid:
        return self.header.grid

    @property
    def is_picture(self) -> bool:
        return self.grid.known == "shape"

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = self.grid.shape[: self.grid.ndim]
        return sizes[::-1] if self.is_picture else sizes

    @property
    def file_name(self) -> str:
        return self.name + (".tif" if self.is_picture else ".nii.gz")

    @property
    def _copies_header(self) -> bool:
        """A header that can be read two ways is kept as it is, since the reference may follow either reading."""
        return self.header.format == "nifti" and bool(self.header.other_grids())

    @property
    def saved_header(self) -> Header:
        """The prediction's, as far as its grid goes."""
        if self._copies_header:
            return self.header
        return Header(self.grid, self.header.dtype, format="tiff" if self.is_picture else "nifti")

    def images_key(self) -> str:
        with blame_ground_truth(self.name):
            return fingerprint([file.sha256() for file in self.channels])

    def calls(self, model: Model) -> int:
        return 1

    def results(self, model: Model) -> Iterator[Array]:
        yield self._checked(model.predict(self._image()))

    def _image(self) -> Array:
        planes = []
        for file in self.channels:
            with blame_ground_truth(file.name), open_image(file) as image:
                placement = place(image.header, first_channels_grid(self.header))
                planes += [placement.apply(plane) for plane in image.scaled(image.stored())]
        stack = np.empty((len(planes), *self.shape), np.float32)
        for target, plane in zip(stack, planes, strict=True):
            target[:] = (plane.T if self.is_picture else plane).reshape(self.shape)
        return stack

    def _checked(self, labels: Array) -> Array:
        if labels.shape != self.shape and not (self.grid.ndim == 2 and labels.shape == (*self.shape, 1)):
            raise self._wrong_shape(labels.shape)
        labels = labels.reshape(self.shape)
        labels = labels.astype(np.uint8) if labels.dtype == bool else labels
        runs = Runs.from_array(labels, lambda part: checked_labels(part, self.rules))
        # The threshold and the label map are applied when the file is read, so what is saved must be as it came.
        if self.rules.threshold is not None and labels.dtype.kind == "f":
            return labels.astype(np.float32)
        stored = np.rint(labels) if labels.dtype.kind == "f" else labels
        low, high = (int(stored.min()), int(stored.max())) if self.rules.mapping else (0, int(runs.values.max()))
        return stored.astype(np.promote_types(np.min_scalar_type(low), np.min_scalar_type(high)))

    def _wrong_shape(self, found: tuple[int, ...]) -> BadFileError:
        if sorted(found) == sorted(self.shape):
            cause, fix = "the result's axes are transposed", "Transpose it back to the image's axis order."
        elif self.shape in (found[1:], found[:-1], found[2:]):
            cause = "the result has a channel axis"
            fix = "Take the argmax over the channels, or squeeze an axis of length 1."
        else:
            cause, fix = "the result has another shape than the image", "Resample it back to the image's grid."
        return BadFileError(cause, f"found {size_text(found) or 'one number'}, expected {size_text(self.shape)}", fix)

    def file_content(self, results: Sequence[Array]) -> bytes:
        (labels,) = results
        return _tiff(labels) if self.is_picture else gzip.compress(self._nifti(labels), 6, mtime=0)

    def _nifti(self, labels: Array) -> bytes:
        import nibabel as nib

        kind: Any = nib.Nifti1Image if max(labels.shape) < 2**15 else nib.Nifti2Image
        image = kind(labels, None, dtype=labels.dtype)
        if self._copies_header:
            original = _nifti_header(self.channels[0])
            for field in _NIFTI_GEOMETRY:
                image.header[field] = original[field]
        else:
            image.header.set_zooms(self.grid.spacing_mm[: labels.ndim])
            image.header.set_xyzt_units("mm")
            if self.grid.known == "position":
                image.set_qform(self.grid.affine, 1)
                image.set_sform(self.grid.affine, 1)
        return bytes(image.to_bytes())


def first_channels_grid(header: Header) -> ReferenceGrid:
    """What a case's other channels are brought to."""
    return ReferenceGrid(header.grid, header.other_grids())


def _nifti_header(file: Source) -> Any:
    import nibabel as nib

    with blame_ground_truth(file.name), file.open() as reader:
        start = (Reader(gunzip(reader)) if reader.peek(2) == GZIP_MAGIC else reader).read(540)
    kind: Any = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(start) else nib.Nifti1Header
    return kind(start[: kind.sizeof_hdr], check=False)


def _tiff(labels: Array) -> bytes:
    import tifffile

    file = io.BytesIO()
    tifffile.imwrite(file, labels, compression="zlib", photometric="minisblack")
    return file.getvalue()
