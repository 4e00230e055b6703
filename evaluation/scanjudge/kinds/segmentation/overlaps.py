"""A case's masks as one set of runs, which takes about as little memory as its label map, however many they are."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from scanjudge.core.errors import LimitError
from scanjudge.core.types import Array
from scanjudge.metrics.geometry.runs import Runs, as_labels

Key = int | str  # what a mask stands for: a label, or a region by its name
Mixture = frozenset[Key]
_MOST_MIXTURES = 1 << 16
_FEW_RUNS = 1 << 20


@dataclass(frozen=True)
class Overlapping(Runs):
    """Each value is a place in `mixtures`, which says what masks hold those voxels. The first is the background."""

    mixtures: Sequence[Mixture] = field(kw_only=True)


def merged(empty: Runs, masks: Iterable[tuple[Key, Runs]], ignore_label: int | None = None) -> Runs:
    """Of boolean masks, which are needed one at a time. Plain labels if no voxel has two, or is a region's."""
    places: dict[Mixture, int] = {frozenset(): 0}
    codes = replace(empty, values=empty.values.astype(np.uint16))
    for key, mask in masks:
        if mask.values.any():
            codes = _with_mask(codes, mask, key, places)
    mixtures = [frozenset([ignore_label]) if ignore_label in mixture else mixture for mixture in places]
    present = np.zeros(len(mixtures), bool)
    present[codes.values] = present[0] = True
    in_use = sorted({mixtures[place] for place in np.flatnonzero(present)}, key=_order)
    if all(map(_is_label, in_use)):
        return recoded(codes, [_label(mixture) if _is_label(mixture) else 0 for mixture in mixtures])
    new_places = {mixture: place for place, mixture in enumerate(in_use)}
    runs = recoded(codes, [new_places.get(mixture, 0) for mixture in mixtures])
    return Overlapping(runs.shape, runs.edges, runs.values, mixtures=in_use)


def with_shared_values(sides: Sequence[Runs], first_free: int) -> tuple[list[Runs], dict[int, Mixture]]:
    """Each label keeps its value, and any other mixture gets one from `first_free` on, the first side's first."""
    values: dict[Mixture, int] = {}
    shared = []
    for side in sides:
        if isinstance(side, Overlapping):
            table = [
                _label(m) if _is_label(m) else values.setdefault(m, first_free + len(values)) for m in side.mixtures
            ]
            shared.append(Runs(side.shape, side.edges, as_labels(np.array(table))[side.values]))
        else:
            shared.append(side)
    return shared, {value: mixture for mixture, value in values.items()}


def described(side: Runs) -> bytes:
    """What its values stand for, unless they are labels."""
    return repr(list(map(_order, side.mixtures))).encode() if isinstance(side, Overlapping) else b""


def values_of(region: str, labels: Sequence[int], mixtures: Mapping[int, Mixture]) -> tuple[int, ...]:
    return (*labels, *(value for value, mixture in mixtures.items() if not mixture.isdisjoint([region, *labels])))


def _order(mixture: Mixture) -> list[str]:
    return sorted(map(repr, mixture))


def _is_label(mixture: Mixture) -> bool:
    return len(mixture) < 2 and all(isinstance(key, int) for key in mixture)


def _label(mixture: Mixture) -> int:
    return int(next(iter(mixture), 0))


def _with_mask(codes: Runs, mask: Runs, key: Key, places: dict[Mixture, int]) -> Runs:
    """Adds any new mixture to `places`."""
    edges: Array | None = None
    if codes.edges is None or mask.edges is None or codes.values.size > max(_FEW_RUNS, math.prod(codes.shape) // 16):
        values, inside = codes.to_array().ravel(), mask.to_array().ravel()
    else:
        edges = np.sort(np.concatenate([codes.edges, mask.edges]), kind="stable")
        edges = edges[np.diff(edges, prepend=-1) > 0]
        values = codes.values[codes.edges.searchsorted(edges[:-1], side="right") - 1]
        inside = mask.values[mask.edges.searchsorted(edges[:-1], side="right") - 1]
    covered = values[inside]
    mixtures = list(places)
    is_met = np.zeros(len(mixtures), bool)
    is_met[covered] = True
    table = np.zeros(len(mixtures), np.int64)
    for place in np.flatnonzero(is_met):
        table[place] = places.setdefault(mixtures[place] | {key}, len(places))
    if len(places) > _MOST_MIXTURES:
        raise LimitError("the masks overlap in too many ways", f"at most {_MOST_MIXTURES}", "Check them for noise.")
    values[inside] = table.astype(np.uint16)[covered]
    return Runs(codes.shape, edges, values)


def recoded(codes: Runs, table: Sequence[int]) -> Runs:
    """In the form that reading the same values from one file gives, on which a reference's digest rests."""
    runs = replace(codes, values=as_labels(np.array(table))[codes.values])
    if runs.edges is None or runs.values.size > _FEW_RUNS:
        return Runs.from_array(runs.to_array())
    differs = np.append(True, runs.values[1:] != runs.values[:-1])
    return Runs(runs.shape, runs.edges[np.append(differs, True)], runs.values[differs])
