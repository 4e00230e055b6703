"""`--metric`."""

import numpy as np
import pytest

import scanjudge
from scanjudge import UsageError, example, testing
from support import save, toy_pair, write_task

BUNDLES = ["topcow24", "flare22", "brats2024_gli", "kits23", "picai"]


@pytest.mark.parametrize("task", [*testing.kind_tasks(), *map(testing.bundle_task, BUNDLES)], ids=str)
def test_a_key_alone_scores_as_in_the_whole_task(task, tmp_path):
    trial = testing.Trial(task, tmp_path)
    whole = trial.score(trial.entry)
    names = list(whole.metrics)
    for name in {names[0], names[1 % len(names)], names[-1]}:
        alone = trial.score(trial.entry, metric=whole.metrics[name].key.upper())
        assert name in alone.metrics
        assert len(alone.metrics) < len(names)
        of_metric = {key.name: whole.scores[key.name] for key in whole.keys if key.metric == name}
        assert {key.name: alone.scores[key.name] for key in alone.keys if key.metric == name} == of_metric


@pytest.fixture
def folders(tmp_path):
    for case in "ab":
        for side, labels in zip(("truth", "input"), toy_pair(), strict=True):
            save(tmp_path / side / f"{case}.nii.gz", labels)
    return tmp_path / "input", tmp_path / "truth"


def test_settings_that_name_other_metrics_go_with_them(folders):
    write_task(
        folders[1],
        "segmentation",
        metrics=["dice", "hd95", "nsd"],
        nsd_tolerance_mm=3,
        skip_empty_reference=["hd95"],
        per_region={"1": {"metrics": ["hd95"]}},
        weighted_keys={"Mixed": {"weights": {"Dice": 1, "NSD_2": 1}}, "Twice": {"weights": {"dice_2": 2}}},
        ranking={"metrics": ["Dice", "HD95"]},
    )
    whole = scanjudge.evaluate(*folders, workers=1)
    result = scanjudge.evaluate(*folders, workers=1, metric=["dice", "IoU", "Dice"])

    kept = {name: whole.scores[name] for name in ("Dice", "Dice_2", "Dice_3", "Twice")}
    assert {name: score for name, score in result.scores.items() if "IoU" not in name} == kept
    assert {"IoU_1", "IoU_2", "IoU_3"} < result.scores.keys()
    assert result.tasks["truth"].ranking is None
    assert result.notices == [
        "for lack of the metrics that --metric left out, task truth goes without Mixed, its ranking rule."
    ]
    assert scanjudge.evaluate(*folders, workers=1, metric="hd95,dice").tasks["truth"].ranking
    assert scanjudge.evaluate(*folders, workers=1, metric="mixed").scores["Mixed"] == whole.scores["Mixed"]


def test_a_metric_tells_the_kind_of_a_bare_folder(tmp_path):
    scan = np.random.default_rng(0).uniform(-1000, 1000, (8, 8, 8)).astype(np.float32).round()
    save(tmp_path / "truth/a.mha", scan)
    save(tmp_path / "input/a.mha", scan + 2)
    assert scanjudge.evaluate(tmp_path / "input", tmp_path / "truth", metric="MAE", workers=1).scores == {"MAE": 2}


def test_an_unknown_metric_is_refused(folders):
    with pytest.raises(UsageError, match=r"Unknown metric 'hd96' \(did you mean 'hd95'\?\)"):
        scanjudge.evaluate(*folders, metric="hd96")


def test_each_task_takes_the_metrics_that_it_has():
    options = {"kinds": ["segmentation", "medmnist_c"], "workers": 1}
    result = scanjudge.evaluate(example.SUBMISSION, example.GROUND_TRUTH, metric=["iou", "be"], **options)
    assert [list(task.metrics) for task in result.tasks.values()] == [["iou"], ["be"]]
    with pytest.raises(UsageError, match="names nothing for task robustness"):
        scanjudge.evaluate(example.SUBMISSION, example.GROUND_TRUTH, metric="iou", **options)
