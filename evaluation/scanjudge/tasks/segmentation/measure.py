"""Reads one segmentation case, and hands its regions to the per-case loop."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from zlib_ng import zlib_ng

from scanjudge.core.errors import blame_ground_truth, blame_submission
from scanjudge.core.limits import Limits
from scanjudge.io.grid import Grid
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.source import Source
from scanjudge.metrics.runs import Runs
from scanjudge.tasks.per_case import EMPTY, Case, Comparison
from scanjudge.tasks.segmentation.labels import read_labels
from scanjudge.tasks.segmentation.pair import CaseMaps, Pair
from scanjudge.tasks.segmentation.spec import SegmentationSpec
from scanjudge.tasks.segmentation.values import LabelRules

ALL_FOREGROUND = "all-foreground"


@dataclass(frozen=True)
class CaseReader:
    spec: SegmentationSpec
    reference_grid: ReferenceGrid
    labels: LabelRules

    @property
    def grid(self) -> Grid:
        return self.reference_grid.grid

    @property
    def spacing_kji_mm(self) -> tuple[float, ...]:
        """In the order of the runs' axes, which for a picture is that of its array."""
        if self.grid.known == "shape" and self.spec.spacing_mm:
            return tuple(self.spec.spacing_mm)
        return self.grid.spacing_mm[: self.grid.ndim][::-1]

    def read_reference(self, file: Source, limits: Limits) -> Runs:
        with blame_ground_truth(file.name):
            return read_labels(file, self.reference_grid, self.labels, limits)[0]

    def read_prediction(self, file: Source, limits: Limits) -> tuple[Runs, list[str]]:
        with blame_submission(file.name):
            return read_labels(file, self.reference_grid, self.labels, limits)

    def __call__(self, case: Case) -> Comparison:
        if case.stand_in:
            prediction, notices = self._made_up(case.stand_in), list[str]()
        else:
            prediction, notices = self.read_prediction(case.prediction[0], case.limits)
        reference = self.read_reference(case.reference[0], case.limits)
        maps = CaseMaps(case.name, (reference, prediction), self.spacing_kji_mm, self.labels.allowed is None)
        facts: dict[str, list[str]] = {"in_reference": [], "one_side_empty": []}

        def pairs() -> Iterator[tuple[str, Pair]]:
            for region, labels in self.spec.regions().items():
                pair = Pair(maps, region, labels)
                in_reference, predicted = bool(pair.overlap.reference), bool(pair.overlap.prediction)
                if in_reference:
                    facts["in_reference"].append(region)
                if in_reference != predicted and not case.failed:
                    facts["one_side_empty"].append(region)
                if in_reference or predicted or case.failed or self.spec.both_empty != "skip":
                    yield region, pair

        return Comparison(pairs(), _digest(reference, self.spacing_kji_mm), notices, facts)

    def _made_up(self, stand_in: str) -> Runs:
        """Background everywhere, or else the label that the most regions share."""
        regions_of = Counter(label for labels in self.spec.regions().values() for label in labels)
        label = 0 if stand_in == EMPTY else regions_of.most_common(1)[0][0]
        shape = self.grid.shape[: self.grid.ndim][::-1]
        return Runs(shape, np.array([0, math.prod(shape)]), np.array([label], np.min_scalar_type(label)))


def _digest(reference: Runs, spacing_mm: tuple[float, ...]) -> str:
    """Of the reference's labels and spacing, whatever its file format. It starts as release 0.1's did."""
    spacing = zlib_ng.crc32(" ".join(f"{step:.4g}" for step in spacing_mm).encode())
    return f"{reference.count(reference.values != 0)} voxels, CRC {reference.checksum(spacing):08x}"
