"""TopCoW 2024: means over the classes that a case has on either side, and the detection of four small vessels."""

from dataclasses import replace
from typing import Any

from scanjudge.kinds.segmentation import metrics
from scanjudge.plugins import LEFT_OUT, Metric, Pair, segmentation_metric

DETECTION_IOU = 0.25


def _over_present_classes(general: Metric) -> Metric:
    """A class that neither side has is left out. If that leaves none, the script gives every score 0."""

    def compute(pair: Pair, *settings: Any) -> Any:
        if pair.overlap.reference or pair.overlap.prediction:
            return general(pair, *settings)
        return LEFT_OUT if any(side.values.any() for side in pair.maps.runs) else 0.0

    return replace(general, name=f"topcow_{general.name}", measure=compute)


DICE = _over_present_classes(metrics.dice)
HD95 = _over_present_classes(metrics.hd95)
BETTI0 = _over_present_classes(metrics.betti0)
CLDICE = _over_present_classes(metrics.cldice)


def _f1(cases: list[tuple[float, float]]) -> float:
    found, wrong = map(sum, zip(*cases, strict=True))
    return 2 * found / (2 * found + wrong) if found else 0.0


@segmentation_metric(key="DetectionF1", higher_is_better=True, best=1.0, worst=0.0, reduce=_f1)
def topcow_detection(pair: Pair) -> tuple[bool, bool]:
    """The F1 score, over the cases, of finding the vessel with an IoU of at least 0.25."""
    present = bool(pair.overlap.reference)
    found = present and pair.overlap.iou >= DETECTION_IOU
    missed_or_false = not found and (present or bool(pair.overlap.prediction) or pair.failed)
    return found, missed_or_false
