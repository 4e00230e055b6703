"""A case's images on their way to a predictor, and its labels on their way to a file."""

from __future__ import annotations

import gzip
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.core.errors import BadFileError, MissingDataError, blame_ground_truth, count, excerpt
from scanjudge.core.types import Array
from scanjudge.ground_truth.layouts import DataRoot, Layout
from scanjudge.io.atomic import replacing
from scanjudge.io.grid import Grid, align, size_text
from scanjudge.io.images import open_image, read_header
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.metrics.runs import Runs
from scanjudge.tasks.segmentation.values import LabelRules, checked_labels


@dataclass(frozen=True)
class Case:
    """`grid` is the first channel's. A picture is handed over as its array is usually seen, rows first."""

    name: str
    channels: tuple[Source, ...]
    grid: Grid

    @property
    def is_picture(self) -> bool:
        return self.grid.known == "shape"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid.shape[: self.grid.ndim][:: -1 if self.is_picture else 1]

    @property
    def file_name(self) -> str:
        return self.name + (".tif" if self.is_picture else ".nii.gz")

    def images_key(self) -> str:
        with blame_ground_truth(self.name):
            return fingerprint([file.sha256() for file in self.channels])

    def image(self) -> Array:
        planes = []
        for file in self.channels:
            with blame_ground_truth(file.name), open_image(file) as image:
                order = align(self.grid, image.header.grid)
                planes += [order.apply(plane) for plane in image.scaled(image.stored())]
        stack = np.empty((len(planes), *self.shape), np.float32)
        for target, plane in zip(stack, planes, strict=True):
            target[:] = (plane.T if self.is_picture else plane).reshape(self.shape)
        return stack

    def checked(self, labels: Array, rules: LabelRules) -> Array:
        if labels.shape != self.shape and not (self.grid.ndim == 2 and labels.shape == (*self.shape, 1)):
            detail = f"found {size_text(labels.shape) or 'one number'}, expected {size_text(self.shape)}"
            if sorted(labels.shape) == sorted(self.shape):
                raise BadFileError(
                    "the result's axes are transposed", detail, "Transpose it back to the image's axis order."
                )
            if self.shape in (labels.shape[1:], labels.shape[:-1], labels.shape[2:]):
                fix = "Take the argmax over the channels, or squeeze an axis of length 1."
                raise BadFileError("the result has a channel axis", detail, fix)
            raise BadFileError(
                "the result has another shape than the image", detail, "Resample it back to the image's grid."
            )
        labels = labels.reshape(self.shape)
        runs = checked_labels(Runs.from_array(labels.astype(np.uint8) if labels.dtype == bool else labels), rules)
        # The label map is applied when the file is read, so it must not be applied to what is saved.
        stored = np.rint(labels) if labels.dtype.kind == "f" else labels
        low, high = (int(stored.min()), int(stored.max())) if rules.mapping else (0, int(runs.values.max()))
        return stored.astype(np.promote_types(np.min_scalar_type(low), np.min_scalar_type(high)))

    def save(self, labels: Array, folder: Path) -> None:
        if self.is_picture:
            import tifffile

            buffer = io.BytesIO()
            tifffile.imwrite(buffer, labels, compression="zlib", photometric="minisblack")
            data = buffer.getvalue()
        else:
            import nibabel as nib

            kind: Any = nib.Nifti1Image if max(labels.shape) < 2**15 else nib.Nifti2Image
            image = kind(labels, None, dtype=labels.dtype)
            image.header.set_zooms(self.grid.spacing_mm[: labels.ndim])
            image.header.set_xyzt_units("mm")
            if self.grid.known == "position":
                image.set_qform(self.grid.affine, 1)
                image.set_sform(self.grid.affine, 1)
            data = gzip.compress(image.to_bytes(), 6, mtime=0)
        with replacing(folder / self.file_name) as file:
            file.write(data)


def find_cases(root: DataRoot, layout: Layout, names: Sequence[str], need_labels: bool) -> list[Case]:
    """Every file's presence and header is checked here, before any inference."""
    templates = [*layout.channels, *[layout.label] * need_labels]
    matches = [root.matching(template) for template in templates]
    missing = [
        t.replace("{case}", name)
        for name in names
        for t, found in zip(templates, matches, strict=True)
        if name not in found
    ]
    if missing:
        raise MissingDataError(
            f"{count(len(missing), 'case file')} not found under {root.root}: {excerpt(missing)}. "
            "If the data has another layout, name it: brats, nnunet or decathlon."
        )
    cases = []
    for name in names:
        files = [Source(path, root.root / path) for found in matches for path in found[name]]
        with blame_ground_truth(name):
            if any(len(found[name]) > 1 and "{channel}" not in t for t, found in zip(templates, matches, strict=True)):
                raise BadFileError("a case has several files for one template", excerpt(file.name for file in files))
            grids = [read_header(file).grid for file in files]
            for grid in grids[1 : len(files) - need_labels]:
                align(grids[0], grid)
        cases.append(Case(name, tuple(files[: len(files) - need_labels]), grids[0]))
    most = max(len(case.channels) for case in cases)
    if short := [case.name for case in cases if len(case.channels) < most]:
        raise MissingDataError(f"Other cases have {most} channel files, but these have fewer: {excerpt(short)}.")
    return cases
