"""The copy rule: disguised copies are found, and volumes that only look alike are not accused."""

import numpy as np
import pytest
import SimpleITK as sitk

import ct_fixtures
from scanjudge.metrics.copies import CopySearch, Imprint, find_copies
from scanjudge.metrics.resize import Miniature
from scripts.phantoms import DISGUISES, random_chest
from support import SHARED, needs_real_data

TRAINING = range(7000, 7040)


@pytest.fixture(scope="module")
def match():
    search = CopySearch([Imprint.of(Miniature.of(random_chest(seed))) for seed in TRAINING])
    return lambda volume: search.match(Miniature.of(volume))


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguised_copy_is_traced_to_its_source(match, disguise):
    rng = np.random.default_rng(1)
    found = [match(DISGUISES[disguise](random_chest(seed), rng)) for seed in TRAINING[:6]]
    assert [(m.source, m.is_copy, m.mirrored) for m in found] == [(n, True, disguise == "mirrored") for n in range(6)]


def test_fresh_phantoms_and_twins_of_training_scans_are_not_accused(match):
    fresh = [random_chest(seed) for seed in range(8000, 8010)]
    twins = [random_chest(seed, noise_seed=0) for seed in TRAINING[:10]]
    assert np.corrcoef(twins[0].ravel(), random_chest(TRAINING[0]).ravel())[0, 1] > 0.999
    assert not any(match(volume).is_copy for volume in fresh + twins)


def test_a_pattern_in_every_scan_accuses_nobody():
    pattern = np.random.default_rng(0).normal(0, 10, random_chest(0).shape)
    scans = [scan + pattern * (scan > -1000) for scan in map(random_chest, range(14))]
    found = find_copies(scans[:10], scans[8:])
    assert [m.is_copy for m in found] == [True, True, False, False, False, False]


def test_drawings_without_noise_have_no_texture_to_accuse_by():
    drawing = np.select([random_chest(0) < -300, random_chest(0) < 500], [-1000, 40], 900)
    assert not Imprint.of(Miniature.of(drawing)).has_texture
    assert Imprint.of(Miniature.of(random_chest(0))).has_texture
    assert [m.is_copy for m in find_copies([drawing], [drawing, np.zeros((9, 9, 9))])] == [False, False]


def test_copies_of_scans_finer_than_the_search_grid_are_found():
    source, other, fresh = (ct_fixtures.phantom(seed).voxels.T for seed in (20, 21, 22))
    shifted, cropped = np.roll(source, 2, (0, 1, 2)), source[5:, :-4, 2:]
    found = find_copies([other, source], [shifted, cropped, fresh])
    assert [m.source if m.is_copy else None for m in found] == [1, 1, None]


@needs_real_data
def test_disguised_real_scans_are_traced_to_their_source():
    paths = [SHARED / "ct-generation/real" / name for name in ("chest_4mm.nrrd", "abdomen_3mm.nii.gz")]
    scans = [sitk.GetArrayFromImage(sitk.DICOMOrient(sitk.ReadImage(path), "LPS")).T for path in paths]
    rng = np.random.default_rng(0)
    copies = [disguise(scan, rng) for scan in scans for disguise in DISGUISES.values()]
    found = [m.source if m.is_copy else None for m in find_copies(scans, copies)]
    assert found == [0] * len(DISGUISES) + [1] * len(DISGUISES)
