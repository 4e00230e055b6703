"""Reads one segmentation case, and hands its regions to the per-case loop."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

import numpy as np
from zlib_ng import zlib_ng

from scanjudge.core.errors import BadFileError, blame_ground_truth, blame_submission
from scanjudge.core.limits import Limits
from scanjudge.io.grid import Grid
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.source import Source
from scanjudge.metrics.masks import spanned_axes
from scanjudge.metrics.runs import Runs
from scanjudge.tasks.per_case import EMPTY, Case, Comparison
from scanjudge.tasks.segmentation.labels import read_labels
from scanjudge.tasks.segmentation.pair import CaseMaps, Pair, Unscored
from scanjudge.tasks.segmentation.spec import SegmentationSpec
from scanjudge.tasks.segmentation.values import LabelRules

ALL_FOREGROUND = "all-foreground"
Step = TypeVar("Step", int, float)


@dataclass(frozen=True)
class CaseReader:
    spec: SegmentationSpec
    reference_grid: ReferenceGrid
    labels: LabelRules

    @property
    def grid(self) -> Grid:
        return self.reference_grid.grid

    @property
    def _spacing_is_set(self) -> bool:
        return self.grid.known == "shape" and bool(self.spec.spacing_mm)

    @property
    def _voxel_kji_mm(self) -> tuple[float, ...]:
        """Along the file's axes, slowest first, which for a picture is the order of its array."""
        if self._spacing_is_set:
            return self.spec.spacing_of(self.grid.ndim)
        return self.grid.spacing_mm[: self.grid.ndim][::-1]

    def _spanned(self, along_kji: Sequence[Step]) -> tuple[Step, ...]:
        """Without the entry for the axis of a single slice."""
        along_ijk = along_kji[::-1]
        return tuple(along_ijk[axis] for axis in spanned_axes(self.grid.shape[: len(along_ijk)]))[::-1]

    @property
    def spacing_kji_mm(self) -> tuple[float, ...]:
        return self._spanned(self._voxel_kji_mm)

    @property
    def thickness_mm(self) -> float:
        """A voxel's volume over the product of `spacing_kji_mm`. A sheared voxel holds less than its edges span."""
        voxel_mm = self._voxel_kji_mm if self._spacing_is_set else self.grid.spacing_mm[::-1]
        thickness = math.prod(voxel_mm) / math.prod(self.spacing_kji_mm)
        return thickness * abs(float(np.linalg.det(self.grid.directions))) if self.grid.is_sheared else thickness

    def read_reference(self, file: Source, limits: Limits) -> Runs:
        with blame_ground_truth(file.name):
            rules = replace(self.labels, threshold=None, ignore_label=self.spec.ignore_label)
            return read_labels(file, self.reference_grid, rules, limits)[0]

    def read_prediction(self, file: Source, limits: Limits) -> tuple[Runs, list[str]]:
        with blame_submission(file.name):
            rules = replace(self.labels, threshold=self.spec.threshold, ignore_label=self.spec.ignore_label)
            return read_labels(file, self.reference_grid, rules, limits)

    def _scored(self, reference: Runs, case: Case) -> Runs | None:
        """True at the voxels that count, or None if all do. The reference's second file is its region of interest."""
        scored = None
        if self.spec.ignore_label:
            scored = replace(reference, values=reference.values != self.spec.ignore_label)
        for file in case.reference[1:]:
            with blame_ground_truth(file.name):
                roi = read_labels(file, self.reference_grid, LabelRules(None, {}), case.limits)[0]
                if not roi.values.any():
                    raise BadFileError("the region of interest is empty", fix="Mark the voxels to score with 1.")
            inside = replace(roi, values=roi.values != 0)
            scored = scored.only_where(inside) if scored else inside
        return None if scored is None or scored.values.all() else scored

    def read(self, case: Case) -> CaseMaps:
        if case.stand_in:
            prediction, notices = self._made_up(case.stand_in), list[str]()
        else:
            prediction, notices = self.read_prediction(case.prediction[0], case.limits)
        reference = self.read_reference(case.reference[0], case.limits)
        unscored, scored = Unscored(), self._scored(reference, case)
        if scored:
            before = self._labelled(reference), self._labelled(prediction)
            reference, prediction = reference.only_where(scored), prediction.only_where(scored)
            dropped = before[0] - self._labelled(reference), before[1] - self._labelled(prediction)
            unscored = Unscored(scored.count(~scored.values), *dropped)
        instance_maps = self.labels.allowed is None
        if self.spec.ignore_label and not instance_maps and (prediction.values == self.spec.ignore_label).any():
            detail = f"found {self.spec.ignore_label}, which marks ignored voxels, at voxels that are scored"
            with blame_submission(case.prediction[0].name):
                raise BadFileError("file holds labels outside the task", detail, "Use the task's labels only.")
        shape = self._spanned(reference.shape)
        return CaseMaps(
            case.name,
            (replace(reference, shape=shape), replace(prediction, shape=shape)),
            self.spacing_kji_mm,
            instance_maps,
            digest=self._digest(reference, scored),
            unscored=unscored,
            failed=case.failed,
            notices=notices,
            thickness_mm=self.thickness_mm,
            skips_empty=self.spec.both_empty == "skip",
        )

    def _labelled(self, runs: Runs) -> int:
        chosen = runs.values != 0
        return runs.count(chosen & (runs.values != self.spec.ignore_label) if self.spec.ignore_label else chosen)

    def _digest(self, reference: Runs, scored: Runs | None) -> str:
        """Of the labels, the spacing and what is scored, whatever the file format. It starts as release 0.1's did."""
        checksum = reference.checksum(zlib_ng.crc32(" ".join(f"{step:.4g}" for step in self._voxel_kji_mm).encode()))
        return f"{self._labelled(reference)} voxels, CRC {scored.checksum(checksum) if scored else checksum:08x}"

    def _readings(self, maps: CaseMaps) -> list[str]:
        """The rules by which the reference is scored as something other than its file's plain content."""
        readings = []
        if len(maps.spacing_kji_mm) == 2 and (self.grid.ndim == 3 or maps.thickness_mm != 1):
            readings.append("one slice")
        if self.grid.is_sheared:
            readings.append("sheared voxels")
        if maps.instance_maps:
            reference = maps.sides[0].intervals
            if reference.is_binary and reference.instances().labels.any():
                readings.append("binary mask")
        return readings

    def __call__(self, case: Case) -> Comparison:
        maps = self.read(case)
        facts: dict[str, Any] = {"in_reference": [], "one_side_empty": [], "read_as": self._readings(maps)}
        if maps.unscored.voxels:
            facts["unscored"] = asdict(maps.unscored)

        def pairs() -> Iterator[tuple[str, Pair]]:
            for region, labels in self.spec.regions().items():
                pair = Pair(maps, region, tuple(labels))
                in_reference, predicted = bool(pair.overlap.reference), bool(pair.overlap.prediction)
                if in_reference:
                    facts["in_reference"].append(region)
                if in_reference != predicted and not case.failed:
                    facts["one_side_empty"].append(region)
                if in_reference or predicted or case.failed or not maps.skips_empty:
                    yield region, pair

        def left_out(pair: Pair) -> list[str]:
            return [] if pair.overlap.reference else self.spec.skip_empty_reference

        return Comparison(pairs(), maps.digest, maps.notices, facts, left_out=left_out)

    def _made_up(self, stand_in: str) -> Runs:
        """Background everywhere, or else the label that the most regions share."""
        regions_of = Counter(label for labels in self.spec.regions().values() for label in labels)
        label = 0 if stand_in == EMPTY else regions_of.most_common(1)[0][0]
        shape = self.grid.shape[: self.grid.ndim][::-1]
        return Runs(shape, np.array([0, math.prod(shape)]), np.array([label], np.min_scalar_type(label)))
