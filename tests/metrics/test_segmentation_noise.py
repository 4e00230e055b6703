"""Noise is held as arrays and packed masks, and worked on in slabs. The limits are lowered so that toys go that way."""

import numpy as np
import pytest
from test_segmentation_metrics import border_distances, encode, groups_of, lesion_rows, objects_of
from test_segmentation_properties import brute_force, random_pair

from scanjudge.contract.readers.label_maps import LabelRuns
from scanjudge.core.errors import BadFileError
from scanjudge.metrics import instances, surface
from scanjudge.metrics import segmentation as metrics
from scanjudge.metrics.geometry import masks, packed, runs
from scanjudge.metrics.geometry.packed import Labels, PackedMask
from scanjudge.metrics.geometry.runs import Runs
from scanjudge.metrics.overlap import Overlap
from scanjudge.metrics.surface import CONVENTIONS, SurfaceDistances


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(runs, "_ALWAYS_RUNS", 20)
    monkeypatch.setattr(runs, "_PIECE", 100)
    monkeypatch.setattr(packed, "_SLAB_VOXELS", 1)
    monkeypatch.setattr(masks, "_SLAB_INTERVALS", 7)
    monkeypatch.setattr(surface, "_BATCH", 5)
    monkeypatch.setattr(surface, "_SAMPLE", 16)


def noisy_pair(seed):
    """An organ, or noise, against a random mask, a checkerboard or stripes. Some rows are longer than a word."""
    reference, _, spacing = random_pair(seed, (5, 14))
    if seed % 5 == 0:
        reference = np.tile(reference[:5, :6], 14)[..., : (63, 64, 65)[seed % 3]]
    rng, position = np.random.default_rng(seed), np.indices(reference.shape)
    kinds = [rng.random(reference.shape) < 0.5, position.sum(axis=0) % 2 == 0, position[0] % 2 == 0]
    if seed % 7 == 0:
        reference = rng.random(reference.shape) < 0.3
    return reference, kinds[seed % 3], spacing


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_packed_masks_and_slabs_of_intervals_score_exactly(convention):
    for seed in range(30):
        r, p, spacing = noisy_pair(seed)
        expected = brute_force(r, p, spacing, convention)
        forms = [(PackedMask.where(side, np.asarray), encode(side).mask()) for side in (r, p)]
        assert forms[1][0].whole().bounds.tolist() == forms[1][1].bounds.tolist()
        pair = forms[0][seed % 2], forms[1][seed // 2 % 2]
        assert Overlap.of(*pair) == Overlap(r.sum(), p.sum(), (r & p).sum())
        found = SurfaceDistances(*pair, tuple(spacing), convention)
        ours = {"hd95": found.hd95(), "hd": found.hd(), "assd": found.assd(), "nsd": found.nsd(1.7)}
        assert ours == pytest.approx(expected, abs=1e-9), seed


def test_slabs_with_the_widest_connectivity():
    for seed in range(10):
        r, p, spacing = noisy_pair(seed)
        expected = [side.mean() for side in border_distances(r, p, spacing, 26)]
        assert metrics.surface_distances(r, p, spacing, connectivity=26).directed_means() == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, ">u2", np.float32, np.float64])
def test_noise_is_checked_in_parts_and_kept_in_the_smallest_type(dtype):
    stored = np.random.default_rng(0).integers(0, 5, (12, 9, 10))
    stored[:2], stored[-1, -1, -1] = 0, 9  # it turns into noise late, and needs a wider type later still
    reader = LabelRuns(label_space=dict.fromkeys((1, 2, 3, 300), ""), label_map={4: 1, 9: 300})
    found = Runs.from_array(stored.astype(dtype), reader.checked)
    expected = np.select([stored == 4, stored == 9], [1, 300], stored)
    assert found.edges is None
    assert found.values.dtype == np.uint16
    assert (found.to_array() == expected).all()
    for labels in ([1], [2, 300], [*range(1, 9)]):
        assert (found.among(labels).to_array() == np.isin(expected, labels)).all()
        assert (Labels(found).mask(labels).whole().to_array(found.shape) == np.isin(expected, labels)).all()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, ">u2", ">i2", np.int32])
def test_label_map_of_many_values(dtype):
    stored = np.random.default_rng(0).integers(0, 100, (300, 300)).astype(dtype)
    found = LabelRuns(label_map={-1: 5, 3: 7, 7: 3, 1000: 1}).checked(Runs(stored.shape, None, stored.ravel()))
    assert (found.to_array() == np.select([stored == 3, stored == 7], [7, 3], stored.astype(int))).all()


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN or infinite.*at least 1 voxel"), (0.5, "probabilities"), (7, "found 7")]
)
def test_one_wrong_value_at_the_end_of_noise(value, message):
    stored = np.random.default_rng(0).integers(0, 3, (12, 9, 10)).astype(np.float32)
    stored[-1, -1, -1] = value
    with pytest.raises(BadFileError, match=message):
        Runs.from_array(stored, LabelRuns(label_space={1: "a", 2: "b"}).checked)


def test_keeping_part_of_runs_and_of_noise(monkeypatch):
    for seed in range(20):
        array, area, _ = random_pair(seed, (5, 14))
        labels, forms = array * np.random.default_rng(seed).integers(1, 4, array.shape), []
        for side, limit in ((labels, seed % 2), (area, seed // 2 % 2)):
            monkeypatch.setattr(runs, "_ALWAYS_RUNS", 10_000 * limit)
            forms.append(Runs.from_array(side))
        assert (forms[0].only_where(forms[1]).to_array() == labels * area).all()


def test_lesions_that_share_large_objects(monkeypatch):
    monkeypatch.setattr(instances, "_LARGE_VOXELS", 12)
    for seed in range(12):
        rng, spacing = np.random.default_rng(seed), np.array([2.0, 1.5, 1.6])
        r, p = (rng.random((12, 13, 14)) < share for share in (0.004, 0.11))
        objects = objects_of(p, 26)
        if seed % 2:  # halves that touch, which a bundle's own grouping may give
            objects = [
                half for piece in objects for side in (0, 1) if (half := piece & (np.arange(14) // 7 == side)).any()
            ]
        rows, fp = lesion_rows(groups_of(r, 2), objects, spacing, 2)
        numbered = encode(sum(n * piece for n, piece in enumerate(objects, 1)))
        lesions = instances.grouped(encode(r).mask(), 2)
        matches = instances.LesionMatches(lesions, numbered, tuple(spacing), growth=2, min_volume_mm3=4)
        scores = matches.dice(), matches.hd95(374), matches.nsd(1.7)
        assert scores == pytest.approx(np.mean(rows + [(0, 374, 0)] * fp, axis=0), abs=1e-9), seed


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
def test_runs_begin_wherever_any_byte_changes(dtype, monkeypatch):
    monkeypatch.setattr(runs, "_ALWAYS_RUNS", 10_000)
    monkeypatch.setattr(runs, "_PIECE", 1000)
    rng = np.random.default_rng(0)
    array = np.repeat(rng.integers(0, 2**16, 300), rng.choice([1, 1, 2, 7, 300], 300))[:9000].astype(dtype)
    found = Runs.from_array(array.reshape(-1, 1))
    assert found.edges.tolist() == [0, *np.flatnonzero(array[1:] != array[:-1]) + 1, array.size]
