"""What version 1 of each format stored must open in every later release. Never write these files again."""

import shutil

import pytest

import scanjudge
from support import DATA, read_json


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(DATA / "format-1", tmp_path / "stored")


def test_task_files_and_prepared_features(stored):
    assert not list(stored.glob("ground-truth/chest/*.mha"))  # so the features cannot be computed afresh
    result = scanjudge.evaluate(stored / "submission", stored / "ground-truth", workers=1)
    assert result.metrics == pytest.approx(read_json(stored / "results/a/metrics.json"), rel=1e-4)


def test_the_participants_manifest(stored):
    scanjudge.check(stored / "submission", stored / "participants/manifest.json")
    (stored / "submission/c1.mha").unlink()
    with pytest.raises(scanjudge.SubmissionError, match="c1"):
        scanjudge.check(stored / "submission", stored / "participants/manifest.json")


def test_details_resampling_and_features(stored):
    then = read_json(stored / "ranking.json")
    now = scanjudge.rank([stored / "results/a", stored / "results/b"], list(then["metrics"]), resamples=20)
    for old, new in zip(then["entries"], now["entries"], strict=True):
        assert (new["name"], new["rank"]) == (old["name"], old["rank"])
        for key, metric in old["metrics"].items():
            assert new["metrics"][key]["value"] == metric["value"]
            assert new["metrics"][key]["interval"] == pytest.approx(metric["interval"], rel=1e-4)
