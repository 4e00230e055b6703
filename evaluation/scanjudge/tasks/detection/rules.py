"""What a detection map must look like, and reading one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from scanjudge.core.errors import BadFileError, Finding, LimitError, blame_submission, count
from scanjudge.core.limits import Limits
from scanjudge.core.types import Array, Record
from scanjudge.execution.jobs import Job, Runtime
from scanjudge.io.placement import ReferenceGrid, read_on_grid
from scanjudge.io.records import fingerprint
from scanjudge.io.source import Source
from scanjudge.metrics.detection import MAX_CANDIDATES
from scanjudge.tasks.rules import Files, GridRules

if TYPE_CHECKING:
    from scanjudge.metrics.candidates import Candidates

_EXTRACT = (
    "Extract candidates first: threshold the map, fill each connected piece with one confidence (such as its highest "
    "probability), and set the rest to 0."
)


@dataclass(frozen=True)
class MapReader:
    grid: ReferenceGrid
    connectivity: Literal[6, 18, 26]

    def read(self, file: Source, limits: Limits) -> tuple[Array, Candidates, tuple[Finding, ...]]:
        """The map as (i, j, k), its candidates, and notices."""
        from scanjudge.metrics.candidates import Candidates

        with blame_submission(file.name):
            values, notices = read_on_grid(file, self.grid, limits, DetectionRules.content)
            low, high = values.min(), values.max()
            if not 0 <= low <= high <= 1:
                cause = "confidences are NaN or not from 0 to 1"
                raise BadFileError(cause, f"found {low:.6g} to {high:.6g}", "Send probabilities, with 0 as background.")
            candidates = Candidates.of(values.T, self.connectivity)
            found = count(candidates.confidence.size, "candidate")
            if candidates.is_softmax:
                detail = f"{candidates.distinct_values} different values in {found}"
                raise BadFileError("map is a raw softmax, not a set of candidates", detail, _EXTRACT)
            if candidates.confidence.size > MAX_CANDIDATES:
                raise LimitError("map has too many candidates", f"{found}, at most {MAX_CANDIDATES}", "Keep the best.")
        return values, candidates, notices


class DetectionRules(GridRules):
    content: ClassVar[str] = "detection map"

    kind: Literal["detection"] = "detection"
    connectivity: Literal[6, 18, 26]

    def reader(self, case: str) -> MapReader:
        return MapReader(self.reference_grid(case), self.connectivity)

    def verification(self, case: str, files: Files, limits: Limits) -> Job[Any]:
        return Job(verify, case, files, self.reader(case), fingerprint(repr(self.reader(case))), limits=limits)

    def instructions(self) -> list[str]:
        return self.grid_instructions(
            f"Each file is a detection map: 0 for background, and each candidate a {self.connectivity}-connected piece "
            "filled with one confidence, at most 1. A raw softmax is refused."
        )


def verify(job: Job[MapReader], _: Runtime) -> Record:
    job.plan.read(job.files[0], job.limits)
    return {}
