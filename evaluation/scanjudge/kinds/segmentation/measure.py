"""What the metrics are given of one case: each region, with the voxels that are not scored made background."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self, TypeVar

import numpy as np
from zlib_ng import zlib_ng

from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.contract.task import PREDICTION, Case
from scanjudge.core.errors import BadFileError, blame_ground_truth
from scanjudge.core.types import Array, spanned_axes
from scanjudge.io.grid import Grid
from scanjudge.kinds.segmentation.numbers import BY_NUMBER, fitting_numbers
from scanjudge.kinds.segmentation.overlaps import Mixture, described, values_of, with_shared_values
from scanjudge.kinds.segmentation.spec import SegmentationSpec
from scanjudge.kinds.segmentation.structures import Segmentation
from scanjudge.kinds.segmentation.typed import typed_pairs
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.metrics.pair import CaseMaps, Pair, Unscored

ALL_FOREGROUND = "all-foreground"
Step = TypeVar("Step", int, float)


@dataclass(frozen=True)
class Voxel:
    """The size of a case's voxels, by its header or the setting `spacing_mm`."""

    edges_kji_mm: tuple[float, ...]  # along the file's axes, slowest first, which for a picture is its array's order
    spacing_kji_mm: tuple[float, ...]
    volume_mm3: float

    @classmethod
    def of(cls, grid: Grid, spec: SegmentationSpec) -> Self:
        is_set = grid.known == "shape" and spec.spacing_mm
        edges = spec.spacing_of(grid.ndim) if is_set else grid.spacing_mm[: grid.ndim][::-1]
        volume = math.prod(edges if is_set else grid.spacing_mm[::-1])
        if grid.is_sheared:  # such a voxel holds less than its edges span
            volume *= abs(float(np.linalg.det(grid.directions)))
        return cls(edges, _spanned(edges, grid), volume)


@dataclass(frozen=True)
class MixedMaps(CaseMaps):
    """`mixtures` has the values that are no labels, but stand for several masks at once or for a region's."""

    mixtures: Mapping[int, Mixture] = field(kw_only=True)

    def array(self, side: int) -> Array:
        if self.mixtures and self.runs[side].values.max() >= min(self.mixtures):
            raise ValueError("these masks overlap or are of regions, so no label map holds them; use the pair's masks")
        return super().array(side)


def _spanned(along_kji: Sequence[Step], grid: Grid) -> tuple[Step, ...]:
    """Without the entry for the axis of a single slice."""
    along_ijk = along_kji[::-1]
    return tuple(along_ijk[axis] for axis in spanned_axes(grid.shape[: len(along_ijk)]))[::-1]


def regions(case: Case, spec: SegmentationSpec) -> Iterator[tuple[str, Pair]]:
    maps = case_maps(case, spec)
    note_case(case, maps)
    for region, pair in pairs(maps, spec):
        if note_region(case, pair, spec):
            yield region, pair


def note_case(case: Case, maps: CaseMaps) -> None:
    facts = case.notes.facts
    facts |= {"in_reference": [], "one_side_empty": [], "read_as": _readings(maps, case.grid)}
    if maps.unscored.voxels:
        facts["unscored"] = asdict(maps.unscored)


def note_region(case: Case, pair: Pair, spec: SegmentationSpec) -> bool:
    """Notes which sides have it, and returns whether it counts."""
    in_reference = bool(pair.overlap.reference)
    is_predicted = bool(pair.overlap.prediction)
    if in_reference:
        case.notes.facts["in_reference"].append(pair.region)
    else:
        case.notes.left_out[pair.region] = spec.skip_empty_reference
    if in_reference != is_predicted and not case.failed:
        case.notes.facts["one_side_empty"].append(pair.region)
    return in_reference or is_predicted or case.failed or not pair.maps.skips_empty


def pairs(maps: MixedMaps, spec: SegmentationSpec) -> Iterator[tuple[str, Pair]]:
    if spec.instance_types:
        yield from typed_pairs(maps, spec.instance_types)
        return
    for region, labels in spec.regions().items():
        yield region, Pair(maps, region, values_of(region, labels, maps.mixtures))


def case_maps(case: Case, spec: SegmentationSpec) -> MixedMaps:
    """Also notes the case's digest: of the labels, the spacing and what is scored, whatever the file format."""
    first_free = max([spec.ignore_label or 0, *(spec.label_space or ())]) + 1
    sides, mixtures = with_shared_values([case["reference"], case[PREDICTION]], first_free)
    reader = case.inputs[PREDICTION].reader
    sent = case.files.get(PREDICTION)
    if sent and isinstance(reader, Segmentation) and (names := reader.matched_by_number(sent, case.expected)):
        case.notes.facts[BY_NUMBER] = fitting_numbers(sides, mixtures, names)
    if case.stand_in == ALL_FOREGROUND:
        sides[1] = _all_foreground(sides[1], spec)
    unscored = Unscored()
    if scored := scored_in(case, sides[0], spec):
        before = [_labelled(side, spec) for side in sides]
        sides = [side.only_where(scored) for side in sides]
        dropped = [labelled - _labelled(side, spec) for labelled, side in zip(before, sides, strict=True)]
        unscored = Unscored(scored.count(~scored.values), *dropped)
    voxel = Voxel.of(case.grid, spec)
    spacing = " ".join(f"{step:.4g}" for step in voxel.edges_kji_mm)
    checksum = sides[0].checksum(zlib_ng.crc32(spacing.encode() + described(case["reference"])))
    case.notes.digest = (
        f"{_labelled(sides[0], spec)} voxels, CRC {scored.checksum(checksum) if scored else checksum:08x}"
    )
    reference, prediction = (replace(side, shape=_spanned(side.shape, case.grid)) for side in sides)
    return MixedMaps(
        case.name,
        (reference, prediction),
        voxel.spacing_kji_mm,
        instance_maps=isinstance(reader, LabelRuns) and reader.label_space is None,
        unscored=unscored,
        failed=case.failed,
        thickness_mm=voxel.volume_mm3 / math.prod(voxel.spacing_kji_mm),
        skips_empty=spec.both_empty == "skip",
        mixtures=mixtures,
    )


def scored_in(case: Case, reference: Runs, spec: SegmentationSpec) -> Runs | None:
    """True at the voxels that count, or None if all do."""
    scored = replace(reference, values=reference.values != spec.ignore_label) if spec.ignore_label else None
    if "roi" in case:
        inside: Runs = replace(case["roi"], values=case["roi"].values != 0)
        if not inside.values.any():
            with blame_ground_truth(case.files["roi"][0].name):
                raise BadFileError("the region of interest is empty", fix="Mark the voxels to score with 1.")
        scored = scored.only_where(inside) if scored else inside
    return None if scored is None or scored.values.all() else scored


def _labelled(runs: Runs, spec: SegmentationSpec) -> int:
    chosen = runs.values != 0
    return runs.count(chosen & (runs.values != spec.ignore_label) if spec.ignore_label else chosen)


def _all_foreground(empty: Runs, spec: SegmentationSpec) -> Runs:
    """The label that the most regions share, everywhere."""
    ((label, _),) = Counter(label for labels in spec.regions().values() for label in labels).most_common(1)
    return replace(empty, values=np.array([label], np.min_scalar_type(label)))


def _readings(maps: CaseMaps, grid: Grid) -> list[str]:
    """The rules by which the reference is scored as something other than its file's plain content."""
    readings = []
    if len(maps.spacing_kji_mm) == 2 and (grid.ndim == 3 or maps.thickness_mm != 1):
        readings.append("one slice")
    if grid.is_sheared:
        readings.append("sheared voxels")
    if maps.instance_maps:
        reference = maps.sides[0].intervals
        if reference.is_binary and reference.instances().labels.any():
            readings.append("binary mask")
    return readings
