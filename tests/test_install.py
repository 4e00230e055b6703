"""The package as a user installs it, outside the checkout and without the `ct` extra."""

import shutil
import subprocess
import sys

from scanjudge import example
from support import ROOT, read_json


def call(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done


def test_from_a_wheel_and_from_a_git_url(tmp_path):
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "evaluation", repository / "evaluation")
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm test"):
        call("git", *command.split(), cwd=repository)
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    pip = tmp_path / "venv/bin/pip"
    call(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
    expected = {
        key: value for key, value in read_json(example.EXPECTED).items() if key[:3] not in ("FVD", "FID", "CLI")
    }
    for n, source in enumerate([*tmp_path.glob("*.whl"), f"git+{repository.as_uri()}"]):
        call(pip, "install", "--no-compile", "--constraint", ROOT / "requirements.txt", source)
        done = call(tmp_path / "venv/bin/scanjudge", "demo", "--output", f"output{n}", cwd=tmp_path)
        assert read_json(tmp_path / f"output{n}/metrics.json") == expected
        assert 'pip install ".[ct]"' in done.stderr
        assert (tmp_path / f"output{n}/report.html").exists()
        assert call(tmp_path / "venv/bin/scanjudge", "benchmarks").stdout.count("3d_volumetric") == 4
        call(pip, "uninstall", "--yes", "scanjudge")
    assert n == 1
