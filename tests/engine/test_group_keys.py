"""Keys across the groups of groups.csv."""

from dataclasses import replace

import numpy as np
import pytest

import scanjudge
from scanjudge import testing
from scanjudge.core.errors import ChallengeError
from scanjudge.engine.load import load_task, task_folders
from support import write_task

ERRORS = [1, 3, 2, 2, 4, 6, 5, 5, 9]  # their means are 2 in north, 5 in south and 9 in west
SITES = ["north"] * 4 + ["south"] * 4 + ["west"]


def across(take, key="MAE", over="site", **more):
    return {"key": key, "over": over, "take": take, **more}


@pytest.fixture
def score(tmp_path_factory):
    def scored(sites=SITES, scale=1, options=None, **spec):
        root = tmp_path_factory.mktemp("task")
        truth = write_task(root / "truth", "regression", {"id": "t"}, **spec)
        tables = {
            truth / "labels.csv": ("y", range(9)),
            root / "entry.csv": ("y", np.multiply(scale, ERRORS) + range(9)),
        }
        for path, (name, cells) in (tables | ({truth / "groups.csv": ("Site", sites)} if sites else {})).items():
            path.write_text(f"case,{name}\n" + "".join(f"c{n},{cell}\n" for n, cell in enumerate(cells)))
        return scanjudge.evaluate(root / "entry.csv", truth, workers=1, **options or {})

    return scored


def test_summaries_name_no_group_unless_asked(score):
    keys = {take: across(take) for take in ("mean", "worst", "best", "range", "sd")}
    keys["gap"] = across("range", groups=["North", "south"])
    result = score(metrics=["mae"], group_keys=keys)
    expected = {"mean": 16 / 3, "worst": 9, "best": 2, "range": 7, "sd": np.std([2, 5, 9]), "gap": 3}
    assert result.scores == pytest.approx({"MAE": 37 / 9, **expected})
    each = score(metrics=["mae"], group_keys={"At": across("each")}).scores
    assert each == pytest.approx({"MAE": 37 / 9, "At_north": 2, "At_south": 5, "At_west": 9})


def test_a_group_without_the_score_is_left_out_or_takes_a_stated_value(score):
    keys = {"Left": across("worst", "R2"), "Given": across("worst", "R2", if_undefined=-99)}
    scores = score(group_keys=keys).scores
    assert (scores["Left"], scores["Given"]) == pytest.approx((1 - 102 / 5, -99))


def test_a_group_that_is_left_out_is_named(score):
    keys = {"Left": across("mean", "R2"), "Given": across("mean", "R2", if_undefined=0), "Whole": across("mean")}
    (notice,) = [notice for notice in score(group_keys=keys).notices if "leaves out" in notice]
    assert "Left leaves out 1 group in which R2 is undefined (west)" in notice


def test_weighted_keys_and_keys_across_groups_build_on_each_other(score):
    weighted = {"Score": {"weights": {"worst": -1}, "offset": 10, "limits": [0, 1]}, "Half": {"weights": {"MAE": 0.5}}}
    spec = {"weighted_keys": weighted, "group_keys": {"Worst": across("worst", "Half")}}
    result = score(**spec)
    assert (result.scores["Worst"], result.scores["Score"]) == (4.5, 1)
    assert result.tasks["t"].key("Score").higher_is_better
    assert set(score(options={"metric": "Score"}, **spec).scores) == {"MAE", "Half", "Worst", "Score"}
    assert set(score(options={"metric": "r2"}, **spec).scores) == {"R2"}


def test_numbers_are_binned_with_their_upper_bounds(score):
    ages = [31, 40, 35.5, 22, 41, 50, 44, 45, ""]
    groupings = {"site": {"up_to": [40, 50], "if_empty": "unknown"}}
    scores = score(ages, groupings=groupings, group_keys={"At": across("each")}).scores
    assert (scores["At_up to 40"], scores["At_up to 50"], scores["At_unknown"]) == (2, 5, 9)


def test_a_key_across_one_group_of_all_cases_varies_as_the_key_itself(score):
    spec = {"sites": ["all"] * 9, "group_keys": {"Mean": across("mean")}}
    results = {"good": score(**spec), "poor": score(scale=2, **spec)}
    best, _ = scanjudge.rank(results, ["Mean", "MAE"], resamples=200)["entries"]
    assert best["name"] == "good"
    assert best["metrics"]["Mean"]["interval"] == pytest.approx(best["metrics"]["MAE"]["interval"])


def test_results_of_other_groups_are_not_ranked_together(score):
    spec = {"group_keys": {"Mean": across("mean")}}
    with pytest.raises(ChallengeError, match=r"settings differ \(groups\)"):
        scanjudge.rank({"a": score(**spec), "b": score(SITES[::-1], **spec)}, "Mean")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"group_keys": {"K": across("mean")}, "sites": None}, "needs a groups.csv"),
        ({"group_keys": {"K": across("mean", over="sight")}}, "did you mean 'Site'"),
        ({"group_keys": {"K": across("mean", "Dice")}}, "none of the task's keys"),
        ({"group_keys": {"K": across("mean", groups=["east"])}}, "no group of Site"),
        ({"group_keys": {"MAE": across("mean")}}, "share the key MAE"),
        ({"group_keys": {"K": across("mean", "K")}}, "made of itself"),
        ({"group_keys": {"K": across("mean"), "L": across("mean", "K")}}, "a key that one group has"),
        ({"group_keys": {"K": across("range")}, "on_missing": "worst", "value_range": [0, 99]}, "best group failed"),
        ({"run_time": True, "on_missing": "worst", "value_range": [0, 99]}, "run_time_limit_s"),
    ],
)
def test_faulty_settings(score, spec, message):
    with pytest.raises(ChallengeError, match=message):
        score(**spec)


@pytest.mark.parametrize("task", testing.kind_tasks(), ids=str)
def test_every_kind_has_them(task, tmp_path):
    trial = testing.Trial(replace(task, settings={}), tmp_path)
    key = trial.score(trial.entry).keys[0].name
    cases = list(load_task(*task_folders(trial.truth)).rules.cases)
    groups = "case,site\n" + "".join(f"{case},{'AB'[2 * n // len(cases)]}\n" for n, case in enumerate(cases))
    spec = {**trial.spec, "group_keys": {"Mean": across("mean", key)}}
    truth = trial.ground_truth(trial.references | {"groups.csv": groups.encode()}, spec)
    outputs = [trial.folder(), trial.folder()]
    scored, _ = (trial.score(trial.entry, truth, output=output) for output in outputs)
    assert scored.scores["Mean"] == pytest.approx(np.mean([group.scores[key] for group in scored.groups]))
    mean = scanjudge.rank(outputs, "Mean", resamples=100)["entries"][0]["metrics"]["Mean"]
    assert mean["interval"][0] <= scored.scores["Mean"] <= mean["interval"][1]
