"""The bundles of points on other seeds, against their challenges' rules in plain loops."""

from collections import Counter

import numpy as np
import pytest

import challenge_layouts
import scanjudge
from support import golden

SEEDS = range(1, 7)


def counts_by_confidence(hits, false):
    return np.array(
        [[sum(c >= level for c in side) for side in (hits, false)] for level in sorted({*hits, *false})[::-1]]
    )


def monkey(data):
    mm, scores = data["mm_per_pixel"], {}
    for name, classes in challenge_layouts.CELL_TYPES.items():
        hits, false, references = [], [], 0
        for image in data["images"][:4]:
            marked, found = (
                np.array([row for row in image[s] if row[2] in classes]) for s in ("reference", "prediction")
            )
            squared = ((marked[:, None, :2] * mm - found[:, :2] * mm) ** 2).sum(axis=2)
            radius = 0.004 if name == "lymphocytes" else 0.005
            taken = {row.argmin() for row in squared if row.min() < radius**2}
            for n, confidence in enumerate(found[:, 3]):
                (hits if n in taken else false).append(confidence)
            references += len(marked)
        found, wrong = np.vstack([[0, 0], counts_by_confidence(hits, false)[:-1]]).T
        rates = wrong / (4 * data["area_pixels"] * mm**2)
        scores[f"FROC_{name}"] = np.interp([10, 20, 50, 100, 200, 300], rates, found / references).mean()
    return scores


def take_nearest(choosers, others, radius):
    """How many of the choosers, in turn, get one of the others."""
    free = list(others)
    for point in choosers:
        distances = [np.sqrt(((point - other) ** 2).sum()) for other in free]
        if min(distances, default=np.inf) <= radius:
            del free[np.argmin(distances)]
    return len(others) - len(free)


def midog22(data):
    hits = points = 0
    for image in data["images"]:
        marked = [np.array(row[:2]) * data["mm_per_pixel"] for row in image["reference"]]
        calls = [np.array(row[:2]) * data["mm_per_pixel"] for row in image["prediction"] if row[3] >= 0.5]
        hits += take_nearest(marked, calls, 0.0075)
        points += len(marked) + len(calls)
    return {"F1": 2 * hits / points}


def ocelot23(data):
    hits, points = Counter(), Counter()
    for image in data["images"]:
        for label in (1, 2):
            marked = [np.array(row[:2]) for row in image["reference"] if row[2] == label]
            calls = [
                np.array(row[:2]) for row in sorted(image["prediction"], key=lambda row: -row[3]) if row[2] == label
            ]
            hits[label] += take_nearest(calls, marked, 15)
            points[label] += len(marked) + len(calls)
    return {"F1": np.mean([2 * hits[label] / points[label] for label in (1, 2)])}


def unicorn_nodules(data):
    hits, false = [], []
    for scan in data["scans"]:
        marked, found = (np.reshape(scan[side], (-1, 4)) for side in ("reference", "prediction"))
        inside = ((marked[:, None, :3] - found[:, :3]) ** 2).sum(axis=2) < (marked[:, 3:] / 2) ** 2
        hits += [found[row, 3].max() for row in inside if row.any()]
        false += found[~inside.any(axis=0), 3].tolist()
    counts = counts_by_confidence(hits, false)
    found, wrong = np.vstack([[0, 0], counts[[True, *np.diff(counts, 2, axis=0).any(axis=1), True]]]).T
    rates = wrong / len(false) * len(false) / len(data["scans"])
    nearest = [np.abs(rates - rate).argmin() for rate in 2.0 ** np.arange(-3, 4)]
    return {"FROC": found[nearest].mean() / sum(len(scan["reference"]) for scan in data["scans"])}


def cl_detection23(data):
    errors = [
        np.linalg.norm(each["prediction"] - each["reference"], axis=1) * each["mm_per_pixel"] for each in data["images"]
    ]
    return {"MRE": np.mean(errors), "SDR": np.mean(np.array(errors) < 2)}


@pytest.mark.parametrize("rule", [monkey, midog22, ocelot23, unicorn_nodules, cl_detection23])
def test_other_seeds(rule, tmp_path):
    bundle = challenge_layouts.BUNDLES[rule.__name__]
    official, ours = bundle.keys(golden("challenges")[bundle.golden]["values"]), rule(bundle.generator(0))
    assert ours == pytest.approx({key: official[key] for key in ours}, abs=1e-4 if rule is ocelot23 else 1e-6)
    for seed in SEEDS:
        data, truth, submission = bundle.generator(seed), tmp_path / f"truth{seed}", tmp_path / f"input{seed}"
        bundle.write(data, truth, submission)
        scores, expected = scanjudge.evaluate(submission, truth, benchmark=rule.__name__, workers=1).scores, rule(data)
        assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-12), seed
