"""Slices through the worst cases, for the report."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scanjudge.contract.evidence import OVERALL, Evidence
from scanjudge.contract.metric import Metric
from scanjudge.contract.offers import Report
from scanjudge.contract.task import Case, Gathered
from scanjudge.core.errors import BadFileError, GroundTruthError, PluginError
from scanjudge.core.schema import Settings
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import IMAGES
from scanjudge.io.grid import LPS, Grid, Plane, Reordering, orthogonal_planes
from scanjudge.io.images import open_image
from scanjudge.io.placement import place
from scanjudge.io.source import Source
from scanjudge.kinds.segmentation.gather import SegmentationScoring
from scanjudge.kinds.segmentation.measure import case_maps, pairs
from scanjudge.kinds.segmentation.spec import SegmentationSpec
from scanjudge.results.cases import WHOLE, CaseTable


@dataclass(frozen=True)
class CaseView:
    """In `planes`, bit 0 of a pixel is the reference and bit 1 the prediction. `scans` has each one's grey levels."""

    case: str
    region: str
    planes: Sequence[Plane]
    scans: Sequence[Array] = ()
    scan_note: str = ""


def _pictures(scoring: SegmentationScoring, gathered: Gathered) -> dict[str, object]:
    """By the first metric that has a score."""
    task = scoring.task
    metric = next((metric for metric in task.metrics if metric.name not in gathered.left_out), None)
    if metric is None:
        return {}
    settings = task.selection.settings_of(metric, WHOLE)
    merits = sorted(filter(None, (_merit(metric, settings, gathered.table, case) for case in scoring.files)))
    scan_of = _find_scans(task.folder)
    views = [_view(scoring.case(case), task.spec, region, scan_of.get(case)) for _, case, region in merits[:3]]
    has_surfaces = any(metric.settings and "surface" in metric.settings.model_fields for metric in task.metrics)
    return {"worst": views, "has_surfaces": has_surfaces}


def _merit(metric: Metric, settings: Settings | None, table: CaseTable, case: str) -> tuple[float, str, str] | None:
    """The score of this case alone, signed so that higher is better; then the case and its worst region."""
    with suppress(PluginError):  # a plug-in's `reduce` may need several cases
        scores = metric.scores(Evidence([case], table), np.ones((1, 1)), settings)
        merits = {part: metric.score_key.sign * float(score.draws[0]) for part, score in scores.items()}
        if of_regions := [(merit, part) for part, merit in merits.items() if part and not np.isnan(merit)]:
            return merits[OVERALL], case, min(of_regions)[1]
    return None


def _find_scans(folder: TaskFolder) -> dict[str, Source]:
    """For the cases that have one: the layout's first channel, or else a file in `images/` named after the case."""
    if folder.structures:
        return {case: folder.root.source(names[0]) for case, names in folder.structures.scans.items()}
    layout = folder.layout_in_use
    for template in (*(layout.channels if layout else ()), f"{IMAGES}/{{case}}_{{channel}}"):
        if found := folder.root.matching(template):
            return {case: folder.root.source(names[0]) for case, names in found.items()}
    try:
        return folder.side_files(IMAGES)
    except GroundTruthError:  # several files for one case; the scores do not depend on them
        return {}


def _view(case: Case, spec: SegmentationSpec, region: str, scan: Source | None) -> CaseView:
    """The region as it was scored, cut where it has the most wrong voxels."""
    pair = dict(pairs(case_maps(case, spec), spec))[region]
    code = pair.reference.view(np.uint8) | pair.prediction.view(np.uint8) << 1
    cut = _cutter(case.grid, pair.spacing_mm, code)
    planes = cut(code)
    if scan is None:
        return CaseView(case.name, region, planes)
    try:
        intensities = _read_scan(scan, case).reshape(code.shape)
    except BadFileError as error:  # the scores do not depend on the scan
        return CaseView(case.name, region, planes, scan_note=f"Not drawn over {error.about(scan.name)}")
    return CaseView(case.name, region, planes, _grey_levels(cut(intensities), planes), f"Drawn over {scan.name}.")


def _read_scan(file: Source, case: Case) -> Array:
    """Its first channel. A scan on another grid, such as the CT of a PET, is resampled."""
    assert case.expected.grid
    with open_image(file, case.expected.limits) as image:
        placement = place(image.header, replace(case.expected.grid, geometry="resample"))
        return placement.apply(image.scaled(image.stored()[0]))


def _cutter(grid: Grid, spacing_mm: tuple[float, ...], code: Array) -> Callable[[Array], list[Plane]]:
    """A function that cuts any (i, j, k) array of the case at the slices where `code` tells the most."""
    if code.ndim == 2:
        return lambda image: [("image", image.T, spacing_mm[::-1])]
    order = grid.nearest_order(LPS) if grid.known == "position" else Reordering()
    if grid.known == "position":
        spacing_mm = grid.reordered(order).spacing_mm
    at = [_telling_slice(order.apply(code), axis) for axis in range(3)]
    return lambda volume: orthogonal_planes(order.apply(volume), spacing_mm, at)


def _telling_slice(code: Array, axis: int) -> int:
    """The slice with the most wrong voxels, among those that show both outlines if there are any."""
    missed, extra, shared = ((code == value).sum(axis=tuple({0, 1, 2} - {axis})) for value in (1, 2, 3))
    return int(np.lexsort([shared, missed + extra, extra + shared > 0, missed + shared > 0])[-1])


def _grey_levels(scans: Sequence[Plane], outlines: Sequence[Plane]) -> list[Array]:
    """From 0 to 1. The window fits the surroundings of the outlines, so that it suits any modality and organ."""
    slices = [np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0) for _, pixels, _ in scans]
    near = [pixels[_surroundings(code)].ravel() for pixels, (_, code, _) in zip(slices, outlines, strict=True)]
    low, high = np.percentile(np.concatenate(near), (1, 99.5))
    return [np.clip((pixels - low) / (high - low or 1), 0, 1) for pixels in slices]


def _surroundings(code: Array, margin: int = 8) -> tuple[slice, ...]:
    if not code.any():
        return ()
    return tuple(slice(max(indices.min() - margin, 0), indices.max() + margin + 1) for indices in np.nonzero(code))


REPORT = Report(Path(__file__).with_name("section.html"), _pictures, part_title="region")
