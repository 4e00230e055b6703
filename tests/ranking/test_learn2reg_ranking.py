"""Learn2Reg's ranking against its official helpers, and its test against SciPy's."""

import json

import numpy as np
import pytest
from scipy import stats

import challenge_fixtures
import scanjudge
from scanjudge.stats.ranks import rank_sum
from support import golden, read_json, write_result


def scores(ranking):
    return [entry["score"] for entry in sorted(ranking["entries"], key=lambda entry: entry["name"])]


def test_rank_scores_are_the_official_ones(tmp_path):
    table, official = challenge_fixtures.rank_table(0), golden("challenges")["learn2reg_ranking"]["values"]
    for lower in ("tre", "sdlogj"):
        folders = [write_result(tmp_path / lower / f"team{n}", table["dice"][n], table[lower][n]) for n in range(6)]
        ranking = scanjudge.rank(folders, "HD95", method="learn2reg", resamples=100)
        assert scores(ranking) == pytest.approx(official[lower]["rank_score"])
    # Dice and TRE have the same rank scores, so one of them twice stands for both.
    assert official["dice"] == official["tre"]
    ranking = scanjudge.rank(
        folders, {"Dice": 2, "HD95": 1}, method="learn2reg", resamples=100, output=tmp_path / "page"
    )
    assert scores(ranking) == pytest.approx(official["geometric_mean"])
    assert ranking["entries"][0]["name"] == "team4"


def test_each_landmark_counts_as_a_value(tmp_path):
    """Two cases show nothing, but their forty landmarks do."""
    errors = {"a": np.linspace(1, 2, 40).reshape(2, 20), "b": np.linspace(2, 3, 40).reshape(2, 20)}
    folders = [write_result(tmp_path / name, [0.5, 0.5], values.mean(axis=1)) for name, values in errors.items()]
    assert scores(scanjudge.rank(folders, "HD95", method="learn2reg")) == pytest.approx([0.55, 0.55])
    for folder in folders:
        details = read_json(folder / "details.json")
        details["tasks"]["t"]["itemised"] = {"hd95": {f"c{n:03}": errors[folder.name][n].tolist() for n in range(2)}}
        (folder / "details.json").write_text(json.dumps(details))
    assert scores(scanjudge.rank(folders, "HD95", method="learn2reg")) == pytest.approx([1, 0.1])


@pytest.mark.parametrize("seed", range(3))
def test_the_rank_sum_test_is_scipys_on_each_resample(seed):
    rng = np.random.default_rng(seed)
    merit, cases, counts = rng.integers(0, 6, (2, 30)).astype(float), rng.integers(0, 8, 30), rng.integers(0, 3, (4, 8))
    merit[0, :3] = np.nan
    for times, p in zip(counts, rank_sum(merit, cases, counts), strict=True):
        drawn = np.repeat(merit, times[cases], axis=1)
        assert p[0, 1] == pytest.approx(stats.ranksums(*drawn, alternative="greater", nan_policy="omit").pvalue)
