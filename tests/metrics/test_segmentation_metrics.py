"""Overlaps, volumes, objects and topology of seeded random masks, against brute force on dense arrays."""

import itertools
import math

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.morphology import skeletonize
from test_segmentation_properties import brute_force, random_pair, surface_points

from scanjudge.metrics import segmentation as metrics
from scanjudge.metrics import topology
from scanjudge.metrics.geometry.masks import LabelMap, Mask, components
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.metrics.instances import LesionMatches, grouped

CONNECTIVITIES = (6, 18, 26)


def neighbours(connectivity, ndim):
    return ndimage.generate_binary_structure(ndim, CONNECTIVITIES.index(connectivity) + 1)


def encode(array):
    return LabelMap.from_runs(Runs.from_array(array))


def decode(labels, shape):
    return sum((label * labels.select([label]).mask().to_array(shape) for label in set(labels.labels.tolist())), 0)


def border_distances(reference, prediction, spacing, connectivity=6):
    structure = neighbours(connectivity, reference.ndim)
    a, b = (np.argwhere(mask & ~ndimage.binary_erosion(mask, structure)) * spacing for mask in (reference, prediction))
    table = cdist(a, b)
    return table.min(axis=1), table.min(axis=0)


def test_overlaps_and_volumes():
    for seed in range(30):
        r, p, spacing = random_pair(seed, (3, 12))
        assert metrics.sensitivity(r, p) == pytest.approx(p[r].mean())
        assert metrics.precision(r, p) == pytest.approx(r[p].mean())
        assert metrics.specificity(r, p) == pytest.approx((~p)[~r].mean())
        assert metrics.volume_ml(r, spacing) == pytest.approx(r.sum() * spacing.prod() / 1000)
        difference = abs(r.sum() - p.sum()) * spacing.prod() / 1000
        assert metrics.volume_difference_ml(r, p, spacing) == pytest.approx(difference)


def test_scores_of_a_set():
    for seed in range(0, 40, 4):
        cases = [random_pair(seed + n) for n in range(4)]
        shared, r, p = np.array(
            [np.sum([r & p, r, p], axis=(*range(1, r.ndim + 1),)) * s.prod() for r, p, s in cases]
        ).T
        columns = list(zip(*cases, strict=True))
        assert metrics.pooled_dice(*columns) == pytest.approx(2 * shared.sum() / (r + p).sum())
        assert metrics.volume_rmse_ml(*columns) == pytest.approx(np.sqrt(np.mean((r - p) ** 2)) / 1000)


def test_empty_and_full_masks():
    empty, full, spacing = np.zeros((3, 4, 12), bool), np.ones((3, 4, 12), bool), (1, 1, 1)
    for score in (metrics.sensitivity, metrics.precision, metrics.cldice):
        assert [score(empty, empty), score(empty, full), score(full, empty)] == [1, 0, 0]
    assert [metrics.specificity(*pair) for pair in itertools.product((empty, full), repeat=2)] == [1, 0, 1, 1]
    for score in (
        lambda r, p: metrics.lesion_detection(r, p, spacing).f1,
        lambda r, p: metrics.lesion_nsd(r, p, spacing, 1),
    ):
        assert [score(empty, empty), score(empty, full), score(full, empty)] == [1, 0, 0]
    assert [metrics.masd(empty, empty, spacing), metrics.masd(empty, full, spacing)] == [0, 13]
    assert metrics.pooled_dice([empty], [empty], [spacing]) == 1


@pytest.mark.parametrize("connectivity", CONNECTIVITIES)
def test_components_growth_and_borders(connectivity):
    for seed in range(60):
        array, other, _ = random_pair(seed)
        structure, mask = neighbours(connectivity, array.ndim), encode(array).mask()
        expected, count = ndimage.label(array, structure)
        assert (decode(components(mask, connectivity), array.shape) + array == expected).all(), seed
        error = abs(count - ndimage.label(other, structure)[1])
        assert metrics.betti0_error(array, other, connectivity=connectivity) == error
        grown = mask.grown(2, connectivity).to_array(array.shape)
        assert (grown == ndimage.binary_dilation(array, structure, iterations=2)).all(), seed
        border = mask.border(connectivity).to_array(array.shape)
        assert (border == array & ~ndimage.binary_erosion(array, structure)).all(), seed


@pytest.mark.parametrize("connectivity", CONNECTIVITIES)
def test_voxel_surfaces_of_each_connectivity(connectivity):
    for seed in range(30):
        r, p, spacing = random_pair(seed)
        u, v = border_distances(r, p, spacing, connectivity)
        options = {"connectivity": connectivity}
        assert metrics.hd95(r, p, spacing, **options) == pytest.approx(max(np.quantile(u, 0.95), np.quantile(v, 0.95)))
        assert metrics.masd(r, p, spacing, **options) == pytest.approx((u.mean() + v.mean()) / 2)
        shares = metrics.surface_distances(r, p, spacing, **options).directed_shares(1.7)
        assert shares == pytest.approx(((u <= 1.7).mean(), (v <= 1.7).mean()))


def test_area_weighted_masd():
    for seed in range(30):
        r, p, spacing = random_pair(seed)
        (a, wa), (b, wb) = (surface_points(mask, spacing, "area_weighted") for mask in (r, p))
        table = cdist(a, b)
        expected = (np.average(table.min(axis=1), weights=wa) + np.average(table.min(axis=0), weights=wb)) / 2
        assert metrics.masd(r, p, spacing, convention="area_weighted") == pytest.approx(expected)


def test_boxes():
    for seed in range(30):
        array, area, _ = random_pair(seed)
        rng = np.random.default_rng(seed)
        mask = encode(area).mask()
        first, end = rng.integers(0, 4, array.ndim), rng.integers(2, 12, array.ndim)
        box = np.zeros_like(array)
        box[tuple(map(slice, first, end))] = True
        assert (Mask.of_box(first, end).to_array(array.shape) == box).all()
        assert mask.box() == (np.argwhere(area).min(axis=0).tolist(), (np.argwhere(area).max(axis=0) + 1).tolist())


def objects_of(mask, connectivity, min_voxels=0):
    labels, count = ndimage.label(mask, neighbours(connectivity, mask.ndim))
    return [labels == n for n in range(1, count + 1) if (labels == n).sum() >= min_voxels]


def matched_pairs(lesions, objects, match, min_iou):
    pairs = [((a & b).sum() / (a | b).sum(), i, j) for i, a in enumerate(lesions) for j, b in enumerate(objects)]
    taken = []
    for iou, i, j in sorted(pairs, key=lambda pair: -pair[0]):
        free = match == "overlap" or all(i != m and j != n for _, m, n in taken)
        if iou > 0 and iou >= min_iou and free:
            taken.append((iou, i, j))
    return taken


@pytest.mark.parametrize("connectivity", CONNECTIVITIES)
@pytest.mark.parametrize("match", ["overlap", "one_to_one"])
def test_lesion_detection(connectivity, match):
    for seed in range(30):
        r, p, spacing = random_pair(seed, (5, 11))
        settings = {"match": match, "min_iou": (0, 0.2, 0.5)[seed % 3], "min_volume_mm3": 6 * (seed % 2)}
        lesions, objects = (objects_of(m, connectivity, settings["min_volume_mm3"] / spacing.prod()) for m in (r, p))
        taken = matched_pairs(lesions, objects, match, settings["min_iou"])
        missed = [a.sum() for i, a in enumerate(lesions) if i not in {i for _, i, _ in taken}]
        stray = [b.sum() for j, b in enumerate(objects) if j not in {j for _, _, j in taken}]
        tp, fp, fn = len(lesions) - len(missed), len(stray), len(missed)
        expected = {
            "f1": 2 * tp / (2 * tp + fp + fn) if lesions or objects else 1,
            "count_difference": abs(len(lesions) - len(objects)),
            "fp_volume_ml": sum(stray) * spacing.prod() / 1000,
            "fn_volume_ml": sum(missed) * spacing.prod() / 1000,
        }
        scores = metrics.lesion_detection(r, p, spacing, connectivity=connectivity, **settings)
        assert vars(scores) == pytest.approx(expected | {"tp": tp, "fp": fp, "fn": fn}), seed


def test_an_object_of_exactly_the_smallest_volume_stays():
    mask = np.zeros((12, 3, 3), bool)
    mask[1:11, 1, 1] = True
    assert metrics.lesion_detection(mask, mask, np.float32([0.7, 1, 1]), min_volume_mm3=7).tp == 1
    assert metrics.lesion_detection(mask, mask, np.float32([0.7, 1, 1]), min_volume_mm3=7.01).tp == 0


@pytest.mark.parametrize("connectivity", CONNECTIVITIES)
def test_sq_and_rq(connectivity):
    for seed in range(20):
        r, p, _ = random_pair(seed, (5, 11))
        lesions, objects = objects_of(r, connectivity), objects_of(p, connectivity)
        ious = [iou for iou, _, _ in matched_pairs(lesions, objects, "one_to_one", 0.2)]
        scores = metrics.panoptic_quality(r, p, connectivity=connectivity, min_iou=0.2)
        assert (scores.sq, scores.rq) == pytest.approx((np.mean(ious or 0), 2 * len(ious) / len(lesions + objects)))


def lesion_rows(lesions, objects, spacing, growth):
    """Dice, HD95 and NSD of each lesion above 4 mm³, and the number of false positives."""
    edges, rows, used = neighbours(18, spacing.size), [], set()
    for lesion in lesions:
        zone = ndimage.binary_dilation(lesion, edges, iterations=growth)
        near = {n for n, piece in enumerate(objects) if (piece & zone).any()}
        used |= near
        if lesion.sum() * spacing.prod() <= 4:
            continue
        if not near:
            rows.append((0, 374, 0))
            continue
        match = np.any([objects[n] for n in near], axis=0)
        dice = 2 * (lesion & match).sum() / (lesion.sum() + match.sum())
        nsd = np.mean([(d <= 1.7).mean() for d in border_distances(lesion, match, spacing)])
        rows.append((dice, brute_force(lesion, match, spacing, "area_weighted")["hd95"], nsd))
    return rows, len(objects) - len(used)


def groups_of(mask, growth):
    grown = ndimage.binary_dilation(mask, neighbours(18, mask.ndim), iterations=growth)
    return [mask & zone for zone in objects_of(grown, 26)]


def test_lesion_wise_nsd():
    for seed in range(30):
        r, p, spacing = random_pair(seed, (6, 14))
        rows, fp = lesion_rows(groups_of(r, 1), objects_of(p, 26), spacing, 1)
        expected = np.mean([row[2] for row in rows] + [0] * fp or 1)
        assert metrics.lesion_nsd(r, p, spacing, 1.7, growth=1, min_volume_mm3=4) == pytest.approx(expected), seed


@pytest.mark.parametrize("count_false_positives", [True, False])
def test_lesion_wise_scores_of_any_grouping(count_false_positives):
    """Here lesions and objects touch their own kind, which no grouping by growth allows."""
    for seed in range(20):
        r, p, spacing = random_pair(seed, (6, 12))
        position = np.indices(r.shape)
        r, p = r * (1 + position[0] // 3), p * (1 + position[-1] // 2)
        lesions, objects = ([side == n for n in np.unique(side[side > 0])] for side in (r, p))
        rows, fp = lesion_rows(lesions, objects, spacing, 1)
        rows += [(0, 374, 0)] * (fp if count_false_positives else 0)
        options = {"growth": 1, "min_volume_mm3": 4, "count_false_positives": count_false_positives}
        matches = LesionMatches(encode(r), encode(p), tuple(spacing), **options)
        scores = matches.dice(), matches.hd95(374), matches.nsd(1.7)
        assert scores == pytest.approx(np.mean(rows or [(1, 0, 1)], axis=0)), seed
        assert matches.fp == fp


def test_grouping_by_growth():
    for seed in range(20):
        array = random_pair(seed, (8, 20))[0]
        found = grouped(encode(array).mask(), 1)
        ours = [found.select([n]).mask().to_array(array.shape) for n in range(found.sizes().size)]
        assert sorted(part.tobytes() for part in ours) == sorted(part.tobytes() for part in groups_of(array, 1))


def test_cldice_thins_as_on_the_whole_grid():
    def expected(r, p):
        shares = [other[line].mean() if (line := skeletonize(mask)).any() else 0 for mask, other in ((r, p), (p, r))]
        return 2 * math.prod(shares) / (sum(shares) or 1)

    for seed in range(60):
        r, p, _ = random_pair(seed)
        r, p = (np.pad(mask, (seed % 3, 2 * (seed % 2))) for mask in (r, p))
        assert metrics.cldice(r, p) == pytest.approx(expected(r, p)), seed
        reversed_axes = topology.cldice(encode(r).mask(), encode(p).mask(), r.shape, reverse_axes=True)
        assert reversed_axes == pytest.approx(expected(r.T, p.T)), seed


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: metrics.betti0_error(m, m, connectivity=8), "connectivity must be 6, 18 or 26, got 8"),
        (lambda m: metrics.hd(m, m, (1, 1), convention="area_weighted", connectivity=26), "does not use"),
        (lambda m: metrics.lesion_detection(m, m, (1, 1), match="best"), "match must be"),
        (lambda m: metrics.lesion_detection(m, m, (1, 1), min_iou=20), "min_iou must be from 0 to 1"),
        (lambda m: metrics.lesion_detection(m, m, (1, 1), min_volume_mm3=-1), "min_volume_mm3 must be"),
        (lambda m: metrics.pooled_dice([m, m], [m], [(1, 1)]), r"one entry a case, got \(2, 1, 1\)"),
        (lambda m: metrics.volume_rmse_ml([], [], []), "one entry a case"),
    ],
)
def test_wrong_settings(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((2, 2)))
