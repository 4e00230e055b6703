"""We replace only what we wrote, and offer git nothing that gives ground truth away."""

import subprocess

import pytest

import scanjudge
from scanjudge import ChallengeError, UsageError
from support import read_json, write_result, write_task


@pytest.fixture
def score(tmp_path):
    truth = write_task(tmp_path / "truth", "classification", metrics=["auroc"])
    (truth / "labels.csv").write_text("case,y\na,0\nb,1\nc,0\nd,1\n")
    (tmp_path / "entry").mkdir()
    (tmp_path / "entry/predictions.csv").write_text("case,probability\na,0.1\nb,0.9\nc,0.6\nd,0.4\n")
    (tmp_path / "out").mkdir()
    return lambda **options: scanjudge.evaluate(
        tmp_path / "entry", truth, output=tmp_path / "out", workers=1, **options
    )


def offered_to_git(folder):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    listing = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd=folder, text=True)
    return set(listing.split())


@pytest.mark.parametrize(
    "name",
    [
        "metrics.json",
        "details.json",
        "cases.csv",
        "report.html",
        "resampling/mine.npz",
        "metrics.previous.json",
        "cases.previous.csv",
        "resampling.previous/mine.npz",
    ],
)
def test_a_users_file_in_the_way_is_named_and_kept(name, score, tmp_path):
    file = tmp_path / "out" / name
    file.parent.mkdir(exist_ok=True)
    file.write_text('{"accuracy": 0.91}\n')
    with pytest.raises(UsageError, match=f"holds {name.partition('/')[0]}, with content that scanjudge did not write"):
        for _ in range(2):
            score(report=True)
    assert file.read_text() == '{"accuracy": 0.91}\n'


@pytest.mark.parametrize("name", ["cases.csv", "report.html", "cases.previous.csv"])
def test_what_a_user_added_to_our_files_is_kept(name, score, tmp_path):
    for _ in range(2):
        score(report=True)
    for note in ("first", "second"):
        with (tmp_path / "out" / name).open("a") as file:
            file.write(f"t,a,,{note},1\n")
        score(report=True)
    kept = sorted((tmp_path / "out").glob("*.edited-*"))
    assert [path.read_text().rsplit(",", 2)[1] for path in kept] == ["first", "second"]
    assert offered_to_git(tmp_path / "out") == {"metrics.json", "metrics.previous.json"}


def test_a_note_in_our_folder_is_kept(score, tmp_path):
    score()
    (tmp_path / "out/resampling/notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="holds resampling,"):
        score()
    assert (tmp_path / "out/resampling/notes.txt").read_text() == "mine"


def test_files_that_are_not_in_the_way_stay_and_are_offered_to_git(score, tmp_path):
    mine = {"report.html", "scores.json", "features/mine.npz", "notes/cases.csv", ".scanjudge-settings/mine.txt"}
    for name in mine:
        (tmp_path / "out" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "out" / name).write_text("mine")
    for _ in range(3):
        score()
    assert offered_to_git(tmp_path / "out") == {*mine, "metrics.json", "metrics.previous.json"}
    assert all((tmp_path / "out" / name).read_text() == "mine" for name in mine)


def test_a_failed_run_and_one_without_details_offer_no_earlier_details(score, tmp_path):
    score(report=True)
    with pytest.raises(ChallengeError):
        score(settings={"metrics": ["none"]})
    assert offered_to_git(tmp_path / "out") == {"metrics.previous.json"}
    score(details=False)
    assert offered_to_git(tmp_path / "out") == {"metrics.json", "metrics.previous.json"}


def test_a_users_gitignore_is_not_touched(score, tmp_path, caplog):
    (tmp_path / "out/.gitignore").write_text("*.log\n")
    score()
    assert (tmp_path / "out/.gitignore").read_text() == "*.log\n"
    assert "keeps out details.json, cases.csv" in caplog.text
    assert not [name for name in offered_to_git(tmp_path / "out") if name.endswith(".npz")]


@pytest.mark.parametrize("platform", ["files", "forithmus", "codabench"])
def test_scores_alone_are_known_by_their_form(platform, score, tmp_path):
    for _ in range(3):
        score(platform=platform, details=False, spread=True)
    assert len(list((tmp_path / "out").iterdir())) == 2


@pytest.mark.parametrize("name", ["ranking.json", "ranking.csv", "ranking.html"])
def test_rank_replaces_its_own_files_only(name, tmp_path):
    folders = [write_result(tmp_path / entry, [dice] * 3) for entry, dice in (("a", 0.9), ("b", 0.8))]
    for key in ("Dice", "HD95"):
        scanjudge.rank(folders, key, output=tmp_path / "board", resamples=20)
    assert list(read_json(tmp_path / "board/ranking.json")["metrics"]) == ["HD95"]
    (tmp_path / "board" / name).write_text("mine")
    (tmp_path / "board/.scanjudge").unlink()
    for without_form in ("summary.csv", "comparisons.csv", "table.*", "figures/*"):
        for path in (tmp_path / "board").glob(without_form):
            path.unlink()
    with pytest.raises(UsageError, match=f"holds {name},"):
        scanjudge.rank(folders, "Dice", output=tmp_path / "board", resamples=20)
    assert (tmp_path / "board" / name).read_text() == "mine"


@pytest.mark.parametrize(("key", "option"), [("AUROC_std", "spread"), ("per_case", "per_case")])
def test_what_is_published_on_request_takes_no_scores_place(key, option, score):
    settings = {"weighted_keys": {key: {"weights": {"AUROC": 2}}}}
    assert score(settings=settings).metrics[key] == 1.5
    with pytest.raises(ChallengeError, match=f"{key} is a score, which `{option}` would overwrite"):
        score(settings=settings, **{option: True})
