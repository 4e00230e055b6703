"""The corruptions against the official package's values, and their random numbers against NumPy's."""

import functools
import json

import numpy as np
import pytest
from skimage.color import hsv2rgb, rgb2hsv

import corruption_fixtures as fixtures
from scanjudge import corrupt, list_corruptions
from scanjudge.corruptions import tones, twister
from scanjudge.corruptions.catalogue import CORRUPTIONS, begin, fresh_stream
from scanjudge.corruptions.levels import LEVELS
from scanjudge.corruptions.overlays import load_stains
from scanjudge.corruptions.sequence import CorruptedSet
from support import DATA, SHARED, needs_real_data

GOLDEN = json.loads((DATA / "corruptions_golden.json").read_text())
REAL = SHARED / "medmnist-c/real"
NOT_IN_EVERY_BYTE = ("gaussian_blur", "characters")
image = functools.cache(fixtures.image)


def pairs(wanted=lambda name: True):
    return [
        pytest.param(dataset, name, marks=[needs_real_data] * (name == "stain_deposit"))
        for dataset, corruptions in GOLDEN["datasets"].items()
        for name in corruptions
        if wanted(name)
    ]


def test_the_corruptions_are_those_that_are_scored():
    assert {dataset: list(names) for dataset, names in LEVELS.items()} == {d: list_corruptions(d) for d in LEVELS}
    assert set(CORRUPTIONS) == set(list_corruptions())


@pytest.mark.parametrize(("dataset", "name"), pairs())
def test_each_severity(dataset, name):
    clean = image(dataset)
    for severity, entry in enumerate(GOLDEN["datasets"][dataset][name], 1):
        corrupted = corrupt(clean, dataset, name, severity, weights=REAL)
        assert fixtures.gap(name, fixtures.summary(clean, corrupted), entry) <= 1
        assert name in NOT_IN_EVERY_BYTE or fixtures.checksum(corrupted) == entry["crc32"]
    assert fixtures.checksum(clean) == GOLDEN["clean_crc32"][dataset]


@pytest.mark.parametrize(("severity", "official"), [(1, 254), (2, 255), (3, 255), (4, 255), (5, 255)])
def test_defocus_moves_a_flat_area_as_the_package_does(severity, official):
    white = np.full((224, 224, 3), 255, np.uint8)
    assert np.unique(corrupt(white, "dermamnist", "defocus_blur", severity)).tolist() == [official]


@pytest.mark.slow
@pytest.mark.parametrize(("dataset", "name"), pairs(lambda name: CORRUPTIONS[name].stream))
def test_each_severitys_distribution(dataset, name):
    clean, stream = np.atleast_3d(image(dataset)), fresh_stream(name, 1)
    stains = load_stains(REAL, True) if name == "stain_deposit" else {}
    for level, entry in zip(LEVELS[dataset][name], GOLDEN["datasets"][dataset][name], strict=True):
        draws = (begin(name, clean.copy(), level, stream, stains)() for _ in range(entry["draws"]))
        assert fixtures.distribution_gap(name, [fixtures.summary(clean, draw) for draw in draws], entry) <= 1


@pytest.mark.parametrize(
    "dataset",
    [pytest.param(name, marks=[needs_real_data] * ("stain_deposit" in LEVELS[name])) for name in LEVELS],
)
def test_whole_runs_also_when_asked_for_backwards(dataset):
    clean = np.stack([np.atleast_3d(image(dataset, seed)) for seed in (0, 2)])
    stains = load_stains(REAL, True) if "stain_deposit" in LEVELS[dataset] else {}
    corrupted = CorruptedSet(dataset, lambda: [clean], 0, stains)
    for name, checksum in reversed(GOLDEN["whole_run_crc32"][dataset].items()):
        assert fixtures.checksum(np.concatenate([finish() for finish in corrupted.stacks(name)])) == checksum


@pytest.mark.parametrize("seed", range(4))
def test_the_random_numbers_are_numpys_in_any_order(seed):
    ours, numpys, chooser = np.random.RandomState(seed), np.random.RandomState(seed), np.random.default_rng(seed)
    for _ in range(40):
        size, rate = 2 * int(chooser.integers(1, 3000)), chooser.choice([5, 10, 18.5, 60, 300])
        levels = chooser.integers(256, size=size, dtype=np.uint8)
        margin = chooser.choice([twister.CLOSE_CALL, 0.01])  # the wide one hands over to NumPy
        assert np.array_equal(twister.poisson(ours, levels, rate, margin), numpys.poisson(levels / 255 * rate))
        assert np.allclose(twister.standard_normal(ours, size), numpys.standard_normal(size), rtol=1e-15, atol=0)
        assert ours.uniform() == numpys.uniform()


@pytest.mark.parametrize("amount", [0.05, 0.17, 0.25])
def test_saturation_is_scikit_images(amount):
    colours = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    colours[:50] = colours[:50] // 51 * 51  # with equal channels, black and white
    hsv = rgb2hsv(colours / 255)
    hsv[..., 1] = np.clip(hsv[..., 1] + amount, 0, 1)
    assert np.array_equal(tones.saturate(colours, amount), (255 * hsv2rgb(hsv).clip(0, 1)).astype(np.uint8))
