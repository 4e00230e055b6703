"""For the report: the worst pairs' landmarks and labels after the warp, and how their fields stretch space."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scanjudge.contract.offers import Report
from scanjudge.contract.task import Case, Gathered, Scoring
from scanjudge.contract.views import MOST_MARKS, Mark, Outlines, Viewer
from scanjudge.core.digits import digits
from scanjudge.core.types import Array
from scanjudge.io.grid import LPS, Plane, Reordering, orthogonal_planes
from scanjudge.kinds.registration.spec import RegistrationSpec
from scanjudge.results.cases import ITEMISED

_MOST_LABELS = 3
_LARGEST_DOUBLINGS = 2.0  # the end of the colour scale
_OF_LANDMARKS = "Each blue box is a fixed landmark, and each orange one a moving landmark after the warp."


@dataclass(frozen=True)
class WorstPair:
    """`stretches` are slices of log2 of the Jacobian determinant."""

    case: str
    stretches: list[Plane]
    folded_voxels: int


def _planes(volume: Array, case: Case) -> list[Plane]:
    """Through where it is furthest from 0 in sum."""
    grid = case.grid
    if grid.shape[2] == 1:
        return [("image", volume[:, :, 0].T, grid.spacing_mm[1::-1])]
    order = grid.nearest_order(LPS) if grid.known == "position" else Reordering()
    weights = order.apply(np.abs(volume))
    at = [int(weights.sum(axis=others).argmax()) for others in ((1, 2), (0, 2), (0, 1))]
    return orthogonal_planes(order.apply(volume), grid.reordered(order).spacing_mm, at)


def _worst_pair(case: Case, spec: RegistrationSpec) -> WorstPair:
    from scanjudge.kinds.registration.pair import Registration
    from scanjudge.metrics.fields import determinant_plane

    pair = Registration(case, spec)
    doublings = np.zeros(case.grid.shape, np.float32, order="F")
    folded_voxels, depth = 0, case.grid.shape[2]
    for k in range(1, depth - 1) if depth > 1 else [0]:
        determinants = determinant_plane(pair.field.T, k)
        folded_voxels += int((determinants <= 0).sum())
        doublings[1:-1, 1:-1, k] = np.log2(determinants.clip(2**-_LARGEST_DOUBLINGS, 2**_LARGEST_DOUBLINGS)).T
    return WorstPair(case.name, _planes(doublings, case), folded_voxels)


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


def _dots(points_ijk: Array, shape: tuple[int, int, int]) -> Array:
    """Three voxels wide. A point beyond the image is drawn at its edge."""
    dots = np.zeros(shape, bool, order="F")
    centres = np.rint(points_ijk[np.isfinite(points_ijk).all(axis=1)])
    for step in np.ndindex(3, 3, 3):
        dots[tuple((centres + step - 1).clip(0, np.subtract(shape, 1)).astype(int).T)] = True
    return dots


def _views(case: Case, scoring: Scoring[RegistrationSpec, None], parts: Sequence[str]) -> Iterator[Outlines]:
    from scanjudge.kinds.registration.pair import Registration

    spec = scoring.task.spec
    pair = Registration(case, spec)
    if pair.has_landmarks and "tre" in (spec.metrics or ()):
        (fixed, offsets), errors = pair.landmarks, pair.landmark_errors
        worst = np.argsort(-errors, kind="stable")[:MOST_MARKS]
        marks = [Mark(f"landmark {n + 1}: {errors[n]:.3g} {spec.tre_unit} off", fixed[n].tolist()) for n in worst]
        marked, found = (_dots(points, case.grid.shape) for points in (fixed, fixed + offsets))
        summary = f"TRE {digits(float(errors.mean()))} {spec.tre_unit}. {_OF_LANDMARKS}"
        yield Outlines(marked, found, "landmarks", marks, summary=summary)
    for label in sorted(pair.labels, key=pair.dice.__getitem__)[:_MOST_LABELS]:
        summary = (
            f"Dice {digits(pair.dice[label])}. The reference is the fixed label, and the prediction the warped one."
        )
        yield Outlines(pair.fixed_labels == label, pair.warped_labels == label, f"label {label}", summary=summary)


VIEWER = Viewer(_views, scan="fixed")
REPORT = Report(Path(__file__).with_name("section.html"), _pictures)
