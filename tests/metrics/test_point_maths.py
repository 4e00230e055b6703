"""The matching rules and FROC against brute force, on crowded whole-numbered points that tie often."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from scanjudge.metrics import points
from scanjudge.metrics.froc import froc_curve, read_curve

RULES = ("optimal", "by_distance", "by_confidence", "by_reference", "nearest", "any")


def crowd(seed):
    rng = np.random.default_rng(seed)
    marked, found, axes = rng.integers(0, 25), rng.integers(0, 35), rng.integers(2, 4)
    reference, prediction = (rng.integers(0, 9, (n, axes)).astype(float) for n in (marked, found))
    groups = rng.integers(0, 2, marked), rng.integers(0, 2, found)
    return reference, prediction, rng.integers(1, 6, found) / 5, rng.integers(1, 4, marked).astype(float), groups


def matches(reference, prediction, confidence, radius, groups, rule, inclusive=True):
    pairs = points.near_pairs(reference, prediction, radius, groups=groups, inclusive=inclusive)
    return points.match(reference, prediction, confidence, pairs, rule)


def distances(reference, prediction, radius, groups, inclusive=True):
    """Infinite where two points cannot match."""
    table = np.linalg.norm(reference[:, None] - prediction, axis=2)
    near = (np.less_equal if inclusive else np.less)(table, radius[:, None])
    return np.where(near & (groups[0][:, None] == groups[1]), table, np.inf)


@pytest.mark.parametrize("inclusive", [True, False])
def test_optimal_finds_as_many_as_an_assignment_at_every_threshold(inclusive):
    for seed in range(100):
        reference, prediction, confidence, radius, groups = crowd(seed)
        found_at, is_false = matches(reference, prediction, confidence, radius, groups, "optimal", inclusive)
        near = np.isfinite(distances(reference, prediction, radius, groups, inclusive))
        for threshold in np.unique(confidence):
            allowed = near[:, confidence >= threshold]
            most = allowed[linear_sum_assignment(allowed, maximize=True)].sum()
            assert (found_at >= threshold).sum() == most
            assert is_false[confidence >= threshold].sum() == allowed.shape[1] - most


def by_hand(table, reference, prediction, confidence, rule):
    """Each reference's prediction."""
    partner, rows, columns = {}, range(len(reference)), range(len(prediction))
    surest = sorted(columns, key=lambda j: (-confidence[j], *prediction[j]))
    if rule == "by_distance":
        pairs = itertools.product(sorted(rows, key=lambda i: tuple(reference[i])), surest)
        order = sorted(pairs, key=lambda pair: (table[pair], surest.index(pair[1])))
    elif rule == "by_confidence":
        order = [(i, j) for j in surest for i in np.argsort(table[:, j], kind="stable")]
    else:
        order = [(i, j) for i in rows for j in np.argsort(table[i], kind="stable")[: 1 if rule == "nearest" else None]]
    for i, j in order:
        if np.isfinite(table[i, j]) and i not in partner and j not in partner.values():
            partner[i] = j
    return partner


@pytest.mark.parametrize("rule", RULES[1:])
def test_the_other_rules_do_as_they_are_worded(rule):
    for seed in range(60):
        reference, prediction, confidence, radius, groups = crowd(seed)
        table = distances(reference, prediction, radius, groups)
        if rule == "any":
            expected = [max(confidence[np.isfinite(row)], default=np.nan) for row in table]
            false = (~np.isfinite(table).any(axis=0)).tolist()
        else:
            partner = by_hand(table, reference, prediction, confidence, rule)
            expected = [confidence[partner[i]] if i in partner else np.nan for i in range(len(reference))]
            false = [j not in partner.values() for j in range(len(prediction))]
        found_at, is_false = matches(reference, prediction, confidence, radius, groups, rule)
        np.testing.assert_array_equal(found_at, expected)
        assert is_false.tolist() == false


@pytest.mark.parametrize("rule", ["optimal", "by_distance", "any"])
def test_the_order_of_the_points_changes_nothing(rule):
    for seed in range(40):
        reference, prediction, confidence, _, (first, second) = crowd(seed)
        radius = np.full(len(reference), 2.0)
        one = matches(reference, prediction, confidence, radius, (first, second), rule)
        other = matches(reference[::-1], prediction[::-1], confidence[::-1], radius, (first[::-1], second[::-1]), rule)
        np.testing.assert_array_equal(np.sort(one.found_at), np.sort(other.found_at))
        assert sorted(confidence[one.is_false]) == sorted(confidence[::-1][other.is_false])


def test_a_distance_that_rounding_moves_off_the_radius_lies_on_it():
    reference, prediction, group = np.array([[1.1, 0], [10.1, 0]]), np.array([[1.4, 0], [10.4, 0]]), np.zeros(2, int)
    assert (prediction - reference)[0, 0] < 0.3 < (prediction - reference)[1, 0]
    for inclusive, pairs in ((True, 2), (False, 0)):
        near = points.near_pairs(reference, prediction, np.full(2, 0.3), groups=(group, group), inclusive=inclusive)
        assert len(near.reference) == pairs


def test_too_many_pairs_are_refused_before_they_are_listed():
    heap, group = np.zeros((10_000, 2)), np.zeros(10_000, int)
    with pytest.raises(points.TooCrowdedError):
        points.near_pairs(heap, heap, np.ones(10_000), groups=(group, group))


def test_each_reading_of_a_curve():
    rng = np.random.default_rng(0)
    for _ in range(200):
        found, false = froc_curve(*rng.integers(0, 3, (2, rng.integers(1, 12))))
        wanted = np.arange(0, 20, 0.5)
        step = [found[false <= rate].max() for rate in wanted]
        nearest = [found[-1] if rate >= 2 * false[-1] else found[np.abs(false - rate).argmin()] for rate in wanted]
        assert read_curve(false, found, wanted, "step").tolist() == step
        assert read_curve(false, found, wanted, "nearest").tolist() == nearest
        np.testing.assert_allclose(read_curve(false, found, wanted, "linear"), np.interp(wanted, false, found))


def test_the_shapes_of_a_curve():
    hits, false = np.array([1, 1, 0, 1, 0, 0]), np.array([0, 0, 0, 0, 1, 1])
    assert np.array(froc_curve(hits, false)).tolist() == [[0, 1, 2, 3, 3, 3], [0, 0, 0, 0, 1, 2]]
    assert np.array(froc_curve(hits, false, "thinned")).tolist() == [[0, 1, 3, 3], [0, 0, 0, 2]]
    assert froc_curve(hits, false, "without_lowest")[1].tolist() == [0, 0, 0, 0, 1]
    assert froc_curve(hits[:1], false[:1], "without_lowest")[0].tolist() == [0, 1]


@pytest.mark.parametrize("within_radius", [3, 10, 40])
def test_optimal_holds_where_room_takes_many_moves(within_radius):
    rng, size = np.random.default_rng(within_radius), 1500
    reference, prediction = rng.uniform(0, np.sqrt(np.pi * size / within_radius), (2, size, 2))
    confidence, radius, groups = rng.random(size), np.ones(size), (np.zeros(size, int),) * 2
    found_at, _ = matches(reference, prediction, confidence, radius, groups, "optimal")
    near = np.isfinite(distances(reference, prediction, radius, groups))
    for threshold in (0, 0.05, 0.2):
        allowed = near[:, confidence >= threshold]
        assert (found_at >= threshold).sum() == allowed[linear_sum_assignment(allowed, maximize=True)].sum()
