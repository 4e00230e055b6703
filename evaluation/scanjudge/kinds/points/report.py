"""For the report: the FROC curves, and where the errors lie."""

from pathlib import Path

import numpy as np

from scanjudge.contract.offers import Report
from scanjudge.contract.task import Gathered
from scanjudge.core.types import Array
from scanjudge.kinds.points.evidence import Found, Sides, landmark_offsets, matched
from scanjudge.kinds.points.gather import PointsScoring
from scanjudge.kinds.points.metrics import FrocSettings, curve
from scanjudge.metrics.curves import thinned
from scanjudge.results.cases import WHOLE

_SHOWN_CASES, _SHOWN_CURVES, _SHOWN_POINTS = 3, 8, 1500
_NAMED_LANDMARKS = 3
_SIDE = 1000  # of a map, as section.html draws it


def _on_map(points: Array, among: Array) -> list[list[int]]:
    """x and y in a square that holds all of `among`."""
    low, high = among[:, :2].min(axis=0), among[:, :2].max(axis=0)
    scaled = (points[:, :2] - (low + high) / 2) / ((high - low).max() or 1) + 0.5
    places: list[list[int]] = np.rint(_SIDE * scaled).astype(int).tolist()
    return places


def _width(points: Array) -> float:
    """Of the square that holds them all, in the unit of distances."""
    return float(np.ptp(points[:, :2], axis=0).max())


def _map_of_case(case: Sides, scoring: PointsScoring) -> dict[str, object]:
    """A crowded case shows the part around its middle point."""
    found_at, is_false = matched(case, scoring.task.spec)
    threshold = scoring.task.spec.threshold
    lowest = -np.inf if threshold is None else threshold
    marked, false = (
        case.reference.coordinates,
        case.prediction.coordinates[is_false & (case.prediction.value >= lowest)],
    )
    points = np.concatenate([marked, false])
    sorts = np.concatenate([np.where(found_at >= lowest, "found", "missed"), np.full(len(false), "false")])
    shown = np.argsort(np.abs(points - np.median(points, axis=0))[:, :2].max(axis=1))[:_SHOWN_POINTS]
    places = _on_map(points[shown], points[shown])
    marks = list(zip(sorts[shown].tolist(), places, strict=True))
    return {"case": case.cases[0], "marks": marks, "all": len(points), "width": _width(points[shown])}


def _of_found(found: Found, scoring: PointsScoring) -> dict[str, object]:
    assert found.sides
    hits, false = found.counts
    errors = np.where(found.sides.failed, 0, (found.references - hits + false).sum(axis=1))
    worst = [case for case in np.argsort(-errors, kind="stable")[:_SHOWN_CASES] if errors[case]]
    pictures: dict[str, object] = {"maps": [_map_of_case(found.sides.among(np.array([n])), scoring) for n in worst]}
    for metric in scoring.task.metrics:
        if isinstance(settings := scoring.task.selection.settings_of(metric, WHOLE), FrocSettings):
            labels = np.flatnonzero(found.references.any(axis=0))[:_SHOWN_CURVES].tolist()
            curves = {found.labels[label]: _drawn(found, label, settings) for label in labels}
            pictures |= {"curves": curves, "per": settings.false_positives_per, "last": max(settings.false_positives)}
    return pictures


def _drawn(found: Found, label: int, settings: FrocSettings) -> tuple[Array, Array]:
    """Up to the highest rate that is read."""
    rates, sensitivity = curve(found, [label], np.ones(len(found.references)), settings)
    if settings.froc_reading == "step":
        rates, sensitivity = rates.repeat(2)[1:], sensitivity.repeat(2)[:-1]
    last = max(settings.false_positives)
    shown = rates <= last
    return thinned(np.append(rates[shown], last), np.append(sensitivity[shown], np.interp(last, rates, sensitivity)))


def _of_landmarks(sides: Sides) -> dict[str, object]:
    offsets = landmark_offsets(sides)
    errors = np.linalg.norm(offsets, axis=2)
    is_known = ~np.isnan(errors)
    means = np.nansum(errors, axis=1) / is_known.sum(axis=1).clip(1)
    maps = []
    for case in np.argsort(-means, kind="stable")[:_SHOWN_CASES]:
        if means[case]:
            marked = sides.reference.among(np.array([case]))
            marked = marked[is_known[case, marked.label]][:_SHOWN_POINTS]
            ends = marked.coordinates, marked.coordinates + offsets[case, marked.label]
            starts, tips = (_on_map(points, np.concatenate(ends)) for points in ends)
            names = [sides.labels[label] for label in marked.label]
            arrows = list(zip(names, starts, tips, strict=True))
            by_error = np.argsort(-errors[case, marked.label], kind="stable")[:_NAMED_LANDMARKS]
            largest = [(names[n], errors[case, marked.label[n]]) for n in by_error]
            width = _width(np.concatenate(ends))
            maps.append({"case": sides.cases[case], "arrows": arrows, "largest": largest, "width": width})
    return {"maps": maps}


def _pictures(scoring: PointsScoring, gathered: Gathered) -> dict[str, object]:
    shared = gathered.evidence and gathered.evidence.shared
    assert isinstance(shared, Found | Sides)
    pictures = _of_found(shared, scoring) if isinstance(shared, Found) else _of_landmarks(shared)
    return pictures | {"unit": scoring.task.truth.scale.of_distances}


REPORT = Report(Path(__file__).with_name("section.html"), _pictures, part_title="class or landmark")
