"""The curves over all lesions, and each case's hits and misses, for the report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scanjudge.contract.offers import Report
from scanjudge.contract.task import PREDICTION, Case, Gathered, Scoring
from scanjudge.contract.views import Outlines, Viewer, largest_marks, object_marks
from scanjudge.core.errors import count
from scanjudge.kinds.detection.spec import DetectionSpec
from scanjudge.metrics.curves import thinned
from scanjudge.metrics.detection import Detections, DetectionSet


def _pictures(scoring: Scoring[DetectionSpec, None], gathered: Gathered) -> dict[str, object]:
    """Both are drawn as the steps that the scores use."""
    cases = DetectionSet([Detections(*case.facts["detections"]) for case in scoring.measured.values()])
    if not cases.has_lesion.any():
        return {}
    everyone = np.ones((1, len(scoring.measured)))
    (rates,), (recall,) = cases.froc(everyone)
    (precision,) = cases.lesion_curve(everyone).precision()
    return {
        "froc": thinned(rates.repeat(2)[1:], recall.repeat(2)[:-1]),
        "precision_recall": thinned(recall.repeat(2)[:-1], precision.repeat(2)[1:]),
    }


def _worst(scoring: Scoring[DetectionSpec, None], gathered: Gathered) -> dict[str, dict[str, float]]:
    rows = {}
    for name, case in scoring.measured.items():
        found = Detections(*case.facts["detections"])
        rows[name] = {
            "lesions": found.lesions,
            "missed": found.lesions - len(found.hits),
            "false positives": len(found.false_positives),
            "their highest confidence": float(max(found.false_positives, default=0)),
        }
    flawed = [name for name, row in rows.items() if row["missed"] or row["false positives"]]
    flawed.sort(key=lambda name: (-rows[name]["missed"], -rows[name]["their highest confidence"]))
    return {name: rows[name] for name in flawed}


def _views(case: Case, scoring: Scoring[DetectionSpec, None], parts: Sequence[str]) -> list[Outlines]:
    """The marks are the missed lesions, then the false positives from the most confident on, then the hits."""
    from scanjudge.metrics.candidates import find_lesions, match

    spec = scoring.task.spec
    reference = case["reference"].reshape(case.grid.shape)
    confidence_ijk, candidates = case[PREDICTION]
    lesions = find_lesions(reference.T, spec.connectivity)
    found = match(lesions, candidates, spec.min_iou)
    confidence = candidates.confidence
    is_missed = ~np.isin(np.arange(lesions.sizes().size), found.pairs.reference[found.matches])
    false = sorted(np.flatnonzero(~found.ignored[1]).tolist(), key=lambda number: -confidence[number])
    hits = sorted(found.pairs.prediction[found.matches].tolist(), key=lambda number: confidence[number])

    def of_false(number: int) -> str:
        iou = found.pairs.iou[found.pairs.prediction == number].max(initial=0)
        why = f" (IoU {iou:.3g}, under {spec.min_iou:g})" if iou else ""
        return f"False positive at confidence {confidence[number]:.3g}{why}"

    marks = [
        *largest_marks(lesions, is_missed, "Missed lesion"),
        *object_marks(candidates.pieces, false, of_false),
        *object_marks(candidates.pieces, hits, lambda n: f"Hit at confidence {confidence[n]:.3g}"),
    ]
    missed_ijk = lesions.mask(np.flatnonzero(is_missed)).to_array(reference.T.shape).T
    false_ijk = candidates.pieces.mask(np.array(false, int)).to_array(reference.T.shape).T
    summary = f"{is_missed.sum()} of {count(is_missed.size, 'lesion')} missed, {count(len(false), 'false positive')}"
    prediction = confidence_ijk.reshape(case.grid.shape)
    return [Outlines(reference, prediction, marks=marks, wrong=(missed_ijk, false_ijk), summary=summary)]


VIEWER = Viewer(_views, _worst, worst_by="missed lesions, then the most confident false positive")
REPORT = Report(Path(__file__).with_name("section.html"), _pictures, part_title="false positives per case")
