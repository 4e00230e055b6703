"""The curves and confusion matrices of the report."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scanjudge.contract.offers import Report
from scanjudge.contract.rules import ALL_CASES
from scanjudge.contract.task import AnyScoring, Gathered
from scanjudge.core.types import Array
from scanjudge.kinds.classification.metrics import Answers
from scanjudge.metrics.classification import Calibration
from scanjudge.metrics.curves import thinned

_MOST_SHOWN = 40  # columns, or classes of a matrix
Points = tuple[Array, Array]


@dataclass(frozen=True)
class Panel:
    """What is shown of one column, or of all classes together. `matrix` is [reference, prediction] over `classes`."""

    name: str
    roc: Points | None = None
    calibration: Points | None = None
    classes: tuple[str, ...] = ()
    matrix: Array | None = None


def _reliability(calibration: Calibration) -> Points:
    filled = np.flatnonzero(calibration.cases[0])
    cases = calibration.cases[0, filled]
    return calibration.confidence[0, filled] / cases, calibration.hits[0, filled] / cases


def _pictures(scoring: AnyScoring, gathered: Gathered) -> dict[str, object]:
    answers = gathered.evidence and gathered.evidence.shared
    assert isinstance(answers, Answers)
    has_probabilities = not scoring.measured[ALL_CASES].facts["classes_only"]
    bins = gathered.settings["ece_bins"]
    scheme = answers.scheme
    columns = answers.columns
    everyone = np.ones((1, len(answers.reference)))
    counts = columns.counts(everyone)
    panels = []
    if answers.choices:
        calibration = _reliability(answers.choices.calibration(bins, everyone)) if has_probabilities else None
        matrix = answers.choices.confusion(everyone)[0] if len(scheme.classes) <= _MOST_SHOWN else None
        panels.append(Panel("Predicted class", None, calibration, scheme.classes, matrix))
    for n, name in enumerate(scheme.columns[:_MOST_SHOWN]):
        roc = calibration = None
        if has_probabilities:
            calibration = _reliability(columns.calibration(n, bins, everyone))
            curve = columns.sorted[n].curve(everyone)
            true, false = curve.true[0], curve.false[0]
            roc = thinned(false / false[-1], true / true[-1]) if true[-1] and false[-1] else None
        if not answers.choices:
            matrix = np.array([[counts.tn, counts.fp], [counts.fn, counts.tp]])[:, :, 0, n]
            title = scheme.labels[0] if scheme.classes else name
            panels.append(Panel(title, roc, calibration, scheme.classes or ("absent", "present"), matrix))
        elif has_probabilities:
            panels.append(Panel(f"{name} against the rest", roc, calibration))
    return {"panels": panels, "not_shown": max(len(scheme.columns) - _MOST_SHOWN, 0)}


REPORT = Report(Path(__file__).with_name("section.html"), _pictures, part_title="label")
