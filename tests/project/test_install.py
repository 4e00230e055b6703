"""The package as a user installs it, outside the checkout and without the `ct` extra."""

import os
import re
import shutil
import subprocess
import sys

import scanjudge
from scanjudge import example
from support import ROOT, read_json, zip_folder


def call(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done


def test_as_the_participants_pack_says_and_from_a_git_url(tmp_path):
    repository, pack = tmp_path / "repository", tmp_path / "pack"
    shutil.copytree(ROOT / "evaluation", repository / "evaluation")
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm test"):
        call("git", *command.split(), cwd=repository)
    scanjudge.init(shutil.copytree(example.GROUND_TRUTH, tmp_path / "truth"), pack=pack, workers=1)
    zip_folder(example.SUBMISSION, pack / "submission.zip")

    call(sys.executable, "-m", "venv", tmp_path / "venv")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "PATH": f"{tmp_path / 'venv/bin'}{os.pathsep}{os.environ['PATH']}",
        "PIP_CONSTRAINT": str(ROOT / "requirements.txt"),
        "PIP_COMPILE": "false",
    }

    def shell(line):
        return call("sh", "-c", line, cwd=pack, env=environment)

    shell("pip wheel --no-deps ../repository")
    check, install, gather, install_offline = re.findall(
        r"^    (\w.*)$", (pack / "README.md").read_text(), re.MULTILINE
    )
    assert "--no-index" in install_offline
    shell(f"{gather} && {install_offline}")
    assert "brain: 10 cases acceptable" in shell(check).stdout

    expected = {
        key: value for key, value in read_json(example.EXPECTED).items() if key[:3] not in ("FVD", "FID", "CLI")
    }
    for n, line in enumerate([install, f"pip install git+{repository.as_uri()}"]):
        shell(f"pip uninstall --yes scanjudge && {line}")
        assert 'pip install ".[ct]"' in shell(f"scanjudge demo --output output{n}").stderr
        assert read_json(pack / f"output{n}/metrics.json") == expected
        assert (pack / f"output{n}/report.html").exists()
    listed = shell("scanjudge benchmarks").stdout
    assert [name for name in scanjudge.list_benchmarks() if name not in listed] == []
    shutil.rmtree(tmp_path / "venv")  # a gigabyte
