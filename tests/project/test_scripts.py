"""The shell scripts, with stand-ins for pip and Docker so that nothing is installed or built."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scanjudge import example
from support import ROOT

# Answers the version check as Python `version` would, makes a .venv that holds itself, and logs what pip is asked for.
PYTHON = """#!/usr/bin/env bash
case $1$2 in
  -c*) exec {real} -c "import sys; sys.version_info = {version}; $2" ;;
  -mvenv) mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && cp scanjudge "$3/bin" ;;
  -mpip) [[ $4 != -r ]] || echo "$5" >>installed; [[ $5 != "${{FAILING:-}}" ]] ;;
esac
"""
# The real command line, in which torch cannot be found until pip has been asked for it.
SCANJUDGE = """#!{real}
import pathlib, sys
if "requirements-ct.txt" not in pathlib.Path("installed").read_text():
    sys.modules["torch"] = None
else:
    sys.exit("started again with " + " ".join(sys.argv[1:3]))
from scanjudge.cli import main
main()
"""


def write_program(path, text, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text.format(real=sys.executable, **fields))
    path.chmod(0o755)


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for path in (ROOT / "run.sh", ROOT / "pyproject.toml", *ROOT.glob("requirements*.txt")):
        shutil.copy(path, tmp_path)
    write_program(tmp_path / "scanjudge", SCANJUDGE)
    for name, version in {"python3": (3, 15), "python3.11": (3, 10), "python3.12": (3, 12)}.items():
        write_program(tmp_path / "bin" / name, PYTHON, version=version)
    return tmp_path


def call(clone, *command, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHON", "NO_TORCH")}
    environment = inherited | {"PATH": f"{clone / 'bin'}:{os.environ['PATH']}"} | variables
    return subprocess.run(command, cwd=clone, env=environment, capture_output=True, text=True, check=False)


def installed(clone):
    return (clone / "installed").read_text().split()


def test_the_first_python_that_has_wheels_is_chosen(clone):
    write_program(clone / ".venv/bin/python", PYTHON, version=(3, 10))
    for _ in range(2):
        assert call(clone, "scripts/setup.sh", "requirements.txt").returncode == 0
    assert "(3, 12)" in (clone / ".venv/bin/python").read_text()
    assert installed(clone) == ["requirements.txt"]


def test_no_python_suits(clone):
    done = call(clone, "scripts/setup.sh", "requirements.txt", PYTHON="python3")
    assert done.returncode == 1
    assert "needs Python 3.11 to 3.14" in done.stderr
    assert not (clone / ".venv").exists()


def test_a_failed_install_removes_a_new_venv_only(clone):
    assert call(clone, "scripts/setup.sh", "requirements.txt", FAILING="requirements.txt").returncode == 1
    assert not (clone / ".venv").exists()
    assert call(clone, "scripts/setup.sh", "requirements.txt").returncode == 0
    assert call(clone, "scripts/setup.sh", "requirements-ct.txt", FAILING="requirements-ct.txt").returncode == 1
    assert (clone / ".venv/installed-requirements").exists()


def test_torch_is_installed_when_a_task_first_needs_it(clone):
    assert call(clone, "./run.sh", "prepare", "--ground-truth", example.GROUND_TRUTH / "brain").returncode == 0
    chest = ["./run.sh", "prepare", "--ground-truth", shutil.copytree(example.GROUND_TRUTH / "chest", clone / "chest")]
    forbidden = call(clone, *chest, NO_TORCH="1", SCANJUDGE_HOME=str(clone))
    assert (forbidden.returncode, installed(clone)) == (4, ["requirements.txt"])
    assert "needs torch" in forbidden.stderr

    assert call(clone, *chest, SCANJUDGE_HOME=str(clone)).stderr.endswith("started again with prepare --ground-truth\n")
    assert installed(clone) == ["requirements.txt", "requirements-ct.txt"]


# Logs its arguments, warns on every run, and prints $EXCEEDED as the size limit that the archive is over.
DOCKER = """#!/usr/bin/env bash
echo "$*" >>calls
[[ $1 != run ]] || echo "WARNING: the engine has something to say" >&2
case $* in
  *contents.txt) echo "Challenge, with torch" ;;
  *" size "*) printf %s "${{EXCEEDED:-}}" ;;
esac
"""


def export(clone, *options, **variables):
    write_program(clone / "bin/docker", DOCKER)
    done = call(clone, "scripts/export.sh", *options, ENGINE=str(clone / "bin/docker"), **variables)
    assert done.returncode == 0, done.stderr
    return done, (clone / "calls").read_text().splitlines()


@pytest.mark.parametrize("options", [(), ("--check",)])
def test_export_shows_the_build_and_names_the_architecture(options, clone):
    calls = export(clone, *options)[1]
    assert "--progress=plain" in next(line for line in calls if line.startswith("build"))
    assert {"--platform linux/amd64" in line for line in calls if line.startswith("run")} == {True}


@pytest.mark.parametrize("exceeded", ["", "The archive is over 10 GB."])
def test_only_an_exceeded_limit_has_a_second_image_built(exceeded, clone):
    calls = export(clone, EXCEEDED=exceeded)[1]
    assert any("DEVICE=cpu" in line for line in calls) == bool(exceeded)


@pytest.mark.parametrize(("platform", "kept"), [("files", "all"), ("codabench", "settings")])
def test_export_says_when_the_image_must_stay_private(platform, kept, clone):
    done, calls = export(clone, "--platform", platform)
    assert f"GROUND_TRUTH={kept}" in calls[1]
    assert done.stdout.endswith(f"scanjudge-{platform}.tar.gz\n")
    assert ("keep it private" in done.stderr) == (kept == "all")


def pins(name):
    lines = [line for line in (ROOT / name).read_text().splitlines() if not line.startswith("#")]
    return {pin.name: next(iter(pin.specifier)).version for pin in map(Requirement, lines)}


def test_the_pins_follow_pyproject_and_agree():
    """If this fails, run scripts/pin.sh."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras, wanted = settings["project"]["optional-dependencies"], settings["project"]["dependencies"]
    dev = [*extras["dask"], *settings["dependency-groups"]["dev"]]
    for ending, added in {"": [], "-cpu": extras["cpu"], "-ct": extras["ct"], "-dev": dev}.items():
        wanted, pinned = [*wanted, *added], pins(f"requirements{ending}.txt")
        assert pinned.items() <= pins("requirements-dev.txt").items()
        assert ("torch" in pinned) == (ending in ("-ct", "-dev"))
        for requirement in map(Requirement, wanted):
            assert (
                requirement.name == "scanjudge" or pinned[canonicalize_name(requirement.name)] in requirement.specifier
            )


def test_torch_is_bounded_to_the_version_that_is_pinned():
    """No later one is known to have the tracer that exports the networks."""
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["ct"]
    (torch,) = [requirement for requirement in map(Requirement, wanted) if requirement.name == "torch"]
    major, minor, _ = pins("requirements-ct.txt")["torch"].split(".")
    assert f"{major}.{minor}.99" in torch.specifier
    assert f"{major}.{int(minor) + 1}.0" not in torch.specifier
