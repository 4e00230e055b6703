"""Typed instances. A map's value holds both an object's id and its type, so it is masked and digested as any other."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from scanjudge.core.types import Array
from scanjudge.kinds.segmentation.spec import FOREGROUND
from scanjudge.metrics.geometry.masks import Connectivity, LabelMap
from scanjudge.metrics.geometry.runs import Runs, as_labels
from scanjudge.metrics.pair import CaseMaps, Pair

_ID_BITS = 54  # a reader admits no larger id


class TypedPair(Pair):
    def objects(self, connectivity: Connectivity = 26) -> tuple[LabelMap, LabelMap]:
        """An id is one object even if it is the only one, as a rare type's often is."""
        reference, prediction = self.maps.intervals
        return self.once("instances", lambda: (reference.renumbered(), prediction.renumbered()))


def typed_map(ids: Array, types: Array) -> Runs:
    """A type without an id is background."""
    return Runs.from_array(np.where(ids > 0, ids.astype(np.int64) | types.astype(np.int64) << _ID_BITS, 0))


def typed_pairs(maps: CaseMaps, types: Mapping[int, str]) -> Iterator[tuple[str, Pair]]:
    """All objects whatever their type, and then those of each type. An object of two types is one of each."""
    for label, region in [(None, FOREGROUND), *types.items()]:
        reference, prediction = (_ids(side, label) for side in maps.runs)
        yield region, TypedPair(replace(maps, runs=(reference, prediction)), region)


def _ids(typed: Runs, label: int | None) -> Runs:
    types, ids = np.divmod(typed.values.astype(np.int64), 1 << _ID_BITS)
    return replace(typed, values=as_labels(ids if label is None else ids * (types == label)))
