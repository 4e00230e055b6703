"""The errors of each target, or the survival of the cases by their predicted risk."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scanjudge.contract.offers import Report
from scanjudge.contract.task import AnyScoring, Gathered
from scanjudge.core.types import Array
from scanjudge.kinds.regression.metrics import Numbers
from scanjudge.metrics.curves import thinned
from scanjudge.metrics.regression import kaplan_meier

_MOST_TARGETS, _MOST_DOTS, _LISTED = 12, 400, 5


@dataclass(frozen=True)
class Panel:
    """`reference` and `prediction` have the cases that get a dot. `largest` has cases with those two values."""

    name: str
    reference: Array
    prediction: Array
    errors: Array
    largest: list[tuple[str, float, float]]


def _panel(numbers: Numbers, cases: list[str], target: int) -> Panel:
    sent = np.flatnonzero(~numbers.failed)
    reference, prediction = numbers.reference[:, target], numbers.prediction[:, target]
    errors = prediction - reference
    by_error = sent[np.argsort(-np.abs(errors[sent]), kind="stable")]
    shown = by_error[np.unique(np.linspace(0, len(sent) - 1, _MOST_DOTS).round().astype(int))]
    largest = [(cases[n], reference[n], prediction[n]) for n in by_error[:_LISTED]]
    return Panel(numbers.targets[target], reference[shown], prediction[shown], errors[sent], largest)


def _survival_curves(numbers: Numbers) -> list[tuple[str, Array, Array]]:
    """Of the cases whose risk is above the median, and of the others."""
    risk = numbers.risk(0)
    median = np.nanmedian(risk)
    is_high = risk > median if (risk > median).any() else risk >= median
    curves = []
    for style, members in (("prediction", is_high), ("reference", ~is_high & ~numbers.failed)):
        if members.any():
            times, shares = thinned(*kaplan_meier(numbers.reference[members, 0], numbers.event[members]))
            curves.append((style, times.repeat(2)[1:], shares.repeat(2)[:-1]))
    return curves


def _pictures(scoring: AnyScoring, gathered: Gathered) -> dict[str, object]:
    numbers = gathered.evidence and gathered.evidence.shared
    assert isinstance(numbers, Numbers)
    spec = scoring.task.spec
    targets = [] if spec.larger_means else range(len(numbers.targets))
    return {
        "panels": [_panel(numbers, scoring.task.truth.cases, target) for target in targets[:_MOST_TARGETS]],
        "not_shown": len(targets[_MOST_TARGETS:]),
        "unit": f" ({spec.unit})" if spec.unit else "",
        "survival": _survival_curves(numbers) if spec.larger_means else [],
        "time": numbers.targets[0],
    }


REPORT = Report(Path(__file__).with_name("section.html"), _pictures, part_title="target")
