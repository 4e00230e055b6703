"""The candidates in a detection map, and their matching to one case's lesions, by PI-CAI's rules."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.detection import Detections
from scanjudge.metrics.geometry.masks import Connectivity, LabelMap, Mask, components
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.metrics.instances import ObjectMatches, ObjectPairs
from scanjudge.metrics.object_table import object_table

_VALUES_PER_CANDIDATE = 8
_DENSE_PAIRS = 1 << 20


def _mask(voxels: Array) -> Mask:
    return LabelMap.from_runs(Runs.from_array(voxels)).mask()


def find_lesions(reference: Array, connectivity: Connectivity) -> LabelMap:
    """The connected pieces of the non-zero voxels."""
    return components(_mask(reference != 0), connectivity)


@dataclass(frozen=True)
class Candidates:
    """The connected pieces of a map's non-zero voxels. Each has its highest value as its confidence."""

    pieces: LabelMap
    confidence: Array
    distinct_values: int
    marked_share: float  # of the map

    @classmethod
    def of(cls, detection_map: Array, connectivity: Connectivity) -> Self:
        marked = detection_map != 0
        pieces = components(_mask(marked), connectivity)
        values = detection_map[marked]
        lengths = pieces.ends - pieces.starts
        confidence = np.zeros(pieces.sizes().size)
        np.maximum.at(confidence, pieces.labels, np.maximum.reduceat(values, np.cumsum(lengths) - lengths))
        return cls(pieces, confidence, np.unique(values).size, values.size / detection_map.size)

    @classmethod
    def none(cls) -> Self:
        return cls.of(np.zeros((1, 1, 1)), 26)

    @property
    def is_softmax(self) -> bool:
        """Whether the candidates' values vary, and either vary widely or leave most of the map without background."""
        allowed = 1 if self.marked_share > 0.5 else _VALUES_PER_CANDIDATE
        return self.distinct_values > allowed * self.confidence.size


def match(lesions: LabelMap, candidates: Candidates, min_iou: float) -> ObjectMatches:
    """Pairs that overlap by at least `min_iou` are matched one to one, for the largest sum of 1 + IoU.

    A candidate that overlaps no lesion so much is a false positive. One that does, but loses to another, is neither.
    """
    pairs = ObjectPairs.of(lesions, candidates.pieces)
    enough = np.flatnonzero(pairs.iou >= min_iou)
    overlaps_enough = np.isin(np.arange(pairs.prediction_sizes.size), pairs.prediction[enough])
    ignored = np.zeros(pairs.reference_sizes.size, bool), overlaps_enough
    return ObjectMatches((lesions, candidates.pieces), pairs, _assigned(pairs, enough), ignored)


def candidate_table(found: ObjectMatches, candidates: Candidates, voxel_mm3: float) -> Array:
    table = object_table(found, voxel_mm3)
    table["confidence"][table["is_prediction"]] = candidates.confidence
    return table


def summary(found: ObjectMatches, candidates: Candidates) -> Detections:
    confidence = candidates.confidence
    hits = confidence[found.pairs.prediction[found.matches]]
    false_positives = confidence[~found.ignored[1]]
    highest = float(confidence.max(initial=0))
    return Detections(found.pairs.reference_sizes.size, tuple(hits.tolist()), tuple(false_positives.tolist()), highest)


def _assigned(pairs: ObjectPairs, enough: Array) -> Array:
    """Those of the pairs `enough` that become matches."""
    lesion, candidate = pairs.reference[enough], pairs.prediction[enough]
    if np.unique(lesion).size == np.unique(candidate).size == lesion.size:
        return enough
    shared = pairs.shared[enough]
    either = pairs.reference_sizes[lesion] + pairs.prediction_sizes[candidate] - shared
    gain = 1 + (shared + 1e-8) / (either + 1e-8)  # picai_eval's smoothing, which settles some ties
    shape = pairs.reference_sizes.size, pairs.prediction_sizes.size
    solve = _dense_matching if shape[0] * shape[1] <= _DENSE_PAIRS else _sparse_matching
    return np.asarray(enough[solve(lesion, candidate, gain, shape)[lesion] == candidate])


def _dense_matching(lesion: Array, candidate: Array, gain: Array, shape: tuple[int, int]) -> Array:
    """Each lesion's candidate. Exact ties are settled as in picai_eval, by the same solver on the same matrix."""
    from scipy.optimize import linear_sum_assignment

    matrix = np.zeros(shape)
    matrix[lesion, candidate] = gain
    rows, columns = linear_sum_assignment(matrix, maximize=True)
    taken = np.full(shape[0], -1)
    taken[rows] = columns
    return taken


def _sparse_matching(lesion: Array, candidate: Array, gain: Array, shape: tuple[int, int]) -> Array:
    """Each lesion also gets a column that stands for no candidate. Whole costs keep the solver's sums exact."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    lesions, candidates = shape
    spare = np.arange(lesions)
    costs = np.rint((3 - np.concatenate([gain, np.zeros(lesions)])) * 2**32)
    rows = np.concatenate([lesion, spare]).astype(np.int32)
    columns = np.concatenate([candidate, candidates + spare]).astype(np.int32)
    _, taken = min_weight_full_bipartite_matching(csr_array((costs, (rows, columns))))
    return np.asarray(taken)
