"""The candidates in a detection map, and their matching to one case's lesions, by PI-CAI's rules."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.detection import Detections
from scanjudge.metrics.instances import ObjectPairs
from scanjudge.metrics.masks import Connectivity, LabelMap, Mask, components
from scanjudge.metrics.runs import Runs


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

    @classmethod
    def of(cls, detection_map: Array, connectivity: Connectivity) -> Candidates:
        marked = detection_map != 0
        pieces, values = components(_mask(marked), connectivity), detection_map[marked]
        lengths, confidence = pieces.ends - pieces.starts, np.zeros(pieces.sizes().size)
        np.maximum.at(confidence, pieces.labels, np.maximum.reduceat(values, np.cumsum(lengths) - lengths))
        return cls(pieces, confidence, np.unique(values).size)

    @property
    def is_softmax(self) -> bool:
        """Whether the map has more values than candidates, which is how PI-CAI tells a raw softmax."""
        return self.distinct_values > self.confidence.size


def match(lesions: LabelMap, candidates: Candidates, min_iou: float) -> Detections:
    """Pairs that overlap by at least `min_iou` are matched one to one, for the largest sum of 1 + IoU.

    A candidate that overlaps no lesion so much is a false positive. One that does, but loses to another, is neither.
    """
    pairs, confidence = ObjectPairs.of(lesions, candidates.pieces), candidates.confidence
    enough = pairs.iou >= min_iou
    hits = confidence[_assigned(pairs, enough)]
    false_positives = np.delete(confidence, pairs.prediction[enough])
    highest = float(confidence.max(initial=0))
    return Detections(pairs.reference_sizes.size, tuple(hits.tolist()), tuple(false_positives.tolist()), highest)


def _assigned(pairs: ObjectPairs, enough: Array) -> Array:
    """The candidates that get a lesion."""
    lesion, candidate = pairs.reference[enough], pairs.prediction[enough]
    if np.unique(lesion).size == np.unique(candidate).size == lesion.size:
        return np.asarray(candidate)
    from scipy.optimize import linear_sum_assignment

    # Ties are settled as in picai_eval: by its smoothing of IoU, and then by the solver on the whole matrix.
    shared = pairs.shared[enough]
    either = pairs.reference_sizes[lesion] + pairs.prediction_sizes[candidate] - shared
    gain = np.zeros((pairs.reference_sizes.size, pairs.prediction_sizes.size))
    gain[lesion, candidate] = 1 + (shared + 1e-8) / (either + 1e-8)
    rows, columns = linear_sum_assignment(gain, maximize=True)
    return np.asarray(columns[gain[rows, columns] > 0])
