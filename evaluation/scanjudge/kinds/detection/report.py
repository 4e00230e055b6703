"""The curves over all lesions, for the report."""

from pathlib import Path

import numpy as np

from scanjudge.contract.offers import Report
from scanjudge.contract.task import Gathered, Scoring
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


REPORT = Report(Path(__file__).with_name("section.html"), _pictures, part_title="false positives per case")
