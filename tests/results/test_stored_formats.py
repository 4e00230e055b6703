"""What version 1 of each format stored must open in every later release. Never write these files again."""

import json
import shutil
from contextlib import contextmanager
from fnmatch import fnmatch

import numpy as np
import pytest

import scanjudge
from scanjudge.results.entries import Entry
from support import DATA, read_json, save


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(DATA / "format-1", tmp_path / "stored")


@contextmanager
def edited(result, task):
    """For what a release could store and the samples lack. `result` is a copy."""
    details = read_json(result / "details.json")
    yield details["tasks"][task]
    (result / "details.json").write_text(json.dumps(details))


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
            if key == "FID_2p5D_XY":  # of two volumes
                assert "fewer than 3 cases" in new["metrics"][key]["why_no_interval"]
            else:
                low, high = new["metrics"][key]["interval"]
                assert low < metric["value"] < high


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
            assert scores_in(new) == pytest.approx(scores_in(old))
            ranking = scanjudge.rank([old, new], RANKED_BY[sample], resamples=20)
            assert [entry["rank"] for entry in ranking["entries"]] == [1, 1]
            first, second = (entry["metrics"] for entry in ranking["entries"])
            for key in first.keys() - {"VolumeBias"}:  # a plug-in's draws are stored, and not made again
                assert first[key]["interval"] is not None
                assert first[key]["interval"] == pytest.approx(second[key]["interval"])


def scores_in(result):
    """Without the spread of a score of the whole set, which depends on the bootstrap."""
    metrics = read_json(result / "metrics.json")
    return {key: value for key, value in metrics.items() if not fnmatch(key, "VolumeBias*_std")}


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


def test_a_superseded_rule_is_found_whichever_entry_is_first(tmp_path):
    folder = released("detection", tmp_path)
    scanjudge.evaluate(folder / "entries/b", folder / "truth", output=tmp_path / "new", workers=1)
    with pytest.raises(scanjudge.ChallengeError, match=r"c and new .* earlier release's worst values"):
        scanjudge.rank([folder / "results/a", folder / "results/c", tmp_path / "new"], "Score")


def test_finding_no_prompts_is_the_rule_of_asking_for_none(stored):
    def asks_for_prompts():
        return Entry.read(stored / "results/a").tasks["chest"].provenance.settings["clip"]["prompts"]

    assert asks_for_prompts() is True
    with edited(stored / "results/a", "chest") as task:
        task["provenance"]["settings"]["prompts"] = None
    assert asks_for_prompts() is False


def test_the_first_releases_fvd_rows_are_put_in_the_order_of_their_names(stored):
    in_order = Entry.read(stored / "results/a").resampling("chest", "fvd")
    with edited(stored / "results/a", "chest") as task:
        task["fvd"]["order"] = ["chest_02", "chest_03", "chest_01", "chest_04"]
    record = Entry.read(stored / "results/a").resampling("chest", "fvd")
    for side in ("reference", "prediction"):
        assert np.array_equal(record[side], in_order[side][[2, 0, 1, 3]])


def test_a_failed_case_of_the_first_release_has_no_digest(stored):
    results = [stored / "results/a", stored / "results/b"]
    with edited(results[0], "brain") as task:
        del task["provenance"]["references"]["c1"]
    with pytest.raises(scanjudge.ChallengeError, match=r"case lists differ \(c1\)"):
        scanjudge.rank(results, "Dice")
    with edited(results[0], "brain") as task:
        task["failed_cases"] = ["c1"]
    assert len(scanjudge.rank(results, "Dice", resamples=20)["entries"]) == 2


def test_converted_metrics_have_their_worst_values():
    for result, task in (("format-1", "brain"), ("release-f8856d7/segmentation-named", "organs")):
        assert Entry.read(DATA / result / "results/a").tasks[task].metrics["dice"].worst == 0


def test_a_released_brats2024_met_result_ranks_with_brats2025_met(tmp_path):
    labels = np.zeros((12, 12, 12), np.uint8)
    labels[1:4, 1:4, 1:4], labels[7:10, 7:10, 7:10] = 3, 2
    for bundle in ("brats2024_met", "brats2025_met"):
        save(tmp_path / "truth/c0.nii.gz", labels)
        save(tmp_path / "entry/c0.nii.gz", labels)
        scanjudge.evaluate(
            tmp_path / "entry", tmp_path / "truth", benchmark=bundle, output=tmp_path / bundle, workers=1
        )
    old = shutil.copytree(tmp_path / "brats2025_met", tmp_path / "old")
    text = (old / "details.json").read_text()
    (old / "details.json").write_text(text.replace("brats2025", "brats2024").replace('"format": 2', '"format": 1'))
    assert Entry.read(old).tasks["brats2024_met"].provenance.bundles["brats2025_met"] == 1
    assert [entry["rank"] for entry in scanjudge.rank([old, tmp_path / "brats2025_met"], "Dice")["entries"]] == [1, 1]
    with pytest.raises(scanjudge.ChallengeError, match="settings differ"):
        scanjudge.rank([old, tmp_path / "brats2024_met"], "Dice")


def as_released(result, copy):
    """A copy in format 1, without what that release did not know."""
    shutil.copytree(result, copy)
    details = read_json(copy / "details.json")
    for task in details["tasks"].values():
        task.pop("patient_column", None)
        settings = task["provenance"]["settings"]
        for block in (settings, *settings.get("per_region", {}).values()):
            del block["ece_bins"]
    (copy / "details.json").write_text(json.dumps(details | {"format": 1}))
    return copy


def test_a_setting_that_the_release_did_not_know_is_no_difference_in_a_region(tmp_path):
    folder = released("segmentation-named", tmp_path)

    def scored(name, **of_liver):
        settings = {"per_region": {"liver": {"penalty_mm": 5, **of_liver}}}
        scanjudge.evaluate(folder / "entries/a", folder / "truth", output=tmp_path / name, workers=1, settings=settings)
        return tmp_path / name

    old = as_released(scored("new"), tmp_path / "old")
    assert [entry["rank"] for entry in scanjudge.rank([old, tmp_path / "new"], "HD95")["entries"]] == [1, 1]
    for of_liver in ({"penalty_mm": 6}, {"surface": "pooled"}, {"metrics": ["dice"]}):
        with pytest.raises(scanjudge.ChallengeError, match=r"settings differ \(per_region\)"):
            scanjudge.rank([old, scored("other", **of_liver)], "Dice")


def test_a_plugins_interval_does_not_depend_on_which_entry_is_named_first(tmp_path):
    folder = released("landmark", tmp_path)
    new = scanjudge.evaluate(folder / "entries/a", folder / "truth", workers=1)
    (alone,) = scanjudge.rank({"new": new}, "Distance")["entries"]
    for name in ("earlier", "old"):
        for entry in scanjudge.rank({name: folder / "results/a", "new": new}, "Distance")["entries"]:
            assert entry["metrics"] == alone["metrics"]


def test_a_released_column_of_patients_is_drawn_as_patients(tmp_path):
    folder = released("segmentation-named", tmp_path)
    (folder / "truth/groups.csv").write_text("case,Patient_ID\nc0,p\nc1,p\nc2,q\nc3,r\n")
    scanjudge.evaluate(folder / "entries/a", folder / "truth", output=tmp_path / "new", workers=1)
    old = as_released(tmp_path / "new", tmp_path / "old")
    ranking = scanjudge.rank({"a": old}, "Dice")
    assert ranking == scanjudge.rank({"a": tmp_path / "new"}, "Dice")
    assert ranking["notices"] == ["With 3 patients, the intervals and tests are rough."]
    assert scanjudge.rank([old, tmp_path / "new"], "Dice")["notices"] == ranking["notices"]


def test_a_released_plugins_draws_are_said_to_be_of_cases(tmp_path):
    result = released("segmentation-plugin", tmp_path) / "results/a"
    with edited(result, "organs") as task:
        for group in task["groups"]:
            group["column"] = "patient"
    assert "resampled by case, not by patient" in scanjudge.rank([result], "VolumeBias")["notices"][0]


def test_a_plugins_draws_under_another_task_id_are_said_to_be_unpaired(tmp_path):
    folder = released("segmentation-plugin", tmp_path)

    def is_said(task_id, key):
        (folder / "truth/task.yaml").write_text(f"task: {{id: {task_id}, kind: segmentation}}\nplugins: [bias.py]")
        new = scanjudge.evaluate(folder / "entries/a", folder / "truth", workers=1)
        ranking = scanjudge.rank({"old": folder / "results/a", "new": new}, key)
        return any("different ids" in notice for notice in ranking["notices"])

    assert is_said("renamed", "VolumeBias")
    assert not is_said("renamed", "Dice")
    assert not is_said("organs", "VolumeBias")


def test_a_new_pack_says_where_check_does_not_run_the_organisers_code(tmp_path):
    for sample, is_said in (("landmark", True), ("detection", False)):
        truth = released(sample, tmp_path) / "truth"
        scanjudge.init(truth)
        assert ("may pass `scanjudge check`" in (truth / "participants/SUBMITTING.md").read_text()) == is_said
