"""Finds the scan on whose grid a DICOM SEG or RTSTRUCT reference lies."""

import itertools
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from scanjudge.core.errors import BadFileError, excerpt
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.io.dicom import is_slice, series_of
from scanjudge.io.folders import children
from scanjudge.io.grid import same_grid
from scanjudge.io.header import Header
from scanjudge.io.images import has_intensities, image_at, read_header
from scanjudge.io.names import is_image, is_picture
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.source import Source
from scanjudge.io.structures import StructureSet


def scan_header(case: str, file: Source, found: StructureSet, folder: TaskFolder) -> Header | None:
    """Of the one grid, among the scans beside the file, on which its structures lie."""
    assert folder.structures
    named = [folder.root.source(name) for name in folder.structures.scans.get(case, ())]
    path = file.path.resolve()
    scans = named or _neighbours(path, len(folder.references) == 1, folder)
    referenced = _referenced(scans, found)
    is_chosen = bool(folder.stated_layout and folder.stated_layout.channels)
    fitting: list[tuple[Source, Header]] = []
    faults = []
    for scan in referenced or scans:
        try:
            header = read_header(scan, folder.limits)
            if len({found.frame_of_reference, header.frame_of_reference} - {""}) > 1:
                cause = f"the {found.format} has another frame of reference than the series beside it"
                raise BadFileError(cause, fix="Add the series that it was made on.")
            found.check(ReferenceGrid.of(header))
            if scan.is_folder and found.series and found.format == "RTSTRUCT" and not (referenced or is_chosen):
                fix = "Add the series that it was drawn on. To score on this one, save it as an image, such as NIfTI."
                raise BadFileError("the RTSTRUCT was drawn on another series than the one beside it", fix=fix)
        except BadFileError as fault:
            lies_with_contours = found.format == "RTSTRUCT" and scan.path.is_relative_to(path.parent)
            if named or referenced or lies_with_contours:
                faults.append(fault)
            continue
        if not any(same_grid(header.grid, other.grid) for _, other in fitting):
            fitting.append((scan, header))
    if faults and not fitting:
        raise faults[0]
    if len(fitting) > 1:  # such as a PET and its CT
        fitting = [(scan, header) for scan, header in fitting if _can_be_drawn(found, header)] or fitting
    if len(fitting) > 1:
        fix = "Keep one, or name it before the reference in --layout, as in '{case}/CT,{case}/RS*'."
        raise BadFileError("several scans fit the structures", excerpt(scan.name for scan, _ in fitting), fix)
    return fitting[0][1] if fitting else None


def _referenced(scans: list[Source], found: StructureSet) -> list[Source]:
    """The series that the file says it was made on, each without its folder's other slices."""
    referenced = []
    for scan in scans:
        if scan.is_folder and found.series:
            series = {file: series_of(file) for file in scan.companions}
            for wanted in sorted(found.series & set(series.values())):
                # What is no slice stays, so that a damaged one is refused.
                slices = tuple(file for file in scan.companions if series[file] in (wanted, ""))
                referenced.append(replace(scan, companions=slices))
    return referenced


def _can_be_drawn(found: StructureSet, header: Header) -> bool:
    for structure in found.structures:
        with suppress(BadFileError):
            if found.mask(structure, ReferenceGrid.of(header)).any():
                return True
    return False


def _neighbours(file: Path, is_only_case: bool, folder: TaskFolder) -> list[Source]:
    """The series in and below the file's folder or, if it lies alone, beside that. Their frame tells whose they are."""
    beside = children(file.parent)
    places = [file.parent, *beside] if len(beside) > 1 else children(file.parent.parent)
    scans = []
    for place in places:
        with suppress(PermissionError):
            if place.is_dir() and len(list(itertools.islice(filter(is_slice, children(place)), 2))) == 2:
                scans.append(image_at(place.name, place))
    if scans or not is_only_case:
        return scans
    images = [image_at(path.name, path) for path in beside if is_image(path.name) and not is_picture(path.name)]
    return [image for image in images if has_intensities(image, folder.limits)]
