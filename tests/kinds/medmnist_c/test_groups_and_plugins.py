"""Groups of datasets, a plug-in's metric, and resampling from a stored result."""

from statistics import fmean

import numpy as np
import pytest

import medmnist_fixtures as fixtures
import scanjudge
from scanjudge.engine.resample import Reducer
from scanjudge.results.entries import Entry
from support import write_task

DATASETS = ["bloodmnist", "breastmnist", "chestmnist"]
PLUGIN = """
from scanjudge.plugins import metric


@metric("medmnist_c", key="Drop", higher_is_better=False, resamples=50)
def drop(run):
    assert run.seed in (0, 1) and len(run.labels) == len(run.clean)
    value = (run.clean - run.corrupted["pixelate"][4])[:, 0].mean()
    run.clean[:] = run.labels[:] = 0
    return value
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    truth = write_task(folder / "truth", "medmnist_c")
    (truth / "groups.csv").write_text("case,colour\nbloodmnist,rgb\nbreastmnist,grey\nchestmnist,grey\n")
    (truth / "drop.py").write_text(PLUGIN)
    with (truth / "task.yaml").open("a") as file:
        file.write("\nplugins: [drop.py]\n")
    for name, seeds in {"two": (0, 1), "one": (1,)}.items():
        fixtures.write(truth, folder / "in" / name, DATASETS, seeds)
        scanjudge.evaluate(folder / "in" / name, truth, output=folder / name, workers=1)
    return folder


def test_a_group_has_the_mean_of_its_datasets(folder):
    task = Entry.read(folder / "two").tasks["truth"]
    grey = next(group for group in task.groups if group.name == "grey")
    for key in ("BE", "rBE", "AUC", "AUC_corrupted", "Drop"):
        assert grey.scores[key] == pytest.approx(fmean(task.scores[f"{key}_{name}"] for name in DATASETS[1:]))
    assert "BE_bloodmnist" not in grey.scores


def test_a_plugins_metric_is_averaged_over_seeds_then_datasets(folder):
    scores = Entry.read(folder / "two").tasks["truth"].scores
    for name in DATASETS:
        runs = [fixtures.predictions(name, seed) for seed in (0, 1)]
        drops = [(run["clean"] - np.split(run["pixelate"], 5)[4])[:, 0].mean() for run in runs]
        assert scores[f"Drop_{name}"] == pytest.approx(fmean(drops))
    assert scores["Drop"] == pytest.approx(fmean(scores[f"Drop_{name}"] for name in DATASETS))


@pytest.mark.parametrize("key", ["BE", "Drop"])
def test_groups_are_ranked_with_intervals(key, folder):
    ranking = scanjudge.rank([folder / "two", folder / "one"], key, resamples=50)
    assert {group["name"] for group in ranking["groups"]} == {"rgb", "grey"}
    for standing in (ranking, *ranking["groups"]):
        for entry in standing["entries"]:
            low, high = entry["metrics"][key]["interval"]
            assert low < entry["metrics"][key]["value"] < high


def test_stored_terms_give_the_stored_scores(folder):
    entry = Entry.read(folder / "two")
    task, reducer = entry.tasks["truth"], Reducer.restored(entry, "truth")
    for key in task.keys:
        if key.metric != "drop":
            assert reducer.score(key) == pytest.approx(task.scores[key.name], abs=1e-11, rel=0)
