"""Matches the points of all cases, or measures their landmarks, and fills in each case's values."""

import numpy as np

from scanjudge.contract.evidence import Evidence
from scanjudge.contract.rules import ALL_CASES
from scanjudge.contract.task import Gathered, Scoring
from scanjudge.core.errors import Finding
from scanjudge.kinds.points.cloud import Cloud
from scanjudge.kinds.points.evidence import STORED, Found, Sides, found_points, landmark_offsets, matched
from scanjudge.kinds.points.predictions import Prediction
from scanjudge.kinds.points.references import References
from scanjudge.kinds.points.spec import LANDMARKS, PointsSpec
from scanjudge.metrics.froc import reach
from scanjudge.results.cases import WHOLE, CaseTable, PartValues

PointsScoring = Scoring[PointsSpec, References]
_OTHER_SCALE = 3  # the ratio of the two sides' spreads from which their units may differ


def part_of_limit(length: str) -> str:
    return length.replace(" ", "")


def sides_of(scoring: PointsScoring) -> Sides:
    facts = dict(scoring.measured[ALL_CASES].facts)
    failed = facts.pop("failed")
    return Sides.of(scoring.task.truth, Prediction(Cloud(**facts), failed))


def gather(scoring: PointsScoring, gathered: Gathered) -> None:
    task, sides = scoring.task, sides_of(scoring)
    truth, spec = task.truth, task.spec
    shared: Sides | Found = sides
    if truth.mode == LANDMARKS:
        values = _landmark_values(sides, truth, spec, {metric.name for metric in task.metrics})
    else:
        shared = found_points(sides, *matched(sides, spec), spec, truth.area_mm2)
        values = _counts(shared)
        gathered.records = {STORED: shared.stored(truth.cases)}
    failed = [truth.cases[place] for place in np.flatnonzero(sides.failed).tolist()]
    gathered.table = CaseTable(dict(zip(truth.cases, values, strict=True)), failed=failed)
    gathered.evidence = Evidence(truth.cases, gathered.table, shared)
    gathered.references = {"points": truth.digest()}
    # As the files decided them, so that stating them changes nothing.
    labels = {"landmarks": list(truth.labels)} if truth.mode == LANDMARKS else {"classes": dict(truth.labels)}
    gathered.settings |= {"mode": truth.mode, "coordinates": list(truth.coordinates), **labels}
    finds_points = isinstance(shared, Found) and shared.calls.hits.sum() > len(sides.prediction.case) / 10
    if not finds_points and _differ_in_scale(sides):
        cause = "the predicted coordinates are on another scale than the marked ones"
        gathered.private_notices.append(Finding.general(cause, fix=f"Check that both are in {spec.unit}."))


def _differ_in_scale(sides: Sides) -> bool:
    if not sides.prediction.case.size:
        return False
    smaller, larger = sorted(np.abs(cloud.coordinates).mean() for cloud in (sides.reference, sides.prediction))
    return bool(larger > _OTHER_SCALE * smaller)


def _counts(found: Found) -> list[PartValues]:
    table = np.stack([found.references, *found.counts], axis=-1).astype(int).tolist()
    names = ("marked", "found", "false_positives")
    parts = found.labels if len(found.labels) > 1 else [WHOLE]
    return [
        {part: dict(zip(names, counts, strict=True)) for part, counts in zip(parts, of_case, strict=True)}
        for of_case in table
    ]


def _landmark_values(sides: Sides, truth: References, spec: PointsSpec, metrics: set[str]) -> list[PartValues]:
    """Each marked landmark's error, and the share of them within each limit."""
    is_marked = sides.reference.counts(len(sides.cases), len(sides.labels)) > 0
    errors = np.linalg.norm(landmark_offsets(sides), axis=2)
    limits = {part_of_limit(limit): truth.scale.length(limit) for limit in spec.success_within if "sdr" in metrics}
    successes = {
        part: (errors <= reach(np.array(limit), spec.at_radius == "hit")).sum(axis=1).tolist()
        for part, limit in limits.items()
    }
    if spec.worst_error:  # so that leaving a hard case out gains nothing
        errors = np.fmin(errors, truth.scale.length(spec.worst_error))
    values: list[PartValues] = []
    for case, (of_case, marks) in enumerate(zip(errors.tolist(), is_marked.tolist(), strict=True)):
        parts = {
            name: {"mre": error} for name, error, marked in zip(sides.labels, of_case, marks, strict=True) if marked
        }
        shares = {part: {"sdr": counts[case] / len(parts)} for part, counts in successes.items() if parts}
        values.append(parts | shares)
    return values
