"""The docs' examples, run as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import typer

import scanjudge
from containers import archived_config, checkout, engine
from scanjudge import example
from scanjudge.cli.commands import app
from scanjudge.engine.load import define
from scanjudge.engine.registry import built_in_kinds
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.ground_truth.task_files import TaskFile
from scanjudge.io.text import parse_yaml
from support import ROOT, read_json, write_brats

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language} block"
    return found


def shell(script, folder, environment=None):
    environment = environment or os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def tutorial_clone(tmp_path):
    """With ten references, and three teams of which beta is best and gamma worst."""
    folder = checkout(tmp_path / "scanjudge")
    for path in (example.GROUND_TRUTH / "brain").glob("*.mha"):
        shutil.copy(path, folder / "ground-truth")
        for shift, team in enumerate(("beta", "alpha", "gamma")):
            (folder / "submissions" / team).mkdir(parents=True, exist_ok=True)
            image = sitk.ReadImage(example.SUBMISSION / "brain" / path.name)
            sitk.WriteImage(sitk.CyclicShift(image, (2 * shift, 0, 0)), folder / "submissions" / team / path.name)
    return folder


def follow_the_tutorial(folder, steps, environment=None):
    assert "10 cases acceptable" in shell("\n".join(steps), folder, environment)
    ranking = read_json(folder / "leaderboard/ranking.json")
    assert [entry["name"] for entry in ranking["entries"]] == ["beta", "alpha", "gamma"]
    assert (folder / "results/alpha/report.html").exists()


def test_the_tutorial_up_to_the_image(tutorial_clone):
    """In the tests' own environment."""
    (tutorial_clone / "scripts/setup.sh").write_text("#!/bin/sh\n")
    (tutorial_clone / ".venv").symlink_to(sys.prefix)
    steps = [block for block in blocks("docs/organisers.md", "sh") if not block.startswith("./export.sh")]
    follow_the_tutorial(tutorial_clone, steps)


@pytest.mark.container
def test_the_whole_tutorial_in_a_fresh_clone_never_installs_torch(tutorial_clone):
    steps = [
        re.sub(r"^\./export\.sh", r"\g<0> --tag scanjudge-test-tutorial", block, flags=re.MULTILINE)
        for block in blocks("docs/organisers.md", "sh")
    ]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    try:
        follow_the_tutorial(tutorial_clone, steps, environment)
    finally:
        engine("rmi", "--no-prune", "scanjudge-test-tutorial", check=False)
    assert archived_config(tutorial_clone / "dist/scanjudge-files.tar.gz")["User"] == "1000:1000"
    installed = {path.name for path in tutorial_clone.glob(".venv/lib/*/site-packages/*")}
    assert "numpy" in installed
    assert "torch" not in installed
    shutil.rmtree(tutorial_clone)  # over a gigabyte


def test_the_page_on_models(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_brats(tmp_path / "DATA")
    (tmp_path / "my_model").mkdir()
    np.save(tmp_path / "my_model/threshold.npy", 0.5)
    names = {}
    for code in blocks("docs/models.md", "python"):
        if code.startswith("# my_model/predictor.py"):
            (tmp_path / "my_model/predictor.py").write_text(code)
        else:
            exec(code, names)
    assert "Report for glioma_wt_tc_et, 2 cases" in capsys.readouterr().out
    assert names["report"].metrics["Dice_WT"] == 0.5545
    shell("\n".join(blocks("docs/models.md", "sh")), tmp_path)
    assert read_json(tmp_path / "result/metrics.json") == names["report"].metrics


def test_the_array_examples(capsys):
    (code,) = blocks("docs/segmentation.md", "python")
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print.*  # (.*)$", code, re.MULTILINE)


def test_the_readme(tmp_path, monkeypatch):
    expected = read_json(example.EXPECTED)
    sample = re.findall(r"^\w+ +(\w+) +([\d.]+) +(?:higher|lower)", blocks("README.md", "text")[0], re.MULTILINE)
    assert len(sample) >= 6
    assert {key: float(value) for key, value in sample} == {key: expected[key] for key, _ in sample}
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("submission", "zip", example.SUBMISSION / "brain")
    shutil.copytree(example.GROUND_TRUTH / "brain", "ground-truth")
    names = {}
    exec(blocks("README.md", "python")[0], names)
    assert names["result"].metrics["Dice"] == expected["Dice"]


def settings_examples():
    """Those of plugins.md need their plug-ins, and are run with them elsewhere."""
    for page in PAGES:
        if "```yaml" in page.read_text() and page.stem != "plugins":
            for n, text in enumerate(blocks(page, "yaml")):
                yield pytest.param(page.stem, text, id=f"{page.stem}-{n}")


@pytest.mark.parametrize(("page", "text"), list(settings_examples()))
def test_the_settings_examples_are_valid(page, text, tmp_path):
    settings = parse_yaml(text.encode())
    if settings.keys() <= TaskFile.model_fields.keys():
        TaskFile.model_validate(settings)
        return
    kind = "ct_generation" if page == "generators" else page.replace("-", "_")
    if "extends" not in settings:
        (tmp_path / "task.yaml").write_text(f"task: {{kind: {kind if kind in built_in_kinds() else 'segmentation'}}}")
    (tmp_path / "eval_spec.yaml").write_text(text)
    kind, definition = define(TaskFolder(tmp_path, tmp_path))
    definition.spec(kind.spec)
    # CT generation's own schema has checked its `metrics`, where one name can stand for several records.
    names = [] if kind.name == "ct_generation" else settings.get("metrics", [])
    definition.select(names, parts=settings.get("per_region", ()))


def test_every_option_and_bundle_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    commands = typer.main.get_command(app).commands
    flags = {
        parameter.opts[0]
        for command in commands.values()
        for parameter in command.params
        if parameter.opts[0][0] == "-"
    }
    assert [name for name in [*flags, *commands, *scanjudge.list_benchmarks()] if name not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
