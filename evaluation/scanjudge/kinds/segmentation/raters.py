"""References by several raters: a label map from each, which a layout with `{rater}` finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from scanjudge.contract.places import PerCase
from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.contract.rules import Expected, Files, Read
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.kinds.segmentation.structures import naming
from scanjudge.metrics.geometry.runs import Runs, as_labels, read_only


@dataclass(frozen=True)
class Panel(Runs):
    """The first of `raters`, with the ignore label wherever any of them has it."""

    raters: tuple[Runs, ...] = field(kw_only=True)


class EachRater(PerCase):
    def find(self, folder: TaskFolder, cases: Sequence[str] | None) -> dict[str, Files]:
        return folder.raters


class RatersMaps(LabelRuns):
    bytes_per_voxel = 12

    def read(self, files: Files, expected: Expected) -> Read[Runs]:
        raters = []
        for file in files:
            with naming(file):
                raters.append(super().read((file,), expected).value)
        for array in (array for rater in raters for array in (rater.edges, rater.values) if array is not None):
            read_only(array)
        raters.sort(key=Runs.checksum)  # so that their names play no part
        first = raters[0]
        if self.ignore_label:
            labels = first.to_array()
            ignore_label = as_labels(np.array(self.ignore_label))
            for rater in raters[1:]:
                labels = np.where(rater.among([self.ignore_label]).to_array(), ignore_label, labels)
            first = Runs.from_array(labels)
        return Read(Panel(first.shape, first.edges, first.values, raters=tuple(raters)))
