"""Seeded random masks against a brute-force reading of the definitions, and closed forms."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

from scanjudge import metrics
from scanjudge.metrics import surface
from scanjudge.metrics.geometry import nearest
from scanjudge.metrics.geometry.areas import element_areas
from scanjudge.metrics.surface import CONVENTIONS


def random_pair(seed, sides=(1, 14)):
    rng = np.random.default_rng(seed)
    shape = rng.integers(*sides, size=2 if seed % 4 == 3 else 3)
    fields = [ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0, 2)) for _ in range(2)]
    fields[1] += rng.uniform(0, 3) * fields[0]
    reference, prediction = (field >= np.quantile(field, rng.uniform(0.2, 0.97)) for field in fields)
    spacing = rng.uniform(0.3, 3, len(shape))
    if len(shape) == 3 and 1 in shape:  # a single slice, whose definitions are those of 2D
        axis = shape.argmin()
        return reference.squeeze(axis), prediction.squeeze(axis), np.delete(spacing, axis)
    return reference, prediction, spacing


def surface_points(mask, spacing, convention):
    if convention != "area_weighted":
        points = np.argwhere(mask & ~ndimage.binary_erosion(mask))
        return points * spacing, np.ones(len(points))
    blocks = np.lib.stride_tricks.sliding_window_view(np.pad(mask, 1), (2,) * mask.ndim)
    patterns = blocks.reshape(*blocks.shape[: mask.ndim], -1) @ 2 ** np.arange(2**mask.ndim)
    areas = element_areas(tuple(spacing))[patterns]
    return np.argwhere(areas > 0) * spacing, areas[areas > 0]


def brute_force(reference, prediction, spacing, convention, tolerance=1.7):
    (a, wa), (b, wb) = (surface_points(mask, spacing, convention) for mask in (reference, prediction))
    table = cdist(a, b)
    u, v = table.min(axis=1), table.min(axis=0)
    both, weights = np.concatenate([u, v]), np.concatenate([wa, wb])
    if convention == "area_weighted":
        hd95 = max(np.quantile(d, 0.95, weights=w, method="inverted_cdf") for d, w in ((u, wa), (v, wb)))
    else:
        hd95 = np.quantile(both, 0.95) if convention == "pooled" else max(np.quantile(u, 0.95), np.quantile(v, 0.95))
    assd, nsd = np.average(both, weights=weights), np.average(both <= tolerance, weights=weights)
    return {"hd95": float(hd95), "hd": both.max(), "assd": assd, "nsd": nsd}


def ours(reference, prediction, spacing, convention):
    scores = {
        name: getattr(metrics, name)(reference, prediction, spacing, convention=convention)
        for name in ("hd95", "hd", "assd")
    }
    return scores | {"nsd": metrics.nsd(reference, prediction, spacing, 1.7, convention=convention)}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_surface_metrics_in_any_axis_order(convention):
    for seed in range(120):
        reference, prediction, spacing = random_pair(seed)
        expected = brute_force(reference, prediction, spacing, convention)
        axes = np.random.default_rng(seed).permutation(reference.ndim)
        turned = [np.flip(mask, seed % 2).transpose(axes) for mask in (reference, prediction)]
        assert ours(*turned, spacing[axes], convention) == pytest.approx(expected, abs=1e-9), seed


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("margins", [(2.0, 8.0), (0.0,), (0.3, 1.0)])
def test_measuring_a_band_of_distances_is_exact_even_if_the_guess_misses(convention, margins, monkeypatch):
    monkeypatch.setattr(surface, "_SAMPLE", 8)
    monkeypatch.setattr(surface, "_MARGINS", margins)
    monkeypatch.setattr(surface, "_BATCH", 16)
    for seed in range(40):
        reference, prediction, spacing = random_pair(seed, (8, 17))
        spacing = spacing if seed % 2 else np.ones_like(spacing) * (1 + np.arange(len(spacing)) * np.pi)
        expected = brute_force(reference, prediction, spacing, convention)
        assert ours(reference, prediction, spacing, convention) == pytest.approx(expected, abs=1e-9), seed


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("cells", [0, 1 << 20], ids=["without a grid", "with one"])
def test_specks_near_and_far_from_a_surface(convention, cells, monkeypatch):
    monkeypatch.setattr(nearest, "_CELLS", cells)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        spacing = rng.uniform(0.5, 2, 3) if seed % 2 else np.ones(3)
        reference = np.zeros((40, 50, 160), bool)
        reference[3:12, 5:14, 9:18] = rng.random((9, 9, 9)) < 0.7
        reference[30, 40, 2] = True
        prediction = np.roll(reference, seed, 1) | (rng.random(reference.shape) < 0.004)
        expected = brute_force(reference, prediction, spacing, convention)
        assert ours(reference, prediction, spacing, convention) == pytest.approx(expected, abs=1e-9), seed


def test_regions_of_label_maps():
    rng = np.random.default_rng(0)
    regions = {"a": [1], "b": [2, 300], "all": [1, 2, 300]}
    for dtype in (np.int16, np.float32, ">i4", np.uint64):
        reference, prediction = rng.choice([0, 1, 2, 300], (2, 7, 9, 5)).astype(dtype)
        scores = metrics.score_regions(
            np.asfortranarray(reference), prediction, (1, 2, 3), regions, metrics=["dice", "iou", "hd95"]
        )
        for name, labels in regions.items():
            r, p = np.isin(reference, labels), np.isin(prediction, labels)
            hd95 = brute_force(r, p, np.array([1, 2, 3]), "directed")["hd95"]
            expected = {
                "dice": 2 * (r & p).sum() / (r.sum() + p.sum()),
                "iou": (r & p).sum() / (r | p).sum(),
                "hd95": hd95,
            }
            assert scores[name] == pytest.approx(expected)


def test_lesion_scores():
    for seed in range(40):
        reference, prediction, spacing = random_pair(seed, (6, 18))
        whole, edges = np.ones((3,) * reference.ndim), ndimage.generate_binary_structure(reference.ndim, 2)
        zones, count = ndimage.label(ndimage.binary_dilation(reference, edges, iterations=1 + seed % 2), whole)
        pieces, predicted = ndimage.label(prediction, whole)
        rows = [(0, 374)] * (predicted - len(set(pieces[zones > 0]) - {0}))
        for zone in range(1, count + 1):
            lesion, match = reference & (zones == zone), np.isin(pieces, list(set(pieces[zones == zone]) - {0}))
            if lesion.sum() * spacing.prod() > 4:
                hd95 = brute_force(lesion, match, spacing, "area_weighted")["hd95"] if match.any() else 374
                rows.append((2 * (lesion & match).sum() / (lesion.sum() + match.sum()), hd95))
        scores = metrics.lesion_scores(reference, prediction, spacing, growth=1 + seed % 2, min_volume_mm3=4)
        assert (scores.dice, scores.hd95) == pytest.approx(np.mean(rows or [(1, 0)], axis=0)), seed
        assert scores.tp + scores.fp + scores.fn == len(rows)


def test_panoptic_quality_of_components_and_of_instance_maps():
    for seed in range(40):
        reference, prediction, _ = random_pair(seed, (6, 16))
        (a, n), (b, m) = (ndimage.label(mask, np.ones((3,) * mask.ndim)) for mask in (reference, prediction))
        ious = [
            ((a == i) & (b == j)).sum() / ((a == i) | (b == j)).sum() for i in range(1, n + 1) for j in range(1, m + 1)
        ]
        expected = sum(iou for iou in ious if iou >= 0.5) / ((n + m) / 2)
        assert metrics.panoptic_quality(reference, prediction).pq == pytest.approx(expected)
        assert metrics.panoptic_quality(a * 70_001, b * 3, instance_maps=True).pq == pytest.approx(expected)


def test_touching_instances_stay_apart_and_match_once():
    reference, prediction = np.array([[1, 1, 2, 2]]), np.array([[5, 5, 5, 5]])
    scores = metrics.panoptic_quality(reference, prediction, instance_maps=True)
    assert (scores.tp, scores.fp, scores.fn, scores.pq) == (1, 0, 1, pytest.approx(0.5 / 1.5))


def test_hundreds_of_lesions():
    reference, prediction = np.zeros((2, 60, 60, 8), bool)
    reference[0:42:3, 0:42:3, 1] = prediction[0:42:3, 0:42:3, 5] = True
    prediction[0, 0, 5], prediction[0, 0, 1] = False, True
    scores = metrics.panoptic_quality(reference, prediction)
    assert (scores.tp, scores.fp, scores.fn) == (1, 195, 195)


def test_two_voxels():
    reference, prediction = np.zeros((2, 4, 5, 6), bool)
    reference[0, 0, 0] = prediction[3, 2, 1] = True
    assert metrics.hd95(reference, prediction, (0.5, 2, 3)) == pytest.approx(math.sqrt(1.5**2 + 4**2 + 3**2))


def test_contour_length_of_a_rectangle():
    mask = np.zeros((6, 7), bool)
    mask[1:4, 1:6] = True
    _, lengths = surface_points(mask, np.array([2.0, 0.5]), "area_weighted")
    assert lengths.sum() == pytest.approx(2 * 2 * 2.0 + 2 * 4 * 0.5 + 4 * math.hypot(1, 0.25))


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_empty_masks(convention):
    empty, full, spacing = np.zeros((3, 4, 12), bool), np.ones((3, 4, 12), bool), (1, 1, 1)
    assert ours(empty, empty, spacing, convention) == {"hd95": 0, "hd": 0, "assd": 0, "nsd": 1}
    for pair in itertools.permutations((empty, full)):
        assert ours(*pair, spacing, convention) == {"hd95": 13, "hd": 13, "assd": 13, "nsd": 0}
        assert metrics.hd95(*pair, spacing, penalty_mm=374) == 374
        assert metrics.dice(*pair) == metrics.iou(*pair) == metrics.panoptic_quality(*pair).pq == 0
    assert metrics.dice(empty, empty) == metrics.panoptic_quality(empty, empty).pq == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 2)), np.ones((2, 3)), (1, 1)), r"prediction has shape \(2, 3\)"),
        ((np.ones((2, 2)), np.full((2, 2), 0.7), (1, 1)), "prediction must hold booleans"),
        ((np.full((2, 2), np.nan), np.ones((2, 2)), (1, 1)), "reference must hold"),
        ((np.ones((2, 2)), np.ones((2, 2)), (1, 0)), "spacing_mm must be 2 positive"),
        ((np.ones((2, 2, 2, 1)), np.ones((2, 2, 2, 1)), (1, 1, 1, 1)), "2D or 3D"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        metrics.hd95(*arguments)


def test_metrics_import_no_torch():
    code = "import sys, scanjudge; print(scanjudge.metrics.hd95([[1, 0]], [[0, 1]], (1, 2)), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["2.0", "False"]
