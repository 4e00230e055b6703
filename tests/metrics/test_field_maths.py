"""A field's warp, samples and Jacobian against SciPy and brute force, on seeded inputs."""

import itertools

import numpy as np
import pytest
from scipy import ndimage

from scanjudge.metrics import fields
from scanjudge.metrics.geometry.runs import Runs


@pytest.fixture(params=range(6))
def rng(request):
    return np.random.default_rng(request.param)


def random_field(rng, longest=12):
    """(3, i, j, k), in steps that give exact halves."""
    shape = rng.integers(5, longest, 3)
    return np.round(rng.normal(0, rng.uniform(0.3, 2), (3, *shape)) * 4) / 4


def packed(field):
    return np.ascontiguousarray(field.transpose(0, 3, 2, 1), np.float32)


def test_warped_labels_are_scipys(rng):
    field = random_field(rng)
    labels = rng.integers(0, 300, rng.integers(4, 12, 3))
    expected = ndimage.map_coordinates(labels, np.indices(field.shape[1:]) + field, order=0)
    warped = fields.warp_labels(packed(field), Runs.from_array(labels.T), np.eye(4), margin=0)
    assert np.array_equal(warped.T, expected)


def test_cubic_samples_are_scipys(rng):
    field = random_field(rng, longest=50)
    last = np.subtract(field.shape[1:], 1)
    points = np.vstack([rng.uniform(-0.1, 1.1, (60, 3)) * last, last, (0, 0, 0), (1, 2, 3)])
    expected = np.transpose([ndimage.map_coordinates(component, points.T) for component in field])
    assert fields.displacements_at(packed(field), points, "cubic") == pytest.approx(expected, abs=1e-7)


def test_sdlogj_is_that_of_numpys_gradient(rng):
    field, offset = random_field(rng), rng.choice([0, 3])
    mask = rng.random(field.shape[1:]) < 0.6
    mask[2, 2, 2] = True
    jacobians = np.moveaxis([np.gradient(component) for component in field], (0, 1), (3, 4)) + np.eye(3)
    logs = np.log((np.linalg.det(jacobians).round(10) + offset).clip(1e-9, 1e9))[2:-2, 2:-2, 2:-2]
    assert fields.sdlogj(packed(field), offset=offset) == pytest.approx(logs.std(), abs=1e-9)
    assert fields.sdlogj(packed(field), mask.T, offset) == pytest.approx(logs[mask[2:-2, 2:-2, 2:-2]].std(), abs=1e-9)


def test_ndv_is_that_of_each_tetrahedron(rng):
    field = random_field(rng, longest=7)
    mask = rng.random(field.shape[1:]) < 0.7
    moved = np.moveaxis(np.indices(mask.shape) + field, 0, -1)
    diagonal = np.array([(1, 1, 0), (0, 1, 1), (1, 0, 1)])
    tetrahedra = [*map(np.diag, itertools.product((1, -1), repeat=3)), diagonal, -diagonal]
    voxels = np.argwhere(mask[1:-1, 1:-1, 1:-1]) + 1
    folded = 0
    for voxel, steps in itertools.product(voxels, tetrahedra):
        edges = moved[tuple((voxel + steps).T)] - moved[tuple(voxel)]
        folded -= min(np.linalg.det(edges) * np.sign(np.linalg.det(steps)), 0)
    assert fields.non_diffeomorphic_percent(packed(field), mask.T) == pytest.approx(100 * folded / 12 / len(voxels))


def test_the_zero_field_has_an_sdlogj_of_exactly_zero():
    assert fields.sdlogj(packed(np.zeros((3, 26, 24, 22))), offset=3) == 0


def test_a_mirror_folds_everything():
    field = np.zeros((3, 6, 5, 7))
    field[0] = -2 * np.arange(6)[:, None, None]
    assert fields.non_diffeomorphic_percent(packed(field)) == pytest.approx(100)


def test_centroids_are_scipys_and_nan_for_an_absent_label(rng):
    labels = rng.integers(0, 4, (5, 6, 7))
    found = fields.centroids(Runs.from_array(labels.T), [1, 3, 9])
    assert found[:2] == pytest.approx(np.array(ndimage.center_of_mass(labels > 0, labels, [1, 3])))
    assert np.isnan(found[2]).all()
