"""The detection kind: the work on one case, and its record."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanjudge.contract.definition import Definition
from scanjudge.contract.inputs import PREDICTION, Case, Input
from scanjudge.contract.kind import Kind, Subjects
from scanjudge.contract.offers import Audit, Starter, StarterLines
from scanjudge.contract.readers.images import Mask
from scanjudge.contract.task import Gathered, Scoring, Task
from scanjudge.core.errors import ChallengeError, blame_ground_truth
from scanjudge.io import simpleitk
from scanjudge.io.grid import LPS_TO_RAS
from scanjudge.io.images import open_image
from scanjudge.io.source import Source
from scanjudge.kinds.detection.maps import DetectionMap
from scanjudge.kinds.detection.metrics import METRICS, DetectionCase, SensitivitySettings, part_of_rate
from scanjudge.kinds.detection.report import REPORT
from scanjudge.kinds.detection.spec import DetectionSpec
from scanjudge.metrics.detection import Detections
from scanjudge.results.cases import WHOLE

_STARTER = StarterLines(
    [
        "min_iou: 0.1  # the overlap from which a candidate can match a lesion",
        "connectivity: 26  # neighbouring voxels share a face (6), also an edge (18) or also a corner (26)",
    ]
)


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
    from scanjudge.metrics.candidates import find_lesions, match

    reference = case["reference"].reshape(case.grid.shape)
    confidence_ijk, candidates = case[PREDICTION]
    lesions = find_lesions(reference.T, spec.connectivity)
    if candidates:
        detections = match(lesions, candidates, spec.min_iou)
    elif case.failed:
        detections = Detections.worst(lesions.sizes().size)
    else:
        detections = Detections(lesions.sizes().size, (), (), 0.0)
    case.notes.facts["detections"] = detections.term()
    case.notes.digest = hashlib.sha256(np.stack([lesions.starts, lesions.ends]).tobytes()).hexdigest()[:16]
    reference, prediction = (np.broadcast_to(image, image.shape) for image in (reference, confidence_ijk))  # read-only
    return [(WHOLE, DetectionCase(case.name, reference, prediction, case.grid.spacing_mm, detections))]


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
    offers=[Starter(lambda task: _STARTER), Audit(write_perfect=write_perfect), REPORT],
)
