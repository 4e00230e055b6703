"""The steps of an image build and an export, without an engine."""

import csv
import json
import shutil
import sys
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import pytest

import scanjudge
from scanjudge import ChallengeError, example
from scanjudge.io.folders import list_files
from scanjudge.organiser import image
from scanjudge.platforms import get_platform
from support import GLIOMA, save, toy_pair, write_task

GIB = 1 << 30
PLUGIN = """
from scanjudge.plugins import segmentation_metric

one = segmentation_metric(key="One", higher_is_better=True, best=2.0, name="one")(lambda pair: 1)
"""


def write_toy(folder, task=None, **spec):
    write_task(folder, "segmentation", task, **GLIOMA | spec)
    save(folder / "secret.mha", toy_pair()[0])
    return folder


def with_plugin(folder, code=PLUGIN):
    (folder / "mine.py").write_text(code)
    with (folder / "task.yaml").open("a") as file:
        file.write("plugins: [mine.py]\n")
    return folder


def test_the_plan_runs_no_plugin(tmp_path):
    truth = with_plugin(write_toy(tmp_path / "truth"), "import not_installed\nPACKAGES = ['not-installed >= 2']")
    image.plan(truth, tmp_path / "plan")
    assert (tmp_path / "plan/extras").read_text() == ""
    assert (tmp_path / "plan/packages/list.txt").read_text() == "not-installed>=2\n"
    image.plan(example.GROUND_TRUTH, tmp_path / "plan")
    assert (tmp_path / "plan/extras").read_text() == "ct\n"


@pytest.mark.parametrize("package", ["--no-index", "toolz\n--pre", "toolz --pre", "my wheel.whl"])
def test_a_package_is_never_an_option(package, tmp_path):
    truth = with_plugin(write_toy(tmp_path / "truth"), f"PACKAGES = [{package!r}]")
    with pytest.raises(ChallengeError, match="does not name a package"):
        image.plan(truth, tmp_path / "plan")


@pytest.mark.parametrize(
    ("platform", "what", "also_kept"),
    [
        ("codabench", "settings", []),
        ("forithmus", "settings", ["a/groups.csv", "a/manifest_test.json"]),
        ("files", "features", ["a/groups.csv", "a/manifest_test.json", "a/secret.mha"]),
    ],
)
def test_what_an_image_keeps(platform, what, also_kept, tmp_path):
    root = tmp_path / "truth"
    with_plugin(write_toy(root / "a", metrics=["one"]))
    (root / "a/groups.csv").write_text("case,centre\nsecret,north\n")
    scanjudge.init(root, workers=1)
    (root / "backup.zip").write_text("scans")
    image.ship(root, what, platform, tmp_path)
    assert list_files(root) == sorted(["a/eval_spec.yaml", "a/mine.py", "a/task.yaml", *also_kept])


def test_a_public_image_holds_no_references(tmp_path):
    with pytest.raises(ChallengeError, match="anyone can read the image"):
        image.ship(write_toy(tmp_path / "truth"), "features", "codabench", tmp_path)


@pytest.mark.parametrize("task_file", [None, "task: {id: mine, required: false}\n"])
def test_an_inferred_kind_survives_the_references(task_file, tmp_path, monkeypatch):
    save(tmp_path / "baked/c1.mha", toy_pair()[0])
    save(tmp_path / "files/c1.mha", toy_pair()[1])
    mounted = shutil.copytree(tmp_path / "baked", tmp_path / "mounted")
    if task_file:
        (tmp_path / "baked/task.yaml").write_text(task_file)
    expected = scanjudge.evaluate(tmp_path / "files", tmp_path / "baked")
    image.ship(tmp_path / "baked", "settings", "files", tmp_path)
    monkeypatch.setattr("scanjudge.platforms.base.BAKED_GROUND_TRUTH", tmp_path / "baked")
    monkeypatch.setattr("scanjudge.platforms.base.UPLOADED_GROUND_TRUTH", mounted)
    result = scanjudge.evaluate(tmp_path / "files")
    assert (result.metrics, list(result.tasks)) == (expected.metrics, list(expected.tasks))
    assert "inferred" not in str(result.notices)


def test_the_leaderboards_columns(tmp_path):
    write_toy(tmp_path / "truth/main", spread=True)
    write_toy(tmp_path / "truth/extra", {"required": False})
    save(tmp_path / "files/main_secret.mha", toy_pair()[1])
    only_main = scanjudge.evaluate(tmp_path / "files", tmp_path / "truth").metrics
    image.ship(tmp_path / "truth", "all", "files", tmp_path)
    with (tmp_path / "leaderboard.csv").open() as file:
        rows = {row["title"]: row for row in csv.DictReader(file)}
    ranked = [row for row in rows.values() if row["exclude_from_ranking"] == "false"]
    assert {row[column] for row in ranked for column in ("path", "error_path")} == set(only_main)
    assert list(rows["main_HD95"].values()) == ["main_HD95", "main_HD95", "asc", "main_HD95_std", "false"]
    assert list(rows["extra_Dice"].values()) == ["extra_Dice", "extra_Dice", "desc", "", "true"]


def test_a_key_that_codabench_cannot_hold(tmp_path):
    longest = "r" * (36 - len("Dice_"))
    image.ship(write_toy(tmp_path / "a", eval_regions={longest: [1]}), "settings", "codabench", tmp_path)
    truth = write_toy(tmp_path / "b", eval_regions={longest + "s": [1]})
    with pytest.raises(ChallengeError, match=f"cannot show Dice_{longest}s: a column's key holds 36 characters"):
        image.ship(truth, "settings", "codabench", tmp_path)
    image.ship(truth, "settings", "forithmus", tmp_path)


@pytest.mark.parametrize(("platform", "name"), [("files", "ground-truth.tar.gz"), ("forithmus", "ground-truth.zip")])
def test_the_ground_truths_archive(platform, name, tmp_path, monkeypatch):
    truth, stream = write_toy(tmp_path / "truth"), BytesIO()
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(buffer=stream))
    image.pack(truth, platform, name)
    (tmp_path / name).write_bytes(stream.getvalue())
    shutil.unpack_archive(tmp_path / name, tmp_path / "unpacked")
    assert list_files(tmp_path / "unpacked") == ["eval_spec.yaml", "secret.mha", "task.yaml"]


def test_size_limits(capsys):
    image.check_size("files", 2 * GIB)
    image.check_size("codabench", 20 * GIB)
    assert capsys.readouterr().out == ""
    image.check_size("files", 3 * GIB, GIB)
    assert "unverified account. With --device cpu it would have 1.00 GiB, and fit." in capsys.readouterr().out
    with pytest.raises(ChallengeError, match=r"10 GiB\. With --device cpu"):
        image.check_size("files", 11 * GIB, 8 * GIB)
    assert "cpu" not in capsys.readouterr().out  # 8 GiB is too much for an unverified account


@pytest.mark.parametrize("platform", ["files", "grand-challenge-algorithm", "forithmus", "codabench"])
def test_the_references_are_laid_out_as_on_the_platform(platform, tmp_path):
    truth = tmp_path / "truth"
    with_plugin(write_toy(truth / "a", metrics=["dice", "one"], eval_regions={"r": [1]}, output_socket="mask"))
    write_toy(truth / "b")
    shutil.copytree(example.GROUND_TRUTH / "robustness", truth / "labels")
    host = replace(get_platform(platform), input=tmp_path / "input", output=tmp_path / "output")
    host.output.mkdir()
    image.rehearse(truth, "all", host)
    scanjudge.evaluate(host.input, truth, platform=platform, output=host.output, workers=1)
    assert image.judge(truth, host).endswith("best value: a_One is 1, not 2, a_One_r is 1, not 2.")

    (host.output / host.score_file).write_text(json.dumps({"metrics": {}}))
    with pytest.raises(ChallengeError, match="no score for the columns a_Dice"):
        image.judge(truth, host)


@pytest.mark.parametrize("platform", ["files", "grand-challenge-algorithm"])
def test_a_task_named_after_the_ground_truths_folder_can_be_checked(platform, tmp_path):
    truth = write_toy(tmp_path / "ground-truth")
    host = replace(get_platform(platform), input=tmp_path / "input", output=tmp_path)
    image.rehearse(truth, "all", host)
    assert scanjudge.evaluate(host.input, truth, platform=platform).metrics["Dice"] == 1
