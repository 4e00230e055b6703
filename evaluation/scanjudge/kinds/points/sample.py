"""Seeded points for scanjudge.testing, as a JSON file for each case. The first case has no marked point."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from scanjudge.kinds.points.spec import LANDMARKS, REFERENCE, Length

METRICS = ["f1", "precision", "recall", "froc"]
CASES, LANDMARK_NAMES = 8, ["nasion", "sella", "menton"]


def sample(
    truth: Path, entry: Path, rng: np.random.Generator, skill: float, settings: Mapping[str, Any]
) -> dict[str, object]:
    """Each point names its class or landmark in a field, whatever a bundle's challenge does."""
    are_landmarks = settings["mode"] == LANDMARKS
    axes = ["x", "y", "z"] if "z" in settings.get("coordinates", ()) else ["x", "y"]
    needed: dict[str, object] = {"unit": settings.get("unit", "mm"), "coordinates": axes, "columns": {}}
    if are_landmarks:
        needed |= {"worst_error": "500 mm", "landmarks": LANDMARK_NAMES}
    else:
        needed |= {"radius": settings.get("radius", "3 mm"), "classes": settings.get("classes", ["a", "b"])}
    names = LANDMARK_NAMES if are_landmarks else list(settings.get("classes", ["a", "b"]))
    step = _step(needed.get("radius", REFERENCE))
    spacing = {"spacing_mm": 0.5} if settings.get("spacing_mm") == REFERENCE else {}
    for case in range(CASES):
        marked, found = [], []
        for place, name in enumerate(names if are_landmarks else names * 3):
            point = step * (10 * place + rng.uniform(0, 4, len(axes)))
            guess = point + (1 - skill) * step * rng.normal(0, 1.2, len(axes))
            label = {"landmark" if are_landmarks else "class": name}
            is_marked = are_landmarks or (case > 0 and place < len(names) + case)
            confidence = round(skill * is_marked + (1 - skill) * rng.uniform(), 6)
            if is_marked:
                marked.append({"point": point.tolist(), "diameter": 2 * step, **spacing, **label})
            if are_landmarks:
                found.append({"point": (guess * (skill > 0)).tolist(), **label})
            elif skill and confidence > 0.3:
                found.append({"point": guess.tolist(), "probability": confidence, **label})
        for folder, points in ((truth, marked), (entry, found)):
            by_file = {"": points}
            if settings.get("file_per_class"):
                by_file = {f"_{name}": [point for point in points if point["class"] == name] for name in names}
            for ending, listed in by_file.items():
                (folder / f"case_{case:02}{ending}.json").write_text(json.dumps({"points": listed, "area": 10**6}))
    return needed


def _step(radius: object) -> float:
    """The radius in the unit of the files, which is mm unless the radius is in px."""
    stated = min(radius.values()) if isinstance(radius, dict) else str(radius)
    value, unit = Length.of("3 mm" if stated == REFERENCE else stated)
    return value / 1000 if unit == "um" else value
