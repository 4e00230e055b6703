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
from scanjudge.ground_truth.task_files import TaskFile
from scanjudge.io.text import parse_yaml
from scanjudge.tasks.ct_generation.spec import CtSpec
from scanjudge.tasks.medmnist_c.task import MedMnistSpec
from scanjudge.tasks.segmentation.spec import SegmentationSpec
from support import ROOT, read_json, write_brats

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language} block"
    return found


def shell(script, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("export", [False, pytest.param(True, marks=pytest.mark.container)])
def test_the_organisers_tutorial(export, tmp_path):
    folder = checkout(tmp_path / "scanjudge")
    for path in (example.GROUND_TRUTH / "brain").glob("*.mha"):
        shutil.copy(path, folder / "ground-truth")
        for shift, team in enumerate(("beta", "alpha", "gamma")):
            (folder / "submissions" / team).mkdir(parents=True, exist_ok=True)
            image = sitk.ReadImage(example.SUBMISSION / "brain" / path.name)
            sitk.WriteImage(sitk.CyclicShift(image, (2 * shift, 0, 0)), folder / "submissions" / team / path.name)
    *steps, last = blocks("docs/organisers.md", "sh")
    shown = shell("\n".join(steps), folder)
    assert "10 cases acceptable" in shown
    assert [entry["name"] for entry in read_json(folder / "leaderboard/ranking.json")["entries"]] == [
        "beta",
        "alpha",
        "gamma",
    ]
    assert (folder / "results/alpha/report.html").exists()
    assert last.startswith("./export.sh")
    if export:
        shell(last.strip() + " --tag scanjudge-test-tutorial", folder)
        engine("rmi", "scanjudge-test-tutorial")
        archived_config(folder / "dist/scanjudge-files.tar.gz")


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


@pytest.mark.parametrize(
    ("page", "model"),
    [
        ("segmentation", SegmentationSpec),
        ("ct-generation", CtSpec),
        ("medmnist-c", MedMnistSpec),
        ("reference", TaskFile),
    ],
)
def test_the_settings_examples_are_valid(page, model):
    for text in blocks(f"docs/{page}.md", "yaml"):
        assert isinstance(model.model_validate(parse_yaml(text.encode())), model)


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
