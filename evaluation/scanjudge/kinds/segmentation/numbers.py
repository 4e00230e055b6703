"""A DICOM structure's number is often just the order of drawing, so a match by number is held against the masks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from scanjudge.core.errors import BadFileError, Finding, SubmissionError, excerpt
from scanjudge.ground_truth.structures import plain
from scanjudge.kinds.segmentation.overlaps import Key, Mixture
from scanjudge.kinds.segmentation.structures import NEEDS_NAMES
from scanjudge.metrics.geometry.runs import Runs

BY_NUMBER = "by_number"  # a case's fact
Matched = tuple[Key, str, bool]  # a label, the name of its predicted structure, and whether the reference has it
_NOT_BORNE_OUT = "one side has no names, and the masks do not bear the numbers out"
_FIX = f"{NEEDS_NAMES} The structures need those names."


def fitting_numbers(sides: Sequence[Runs], mixtures: Mapping[int, Mixture], names: Mapping[Key, str]) -> list[Matched]:
    """Each of the reference's structures must meet its number's, and no two of different numbers may fit better."""
    shared = Counter[tuple[Key, Key]]()
    in_reference, in_prediction = Counter[Key](), Counter[Key]()
    for values, voxels in _voxels_by_values(*sides).items():
        references, predictions = (mixtures.get(value, {value} - {0}) for value in values)
        in_reference.update(dict.fromkeys(references, voxels))
        in_prediction.update(dict.fromkeys(predictions, voxels))
        shared.update(dict.fromkeys(product(references, predictions), voxels))

    def dice(reference: Key, prediction: Key) -> float:
        voxels = shared[reference, prediction]
        return voxels and 2 * voxels / (in_reference[reference] + in_prediction[prediction])

    doubts = [
        f"the prediction's {prediction} lies on the reference's {reference}"
        for reference, prediction in shared
        if dice(reference, prediction) > max(dice(reference, reference), dice(prediction, prediction))
    ]
    doubts = doubts or [f"the two sides' {label} do not meet" for label in in_reference if not shared[label, label]]
    if doubts:
        raise BadFileError(_NOT_BORNE_OUT, excerpt(sorted(doubts), 3), _FIX)
    return [(label, name, label in in_reference) for label, name in names.items() if name and label in in_prediction]


def require_steady_names(by_case: Mapping[str, Sequence[Matched]]) -> None:
    """Where the reference lacks a label, another case must show that the structure of its number is that label."""
    borne_out = {(label, plain(name)) for matches in by_case.values() for label, name, is_met in matches if is_met}
    problems = [
        Finding(case, _NOT_BORNE_OUT, f"{name} has the number {label}, and meets that label in no case", _FIX)
        for case, matches in by_case.items()
        for label, name, _ in matches
        if (label, plain(name)) not in borne_out
    ]
    if problems:
        raise SubmissionError(problems)


def _voxels_by_values(reference: Runs, prediction: Runs) -> dict[tuple[int, int], int]:
    encoded = [reference.encoded(), prediction.encoded()]
    cuts = np.union1d(*(edges for edges, _ in encoded))
    first, second = (values[edges.searchsorted(cuts[:-1], side="right") - 1] for edges, values in encoded)
    base = int(second.max()) + 1
    codes, places = np.unique(first.astype(np.int64) * base + second.astype(np.int64), return_inverse=True)
    voxels = np.bincount(places, np.diff(cuts))
    return {divmod(int(code), base): int(size) for code, size in zip(codes, voxels, strict=True)}
