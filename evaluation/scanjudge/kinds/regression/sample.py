"""Seeded tables for scanjudge.testing. The lazy entry gives every case the same number."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.core.types import Array

CASES = 30


def sample(
    truth: Path, entry: Path, rng: np.random.Generator, skill: float, settings: Mapping[str, Any]
) -> Mapping[str, Any]:
    targets = settings.get("targets", ["volume"])
    values = rng.integers(20, 80, (CASES, len(targets)))
    noise = 16 * (1 - skill) * rng.normal(size=values.shape)
    prediction = (50 + min(2 * skill, 1) * (values - 50 + noise)).clip(0, 100).round(6)
    if settings["mode"] != "survival":
        _write(truth / "labels.csv", targets, values)
        _write(entry / "predictions.csv", targets, prediction)
        return {"targets": targets, "value_range": [0, 100]}
    event = rng.permutation(np.arange(CASES) % 3 > 0)
    _write(truth / "labels.csv", ["follow_up_years", "event"], np.column_stack([values, event]))
    sign = -1 if settings["larger_means"] == "higher_risk" else 1
    _write(entry / "predictions.csv", ["prediction"], sign * prediction)
    return {}


def _write(path: Path, columns: Sequence[str], values: Array) -> None:
    rows = [["case", *columns], *([f"case_{case:02}", *row] for case, row in enumerate(values.tolist()))]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
