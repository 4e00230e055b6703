"""A model's run over a segmentation benchmark: its cases, from their images to the files of their labels."""

import gzip
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.offers import Model, Request, Schedule, Series
from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.core.errors import BadFileError, MissingDataError, UsageError, blame_ground_truth, count, excerpt
from scanjudge.core.types import Array
from scanjudge.engine.load import load_task
from scanjudge.ground_truth.layouts import LAYOUTS, DataRoot, Layout, require_splits
from scanjudge.io.grid import Grid, size_text
from scanjudge.io.header import Header
from scanjudge.io.images import open_image, read_header
from scanjudge.io.placement import ReferenceGrid, place
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.io.streams import GZIP_MAGIC, Reader, gunzip
from scanjudge.kinds.segmentation.loading import prediction_reader, require_scorable
from scanjudge.kinds.segmentation.spec import SegmentationSpec, has_instance_maps
from scanjudge.metrics.geometry.runs import Runs

_NIFTI_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def schedule(definition: Definition, request: Request) -> Schedule:
    folder, spec = definition.folder, definition.spec(SegmentationSpec)
    require_scorable(folder)
    if spec.probabilities:
        raise UsageError("This task needs probability maps, and `predict` saves label maps only.")
    if request.datasets or request.seed is not None or request.corruption_seed is not None:
        raise UsageError("dataset and seeds are options for classifiers, and this is a segmentation benchmark.")
    names = require_splits(folder.home, folder.data)[folder.split]
    if not names:
        raise UsageError(f"The manifest's {folder.split} split has no cases.")
    layout = folder.stated_layout or folder.root.detect(by_images=True) or LAYOUTS["brats"]
    if not layout.channels:
        raise UsageError(f"The layout names no images. Put their templates first: 'images/{{case}},{layout.label}'.")
    channels = _channel_files(folder.root, layout, names, need_labels=request.score)
    if request.score:
        rules = load_task(replace(folder, layout=layout)).task.rules
        assert isinstance(rules.reader, LabelRuns)
        cases = [ImageCase.of(name, files, rules.reader) for name, files in channels.items()]
        for case in cases:
            case.require_grid(rules.reader.grid(rules.expected(case.name, folder.limits)))
    else:
        reader = prediction_reader(spec, None if has_instance_maps(folder) else spec.label_space)
        cases = [ImageCase.of(name, files, reader) for name, files in channels.items()]
    go_on = (request.on_missing or spec.on_missing) == "worst"
    return Schedule([Series(cases)], go_on_after_failure=go_on, layout=layout)


def _channel_files(
    root: DataRoot, layout: Layout, names: Sequence[str], need_labels: bool
) -> Mapping[str, tuple[Source, ...]]:
    templates = [*layout.channels, layout.label] if need_labels else layout.channels
    matches = {template: root.matching(template) for template in templates}
    missing = [
        template.replace("{case}", name) for name in names for template in templates if name not in matches[template]
    ]
    if missing:
        raise MissingDataError(
            f"{count(len(missing), 'case file')} not found under {root.root}: {excerpt(missing)}. "
            f"If the data has another layout, name it: {excerpt(LAYOUTS)}."
        )
    channels = {}
    for name in names:
        with blame_ground_truth(name):
            for template, found in matches.items():
                if len(found[name]) > 1 and "{channel}" not in template:
                    raise BadFileError("a case has several files for one template", excerpt(found[name]))
            channels[name] = tuple(root.source(path) for channel in layout.channels for path in matches[channel][name])
    most = max(map(len, channels.values()))
    if short := [name for name, files in channels.items() if len(files) < most]:
        raise MissingDataError(f"Other cases have {most} channel files, but these have fewer: {excerpt(short)}.")
    return channels


@dataclass(frozen=True)
class ImageCase:
    """`header` is the first channel's. A picture is handed over as its array is usually seen, rows first."""

    name: str
    channels: tuple[Source, ...]
    header: Header
    reader: LabelRuns

    @classmethod
    def of(cls, name: str, channels: tuple[Source, ...], reader: LabelRuns) -> Self:
        with blame_ground_truth(name):
            first, *others = map(read_header, channels)
            for header in others:
                place(header, ReferenceGrid(first.grid, first.other_grids()))
        return cls(name, channels, first, reader)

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

    def require_grid(self, reference: ReferenceGrid) -> None:
        """That a prediction, as it will be saved, can be scored against this reference."""
        plain = Header(self.grid, self.header.dtype, format="tiff" if self.is_picture else "nifti")
        with blame_ground_truth(self.name):
            try:
                place(self.header if self._copies_header else plain, reference)
            except BadFileError as error:
                cause = "the image and its label lie on different grids"
                raise BadFileError(cause, error.detail or error.cause) from None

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
                placement = place(image.header, ReferenceGrid(self.grid, self.header.other_grids()))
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
        runs = Runs.from_array(labels, self.reader.checked)
        # The threshold and the label map are applied when the file is read, so what is saved must be as it came.
        if self.reader.threshold is not None and labels.dtype.kind == "f":
            return labels.astype(np.float32)
        stored = np.rint(labels) if labels.dtype.kind == "f" else labels
        low, high = (int(stored.min()), int(stored.max())) if self.reader.label_map else (0, int(runs.values.max()))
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
        if not self.is_picture:
            return gzip.compress(self._nifti(labels), 6, mtime=0)
        import tifffile

        file = io.BytesIO()
        tifffile.imwrite(file, labels, compression="zlib", photometric="minisblack")
        return file.getvalue()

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


def _nifti_header(file: Source) -> Any:
    import nibabel as nib

    with blame_ground_truth(file.name), file.open() as reader:
        start = (Reader(gunzip(reader)) if reader.peek(2) == GZIP_MAGIC else reader).read(540)
    kind: Any = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(start) else nib.Nifti1Header
    return kind(start[: kind.sizeof_hdr], check=False)
