"""Options and settings that hold for every kind of task."""

import threading

import numpy as np
import pytest

import scanjudge
from scanjudge import ChallengeError, UsageError, example
from scanjudge.results.folder import claimed
from support import GLIOMA, read_json, run, save, toy_pair, write_task

REFERENCE, PREDICTION = toy_pair()


@pytest.fixture
def entered(toy):
    save(toy[1] / "c1.mha", PREDICTION)
    return toy[1], toy[0]


def test_a_second_run_into_one_folder_is_refused(entered, tmp_path):
    output = tmp_path / "out"
    scanjudge.evaluate(*entered, output=output)
    failures = []

    def second():
        with pytest.raises(UsageError, match="Another run is writing") as refusal:
            scanjudge.evaluate(*entered, output=output)
        failures.append(refusal.value)

    with claimed(output):
        (output / "details.json").write_text("the first run's")
        thread = threading.Thread(target=second)
        thread.start()
        thread.join()
        done = run("--input", entered[0], "--ground-truth", entered[1], "--output", output)
    assert (len(failures), done.returncode) == (1, 2)
    assert (output / "details.json").read_text() == "the first run's"
    assert scanjudge.evaluate(*entered, output=output).metrics == read_json(output / "metrics.json")


def test_a_report_without_details(entered, tmp_path):
    scanjudge.evaluate(*entered, output=tmp_path / "out", report=True, details=False)
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == ["metrics.json", "report.html"]


def test_kinds_applies_to_an_inferred_task(tmp_path):
    save(tmp_path / "truth/c1.mha", REFERENCE)
    assert scanjudge.evaluate(tmp_path / "truth/c1.mha", tmp_path / "truth", kinds=["segmentation"]).scores["Dice"] == 1
    with pytest.raises(UsageError, match="no task of the kinds medmnist_c"):
        scanjudge.evaluate(tmp_path / "truth/c1.mha", tmp_path / "truth", kinds=["medmnist_c"])


def test_a_name_that_stdout_cannot_encode(entered, tmp_path):
    write_task(entered[1], "segmentation", eval_regions={"肿瘤": [1, 2, 3]})
    arguments = "--input", entered[0], "--ground-truth", entered[1], "--output", tmp_path / "out"
    done = run(*arguments, env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0, done.stderr
    assert read_json(tmp_path / "out/metrics.json")["Dice_肿瘤"] == 0.5545


def test_an_empty_settings_file_is_said(entered):
    (entered[1] / "eval_spec.yaml").write_bytes(b"")
    assert "eval_spec.yaml of task toy is empty" in scanjudge.evaluate(*entered).notices[0]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"surfase": "pooled"}, r"unknown key 'surfase' \(did you mean 'surface'\?\)"),
        ({"surface": "polled"}, r"got 'polled' \(did you mean 'pooled'\?\)"),
        ({"lesion": {"grow": 1}}, r"lesion.grow: unknown key 'grow' \(did you mean 'growth'\?\)"),
        ({"metrics": ["dice", "hd59"]}, r"'hd59' is no metric \(did you mean 'hd"),
        ({"penalty_mm": "far"}, "penalty_mm: .*got 'far'"),
        ({"extends": "glioma_wt_tc"}, "did you mean 'glioma_wt_tc_et'"),
        ({"per_region": {"ETT": {"penalty_mm": 1}}}, r"'ETT' is no region \(did you mean 'ET'"),
        ({"per_region": {"ET": {"penalty": 1}}}, "did you mean 'penalty_mm'"),
    ],
)
def test_a_mistyped_setting_is_quoted_with_the_nearest_valid_one(spec, message, entered):
    write_task(entered[1], "segmentation", **GLIOMA, **spec)
    with pytest.raises(ChallengeError, match=message):
        scanjudge.evaluate(*entered)


def test_settings_per_region(entered):
    write_task(entered[1], "segmentation", **GLIOMA, penalty_mm=50, per_region={"ET": {"penalty_mm": 70}})
    save(entered[0] / "c1.mha", 0 * PREDICTION)
    scores = scanjudge.evaluate(*entered).scores
    assert (scores["HD95_WT"], scores["HD95_TC"], scores["HD95_ET"]) == (50, 50, 70)


def test_a_regions_own_metrics(entered):
    write_task(entered[1], "segmentation", **GLIOMA, metrics=["dice"], per_region={"WT": {"metrics": ["hd95"]}})
    metrics = scanjudge.evaluate(*entered).metrics
    assert metrics == {"Dice": 0.175, "Dice_TC": 0.25, "Dice_ET": 0.1, "HD95": 2.6926, "HD95_WT": 2.6926}


def test_extends_takes_a_bundles_settings_and_merges_blocks(entered, tmp_path, monkeypatch):
    write_task(
        tmp_path / "bundles/base", "segmentation", **GLIOMA, metrics=["hd95"], lesion={"growth": 1, "min_volume_mm3": 2}
    )
    monkeypatch.setattr("scanjudge.ground_truth.task_files.HOME", tmp_path / "bundles")
    (entered[1] / "task.yaml").unlink()
    (entered[1] / "eval_spec.yaml").write_text("extends: base\nmetrics: [dice]\nLesion: {Growth: 5}")
    task = scanjudge.evaluate(*entered).tasks["truth"]
    assert list(task.scores) == ["Dice", "Dice_WT", "Dice_TC", "Dice_ET"]
    assert task.provenance.settings["lesion"] == {"growth": 5, "min_volume_mm3": 2}


def test_spread_and_per_case_values_on_request(entered, tmp_path):
    save(entered[1] / "c2.mha", REFERENCE)
    save(entered[0] / "c2.mha", REFERENCE)
    result = scanjudge.evaluate(*entered, output=tmp_path / "out", spread=True, per_case=True)
    metrics = read_json(tmp_path / "out/metrics.json")
    assert metrics["Dice_ET_std"] == round(np.std([0.1, 1], ddof=1), 4)
    assert (metrics["per_case"]["c1"]["Dice_WT"], metrics["per_case"]["c2"]["HD95"]) == (0.5545, 0)
    assert any("participants can read" in notice for notice in result.notices)
    assert set(metrics) == {*result.scores, *(f"{key}_std" for key in result.scores), "per_case"}
    assert scanjudge.evaluate(*entered, settings={"spread": True, "per_case": True}).metrics == metrics
    assert scanjudge.evaluate(*entered).metrics.keys() == result.scores.keys()


def test_the_spread_of_a_score_of_the_whole_set():
    metrics = scanjudge.evaluate(example.SUBMISSION, example.GROUND_TRUTH, kinds=["medmnist_c"], spread=True).metrics
    assert 0 < metrics["BE_std"] < metrics["BE"] / 4


def test_init_tells_what_lazy_submissions_would_score(tmp_path):
    organs = {n: f"organ{n}" for n in range(1, 21)}
    truth = write_task(tmp_path, "segmentation", label_space=organs, metrics=["dice"], both_empty="perfect")
    for case in range(4):
        labels = np.zeros((10, 4, 4), np.uint8)
        labels[:5] = np.arange(1, 6)[:, None, None] + 5 * case
        save(truth / f"c{case}.mha", labels)
    for warnings in (scanjudge.init(truth).warnings, scanjudge.prepare(truth)):
        text = "\n".join(warnings)
        assert "an empty submission would score Dice 0.75" in text
        assert "60 of the 80 regions" in text and "Set `both_empty: skip`" in text
        # Organ 1 everywhere: 15 absent regions are perfect where it is present, with its own 2/11, and 14 elsewhere.
        assert f"an all-foreground submission would score Dice {(15 + 2 / 11 + 3 * 14) / 80:.4g}" in text


def test_lesions_that_are_all_too_small_are_said(entered):
    write_task(entered[1], "segmentation", **GLIOMA, metrics=["lesion_dice"], lesion={"min_volume_mm3": 100})
    for notices in (scanjudge.evaluate(*entered).notices, scanjudge.prepare(entered[1])):
        assert any("every reference lesion is under" in notice and "(in TC, ET)" in notice for notice in notices)


def test_named_labels_become_the_keys_and_init_keeps_the_tasks_id(tmp_path):
    truth = tmp_path / "ground-truth"
    save(truth / "c1.mha", REFERENCE)
    scanjudge.init(truth)
    spec = truth / "eval_spec.yaml"
    spec.write_text(spec.read_text().replace('3: "3"', "3: enhancing"))
    result = scanjudge.evaluate(truth / "c1.mha", truth)
    assert (list(result.tasks), result.scores["Dice_enhancing"]) == (["ground-truth"], 1)
    scanjudge.init(truth)
    assert "3 (enhancing)" in (truth / "participants/README.md").read_text()


def test_references_in_a_training_folder_are_never_dropped_in_silence(entered):
    save(entered[1] / "training/c2.mha", REFERENCE)
    assert "training/ of task toy holds 1 image, not scored as cases." in scanjudge.evaluate(*entered).notices
    (entered[1] / "manifest_test.json").write_text('{"train": ["c2"], "test": ["c1"]}')
    save(entered[0] / "c2.mha", REFERENCE)
    assert scanjudge.evaluate(*entered, split="train").scores["Dice"] == 1
