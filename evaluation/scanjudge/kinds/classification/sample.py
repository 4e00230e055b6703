"""Seeded tables for scanjudge.testing. The lazy entry gives every case the same probabilities."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

CASES = 30


def sample(truth: Path, entry: Path, rng: np.random.Generator, skill: float, settings: Mapping[str, Any]) -> None:
    """Multi-label with several `labels`, multi-class with over two `classes`, and otherwise binary."""
    labels = settings.get("labels", ["finding"])
    classes = settings.get("classes", [0, 1])
    common = np.arange(CASES) % max(len(classes), 3) % len(classes)
    rare = np.arange(CASES) // (CASES - 1)  # one positive case, which many resamples lack
    answers = np.stack([rng.permutation(common if n < 2 else rare) for n in range(len(labels))], axis=1)
    is_multi_class = len(classes) > 2
    is_right = np.eye(len(classes))[answers[:, 0]] if is_multi_class else answers
    odds = np.exp(skill * (3 * is_right - 1.5 + 4 * (1 - skill) * rng.normal(size=is_right.shape)) - 0.5)
    probabilities = odds / (odds.sum(axis=1, keepdims=True) if is_multi_class else 1 + odds)
    _write(truth / "labels.csv", labels, np.array(classes)[answers].tolist())
    _write(entry / "predictions.csv", classes if is_multi_class else labels, probabilities.round(9).tolist())


def _write(path: Path, columns: list[str], rows: list[list[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["case", *columns])
        table.writerows([f"case_{case:02}", *row] for case, row in enumerate(rows))
