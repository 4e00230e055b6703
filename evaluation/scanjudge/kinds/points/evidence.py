"""What the metrics share: every hit and false positive with its confidence, or every landmark's error."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from scanjudge.contract.evidence import Evidence
from scanjudge.core.errors import ChallengeError
from scanjudge.core.types import Array, Record
from scanjudge.kinds.points.cloud import Cloud, rows_of_cases
from scanjudge.kinds.points.predictions import Prediction
from scanjudge.kinds.points.references import References
from scanjudge.kinds.points.spec import PointsSpec
from scanjudge.results.cases import WHOLE
from scanjudge.results.entries import Entry

STORED = "matches"
_BESIDE_CALLS = ("labels", "pooled", "threshold", "references", "area_mm2")
FALSE_POSITIVES_OF_FAILURE = 10_000


class Points(NamedTuple):
    coordinates: Array  # (point, axis), in the unit of distances
    labels: list[str]  # each one's class or landmark; empty text without classes
    values: Array  # a prediction's confidence, or a reference's radius


class PointCase(NamedTuple):
    """A failed case has no predicted point."""

    case: str
    reference: Points
    prediction: Points
    failed: bool


@dataclass(frozen=True)
class Sides:
    """Both sides' points in the unit of distances, for a plug-in's metric and the report."""

    cases: Sequence[str]
    labels: Sequence[str]
    reference: Cloud
    neutral: Cloud
    prediction: Cloud
    failed: Array

    @classmethod
    def of(cls, truth: References, sent: Prediction) -> Self:
        reference, neutral, prediction = (
            replace(cloud, coordinates=truth.measured(cloud)) for cloud in (truth.cloud, truth.neutral, sent.cloud)
        )
        return cls(truth.cases, list(truth.labels.values()) or [WHOLE], reference, neutral, prediction, sent.failed)

    def among(self, picks: Array) -> Self:
        cases = [self.cases[pick] for pick in picks.tolist()]
        reference, neutral, prediction = (each.among(picks) for each in (self.reference, self.neutral, self.prediction))
        return type(self)(cases, self.labels, reference, neutral, prediction, self.failed[picks])

    def subjects(self) -> list[tuple[str, list[PointCase]]]:
        """Private copies, so that a plug-in can change nothing that others see."""

        def points(cloud: Cloud, place: int) -> Points:
            of_case = cloud[np.arange(*np.searchsorted(cloud.case, [place, place + 1]))]
            return Points(of_case.coordinates, [self.labels[label] for label in of_case.label.tolist()], of_case.value)

        cases = [
            PointCase(case, points(self.reference, place), points(self.prediction, place), bool(self.failed[place]))
            for place, case in enumerate(self.cases)
        ]
        return [(WHOLE, cases)]


@dataclass(frozen=True)
class Calls:
    """A row for each hit and each false positive, sorted by case. A failed case's row stands for many."""

    case: Array
    label: Array
    confidence: Array
    hits: Array
    false: Array

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(getattr(self, part.name)[rows] for part in fields(self)))


@dataclass(frozen=True)
class Found:
    labels: Sequence[str]
    pooled: bool  # the overall key counts all classes' points together
    threshold: float | None
    references: Array  # (case, class)
    area_mm2: Array
    calls: Calls
    sides: Sides | None = None  # not kept for `rank`

    def among(self, picks: Array) -> Self:
        rows, case = rows_of_cases(self.calls.case, picks)
        calls = replace(self.calls[rows], case=case)
        sides = self.sides and self.sides.among(picks)
        return replace(self, references=self.references[picks], area_mm2=self.area_mm2[picks], calls=calls, sides=sides)

    def subjects(self) -> list[tuple[str, list[PointCase]]]:
        assert self.sides
        return self.sides.subjects()

    @cached_property
    def counts(self) -> tuple[Array, Array]:
        """The hits and the false positives that reach the threshold, as (case, class)."""
        calls = self.calls if self.threshold is None else self.calls[self.calls.confidence >= self.threshold]
        cells, shape = calls.case * len(self.labels) + calls.label, self.references.shape
        hits, false = (
            np.bincount(cells, times, self.references.size).reshape(shape) for times in (calls.hits, calls.false)
        )
        return hits, false

    @cached_property
    def _levels(self) -> dict[tuple[int, ...], tuple[Calls, Array]]:
        return {}

    def by_confidence(self, labels: Sequence[int], weights: Array) -> tuple[Array, Array]:
        """These classes' hits and false positives of each distinct confidence, from the highest, for one draw."""
        key = tuple(labels)
        if key not in self._levels:
            calls = self.calls[np.isin(self.calls.label, labels)]
            self._levels[key] = calls, np.unique(-calls.confidence, return_inverse=True)[1]
        calls, level = self._levels[key]
        times = weights[calls.case]
        return np.bincount(level, times * calls.hits), np.bincount(level, times * calls.false)

    def stored(self, cases: Sequence[str]) -> Record:
        return {"cases": cases, **{name: getattr(self, name) for name in _BESIDE_CALLS}, **vars(self.calls)}


def matched(sides: Sides, spec: PointsSpec) -> tuple[Array, Array]:
    """The confidence at which each reference is found or NaN, and whether each prediction is false."""
    from scanjudge.metrics.points import MAX_PAIRS, Pairs, TooCrowdedError, match, near_pairs

    prediction = sides.prediction

    def pairs_with(marked: Cloud) -> Pairs:
        first, second = (cloud.case * len(sides.labels) + cloud.label for cloud in (marked, prediction))
        points = marked.coordinates, prediction.coordinates
        try:
            return near_pairs(*points, marked.value, groups=(first, second), inclusive=spec.at_radius == "hit")
        except TooCrowdedError:
            cause = f"More than {MAX_PAIRS} pairs of points lie within the radius"
            raise ChallengeError(f"{cause}. Check `unit` and `radius`.") from None

    points = sides.reference.coordinates, prediction.coordinates
    found_at, is_false = match(*points, prediction.value, pairs_with(sides.reference), spec.matching)
    if sides.neutral.case.size:
        is_false[pairs_with(sides.neutral).prediction] = False
    return found_at, is_false


def found_points(sides: Sides, found_at: Array, is_false: Array, spec: PointsSpec, area_mm2: Array) -> Found:
    references = sides.reference.counts(len(sides.cases), len(sides.labels))
    hits, false = sides.reference[~np.isnan(found_at)], sides.prediction[is_false]
    failed_case, failed_label = np.nonzero(np.broadcast_to(sides.failed[:, None], references.shape))
    penalty = np.maximum(10 * references[failed_case, failed_label], FALSE_POSITIVES_OF_FAILURE)
    case = np.concatenate([hits.case, false.case, failed_case])
    calls = Calls(
        case=case,
        label=np.concatenate([hits.label, false.label, failed_label]),
        confidence=np.concatenate([found_at[~np.isnan(found_at)], false.value, np.full(len(penalty), np.inf)]),
        hits=np.arange(len(case)) < len(hits.case),
        false=np.concatenate([np.zeros(len(hits.case), int), np.ones(len(false.case), int), penalty]),
    )
    in_order = calls[np.argsort(case, kind="stable")]
    return Found(sides.labels, spec.average == "pooled", spec.threshold, references, area_mm2, in_order, sides)


def landmark_offsets(sides: Sides) -> Array:
    """From the reference to the prediction, as (case, landmark, axis). NaN where either lacks the landmark."""
    shape = (2, len(sides.cases), len(sides.labels), sides.reference.coordinates.shape[1])
    reference, prediction = np.full(shape, np.nan)
    for table, cloud in ((reference, sides.reference), (prediction, sides.prediction)):
        table[cloud.case, cloud.label] = cloud.coordinates
    offsets: Array = prediction - reference
    return offsets


def restore(entry: Entry, task: str) -> Evidence:
    result = entry.tasks[task]
    if result.provenance.settings["mode"] == "landmarks":
        return Evidence.of(result.cases)
    record = entry.resampling(task, STORED, " with --details")
    calls = Calls(*(record[part.name] for part in fields(Calls)))
    found = Found(calls=calls, **{name: record[name] for name in _BESIDE_CALLS})
    return Evidence(record["cases"], result.cases, found)
