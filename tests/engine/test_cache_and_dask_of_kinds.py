"""What classification, detection and synthesis share with the other kinds: Dask, the cache, and docs that run."""

import re
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import ndimage

import scanjudge
from scanjudge.metrics.candidates import Candidates
from support import ROOT, save, write_task


@pytest.fixture
def folders(tmp_path):
    """A challenge with a task of each kind, whose cases have the same names."""
    truth, submission, rng = tmp_path / "truth", tmp_path / "input", np.random.default_rng(0)
    for kind in ("classification", "detection", "synthesis"):
        write_task(truth / kind, kind, format=1)
    for n in range(3):
        lesion, scan = np.zeros((9, 9, 9), np.uint8), rng.random((9, 9, 9))
        lesion[2:5, 2:5, 2:5] = 1
        save(truth / f"detection/c{n}.mha", lesion * (n > 0))
        save(submission / f"detection/c{n}.mha", lesion * rng.random())
        save(truth / f"synthesis/c{n}.mha", scan)
        save(submission / f"synthesis/c{n}.mha", scan**2)
    (truth / "classification/labels.csv").write_text("case,cancer\nc0,0\nc1,1\nc2,1\n")
    (submission / "likelihoods.csv").write_text("case,probability\nc0,0.4\nc1,0.3\nc2,0.8\n")
    return submission, truth


def test_dask_and_the_cache_change_no_score(folders, tmp_path):
    expected = scanjudge.evaluate(*folders, workers=1).scores
    assert expected["classification_AUROC"] == 0.5
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(host="127.0.0.1", protocol="tcp://", **options) as cluster, Client(cluster) as client:
        assert scanjudge.evaluate(*folders, scheduler=client, cache=tmp_path / "cache").scores == expected
    stored = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.npz")}
    assert len(stored) == 7
    assert scanjudge.evaluate(*folders, workers=1, cache=tmp_path / "cache").scores == expected
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.npz")} == stored


def test_none_needs_torch(folders, tmp_path):
    code = "import sys, scanjudge; scanjudge.evaluate(*sys.argv[1:3], output=sys.argv[3], workers=1, report=True)"
    subprocess.run(
        [sys.executable, "-c", f"{code}; sys.exit('torch' in sys.modules)", *folders, tmp_path / "out"], check=True
    )


def example(page):
    (code,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    return code


def test_the_docs_recipe_turns_a_softmax_into_candidates():
    names, softmax = {}, ndimage.gaussian_filter(np.random.default_rng(0).random((12, 12, 12)), 1)
    exec(example("detection.md"), names)
    candidates = Candidates.of(names["detection_map"](softmax, 0.55), 26)
    assert (candidates.is_softmax, candidates.confidence.max()) == (False, pytest.approx(softmax.max()))
    assert not names["detection_map"](softmax, 1).any()


def test_the_docs_array_example_prints_what_it_says(capsys):
    exec(example("synthesis.md"), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"  # (.*)", example("synthesis.md"))
