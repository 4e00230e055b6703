"""MedMNIST-C entries whose arrays contradict one another, or that can be read in two ways."""

import shutil

import numpy as np
import pytest
from scipy.special import softmax

import scanjudge
from scanjudge import SubmissionError, list_corruptions
from scanjudge.kinds.medmnist_c.datasets import DATASETS
from scanjudge.kinds.medmnist_c.values import Agreement, require_consistent
from support import write_task

IMAGES = 150
SHUFFLE = np.random.default_rng(1).permutation(IMAGES)


class Entry:
    """A model that gets worse with each severity. `blocks` are (severity, image, class), and the clean scores first."""

    def __init__(self, folder, dataset="breastmnist", **spec):
        rng, classes = np.random.default_rng(0), DATASETS[dataset].classes
        self.dataset, self.labels = dataset, np.sort(np.arange(IMAGES) % classes)
        logits = 3 * np.eye(classes)[self.labels] + rng.normal(size=(IMAGES, classes))
        self.blocks = softmax([logits + 0.5 * level * rng.normal(size=logits.shape) for level in range(6)], axis=2)
        self.truth, self.folder = write_task(folder / "truth", "medmnist_c", **spec), folder / "entry"
        np.save(self.truth / f"{dataset}.npy", self.labels)
        self.folder.mkdir()

    def write(self, corrupted=lambda blocks: blocks[1:], clean=lambda scores: scores):
        np.save(self.folder / f"{self.dataset}_clean", clean(self.blocks[0]))
        for name in list_corruptions(self.dataset):
            np.save(self.folder / f"{self.dataset}_{name}", np.concatenate(list(corrupted(self.blocks))))

    def be(self):
        return scanjudge.evaluate(self.folder, self.truth, workers=1).scores["BE"]


def by_batch(size):
    return lambda blocks: [block[n : n + size] for n in range(0, IMAGES, size) for block in blocks[1:]]


def with_noise(size):
    return lambda blocks: np.clip(np.random.default_rng(2).normal(blocks[[0] * 5], size), 0, 1)


CONTRADICTIONS = {
    "float16": (lambda blocks: blocks[[0] * 5].astype(np.float16), "repeat the clean ones"),
    "one decimal": (lambda blocks: blocks[[0] * 5].round(1), "repeat the clean ones"),
    "run five times": (lambda blocks: blocks[0] * (1 - 1e-5 * blocks[1:]), "repeat the clean ones"),
    "a little noise": (with_noise(1e-4), "repeat the clean ones"),
    "more noise": (with_noise(5e-3), "repeat the clean ones"),
    "the clean classes": (lambda blocks: blocks[[0] * 5].argmax(axis=2), "repeat the clean ones"),
    "each clean row five times": (lambda blocks: blocks[[0] * 5].swapaxes(0, 1), "ordered by image"),
    "by image": (by_batch(1), "ordered by image"),
    "by batch": (by_batch(32), "ordered by image or by batch"),
    "shuffled alike": (lambda blocks: blocks[1:, SHUFFLE], "images' order differs"),
}


@pytest.mark.parametrize("dataset", ["breastmnist", "bloodmnist"])
@pytest.mark.parametrize("form", CONTRADICTIONS)
def test_contradictions_are_refused_by_check_too_and_whatever_the_labels(form, dataset, tmp_path):
    entry, (corrupted, message) = Entry(tmp_path, dataset), CONTRADICTIONS[form]
    entry.write(corrupted)
    with pytest.raises(SubmissionError, match=message) as refusal:
        entry.be()
    np.save(entry.truth / f"{dataset}.npy", entry.labels[SHUFFLE])
    scanjudge.init(entry.truth, pack=tmp_path / "pack")
    for again in (entry.be, lambda: scanjudge.check(entry.folder, tmp_path / "pack", workers=1)):
        with pytest.raises(SubmissionError) as second:
            again()
        assert str(second.value) == str(refusal.value)


def test_a_constant_is_scored_and_an_organiser_can_take_any_rows(tmp_path):
    entry = Entry(tmp_path)
    entry.write(lambda blocks: 0 * blocks[1:] + (0.3, 0.7), lambda scores: 0 * scores + (0.3, 0.7))
    assert entry.be() == pytest.approx(
        100 * np.mean([0.5 / error for error in DATASETS[entry.dataset].alexnet.values()])
    )
    entry.write()
    honest = entry.be()
    entry.write(lambda blocks: blocks[[0] * 5])
    write_task(entry.truth, "medmnist_c", check_corruptions=False)
    assert entry.be() < honest


@pytest.mark.parametrize("seed", range(40))
def test_honest_models_of_any_quality_pass(seed):
    """With sorted labels, rare classes, and corruptions that push all scores to one class."""
    rng = np.random.default_rng(seed)
    images, classes = rng.choice([10, 156, 600]), rng.choice([2, 9])
    labels = np.sort(rng.choice(classes, images, p=rng.dirichlet(np.ones(classes))))
    signal, noise, drift, sharpness = (
        rng.choice([0, 1, 5]),
        rng.choice([0.01, 1, 9]),
        rng.choice([0, 3]),
        rng.choice([1, 30]),
    )
    logits = signal * np.eye(classes)[labels] + rng.normal(size=(images, classes))
    clean, agreements = softmax(sharpness * logits, axis=1), {}
    for name in "abcdefg":
        change = noise * rng.normal(size=(5, images, classes)) + drift * rng.normal(size=classes)
        corrupted = softmax(sharpness * (logits + np.arange(1, 6)[:, None, None] * change), axis=2)
        agreements[name] = Agreement.of(clean, np.concatenate(list(corrupted)))
    assert require_consistent(agreements) is None


def test_a_second_reading_is_named_and_what_is_no_prediction_is_not(tmp_path):
    entry = Entry(tmp_path)
    entry.write()
    honest = entry.be()
    np.save(entry.folder / "breastmnist_clean_features.npy", np.zeros((IMAGES, 64)))
    shutil.copy(entry.folder / "breastmnist_pixelate.npy", entry.folder / "pixelate.npy")
    np.savetxt(entry.folder / "breastmnist_test_labels.csv", entry.labels)
    assert entry.be() == honest

    np.save(entry.folder / "breastmnist_clean_pred.npy", entry.blocks[1])
    with pytest.raises(SubmissionError, match=r"duplicate.*breastmnist_clean.npy, breastmnist_clean_pred.npy"):
        entry.be()


def test_a_second_npz_array_or_run_is_named(tmp_path):
    entry = Entry(tmp_path)
    arrays = dict.fromkeys(list_corruptions(entry.dataset), np.concatenate(list(entry.blocks[1:])))
    np.savez(entry.folder / "breastmnist", clean=entry.labels, pred_clean=entry.blocks[0], **arrays)
    with pytest.raises(SubmissionError, match=r"duplicate arrays.*clean, pred_clean"):
        entry.be()
    np.savez(entry.folder / "breastmnist", clean=entry.labels, **arrays)
    np.savez(entry.folder / "predictions", clean=entry.blocks[0], **arrays)
    with pytest.raises(SubmissionError, match=r"duplicate.*breastmnist.npz, predictions.npz"):
        entry.be()
    (entry.folder / "predictions.npz").rename(entry.folder / "breastmnist_seed0.npz")
    with pytest.raises(SubmissionError, match=r"with and without a seed.*breastmnist.npz"):
        entry.be()


@pytest.mark.parametrize("threshold", [0.5, 0.35])
def test_the_clean_calls_at_any_threshold_are_refused_beside_the_clean_scores(threshold, tmp_path):
    entry = Entry(tmp_path)
    entry.write(lambda blocks: blocks[[0] * 5, :, 1] > threshold)
    with pytest.raises(SubmissionError, match="repeat the clean ones"):
        entry.be()
    entry.write(lambda blocks: blocks[[0] * 5], lambda scores: scores[:, 1] > threshold)
    with pytest.raises(SubmissionError, match="repeat the clean ones"):
        entry.be()


@pytest.mark.parametrize("dataset", ["breastmnist", "bloodmnist"])
def test_honest_calls_are_scored_beside_the_clean_scores(dataset, tmp_path):
    entry = Entry(tmp_path, dataset)
    entry.write()
    honest = entry.be()
    entry.write(lambda blocks: blocks[1:].argmax(axis=2))
    assert entry.be() == honest
