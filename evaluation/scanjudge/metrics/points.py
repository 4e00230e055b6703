"""Matches found points to marked ones within a radius, under each of the rules that challenges use."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel
from scanjudge.metrics.froc import reach

MAX_PAIRS = 1 << 26
_FREE, _FULL = -1, (1 << 31) - 1
_SEEN_IN, _MOVES, _WANTED_BY, _FEWEST_LEFT = range(4)  # what the searches note of a reference
_REFERENCE, _MOVES_THEN, _BELOW = range(3)  # an entry on a search's stacks


class TooCrowdedError(ValueError):
    """More than `MAX_PAIRS` pairs of points lie within the radius."""


class Pairs(NamedTuple):
    reference: Array
    prediction: Array
    squared_distance: Array


class Matches(NamedTuple):
    found_at: Array  # for each reference, the confidence of the prediction that found it; NaN if none did
    is_false: Array  # for each prediction


def near_pairs(
    reference: Array, prediction: Array, radius: Array, *, groups: tuple[Array, Array], inclusive: bool = True
) -> Pairs:
    """The pairs of one group within the reference's `radius`. Points are (n, axes), and groups whole numbers."""
    limit = reach(radius, inclusive)
    widest = float(radius.max(initial=0)) * 1.000001
    # An axis of their own keeps the groups out of each other's reach, so one search serves them all.
    marked, found = (
        KDTree(np.column_stack([points, 2 * widest * group]), balanced_tree=False)
        for points, group in zip((reference, prediction), groups, strict=True)
    )
    if len(reference) * len(prediction) > MAX_PAIRS and marked.count_neighbors(found, widest) > MAX_PAIRS:
        raise TooCrowdedError
    near = marked.sparse_distance_matrix(found, widest, output_type="ndarray")
    first, second = near["i"], near["j"]
    squared = ((reference[first] - prediction[second]) ** 2).sum(axis=1)
    inside = squared <= limit[first] ** 2
    return Pairs(first[inside].astype(np.int64), second[inside].astype(np.int64), squared[inside])


def match(reference: Array, prediction: Array, confidence: Array, pairs: Pairs, rule: str) -> Matches:
    """A reference is found by at most one prediction, and every other prediction is false, except under `any`.

    `optimal`: at every threshold of confidence, as many references are found as any one-to-one matching could find.
    `by_distance`: the nearest pairs first. `by_confidence`: each prediction, the surest first, takes the nearest free
    reference. `by_reference`: each reference in turn takes the nearest free prediction. `nearest`: each reference takes
    its nearest prediction, and is missed if that is taken. `any`: a reference is found by the surest prediction within
    its radius, and no prediction there is false.
    """
    found_at = np.full(len(reference), np.nan)
    is_false = np.ones(len(prediction), bool)
    if rule == "any":
        np.fmax.at(found_at, pairs.reference, confidence[pairs.prediction])
        is_false[pairs.prediction] = False
        return Matches(found_at, is_false)
    if rule == "optimal":
        partner = _optimal(len(reference), confidence, pairs)
    else:
        order = _order_of_choice(reference, prediction, confidence, pairs, rule)
        partner, held = (np.full(len(side), _FREE) for side in (reference, prediction))
        _first_come(pairs.reference[order], pairs.prediction[order], partner, held)
    is_found = partner != _FREE
    found_at[is_found] = confidence[partner[is_found]]
    is_false[partner[is_found]] = False
    return Matches(found_at, is_false)


def _ranks(points: Array, *first_by: Array) -> Array:
    """Each point's place in an order that does not depend on how the points are listed."""
    return np.argsort(np.lexsort([*points.T[::-1], *first_by]))


def _order_of_choice(reference: Array, prediction: Array, confidence: Array, pairs: Pairs, rule: str) -> Array:
    first, second, distance = pairs
    if rule == "by_distance":
        return np.lexsort([_ranks(reference)[first], _ranks(prediction, -confidence)[second], distance])
    if rule == "by_confidence":
        return np.lexsort([first, distance, _ranks(prediction, -confidence)[second]])
    order = np.lexsort([second, distance, first])
    return order[np.diff(first[order], prepend=-1) != 0] if rule == "nearest" else order


@kernel
def _first_come(first: Array, second: Array, partner: Array, held: Array) -> None:
    """Joins each pair in turn, if both of its points are still free."""
    for pair in range(len(first)):
        if partner[first[pair]] == _FREE and held[second[pair]] == _FREE:
            partner[first[pair]] = second[pair]
            held[second[pair]] = first[pair]


def _optimal(references: int, confidence: Array, pairs: Pairs) -> Array:
    """The sets of predictions that can all be matched form a matroid, so taking the surest first is best throughout.

    The points are numbered anew so that neighbours lie together in memory, which a long search needs.
    """
    marked, place_of_marked = _as_listed(pairs.reference, references)
    found, place_of_found = _as_listed(pairs.prediction, len(confidence))
    first, second = place_of_marked[pairs.reference], place_of_found[pairs.prediction]
    starts = np.pad(np.bincount(second, minlength=len(found)).cumsum(), (1, 0)).astype(np.int32)
    neighbours, distances = np.empty_like(first), np.empty_like(pairs.squared_distance)
    _by_prediction(first, second, pairs.squared_distance, starts.copy(), neighbours, distances)
    turns = place_of_found[np.argsort(-confidence, kind="stable")]
    partner, held = (np.full(len(side), _FREE, np.int32) for side in (marked, found))
    notes, tops = np.zeros((references, 4), np.int32), np.zeros(2 * references + 2, np.int32)
    entries = np.empty((len(neighbours) + 1, 3), np.int32)
    _augment(turns, starts, neighbours, distances, partner, held, notes, tops, entries)
    by_reference: Array = np.append(found, _FREE)[partner[place_of_marked]]
    return by_reference


def _as_listed(members: Array, points: int) -> tuple[Array, Array]:
    """The points in the order in which the pairs have them, which is the tree's; and each one's place in that."""
    last = np.zeros(points, int)
    last[members] = np.arange(len(members))
    order, places = np.argsort(last), np.empty(points, np.int32)
    places[order] = np.arange(points)
    return order, places


@kernel
def _by_prediction(
    first: Array, second: Array, distance: Array, ends: Array, neighbours: Array, distances: Array
) -> None:
    """Sorts the pairs' references and distances, with those of prediction n from `ends[n]` on."""
    for pair in range(len(first)):
        place = ends[second[pair]]
        neighbours[place] = first[pair]
        distances[place] = distance[pair]
        ends[second[pair]] += 1


@kernel
def _augment(
    turns: Array,
    starts: Array,
    neighbours: Array,
    distances: Array,
    partner: Array,
    held: Array,
    notes: Array,
    tops: Array,
    entries: Array,
) -> None:
    """Each prediction in turn gets a reference if earlier ones can move to make room, by as few moves as possible.

    The search is adaptive A* (Koenig and Likhachev, 2005). The moves from a reference to a free one never get fewer, so
    each search leaves lower bounds that steer the next. There is a stack for each bound on a whole path's moves.
    """
    for turn in range(1, len(turns) + 1):
        mover, free, least = turns[turn - 1], _FREE, np.inf
        moves = used = bound = highest = 0
        while mover != _FREE:
            for place in range(starts[mover], starts[mover + 1]):
                reference = neighbours[place]
                is_known = notes[reference, _SEEN_IN] == turn and notes[reference, _MOVES] <= moves
                if is_known or notes[reference, _FEWEST_LEFT] == _FULL:
                    continue
                notes[reference, _SEEN_IN] = turn
                notes[reference, _MOVES] = moves
                notes[reference, _WANTED_BY] = mover
                if partner[reference] != _FREE:
                    stack = moves + notes[reference, _FEWEST_LEFT]
                    used += 1
                    entries[used, _REFERENCE] = reference
                    entries[used, _MOVES_THEN] = moves
                    entries[used, _BELOW] = tops[stack]
                    tops[stack], highest = used, max(highest, stack)
                elif distances[place] < least:
                    free, least = reference, distances[place]
            mover = _FREE
            while free == _FREE and mover == _FREE and bound <= highest:
                entry = tops[bound]
                if entry == 0:
                    bound += 1
                    continue
                tops[bound], reference = entries[entry, _BELOW], entries[entry, _REFERENCE]
                if entries[entry, _MOVES_THEN] == notes[reference, _MOVES]:  # no shorter way has been found since
                    mover, moves = partner[reference], notes[reference, _MOVES] + 1
        for stack in range(bound, highest + 1):
            tops[stack] = 0
        for entry in range(1, used + 1):
            reference = entries[entry, _REFERENCE]
            # Where this search found no room, no later one can.
            left = _FULL if free == _FREE else bound - notes[reference, _MOVES]
            notes[reference, _FEWEST_LEFT] = max(notes[reference, _FEWEST_LEFT], left)
        if free != _FREE:
            notes[free, _FEWEST_LEFT] = 1
        while free != _FREE:
            mover = notes[free, _WANTED_BY]
            partner[free] = mover
            held[mover], free = free, held[mover]
