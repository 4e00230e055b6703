"""What version 1 of each format stored must open in every later release. Never write these files again."""

import shutil
from dataclasses import replace

import pytest

import scanjudge
from scanjudge.ranking.rules import differing_settings
from scanjudge.results.entries import Entry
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


RANKED_BY = {
    "segmentation-bare": "Dice",
    "segmentation-named": "Dice",
    "segmentation-plugin": None,
    "classification": ["AUROC", "F1"],
    "detection": "Score",
    "synthesis": None,
    "medmnist_c": ["BE", "AUC"],
    "ct_generation": ["FID_2p5D_Avg", "FVD*", "KID*", "Copies"],
    "landmark": "Distance",
}
OTHER_RULES = {
    ("segmentation-named", "a"): "settings differ .both_empty",
    ("segmentation-named", "b"): "settings differ .both_empty",
    ("detection", "c"): "earlier release's worst values",
    **{("synthesis", entry): "earlier release's worst values" for entry in "abc"},
}


def released(sample, tmp_path):
    return shutil.copytree(DATA / "release-f8856d7" / sample, tmp_path / sample)


@pytest.mark.parametrize("sample", RANKED_BY)
def test_released_results_rank_as_they_did(sample, tmp_path):
    folder = released(sample, tmp_path)
    then = read_json(folder / "ranking/ranking.json")
    results = sorted((folder / "results").iterdir())
    now = scanjudge.rank(results, RANKED_BY[sample], resamples=20, output=folder / "ranking")
    assert read_json(folder / "ranking/ranking.json") == now
    for old, new in zip([then, *then["groups"]], [now, *now["groups"]], strict=True):
        assert standings(new) == standings(old)


def standings(ranking):
    return [
        (entry["name"], entry["rank"], {key: round(metric["value"], 9) for key, metric in entry["metrics"].items()})
        for entry in ranking["entries"]
    ]


@pytest.mark.parametrize("sample", sorted(RANKED_BY.keys() - {"segmentation-bare"}))
def test_a_released_pack_checks_an_entry(sample, tmp_path):
    folder = released(sample, tmp_path)
    manifest = folder / "truth/participants/manifest.json"
    assert all(scanjudge.check(folder / "entries/a", manifest, workers=1).values())
    (tmp_path / "empty").mkdir()
    with pytest.raises(scanjudge.SubmissionError):
        scanjudge.check(tmp_path / "empty", manifest, workers=1)


@pytest.mark.parametrize("sample", RANKED_BY)
def test_released_and_new_results_rank_together_under_equal_rules_only(sample, tmp_path):
    folder = released(sample, tmp_path)
    for old in sorted((folder / "results").iterdir()):
        new = shutil.copytree(old, tmp_path / f"new-{old.name}")
        for _ in range(2):  # the second run replaces the released files, which the first set aside
            scanjudge.evaluate(folder / "entries" / old.name, folder / "truth", output=new, workers=1, features=True)
        if reason := OTHER_RULES.get((sample, old.name)):
            with pytest.raises(scanjudge.ChallengeError, match=reason):
                scanjudge.rank([old, new], RANKED_BY[sample])
        else:
            assert read_json(new / "metrics.json") == pytest.approx(read_json(old / "metrics.json"))
            ranking = scanjudge.rank([old, new], RANKED_BY[sample], resamples=20)
            assert [entry["rank"] for entry in ranking["entries"]] == [1, 1]


def test_stating_the_released_rule_lets_old_and_new_rank_together(tmp_path):
    folder, settings = released("segmentation-named", tmp_path), {"both_empty": "perfect"}
    scanjudge.evaluate(folder / "entries/a", folder / "truth", output=tmp_path / "new", workers=1, settings=settings)
    assert standings(scanjudge.rank([folder / "results/b", tmp_path / "new"], "Dice")) == [
        ("new", 1, {"Dice": 0.8375}),
        ("b", 2, {"Dice": 0.675}),
    ]


def test_released_prepared_features_and_training_store(tmp_path):
    folder = released("ct_generation", tmp_path)
    for scan in list((folder / "truth").rglob("*.mha")):
        scan.unlink()
    (stored,) = read_json(folder / "results/b/details.json")["tasks"].values()
    result = scanjudge.evaluate(folder / "entries/b", folder / "truth", workers=1)
    assert result.scores == pytest.approx(stored["scores"], rel=1e-4)


def test_a_released_cache_is_computed_again(tmp_path, caplog):
    folder = released("segmentation-bare", tmp_path)
    with caplog.at_level("INFO", "scanjudge"):
        result = scanjudge.evaluate(folder / "entries/a", folder / "truth", cache=folder / "cache", workers=1)
    assert result.metrics == read_json(folder / "results/a/metrics.json")
    assert "Reading and scoring" in caplog.text and "from the cache" not in caplog.text


def test_released_predictions(tmp_path):
    folder = released("predict", tmp_path)
    then = read_json(folder / "result/metrics.json")
    result = scanjudge.predict(folder / "model", "thoracic_lesion_ct", folder / "data", folder / "result", workers=1)
    assert result.metrics == then


def test_finding_no_prompts_is_the_rule_of_asking_for_none():
    task = Entry.read(DATA / "format-1/results/a").tasks["chest"]
    stored = task.provenance.settings

    def under(asked, found):
        settings = stored | {"clip": stored["clip"] | {"prompts": asked}, "prompts": found}
        return replace(task, provenance=replace(task.provenance, settings=settings))

    assert differing_settings(under(True, None), under(False, None)) == []
    assert differing_settings(task, under(False, None)) == ["clip", "prompts"]
