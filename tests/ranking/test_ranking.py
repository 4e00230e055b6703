import csv
import json
import re
import shutil

import numpy as np
import pytest
from scipy import stats

import scanjudge
from ranking.boards import entries
from scanjudge import ChallengeError, UsageError
from scanjudge.cli.tables import print_ranking, print_scores
from scanjudge.engine import resample
from scanjudge.engine.resample import Reducer
from scanjudge.metrics import frechet_distance
from scanjudge.results.entries import Entry
from scanjudge.stats.ranks import ranks
from support import CHEST_AFFINE, chests, read_json, run, save, write_ct_task, write_result

# "steady" has the best mean, while "bold" wins on every case but one.
DICE = {"bold": [0.9] * 11 + [0.0], "steady": np.linspace(0.84, 0.86, 12), "weak": np.linspace(0.5, 0.6, 12)}


@pytest.fixture
def folders(tmp_path):
    return [write_result(tmp_path / name, dice) for name, dice in DICE.items()]


def table(ranking):
    return [(entry["name"], entry["rank"], pytest.approx(entry["score"])) for entry in ranking["entries"]]


def test_the_three_methods(folders):
    assert table(scanjudge.rank(folders, "Dice")) == [("steady", 1, 0.85), ("bold", 2, 0.825), ("weak", 3, 0.55)]
    assert table(scanjudge.rank(folders, "HD95")) == [("steady", 1, 1.5), ("bold", 2, 1.75), ("weak", 3, 4.5)]
    by_case = scanjudge.rank(folders, "HD95", method="rank-then-aggregate")
    assert table(by_case) == [("bold", 1, 14 / 12), ("steady", 2, 23 / 12), ("weak", 3, 35 / 12)]
    # bold against either rival: a rank sum of 66 out of 78, so p is 0.019, and 0.075 or more after Holm.
    assert table(scanjudge.rank(folders, "Dice", method="test-then-rank")) == [
        ("bold", 1, 2),
        ("steady", 2, 1),
        ("weak", 3, 0),
    ]
    adjusted = scanjudge.rank(folders, "Dice", method="test-then-rank", holm=True)
    assert table(adjusted) == [("steady", 1, 1), ("bold", 2, 0), ("weak", 2, 0)]


def test_uncertainty(folders):
    ranking = scanjudge.rank(folders, "Dice", resamples=5000, baseline="weak")
    steady, bold, weak = ranking["entries"]
    assert bold["chance_first"] == pytest.approx((11 / 12) ** 12, abs=0.02)  # whenever its one failure is not drawn
    assert [entry["rank_interval"] for entry in (steady, bold, weak)] == [[1, 2], [1, 2], [3, 3]]
    gain = steady["metrics"]["Dice"]["gain"]
    assert gain["interval"][0] < gain["gain"] == pytest.approx(0.3) and gain["interval"][1] > 0.3
    assert ranking == scanjudge.rank(folders[::-1], "dice", resamples=5000, baseline="weak")
    assert ranking != scanjudge.rank(folders, "Dice", resamples=5000, baseline="weak", seed=1)


def test_cases_are_resampled_jointly_and_ties_share_a_rank(tmp_path):
    hard_and_easy = np.random.default_rng(0).random(30) * 0.9
    folders = [write_result(tmp_path / name, hard_and_easy + lead) for name, lead in (("a", 0.001), ("b", 0), ("c", 0))]
    ranking = scanjudge.rank(folders, "Dice")
    assert [(entry["rank"], entry["rank_interval"]) for entry in ranking["entries"]] == [
        (1, [1, 1]),
        (2, [2, 2]),
        (2, [2, 2]),
    ]
    assert ranking["kendall_tau"]["mean"] == pytest.approx(1)


def test_mean_rank_over_metrics_through_the_command_line(tmp_path):
    entries = {"=a": (0.9, 5), "b": (0.8, 1), "c": (0.7, 9)}
    folders = [write_result(tmp_path / name, [dice] * 3, [hd95] * 3) for name, (dice, hd95) in entries.items()]
    done = run("rank", *folders, "--metric", "Dice", "--metric", "HD95", "--output", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert table(read_json(tmp_path / "out/ranking.json")) == [("=a", 1, 1.5), ("b", 1, 1.5), ("c", 3, 3)]
    with (tmp_path / "out/ranking.csv").open() as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=a", "b", "c"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda task: task["provenance"]["settings"].update(surface="pooled"), "protocol or settings differ .surface"),
        (lambda task: task["provenance"]["weights"].update(net="00"), "weights differ"),
        (lambda task: task["per_case"].pop("c003"), "case lists differ .c003"),
    ],
)
def test_unlike_results_are_not_compared(spoil, message, folders):
    details = read_json(folders[2] / "details.json")
    spoil(details["tasks"]["t"])
    (folders[2] / "details.json").write_text(json.dumps(details))
    with pytest.raises(ChallengeError, match=f"bold and weak cannot be compared.*{message}"):
        scanjudge.rank(folders, "Dice")


def test_wrong_usage(folders, tmp_path):
    for arguments, message in [
        ((folders, "NSD"), "no score NSD"),
        (([], "Dice"), "at least one"),
        (([*folders, tmp_path], "Dice"), "no details.json"),
    ]:
        with pytest.raises(UsageError, match=message):
            scanjudge.rank(*arguments)


def test_frechet_distances_are_recomputed_from_the_feature_store(tmp_path, monkeypatch):
    truth, rng = write_ct_task(tmp_path / "truth", 6, metrics=["fvd", "fid"]), np.random.default_rng(0)
    for name, noise in (("good", 15), ("poor", 300)):
        for case, hu in chests("ground-truth", 6).items():
            save(tmp_path / "input" / name / f"{case}.mha", hu + rng.normal(0, noise, hu.shape), CHEST_AFFINE)
        scanjudge.evaluate(tmp_path / "input" / name, truth, output=tmp_path / name, features=True, workers=1)
    folders = [tmp_path / "poor", tmp_path / "good"]
    for key in ("FVD_CTNet", "FID_2p5D_Avg"):
        ranking = scanjudge.rank(folders, key, baseline="poor")
        best = ranking["entries"][0]
        assert (best["name"], best["rank_interval"], ranking["resamples"]) == ("good", [1, 1], 100)
        assert best["metrics"][key]["interval"][0] < best["score"] < best["metrics"][key]["interval"][1]
        assert best["metrics"][key]["gain"]["interval"][0] > 0

    picks = [[0, 1, 2, 3, 4, 5], [0, 0, 0, 2, 5, 5]]
    monkeypatch.setattr(resample, "draw_counts", lambda *_: np.array([np.bincount(row) for row in picks], float))
    entry = Entry.read(tmp_path / "good")
    sides = [
        [np.load(tmp_path / f"good/features/truth/{side}/{n}.npz")["XZ"] for n in range(6)]
        for side in ("reference", "prediction")
    ]
    by_hand = np.array([frechet_distance(*(np.concatenate([side[n] for n in row]) for side in sides)) for row in picks])
    key = entry.tasks["truth"].key("FID_2p5D_XZ")
    resampled = resample.Resampling([entry], "truth", [Reducer.restored(entry, "truth")], 2).resample(key)
    assert resampled.observed[0] == pytest.approx(by_hand[0])
    assert resampled.draws[:, 0] == pytest.approx(by_hand - by_hand.mean() + by_hand[0])

    monkeypatch.undo()
    shutil.copy(tmp_path / "poor/features/truth/prediction/3.npz", tmp_path / "good/features/truth/prediction")
    with pytest.raises(ChallengeError, match=r"stored for other files.*--features"):
        scanjudge.rank(folders, "FID_2p5D_XY")


def test_ranks_are_scipys():
    merit = np.random.default_rng(0).integers(0, 5, (40, 7)).astype(float)
    merit[3, 2], merit[5, :2] = np.nan, (np.inf, -np.inf)
    np.testing.assert_array_equal(ranks(merit), stats.rankdata(-merit, method="min", axis=-1))


def test_printed_scores_keep_their_digits_and_name_what_decides(tmp_path, capsys):
    results = entries(tmp_path, "ab", centres=2)
    print_ranking(scanjudge.rank(results, "Dice", method="rank-then-aggregate", resamples=20))
    assert re.search(r"centre site 1 +mean rank", capsys.readouterr().out)
    errors = np.linspace(2e-5, 4e-5, 9)
    small = [write_result(tmp_path / name, errors, errors * times) for name, times in (("a", 1), ("b", 9))]
    print_ranking(scanjudge.rank(small, "HD95", resamples=20))
    assert re.search(r"a +3.00e-05 .*\n.* b +0.000270 ", capsys.readouterr().out)
    print_ranking(scanjudge.rank(small[:1], "HD95", resamples=20))
    assert re.search(r"HD95 +3.00e-05 +2\.\d\de-05 to \d\.\d\de-05", capsys.readouterr().out)
    print_scores(scanjudge.Result.of(list(Entry.read(small[0]).tasks.values()), []))
    assert re.search(r"HD95 +3.00e-05 +lower", capsys.readouterr().out)
