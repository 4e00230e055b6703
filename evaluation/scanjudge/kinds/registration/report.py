"""For the report: the worst pairs' labels after the warp, and where their fields stretch or fold space."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scanjudge.contract.offers import Report
from scanjudge.contract.task import Case, Gathered, Scoring
from scanjudge.core.types import Array
from scanjudge.io.grid import LPS, Plane, Reordering, orthogonal_planes
from scanjudge.kinds.registration.spec import RegistrationSpec
from scanjudge.results.cases import ITEMISED

_LARGEST_DOUBLINGS = 2.0  # the end of the colour scale


@dataclass(frozen=True)
class WorstPair:
    """In `outlines`, bit 0 is the fixed image's `label` and bit 1 the warped one. `stretches` hold log2 of J."""

    case: str
    label: int | None
    outlines: list[Plane]
    stretches: list[Plane]
    folded_voxels: int


def _planes(volume: Array, weights: Array, case: Case) -> list[Plane]:
    """Through where `weights` are largest in sum."""
    grid = case.grid
    if grid.shape[2] == 1:
        return [("image", volume[:, :, 0].T, grid.spacing_mm[1::-1])]
    order = grid.nearest_order(LPS) if grid.known == "position" else Reordering()
    weights = order.apply(weights)
    at = [int(weights.sum(axis=others).argmax()) for others in ((1, 2), (0, 2), (0, 1))]
    return orthogonal_planes(order.apply(volume), grid.reordered(order).spacing_mm, at)


def _worst_pair(case: Case, spec: RegistrationSpec) -> WorstPair:
    from scanjudge.kinds.registration.pair import Registration
    from scanjudge.metrics.fields import determinant_plane

    pair = Registration(case, spec)
    label = min(pair.dice, key=pair.dice.__getitem__, default=None)
    outlines = []
    if label is not None:
        code = (pair.fixed_labels == label) + np.uint8(2) * (pair.warped_labels == label)
        outlines = _planes(code, (code == 1) | (code == 2) if code.max() != 3 or pair.dice[label] < 1 else code, case)
    doublings = np.zeros(case.grid.shape, np.float32, order="F")
    folded_voxels, depth = 0, case.grid.shape[2]
    for k in range(1, depth - 1) if depth > 1 else [0]:
        determinants = determinant_plane(pair.field.T, k)
        folded_voxels += int((determinants <= 0).sum())
        doublings[1:-1, 1:-1, k] = np.log2(determinants.clip(2**-_LARGEST_DOUBLINGS, 2**_LARGEST_DOUBLINGS)).T
    return WorstPair(case.name, label, outlines, _planes(doublings, np.abs(doublings), case), folded_voxels)


def _pictures(scoring: Scoring[RegistrationSpec, None], gathered: Gathered) -> dict[str, object]:
    cases = scoring.worst_cases(gathered)
    errors = gathered.extras[ITEMISED].get("tre", {})
    by_error = sorted((case for case in errors if errors[case]), key=lambda case: -np.mean(errors[case]))
    return {
        "worst": [_worst_pair(scoring.case(case), scoring.task.spec) for case in cases],
        "limit": _LARGEST_DOUBLINGS,
        "landmark_errors": {case: errors[case] for case in by_error[:10]},
        "tre_unit": scoring.task.spec.tre_unit,
    }


REPORT = Report(Path(__file__).with_name("section.html"), _pictures)
