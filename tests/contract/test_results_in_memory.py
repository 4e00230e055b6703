"""A result serves as its folder does."""

import csv
import pickle
import sys

import pytest
from sample_tasks import TASKS

import scanjudge
from scanjudge import testing


def evaluated(trial, skill, **options):
    return scanjudge.evaluate(trial.folder(trial.entry_of(skill)), trial.truth, workers=1, offline=True, **options)


@pytest.fixture
def trial(request, tmp_path):
    return testing.Trial(next(task for task in TASKS if task.name == request.param), tmp_path)


@pytest.mark.parametrize("trial", [*map(str, testing.kind_tasks()), "bundle-topcow24"], indirect=True)
def test_the_ranking_and_the_table_are_those_of_the_folders(trial, tmp_path):
    folders = {"fair": tmp_path / "fair", "good": tmp_path / "good"}
    written = evaluated(trial, 0.5, output=folders["fair"], features=True)
    evaluated(trial, 0.8, output=folders["good"], features=True)
    unwritten = pickle.loads(pickle.dumps(evaluated(trial, 0.8, features=True)))
    keys = [key.name for key in unwritten.tasks["sample"].keys if key.part is None]
    expected = scanjudge.rank(folders.values(), keys, resamples=20)
    assert scanjudge.rank({"good": unwritten, "fair": written}, keys, resamples=20) == expected
    assert scanjudge.rank({"good": unwritten, "fair": str(folders["fair"])}, keys, resamples=20) == expected

    scanjudge.rank(folders.values(), keys[0], resamples=20, output=tmp_path / "board")
    with (tmp_path / "board/summary.csv").open() as file:
        means = {row["entry"]: float(row["mean"]) for row in csv.DictReader(file)}
    assert means == {"fair": written.scores[keys[0]], "good": unwritten.scores[keys[0]]}
    assert (tmp_path / f"board/figures/scores-{keys[0]}.pdf").is_file()

    with (folders["good"] / "cases.csv").open() as file:
        header, *rows = csv.reader(file)
    table = unwritten.to_pandas()
    assert list(table.columns) == header
    assert table.to_numpy().tolist() == [[*row[:-1], float(row[-1])] for row in rows]
    assert table["value"].dtype == float


@pytest.mark.parametrize("trial", ["ct_generation"], indirect=True)
def test_a_later_runs_features_are_not_taken_for_a_results_own(trial, tmp_path):
    first = evaluated(trial, 0.5, output=tmp_path / "out", features=True)
    second = evaluated(trial, 0.8, output=tmp_path / "out", features=True)
    with pytest.raises(scanjudge.ChallengeError, match=r"Entry first does not hold .* with --features"):
        scanjudge.rank({"first": first, "second": second}, "FID_2p5D_XY", resamples=20)


@pytest.mark.parametrize("trial", ["synthesis"], indirect=True)
def test_refusals(trial, monkeypatch):
    result = evaluated(trial, 0.5)
    with pytest.raises(scanjudge.UsageError, match="need names"):
        scanjudge.rank([result, result], "MAE")
    with pytest.raises(scanjudge.UsageError, match="got dict"):
        scanjudge.rank({"a": result, "b": result.scores}, "MAE")
    with pytest.raises(scanjudge.ChallengeError, match="settings differ"):
        scanjudge.rank({"a": result, "b": evaluated(trial, 0.5, settings={"value_range": [-900, 900]})}, "MAE")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(scanjudge.UsageError, match="pip install pandas"):
        result.to_pandas()
