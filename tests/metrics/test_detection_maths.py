"""Candidates, matching and the curves, against PI-CAI's rules worked by brute force."""

import itertools

import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from scanjudge.metrics.candidates import Candidates, find_lesions, match, summary
from scanjudge.metrics.detection import Detections, DetectionSet


def detect(reference, detection_map, connectivity, min_iou):
    candidates = Candidates.of(detection_map, connectivity)
    return summary(match(find_lesions(reference, connectivity), candidates, min_iou), candidates)


def pieces(array, connectivity):
    labels, n = ndimage.label(array, ndimage.generate_binary_structure(array.ndim, {6: 1, 18: 2, 26: 3}[connectivity]))
    return [labels == label for label in range(1, n + 1)]


def random_case(rng, connectivity, ndim):
    """Boxes, which the prediction cuts apart, joins and adds to."""
    reference, marked = np.zeros((2, *(7, 12, 14)[-ndim:]), bool)
    for array, boxes in ((reference, rng.integers(0, 5)), (marked, rng.integers(0, 4))):
        for _ in range(boxes):
            corner = rng.integers(0, array.shape)
            array[tuple(map(slice, corner, corner + rng.integers(1, 7, ndim)))] = True
    marked |= np.roll(reference, rng.integers(0, 3), -2)
    marked[..., rng.integers(0, 14, 2)] = False
    candidates = pieces(marked, connectivity)
    return reference, sum((piece * rng.integers(1, 9) / 8 for piece in candidates), np.zeros(marked.shape))


def every_best_outcome(reference, detection_map, connectivity, min_iou):
    lesions, candidates = pieces(reference, connectivity), pieces(detection_map, connectivity)
    confidence = [detection_map[piece].max() for piece in candidates]
    iou = {(i, j): (a & b).sum() / (a | b).sum() for i, a in enumerate(lesions) for j, b in enumerate(candidates)}
    options = [[None, *(j for j in range(len(candidates)) if iou[i, j] >= min_iou)] for i in range(len(lesions))]
    gains = {}
    for choice in itertools.product(*options):
        taken = [j for j in choice if j is not None]
        if len(taken) == len(set(taken)):
            gains[choice] = sum(1 + iou[i, j] for i, j in enumerate(choice) if j is not None)
    best = [choice for choice, gain in gains.items() if gain > max(gains.values()) - 1e-12]
    false = sorted(value for j, value in enumerate(confidence) if not any(j in option for option in options))
    return [(len(lesions), sorted(confidence[j] for j in choice if j is not None), false) for choice in best]


@pytest.mark.parametrize("seed", range(12))
def test_matching_and_scores_agree_with_brute_force(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr("scanjudge.metrics.candidates._DENSE_PAIRS", 0)
    rng, connectivity, min_iou = np.random.default_rng(seed), (6, 18, 26)[seed % 3], (0.1, 0.02, 0.25, 0.5)[seed % 4]
    cases = []
    for _ in range(25):
        reference, detection_map = random_case(rng, connectivity, 2 if seed >= 9 else 3)
        found = detect(reference, detection_map, connectivity, min_iou)
        outcome = found.lesions, sorted(found.hits), sorted(found.false_positives)
        assert outcome in every_best_outcome(reference, detection_map, connectivity, min_iou)
        assert found.confidence == detection_map.max()
        cases.append(found)

    scored, weights = DetectionSet(cases), np.stack([np.ones(25), rng.integers(1, 4, 25) * (np.arange(25) != seed)])
    for draw, row in enumerate(weights):
        drawn = [case for case, times in zip(cases, row, strict=True) for _ in range(int(times))]
        hits, false = (np.concatenate([getattr(case, name) for case in drawn]) for name in ("hits", "false_positives"))
        lesions = sum(case.lesions for case in drawn)
        steps = [(np.sum(hits == t), np.sum(hits >= t), np.sum(false >= t)) for t in {*hits, *false}]
        ap = sum(gained / lesions * tp / (tp + fp) for gained, tp, fp in steps)
        assert scored.average_precision(weights)[draw] == pytest.approx(ap, abs=1e-12)
        auroc = roc_auc_score([case.lesions > 0 for case in drawn], [case.confidence for case in drawn])
        assert scored.auroc(weights)[draw] == pytest.approx(auroc, abs=1e-12)
        for rate in (0, 0.2, 1):
            found = max((tp for _, tp, fp in steps if fp / len(drawn) <= rate), default=0)
            assert scored.sensitivity(rate, weights)[draw] == pytest.approx(found / lesions, abs=1e-12)


def test_two_matches_beat_the_one_with_the_best_overlap():
    reference, detection_map = np.zeros((2, 1, 30))
    reference[0, 0:14], reference[0, 15:18] = 1, 1
    detection_map[0, 0:2], detection_map[0, 3:18] = 0.25, 0.5
    assert detect(reference, detection_map, 26, 0.1) == Detections(2, (0.25, 0.5), (), 0.5)


def test_an_overlap_of_exactly_the_threshold_is_a_hit():
    reference, detection_map = np.ones((1, 30)), np.zeros((1, 30))
    detection_map[0, :3] = 0.5
    assert detect(reference, detection_map, 26, 0.1).hits == (0.5,)


def test_a_candidate_takes_its_highest_value_and_many_values_are_a_softmax():
    uneven = Candidates.of(np.array([[0.25, 0.5, 0, 0.25], [0.25, 0, 0, 0.25]]), 26)
    assert (uneven.confidence.tolist(), uneven.is_softmax) == ([0.5, 0.25], False)
    assert Candidates.of(np.array([[0.25, 0.5, 0, 0.75]]), 26).is_softmax
    two_values, ramp = (Candidates.of(np.pad([np.arange(1, n + 1) / n], 3), 26) for n in (2, 9))
    assert (two_values.confidence.tolist(), two_values.is_softmax, ramp.is_softmax) == ([1], False, True)


def test_without_any_candidate_nothing_is_found():
    scored, weights = DetectionSet([Detections(1, (), (), 0), Detections(0, (), (), 0)]), np.array([[1.0, 1], [0, 2]])
    np.testing.assert_array_equal(scored.average_precision(weights), [0, np.nan])
    np.testing.assert_array_equal(scored.sensitivity(1, weights), [0, np.nan])
    np.testing.assert_array_equal(scored.auroc(weights), [0.5, np.nan])


@pytest.mark.parametrize("seed", range(20))
def test_leaving_a_case_out_improves_no_score(seed):
    rng = np.random.default_rng(seed)

    def scores(cases):
        scored, weights = DetectionSet(cases), np.ones((1, len(cases)))
        found = [scored.sensitivity(rate, weights) for rate in (0, 1, 8)]
        return np.array([scored.average_precision(weights), scored.auroc(weights), *found])

    cases = []
    for lesions in (0, 0, 1, 2, 5):
        hits, false = (tuple(rng.integers(1, 5, n) / 4) for n in (rng.integers(lesions + 1), rng.choice([0, 2, 300])))
        cases.append(Detections(lesions, hits, false, max((0, *hits, *false))))
    before = scores(cases)
    for n in rng.permutation(len(cases)):
        cases[n] = Detections.worst(cases[n].lesions)
        assert (scores(cases) <= before + 1e-12).all()
        before = scores(cases)
