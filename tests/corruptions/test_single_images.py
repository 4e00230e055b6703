"""`corrupt` and `Augmentation` as a user calls them, and the stains' way here."""

import hashlib
import re
import threading
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from PIL import Image

import corruption_fixtures as fixtures
import scanjudge as sj
from scanjudge.corruptions import overlays, single
from scanjudge.corruptions.catalogue import CORRUPTIONS, begin, fresh_stream
from scanjudge.corruptions.levels import LEVELS
from support import ROOT

GREY, COLOUR = fixtures.image("breastmnist"), fixtures.image("dermamnist")
STAINS = {side: np.ones((10, side, side), bool) for side in (24, 32)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((GREY, "brestmnist", "pixelate", 1), "Unknown dataset.*breastmnist"),
        ((GREY, "breastmnist", "bubble", 1), "no corruption 'bubble'.*speckle_noise"),
        *[((GREY, "breastmnist", "pixelate", severity), "from 1 to 5") for severity in (0, 6, 2.5, True)],
        ((GREY[:28, :28], "breastmnist", "pixelate", 1), r"got \(28, 28\).*_224.npz"),
        ((COLOUR.transpose(2, 0, 1), "dermamnist", "pixelate", 1), r"got \(3, 224, 224\)"),
        ((GREY / 255, "breastmnist", "pixelate", 1), "must be uint8"),
        ((Image.fromarray(GREY).convert("P"), "breastmnist", "pixelate", 1), "mode L or RGB"),
        ((torch.tensor(GREY), "breastmnist", "pixelate", 1), "before ToTensor"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(sj.UsageError, match=message):
        sj.corrupt(*arguments)


def test_seeds_and_memory_layouts():
    noisy = partial(sj.corrupt, dataset="DermaMNIST", corruption="shot_noise", severity=np.int64(2))
    assert np.array_equal(noisy(COLOUR, seed=1), noisy(np.asfortranarray(COLOUR), seed=1))
    assert not np.array_equal(noisy(COLOUR, seed=1), noisy(COLOUR))
    for seed in (-1, 2**32, None, 0.5):
        with pytest.raises(sj.UsageError, match="seed must be"):
            noisy(COLOUR, seed=seed)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_one_channel_is_the_luma_of_three(name):
    level = next(levels[name][4] for levels in LEVELS.values() if name in levels)
    one, three = (begin(name, GREY[..., None].repeat(n, 2), level, fresh_stream(name, 3), STAINS)() for n in (1, 3))
    assert np.array_equal(one[..., 0], Image.fromarray(three).convert("L"))


@pytest.mark.parametrize("dataset", ["bloodmnist", "chestmnist", "dermamnist", "octmnist", "retinamnist"])
def test_every_augmentation_runs_over_its_range(dataset):
    random = np.random.default_rng(0)
    for name in LEVELS[dataset]:
        for image in (GREY[..., None], COLOUR) * 4:
            level = single.random_level(dataset, name, random)
            result = begin(name, image, level, fresh_stream(name, 0), STAINS, noise_in_colour=False)()
            assert (result.shape, result.dtype) == (image.shape, np.uint8)
            assert np.corrcoef(result.ravel(), image.ravel())[0, 1] > 0.3


def test_the_augmentations_ranges():
    random = np.random.default_rng(0)

    def drawn(dataset, name, parameter):
        return {single.random_level(dataset, name, random)[parameter] for _ in range(500)}

    assert drawn("chestmnist", "gaussian_blur", "size") == {3, 5, 7, 9, 11}
    assert drawn("pathmnist", "stain_deposit", "max_marks") == {1, 2, 3, 4}
    assert drawn("pathmnist", "stain_deposit", "mask_size") == {24}
    assert 8.9 < max(drawn("retinamnist", "defocus_blur", "radius")) < 9


@pytest.mark.parametrize("image", [GREY, GREY[..., None], COLOUR, Image.fromarray(GREY), Image.fromarray(COLOUR)])
def test_the_augmentation_returns_what_it_was_given(image):
    augmentation = sj.Augmentation("octmnist", seed=0)
    for _ in range(25):
        result = augmentation(image)
        assert (type(result), np.shape(result)) == (type(image), np.shape(image))
        assert result is not image


def test_the_augmentation_picks_evenly_and_moves_its_impulses(monkeypatch):
    picked, impulses = Counter(), []

    def spy(name, image, *others, **options):
        picked[name] += 1
        if name == "impulse_noise":
            impulses.append(begin(name, image, *others, **options)() != image)
        return lambda: image

    monkeypatch.setattr(single, "begin", spy)
    augmentation = sj.Augmentation("tissuemnist", seed=0)
    for _ in range(900):
        augmentation(GREY)
    assert len(picked) == 8
    assert all(70 < times < 130 for times in [*picked.values(), 900 - picked.total()])
    assert (impulses[0] & impulses[1]).sum() < 0.1 * impulses[0].sum()


class Repeated(torch.utils.data.Dataset):
    def __init__(self, seed):
        self.augmentation = sj.Augmentation("breastmnist", seed=seed)

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return fixtures.checksum(self.augmentation(GREY))


def test_a_seed_repeats_a_run_and_workers_and_epochs_differ():
    def epochs(seed, workers):
        torch.manual_seed(0)
        loader = torch.utils.data.DataLoader(Repeated(seed), batch_size=6, num_workers=workers)
        return [tuple(batch) for _ in range(2) for batch in loader]

    for workers in (0, 2):
        batches = epochs(1, workers)
        assert len(set(batches)) == 4
        assert batches == epochs(1, workers) != epochs(2, workers)
    assert epochs(None, 0) != epochs(None, 0)


def test_the_stains_are_fetched_once_and_pinned(tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    np.savez(served / "inks.npz", **{"3": STAINS[24], "4": STAINS[32]})
    sha256 = hashlib.sha256((served / "inks.npz").read_bytes()).hexdigest()
    monkeypatch.setenv("SCANJUDGE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    stained = partial(sj.corrupt, np.full((224, 224, 3), 9, np.uint8), "pathmnist", "stain_deposit", 1)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(
            overlays, "INKS", replace(overlays.INKS, url=f"http://127.0.0.1:{server.server_port}/inks.npz")
        )
        with pytest.raises(sj.ChallengeError, match=r"switched off.*--weights DIR"):
            stained(offline=True)
        with pytest.raises(sj.ChallengeError, match="not the pinned 76a895e8"):
            stained()
        with pytest.raises(sj.ChallengeError, match="not the published file of stains"):
            stained(weights=served)
        monkeypatch.setattr(overlays, "INKS", replace(overlays.INKS, sha256=sha256))
        assert (stained() == 0).sum() == 24 * 24 * 3
        server.shutdown()
    assert np.array_equal(stained(offline=True), stained(weights=served))


def test_the_examples_in_the_docs():
    names = {}
    for program in re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/corruptions.md").read_text(), re.S | re.M):
        exec(program, names)
    assert names["noisy"].std() == pytest.approx(128 * 0.2 * 0.669, rel=0.02)
    assert names["tensor"].shape == (1, 224, 224)


def test_the_augmentation_hands_on_further_inputs():
    image, mask = np.full((224, 224), 128, np.uint8), np.zeros((224, 224), np.uint8)
    augmented, label, same_mask = sj.Augmentation("breastmnist", seed=0)(image, 1, mask)
    assert np.array_equal(augmented, sj.Augmentation("breastmnist", seed=0)(image))
    assert label == 1
    assert same_mask is mask
