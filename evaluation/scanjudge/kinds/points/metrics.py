"""The kind's metrics. Those of found points pool the counts of all cases; those of landmarks are means over cases."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from scanjudge.contract.evidence import OVERALL, Part, Score, Scores, with_overall
from scanjudge.contract.metric import Metric
from scanjudge.core.schema import Lower, NonNegative, OneOrMore, Settings
from scanjudge.core.types import Array
from scanjudge.kinds.points.evidence import Found
from scanjudge.kinds.points.spec import DETECTION, LANDMARKS
from scanjudge.metrics.curves import ratio
from scanjudge.metrics.froc import Reading, Shape, froc_curve, read_curve

_FEW_POINTS = 2  # in a case, which is then as good as right or wrong


def _distinct(rates: list[float]) -> list[float]:
    if len(set(rates)) < len(rates):
        raise ValueError("a rate is listed twice; in a list, write decimals with a point")
    return rates


class FrocSettings(Settings):
    false_positives: Annotated[list[NonNegative], Field(min_length=1), AfterValidator(_distinct), OneOrMore] = Field(
        [0.125, 0.25, 0.5, 1, 2, 4, 8], description="the rates at which FROC reads the sensitivity"
    )
    false_positives_per: Annotated[Literal["case", "mm2"], Lower] = Field("case", description="or mm2")
    froc_reading: Annotated[Reading, Lower] = Field("step", description="or linear, or nearest")
    froc_curve: Annotated[Shape, Lower] = Field("whole", description="or without_lowest, or thinned")


def _by_class(found: Found, weights: Array, score: Callable[[Sequence[int]], Array]) -> Scores:
    """`score` gives the draws of some classes together. The references alone decide where there is none."""

    def of(labels: Sequence[int]) -> Score:
        references = found.references[:, labels].sum(axis=1)
        draws = np.where(weights @ references > 0, score(labels), np.nan)
        is_marked = references > 0
        return Score(draws, [is_marked], hit_or_miss=references.sum() <= _FEW_POINTS * is_marked.sum())

    every = range(len(found.labels))
    if len(every) == 1:
        return {OVERALL: of(every)}
    by_class: dict[Part, Score] = {name: of([label]) for label, name in enumerate(found.labels)}
    return {OVERALL: of(every), **by_class} if found.pooled else with_overall(by_class)


def _of_counts(formula: Callable[[Array, Array, Array], Array], found: Found, weights: Array, settings: None) -> Scores:
    totals = [weights @ counts for counts in (*found.counts, found.references)]
    return _by_class(found, weights, lambda labels: formula(*(total[:, labels].sum(axis=1) for total in totals)))


def curve(found: Found, labels: Sequence[int], weights: Array, settings: FrocSettings) -> tuple[Array, Array]:
    """The rates of false positives and the sensitivities, under one row of weights."""
    hits, false = froc_curve(*found.by_confidence(labels, weights), settings.froc_curve)
    if settings.froc_reading == "nearest" and false[-1]:
        # LUNA16's code and UNICORN's go by way of a share. Its rounding decides a rate halfway between two points.
        false = false / false[-1] * false[-1]
    exposure = weights @ found.area_mm2 if settings.false_positives_per == "mm2" else weights.sum()
    return false / exposure, hits / max(weights @ found.references[:, labels].sum(axis=1), 1)


def _froc(found: Found, weights: Array, settings: FrocSettings) -> Scores:
    wanted = np.array(settings.false_positives)

    def score(labels: Sequence[int]) -> Array:
        curves = (curve(found, labels, row, settings) for row in weights)
        return np.array([read_curve(*each, wanted, settings.froc_reading).mean() for each in curves])

    return _by_class(found, weights, score)


_share = partial(Metric, higher_is_better=True, best=1.0, worst=0.0)

OF_MODE = {
    DETECTION: (
        _share(
            name="f1",
            key="F1",
            reduce=partial(_of_counts, lambda hits, false, marked: ratio(2 * hits, hits + false + marked)),
            description="The harmonic mean of precision and recall, over the points of all cases",
        ),
        _share(
            name="precision",
            key="Precision",
            reduce=partial(_of_counts, lambda hits, false, marked: ratio(hits, hits + false, undefined=0.0)),
            description="Share of the found points that are hits",
        ),
        _share(
            name="recall",
            key="Recall",
            reduce=partial(_of_counts, lambda hits, false, marked: ratio(hits, marked)),
            description="Share of the marked points that are found",
        ),
        _share(
            name="froc",
            key="FROC",
            reduce=_froc,
            settings=FrocSettings,
            description="Mean share of the marked points found, at stated rates of false positives",
        ),
    ),
    LANDMARKS: (
        Metric(
            name="mre",
            key="MRE",
            higher_is_better=False,
            unit="mm",
            best=0.0,
            worst=lambda *_: math.inf,  # a task states its own, as `worst_error`
            description="Mean radial error: the distance of a landmark from its reference",
        ),
        _share(name="sdr", key="SDR", description="Success detection rate: share of the landmarks within a distance"),
    ),
}
METRICS = (*OF_MODE[DETECTION], *OF_MODE[LANDMARKS])
