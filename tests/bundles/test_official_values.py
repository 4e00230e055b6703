"""The bundles of challenge_layouts.py, through the command line, against the values of their official code."""

import pytest

import challenge_layouts
from scanjudge.cli.commands import app
from scanjudge.ground_truth.task_files import list_benchmarks
from support import golden, read_json

# The official code of these rounds to four decimals.
TOLERANCES = {"ocelot23": 1e-4, "segrap23_gtv": 1e-4}


@pytest.mark.parametrize("bundle", [name for name in challenge_layouts.BUNDLES if name in list_benchmarks()])
def test_a_bundle_gives_the_official_values(tmp_path, bundle):
    official = challenge_layouts.write(bundle, tmp_path, golden("challenges"))
    places = "--ground-truth", tmp_path / "truth", "--input", tmp_path / "submission", "--output", tmp_path / "output"
    arguments = "evaluate", "--benchmark", bundle, *places, "--workers", 1, "--details"
    app(list(map(str, arguments)), standalone_mode=False)

    (task,) = read_json(tmp_path / "output/details.json")["tasks"].values()
    scores = {key: task["scores"][key] for key in official}
    assert scores == pytest.approx(official, abs=TOLERANCES.get(bundle, 1e-6), rel=0)
    assert set(official) <= set(read_json(tmp_path / "output/metrics.json"))
