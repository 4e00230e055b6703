"""What the metrics are given of a case with several raters or with probabilities: each region against a consensus."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from scanjudge.contract.task import PREDICTION, Case
from scanjudge.core.types import Array
from scanjudge.kinds.segmentation.measure import MixedMaps, case_maps, note_case, note_region, pairs, regions, scored_in
from scanjudge.kinds.segmentation.probabilities import SoftLabels
from scanjudge.kinds.segmentation.raters import Panel
from scanjudge.kinds.segmentation.spec import Consensus, SegmentationSpec
from scanjudge.metrics.calibration import Tally
from scanjudge.metrics.geometry.runs import Runs, as_labels, read_only
from scanjudge.metrics.pair import Pair
from scanjudge.results.cases import WHOLE

# These have something to measure even where neither the consensus nor the predicted labels have the region.
_WITHOUT_CONSENSUS = frozenset(["rater_dice", "level_dice", "brier", "volume_crps"])


@dataclass(frozen=True)
class Ratings:
    """A case's raters and probabilities. Its arrays are flat, and have the scored voxels only."""

    consensus: Consensus
    _labels: tuple[int, ...]
    _raters: tuple[Runs, ...]
    _prediction: Runs
    _scored: Array | None

    @property
    def count(self) -> int:
        return len(self._raters)

    @property
    def votes_inside(self) -> slice:
        """The numbers of raters' marks with which a voxel is in the reference."""
        return slice({"majority": self.count // 2 + 1, "union": 1}.get(self.consensus, self.count), None)

    @property
    def votes_outside(self) -> slice:
        return slice(1 if self.consensus == "unanimous" else self.votes_inside.start)

    def _kept(self, values: Array) -> Array:
        return read_only(values.ravel() if self._scored is None else values.ravel()[self._scored])

    def on_grid(self, values: Array) -> Array:
        """As (k, j, i), with 0 where nothing is scored."""
        if self._scored is None:
            return values.reshape(self._prediction.shape)
        whole = np.zeros(self._scored.size, values.dtype)
        whole[self._scored] = values
        return whole.reshape(self._prediction.shape)

    def label_maps(self) -> list[Array]:
        return [self._kept(rater.to_array()) for rater in self._raters]

    def masks(self, labels: Sequence[int]) -> Iterator[Array]:
        return (self._kept(rater.among(labels).to_array()) for rater in self._raters)

    def predicted(self, labels: Sequence[int]) -> Array:
        return self._kept(self._prediction.among(labels).to_array())

    def votes(self, labels: Sequence[int]) -> Array:
        masks = self.masks(labels)
        votes = next(masks).astype(np.min_scalar_type(self.count))
        for mask in masks:
            votes += mask
        return votes

    def probabilities(self) -> Mapping[int, Array]:
        return {label: self.probability([label]) for label in self._labels}

    def probability(self, labels: Sequence[int]) -> Array:
        """Of any of the labels. A prediction without maps, such as a stand-in, is sure of its labels."""
        if not isinstance(self._prediction, SoftLabels):
            return self.predicted(labels).astype(np.float32)
        first, *others = (maps for label, maps in self._prediction.probabilities.items() if label in labels)
        return self._kept(np.minimum(sum(others, first), 1) if others else first)


@dataclass(frozen=True)
class RatedPair(Pair):
    """`reference` is the raters' consensus."""

    ratings: Ratings = field(kw_only=True)

    @property
    def raters(self) -> list[Array]:
        """Each one's mask, in an order that does not depend on their names."""
        return [self.ratings.on_grid(mask).T for mask in self.ratings.masks(self.labels)]

    @property
    def probability(self) -> Array:
        return self.ratings.on_grid(self.ratings.probability(self.labels)).T

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.ratings.votes(self.labels), self.ratings.probability(self.labels), self.ratings.count)

    @property
    def rater_volumes_ml(self) -> list[float]:
        return [self.volume_ml(int(np.count_nonzero(mask))) for mask in self.ratings.masks(self.labels)]

    @property
    def expected_volume_ml(self) -> float:
        """Each voxel counts by its probability."""
        return self.volume_ml(sum(self.tally.probability))


@dataclass(frozen=True)
class _AllBut:
    names: Collection[str]

    def __contains__(self, name: object) -> bool:
        return name not in self.names


def _is_rated(case: Case, spec: SegmentationSpec) -> bool:
    return bool(spec.probabilities) or isinstance(case["reference"], Panel)


def subjects(case: Case, spec: SegmentationSpec) -> Iterator[tuple[str, Pair]]:
    if not _is_rated(case, spec):
        yield from regions(case, spec)
        return
    maps = case_maps(case, spec)
    note_case(case, maps)
    ratings = ratings_of(case, maps, spec)
    if isinstance(panel := case["reference"], Panel):
        case.notes.digest = f"{case.notes.digest}, raters " + " ".join(f"{r.checksum():08x}" for r in panel.raters)
    for region, pair in _rated_pairs(case, maps, ratings, spec):
        if not note_region(case, pair, spec):
            case.notes.left_out[region] = _AllBut(_WITHOUT_CONSENSUS.difference(spec.skip_empty_reference))
        yield region, pair
    if "ece" in (spec.metrics or ()):
        yield WHOLE, RatedPair(maps, ratings=ratings)


def scored_pairs(case: Case, spec: SegmentationSpec) -> Iterator[tuple[str, Pair]]:
    """Each region, also one that is empty on both sides."""
    maps = case_maps(case, spec)
    if _is_rated(case, spec):
        return _rated_pairs(case, maps, ratings_of(case, maps, spec), spec)
    return pairs(maps, spec)


def ratings_of(case: Case, maps: MixedMaps, spec: SegmentationSpec) -> Ratings:
    reference, prediction = case["reference"], maps.runs[1]
    scored = scored_in(case, reference, spec)
    if isinstance(sent := case[PREDICTION], SoftLabels):
        prediction = SoftLabels(prediction.shape, prediction.edges, prediction.values, probabilities=sent.probabilities)
    return Ratings(
        spec.consensus,
        tuple(label for label in spec.label_space or () if label),
        reference.raters if isinstance(reference, Panel) else (reference,),
        prediction,
        scored.to_array().ravel() if scored else None,
    )


def _rated_pairs(case: Case, maps: MixedMaps, ratings: Ratings, spec: SegmentationSpec) -> Iterator[tuple[str, Pair]]:
    """The consensus is taken on each region, so raters who differ only between its labels agree."""
    of_consensus = max([spec.ignore_label or 0, *(spec.label_space or ()), *maps.mixtures]) + 1
    for region, pair in pairs(maps, spec):
        if isinstance(case["reference"], Panel):
            agreed = _against_consensus(maps, ratings, pair, of_consensus)
            yield region, RatedPair(agreed, region, (*pair.labels, of_consensus), ratings=ratings)
        else:
            yield region, RatedPair(maps, region, pair.labels, ratings=ratings)


def _against_consensus(maps: MixedMaps, ratings: Ratings, pair: Pair, value: int) -> MixedMaps:
    """The reference has `value` inside the consensus, which stands for the region and is no label."""
    votes = ratings.on_grid(ratings.votes(pair.labels))
    inside = Runs.from_array(votes >= ratings.votes_inside.start)
    reference = replace(inside, values=as_labels(inside.values * np.int64(value)))
    prediction, unscored = maps.runs[1], maps.unscored
    if ratings.consensus == "unanimous":
        agreed = Runs.from_array((votes == 0) | (votes == ratings.count))
        prediction = prediction.only_where(agreed)
        unscored = replace(unscored, voxels=unscored.voxels + agreed.count(~agreed.values))
    mixtures = {**maps.mixtures, value: frozenset([pair.region])}
    return replace(maps, runs=(reference, prediction), unscored=unscored, mixtures=mixtures)
