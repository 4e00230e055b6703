"""Slices through the worst cases, for the report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from scanjudge.core.errors import BadFileError, GroundTruthError
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.layouts import IMAGES
from scanjudge.io.images import open_image
from scanjudge.io.placement import ReferenceGrid, place
from scanjudge.io.planes import LPS, Plane, orthogonal_planes
from scanjudge.io.source import Source
from scanjudge.results.cases import CaseTable, mean
from scanjudge.tasks.metric import Metric
from scanjudge.tasks.per_case import Case
from scanjudge.tasks.resampling import score_if_defined
from scanjudge.tasks.segmentation.measure import CaseReader
from scanjudge.tasks.segmentation.pair import Pair

_SHOWN = 3
_WINDOW_PERCENTILES = (1, 99.5)


@dataclass(frozen=True)
class CaseView:
    """In `planes`, bit 0 of a pixel is the reference and bit 1 the prediction. `scans` has each one's grey levels."""

    case: str
    region: str
    planes: Sequence[Plane]
    scans: Sequence[Array] = ()
    scan_note: str = ""


def _region_scores(metric: Metric, table: CaseTable, case: str) -> dict[str, float]:
    """A metric of the whole set is taken over this one case."""
    if not metric.reduce:
        return {region: own[metric.name] for region, own in table.values[case].items() if metric.name in own}
    terms = {region: own[metric.name] for region, own in table.terms.get(case, {}).items() if metric.name in own}
    scores = {region: score_if_defined(metric, [[term]]) for region, term in terms.items()}
    return {region: score for region, score in scores.items() if score is not None}


def worst_regions(metric: Metric, table: CaseTable, cases: Iterable[str]) -> list[tuple[str, str]]:
    """The worst cases by `metric`, each with its worst region."""
    sign = metric.score_key.sign
    scores = {case: own for case in cases if (own := _region_scores(metric, table, case))}
    worst = sorted(scores, key=lambda case: sign * mean(list(scores[case].values())))[:_SHOWN]
    return [(case, min((sign * score, region) for region, score in scores[case].items())[1]) for case in worst]


def find_scans(folder: TaskFolder) -> dict[str, Source]:
    """For the cases that have one: the layout's first channel, or else a file in `images/` named after the case."""
    layout = folder.layout_in_use
    for template in (*(layout.channels if layout else ()), f"{IMAGES}/{{case}}_{{channel}}"):
        if found := folder.root.matching(template):
            return {case: folder.root.source(names[0]) for case, names in found.items()}
    try:
        return folder.side_files(IMAGES)
    except GroundTruthError:  # several files for one case; the scores do not depend on them
        return {}


def view(reader: CaseReader, case: Case, region: str, scan: Source | None) -> CaseView:
    """The region as it was scored, cut where it has the most wrong voxels."""
    pair = Pair(reader.read(case), region, reader.spec.regions()[region])
    code = pair.reference.view(np.uint8) | pair.prediction.view(np.uint8) << 1
    cut = _cutter(reader, code)
    planes = cut(code)
    if scan is None:
        return CaseView(case.name, region, planes)
    try:
        intensities = _read_scan(scan, reader.reference_grid, case.limits).reshape(code.shape)
    except BadFileError as error:  # the scores do not depend on the scan
        return CaseView(case.name, region, planes, scan_note=f"Not drawn over {error.about(scan.name)}")
    return CaseView(case.name, region, planes, _grey_levels(cut(intensities), planes), f"Drawn over {scan.name}.")


def _read_scan(file: Source, reference: ReferenceGrid, limits: Limits) -> Array:
    """Its first channel. A scan on another grid, such as the CT of a PET, is resampled."""
    with open_image(file, limits) as image:
        placement = place(image.header, ReferenceGrid(reference.grid, reference.other_grids, "resample"))
        return placement.apply(image.scaled(image.stored()[0]))


def _cutter(reader: CaseReader, code: Array) -> Callable[[Array], list[Plane]]:
    """A function that cuts any (i, j, k) array of the case at the slices where `code` tells the most."""
    if code.ndim == 2:
        return lambda image: [("image", image.T, reader.spacing_kji_mm)]
    placed, order = reader.grid.known == "position", reader.grid.nearest_order(LPS)
    spacing_mm = reader.grid.reordered(order).spacing_mm if placed else reader.spacing_kji_mm[::-1]

    def turned(volume: Array) -> Array:
        return order.apply(volume) if placed else volume

    at = [_telling_slice(turned(code), axis) for axis in range(3)]
    return lambda volume: orthogonal_planes(turned(volume), spacing_mm, at)


def _telling_slice(code: Array, axis: int) -> int:
    """The slice with the most wrong voxels, among those that show both outlines if there are any."""
    missed, extra, shared = ((code == value).sum(axis=tuple({0, 1, 2} - {axis})) for value in (1, 2, 3))
    return int(np.lexsort([shared, missed + extra, extra + shared > 0, missed + shared > 0])[-1])


def _grey_levels(scans: Sequence[Plane], outlines: Sequence[Plane]) -> list[Array]:
    """From 0 to 1. The window fits the surroundings of the outlines, so that it suits any modality and organ."""
    slices = [np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0) for _, pixels, _ in scans]
    near = [pixels[_surroundings(code)].ravel() for pixels, (_, code, _) in zip(slices, outlines, strict=True)]
    low, high = np.percentile(np.concatenate(near), _WINDOW_PERCENTILES)
    return [np.clip((pixels - low) / (high - low or 1), 0, 1) for pixels in slices]


def _surroundings(code: Array, margin: int = 8) -> tuple[slice, ...]:
    if not code.any():
        return ()
    return tuple(slice(max(indices.min() - margin, 0), indices.max() + margin + 1) for indices in np.nonzero(code))
