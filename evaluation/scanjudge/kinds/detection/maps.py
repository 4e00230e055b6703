"""What a detection map must look like, and reading one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np

from scanjudge.contract.reader import Expected, Files, Read
from scanjudge.contract.readers.images import GridReader
from scanjudge.core.errors import BadFileError, LimitError, count
from scanjudge.core.types import Array
from scanjudge.io.grid import Grid
from scanjudge.metrics.detection import MAX_CANDIDATES

if TYPE_CHECKING:
    from scanjudge.metrics.candidates import Candidates

_EXTRACT = (
    "Extract candidates first: threshold the map, fill each connected piece with one confidence (such as its highest "
    "probability), and set the rest to 0."
)


class Marked(NamedTuple):
    confidence_ijk: Array
    candidates: Candidates | None  # None in the empty map


class DetectionMap(GridReader[Marked]):
    content: ClassVar[str] = "detection map"
    reads_labels: ClassVar[bool] = True
    bytes_per_voxel: ClassVar[int] = 16

    connectivity: Literal[6, 18, 26] = 26

    def read(self, files: Files, expected: Expected) -> Read[Marked]:
        from scanjudge.metrics.candidates import Candidates

        values, notices = self.voxels(files, expected)
        low, high = values.min(), values.max()
        if not (low >= 0 and high <= 1):
            cause = "confidences are NaN or not from 0 to 1"
            raise BadFileError(cause, f"found {low:.6g} to {high:.6g}", "Send probabilities, with 0 as background.")
        candidates = Candidates.of(values.T, self.connectivity)
        found = count(candidates.confidence.size, "candidate")
        if candidates.is_softmax:
            detail = f"{candidates.distinct_values} different values in {found}"
            raise BadFileError("map is a raw softmax, not a set of candidates", detail, _EXTRACT)
        if candidates.confidence.size > MAX_CANDIDATES:
            raise LimitError("map has too many candidates", f"{found}, at most {MAX_CANDIDATES}", "Keep the best.")
        return Read(Marked(values, candidates), notices)

    def empty(self, expected: Expected) -> Marked:
        return Marked(np.zeros(self.grid(expected).grid.shape, np.float32), None)

    def instructions(self, grids: Sequence[Grid]) -> list[str]:
        content = (
            f"Each file is a detection map: 0 for background, and each candidate a {self.connectivity}-connected piece "
            "filled with one confidence, at most 1. A raw softmax is refused."
        )
        return [content, *super().instructions(grids)]
