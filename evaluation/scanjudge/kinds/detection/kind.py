"""The detection kind: reading a map, the work on one case, and the kind's record."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.kind import Kind, Subjects
from scanjudge.contract.offers import Audit, Starter, StarterLines
from scanjudge.contract.readers.images import GridReader, Mask
from scanjudge.contract.rules import Expected, Files, Read
from scanjudge.contract.task import PREDICTION, Case, Gathered, Input, Scoring, Task
from scanjudge.core.errors import BadFileError, ChallengeError, LimitError, blame_ground_truth, count
from scanjudge.core.types import Array
from scanjudge.io import simpleitk
from scanjudge.io.grid import LPS_TO_RAS, Grid
from scanjudge.io.images import open_image
from scanjudge.io.source import Source
from scanjudge.kinds.detection.metrics import METRICS, DetectionCase, SensitivitySettings, part_of_rate
from scanjudge.kinds.detection.report import REPORT, VIEWER
from scanjudge.kinds.detection.spec import DetectionSpec
from scanjudge.metrics.detection import MAX_CANDIDATES, Detections
from scanjudge.results.cases import WHOLE

if TYPE_CHECKING:
    from scanjudge.metrics.candidates import Candidates

_EXTRACT = (
    "Extract candidates first: threshold the map, fill each connected piece with one confidence (such as its highest "
    "probability), and set the rest to 0."
)
_STARTER = StarterLines(
    [
        "min_iou: 0.1  # the overlap from which a candidate can match a lesion",
        "connectivity: 26  # neighbouring voxels share a face (6), also an edge (18) or also a corner (26)",
    ]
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


def _has_lesion(file: Source) -> bool:
    with blame_ground_truth(file.name), open_image(file) as image:
        return any(piece.any() for piece in image.pieces())


def load(definition: Definition) -> Task[DetectionSpec, None]:
    spec = definition.spec(DetectionSpec)
    if definition.folder.initialising and all(map(_has_lesion, definition.folder.references.values())):
        spec = definition.spec(DetectionSpec, metrics=["ap"])  # AUROC needs a healthy case
    inputs = {
        "reference": Input(Mask(geometry=spec.geometry)),
        PREDICTION: Input(DetectionMap(geometry=spec.geometry, connectivity=spec.connectivity)),
    }
    task = definition.task(spec, inputs, None)
    of_rates = [
        metric.score_key.of_part(part_of_rate(rate))
        for metric in task.metrics
        if isinstance(settings := task.selection.settings_of(metric, WHOLE), SensitivitySettings)
        for rate in settings.false_positives_per_case
    ]
    return replace(task, keys=[*task.keys, *of_rates])


def subjects(case: Case, spec: DetectionSpec) -> Subjects:
    from scanjudge.metrics.candidates import Candidates, candidate_table, find_lesions, match, summary

    reference = case["reference"].reshape(case.grid.shape)
    confidence_ijk, candidates = case[PREDICTION]
    candidates = candidates or Candidates.none()
    lesions = find_lesions(reference.T, spec.connectivity)
    found = match(lesions, candidates, spec.min_iou)
    detections = Detections.worst(lesions.sizes().size) if case.failed else summary(found, candidates)
    table = partial(candidate_table, found, candidates, abs(float(np.linalg.det(case.grid.affine))))
    case.notes.facts["detections"] = detections.term()
    case.notes.digest = hashlib.sha256(np.stack([lesions.starts, lesions.ends]).tobytes()).hexdigest()[:16]
    reference, prediction = (np.broadcast_to(image, image.shape) for image in (reference, confidence_ijk))  # read-only
    return [(WHOLE, DetectionCase(case.name, reference, prediction, case.grid.spacing_mm, detections, table))]


def gather(scoring: Scoring[DetectionSpec, None], gathered: Gathered) -> None:
    by_case = {name: Detections(*case.facts["detections"]) for name, case in scoring.measured.items()}
    for name, found in by_case.items():
        counts = {
            "lesions": found.lesions,
            "found": len(found.hits),
            "false_positives": len(found.false_positives) * found.repeats,
            "confidence": found.confidence,
        }
        gathered.table.values[name][WHOLE] = counts | gathered.table.values[name][WHOLE]
    has_lesion = [found.lesions > 0 for found in by_case.values()]
    for metric in scoring.task.metrics:
        needs_both = metric.name in ("auroc", "score")
        if not metric.plugin and (not any(has_lesion) or (needs_both and all(has_lesion))):
            needs = "cases with and without a lesion" if needs_both else "a lesion"
            raise ChallengeError(
                f"{metric.key} needs {needs} in the ground truth; take {metric.name} out of `metrics`."
            )


def write_perfect(task: Task[DetectionSpec, None], target: Path) -> None:
    """A mask may hold grades, which are no confidences."""
    for name in task.references:
        case = task.case(name, (), task.folder.limits)
        mask_ijk = case["reference"].reshape(case.grid.shape)
        with simpleitk.library() as sitk:
            image = sitk.GetImageFromArray(mask_ijk.T.astype(np.uint8))
            image.SetSpacing(case.grid.spacing_mm)
            image.SetOrigin(LPS_TO_RAS @ case.grid.origin_mm)
            image.SetDirection((LPS_TO_RAS @ np.transpose(case.grid.directions)).ravel())
            sitk.WriteImage(image, target / f"{name}.mha", useCompression=True)


KIND = Kind(
    name="detection",
    title="Detection",
    spec=DetectionSpec,
    load=load,
    subjects=subjects,
    metrics=METRICS,
    gather=gather,
    offers=[Starter(lambda task: _STARTER), Audit(write_perfect=write_perfect), REPORT, VIEWER],
)
