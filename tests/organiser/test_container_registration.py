"""A registration task in the real image, whose file system is read-only."""

import pytest

import challenge_layouts
import scanjudge
from containers import checkout, engine, export, run_image
from support import golden, read_json, write_task

pytestmark = pytest.mark.container
TAG = "scanjudge-test-registration"


def test_fields_score_as_they_do_outside(tmp_path):
    challenge_layouts.write("learn2reg", tmp_path, golden("challenges"))
    truth = write_task(
        tmp_path / "truth", "registration", extends="learn2reg", metrics=["tre", "hd95", "sdlogj", "ndv"]
    )
    export(checkout(tmp_path / "checkout", truth), "--check", "--tag", TAG)
    try:
        run_image(TAG, {"/input": tmp_path / "submission"}, tmp_path / "output")
    finally:
        engine("rmi", "--no-prune", TAG)
    expected = scanjudge.evaluate(tmp_path / "submission", truth, workers=1)
    assert read_json(tmp_path / "output/metrics.json") == expected.metrics
