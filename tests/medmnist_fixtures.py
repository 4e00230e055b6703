"""Deterministic labels and scores for checking MedMNIST-C metrics.

Expected results are in data/medmnist_golden.json.

Scores are ratios of small integers, so they are bit-identical on every machine and
are rich in ties: equal class scores, equal scores across samples, and scores of
exactly 0.5. Do not change the order of the random draws; golden.json depends on it.
"""

import hashlib
import json
from importlib.resources import files

import numpy as np

DATASETS = json.loads((files("scanjudge.kinds.medmnist_c") / "baselines.json").read_text())["datasets"]
NAMES = sorted(DATASETS)
SEEDS = (0, 1, 2)
SEVERITIES = 5

# Operating points for the "tuned_thresholds" part of golden.json.
TUNED = {
    "breastmnist": 0.35,
    "chestmnist": [(30 + 5 * (i % 7)) / 100 for i in range(14)],
}


def labels(dataset):
    """uint8 labels, (N, 1) or (N, 14). Imbalanced; every class occurs; same for all seeds."""
    index = NAMES.index(dataset)
    rng = np.random.RandomState(1000 + index)
    n, k = 120 + 7 * index, DATASETS[dataset]["n_classes"]
    if DATASETS[dataset]["task"].startswith("multi-label"):
        y = _draw(rng, 100, (n, k)) < 5 + 2 * np.arange(k)
        y[0], y[1] = True, False
        return y.astype(np.uint8)
    y = np.minimum(_draw(rng, k, n), _draw(rng, k, n))
    y[:k] = np.arange(k)
    return y.astype(np.uint8).reshape(n, 1)


def predictions(dataset, seed):
    """{"clean": (N, K), corruption: (5N, K) with severity 1 first}, all float64."""
    rng = np.random.RandomState(100 * NAMES.index(dataset) + seed)
    y = labels(dataset)
    out = {"clean": _scores(rng, dataset, y, 12)}
    for i, name in enumerate(sorted(DATASETS[dataset]["corruptions"])):
        blocks = [_scores(rng, dataset, y, 12 - s - s * (i % 3) // 2) for s in range(1, 6)]
        out[name] = np.concatenate(blocks)
    return out


def checksum(dataset, seed):
    """SHA-256 of the labels, then of each score array in name order."""
    digest = hashlib.sha256(labels(dataset).tobytes())
    for _, scores in sorted(predictions(dataset, seed).items()):
        digest.update(scores.astype("<f8").tobytes())
    return digest.hexdigest()


def _draw(rng, below, shape):
    return rng.randint(0, below, size=shape, dtype=np.int32)


def _scores(rng, dataset, y, signal):
    """Random integer votes, with `signal` extra votes for the right answer."""
    n, k = len(y), DATASETS[dataset]["n_classes"]
    if DATASETS[dataset]["task"].startswith("multi-label"):
        truth = y.astype(np.int32)
        yes = 1 + _draw(rng, 24, (n, k)) + signal * truth
        no = 1 + _draw(rng, 24, (n, k)) + signal * (1 - truth)
        return yes / (yes + no)
    votes = 1 + _draw(rng, 24, (n, k))
    votes[np.arange(n), y[:, 0]] += signal
    return votes / votes.sum(axis=1, keepdims=True)


def _save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


def write(truth, submission, datasets=NAMES, seeds=SEEDS):
    for dataset in datasets:
        _save(truth / f"{dataset}.npy", labels(dataset))
        for seed in seeds:
            for name, scores in predictions(dataset, seed).items():
                _save(submission / f"seed{seed}" / dataset / f"{name}.npy", scores)
