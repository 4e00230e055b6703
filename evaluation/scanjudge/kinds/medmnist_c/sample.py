"""Seeded labels and scores for scanjudge.testing. The lazy entry gives every image the same probabilities."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.kinds.medmnist_c.datasets import CLEAN, DATASETS, SEVERITIES

IMAGES = 40


def sample(truth: Path, entry: Path, rng: np.random.Generator, skill: float, settings: Mapping[str, Any]) -> None:
    for name in settings.get("datasets", ["breastmnist", "retinamnist"]):
        dataset = DATASETS[name]
        if dataset.multi_label:
            labels = is_right = np.stack([rng.permutation(IMAGES) % 2 for _ in range(dataset.classes)], axis=1)
        else:
            labels = rng.permutation(IMAGES) % dataset.classes
            is_right = np.eye(dataset.classes, dtype=int)[labels]
        np.save(truth / f"{name}.npy", labels)
        clean = 4 * is_right - 2 + 4 * (1 - skill) * rng.normal(size=is_right.shape)
        (entry / name).mkdir()
        for condition in dataset.conditions:
            severities = [0] if condition == CLEAN else range(1, SEVERITIES + 1)
            logits = np.concatenate([clean + rng.normal(0, 0.3 * severity, clean.shape) for severity in severities])
            odds = np.exp(skill * logits)
            totals = 1 + odds if dataset.multi_label else odds.sum(axis=1, keepdims=True)
            np.save(entry / name / f"{condition}.npy", odds / totals)
