"""The classification kind, from files to scores, groups, the report and a ranking."""

import csv
import json

import numpy as np
import openpyxl
import pytest
from sklearn import metrics as sk

import scanjudge
from scanjudge import ChallengeError, SubmissionError
from scanjudge.engine.load import load_tasks, task_folders
from scanjudge.organiser.prepare import write_perfect_submission
from support import golden, write_task

EVERY = ["auroc", "ap", "f1", "precision", "recall", "accuracy", "balanced_accuracy", "kappa", "brier", "ece", "crg"]
BINARY = "case,cancer\n007,1\n7,0\n1.2.3,1\nd,0\n"
GRADES = "case,grade\na,mild\nb,severe\nc,none\nd,mild\n"
FINDINGS = "case,Lung nodule,Effusion\na,1,0\nb,0,1\nc,1,1\nd,0,0\n"
SOUND = "case,probability\n007,0.9\n7,0.5\n1.2.3,0.4\nd,0.1\n"  # AUROC 3/4; one hit, one miss and one false call
SOUND_SCORES = {"AUROC": 0.75, "F1": 0.5, "BalancedAccuracy": 0.5}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(content)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def challenge(root, content, mode=None, **spec):
    write(root / "truth/labels.csv", content)
    return write_task(root / "truth", "classification", {"id": "t", "mode": mode}, format=1, **spec)


def evaluate(root, predictions, name="predictions.csv", **options):
    write(root / "input" / name, predictions)
    return scanjudge.evaluate(root / "input", root / "truth", workers=1, **options)


def table(names, *columns):
    return [["case", *names], *([f"c{n}", *row] for n, row in enumerate(zip(*columns, strict=True)))]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mode", ["binary", "multi_class", "ordinal", "multi_label"])
def test_the_keys_match_scikit_learn(tmp_path, mode, seed):
    rng, names, average = np.random.default_rng(seed), ["w", "x", "y", "z"], {"average": "macro"}
    if mode in ("multi_class", "ordinal"):
        y, p = rng.permutation(np.arange(40) % 4), rng.dirichlet(np.ones(4), 40)
        challenge(tmp_path, table(["class"], np.take(names, y)), mode, classes=names, metrics=EVERY)
        marks, called = np.eye(4)[y], p.argmax(axis=1)
        each = [(y, called, p)]
    else:
        marks, p = (rng.random((40, 4)) < 0.4).astype(int), rng.random((40, 4)).round(1)
        if mode == "binary":
            names, marks, p, average = names[:1], marks[:, :1], p[:, :1], {}
        challenge(tmp_path, table(names, *marks.T), metrics=EVERY)
        y, called = marks.squeeze(), (p >= 0.5).squeeze()
        each = list(zip(marks.T, p.T >= 0.5, p.T, strict=True))
    header, *rows = table(names[::-1], *p.T[::-1])
    scores = evaluate(tmp_path, [header, *rng.permutation(rows)]).scores

    weights = "quadratic" if mode == "ordinal" else None
    expected = {
        "AUROC": sk.roc_auc_score(marks, p),
        "AP": sk.average_precision_score(marks, p),
        "F1": sk.f1_score(y, called, **average),
        "Precision": sk.precision_score(y, called, **average),
        "Recall": sk.recall_score(y, called, **average),
        "Accuracy": np.mean([sk.accuracy_score(a, b) for a, b, _ in each]),
        "BalancedAccuracy": np.mean([sk.balanced_accuracy_score(a, b) for a, b, _ in each]),
        "Kappa": np.mean([sk.cohen_kappa_score(a, b, weights=weights) for a, b, _ in each]),
        "Brier": np.mean([sk.brier_score_loss(a, q) for a, _, q in each]),
    }
    if mode != "binary":
        expected["AUROC_x"] = sk.roc_auc_score(marks[:, 1], p[:, 1])
        expected["F1_z"] = sk.f1_score(y, called, average=None)[3]
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-9, rel=0)


def vlm3d(root, track, case):
    write(root / "truth/ground_truth.csv", case["ground_truth_csv"])
    return evaluate(
        root, json.dumps(case["predictions"]), "predictions.json", benchmark=f"vlm3d_{track}_classification"
    )


def official_keys(metrics):
    scores = metrics.get("classification", metrics)
    keys = {"CRG": metrics["crg"]["CRG"]} if "crg" in metrics else {}
    for key in ("AUROC", "F1", "Precision", "Recall", "Accuracy"):
        keys[key] = scores["macro"][key.lower()]
        keys |= {f"{key}_{own['name']}": own[key.lower()] for own in scores["per_pathology"]}
    return {key: value for key, value in keys.items() if value is not None}


@pytest.mark.parametrize(
    ("track", "name"),
    [("ct", "typical"), ("ct", "perfect"), ("ct", "inverted"), ("ct", "all_positive"), ("mr", "typical")],
)
def test_vlm3d_matches_the_official_code(tmp_path, track, name):
    case = golden(f"vlm3d_{track}_classification")["cases"][name]
    assert vlm3d(tmp_path, track, case).scores == pytest.approx(official_keys(case["metrics"]), abs=1e-9)


def test_vlm3d_averages_as_the_official_code_does_when_labels_have_one_class(tmp_path):
    """The official code reads an absent label as 0 and takes any number. Mended to that effect, the file is sound."""
    case = golden("vlm3d_ct_classification")["cases"]["one_class_labels_absent_key_out_of_range_stray_case"]
    labels = case["ground_truth_csv"].splitlines()[0].split(",")[1:]
    for row in case["predictions"][0]["outputs"][0]["value"]["predictions"]:
        # Squeezed around 0.5, which keeps the order and the calls.
        row["probabilities"] = {name: 0.5 + (float(row["probabilities"].get(name, 0)) - 0.5) / 4 for name in labels}
    result = vlm3d(tmp_path, "ct", case)
    assert result.scores == pytest.approx(official_keys(case["metrics"]), abs=1e-9)
    assert result.notices == ["1 row matched no case and went unscored (stray)."]


@pytest.mark.parametrize(
    ("track", "name", "message"),
    [
        ("ct", "missing_case", "case_0: prediction is missing"),
        ("mr", "missing_case", "prediction is missing"),
        ("ct", "duplicate_case", "case_0: case is given more than once"),
        ("ct", "nan_probability", r"case_0: probability is missing, NaN .*\(medical material is 'nan'\)"),
        ("ct", "no_labels_given", "a label has no column"),
        ("ct", "one_class_labels_absent_key_out_of_range_stray_case", "not from 0 to 1"),
    ],
)
def test_vlm3d_refuses_a_faulty_file(tmp_path, track, name, message):
    with pytest.raises(SubmissionError, match=message):
        vlm3d(tmp_path, track, golden(f"vlm3d_{track}_classification")["cases"][name])


@pytest.mark.parametrize(
    ("track", "name"),
    [("ct", "unwrapped"), ("ct", "dotted_ids_without_extension"), ("ct", "numeric_ids"), ("mr", "numeric_ids")],
)
def test_vlm3d_scores_a_sound_file_on_which_the_official_code_fails(tmp_path, track, name):
    case = golden(f"vlm3d_{track}_classification")["cases"][name]
    rows = case["predictions"] if name == "unwrapped" else case["predictions"][0]["outputs"][0]["value"]["predictions"]
    given = {row["input_image_name"].removesuffix(".mha"): row["probabilities"] for row in rows}
    truth = list(csv.DictReader(case["ground_truth_csv"].splitlines()))
    columns = [
        ([row[label] == "1" for row in truth], [given[row["AccessionNo"]][label] for row in truth])
        for label in list(truth[0])[1:]
    ]
    expected = np.mean([sk.roc_auc_score(y, p) for y, p in columns if len(set(y)) == 2])
    assert vlm3d(tmp_path, track, case).scores["AUROC"] == pytest.approx(expected, abs=1e-9)


def test_ground_truth_without_a_positive_is_the_organisers_fault(tmp_path):
    with pytest.raises(ChallengeError, match="cannot have AUROC, CRG"):
        vlm3d(tmp_path, "ct", golden("vlm3d_ct_classification")["cases"]["no_positives"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("anything.csv", SOUND),
        ("p.CSV", "\ufeffRun 3\r\n\r\nID;Cancer\r\nd;0,1\r\n7;0,5\r\n;\r\n007;0,9\r\n1.2.3;0,4\r\n"),
        (
            "p.tsv",
            "\tp_1\tp_0\timage\n0\t.9\t.1\t007.nii.gz\n1\t.5\t.5\tx\\7.mha\n2\t.4\t.6\t1.2.3\n3\t.1\t.9\tD.png\n",
        ),
        ("p.csv", "case,class,prob_cancer\n007,1,0.9\n7,0,0.5\n1.2.3,0,0.4\nd,0,0.1\n"),
        ("predictions.json", '{"007": 0.9, "7": "0.5", "1.2.3": [0.4], "d": 1e-1}'),
        ("predictions.json", '{"007": [0.1, 0.9], "7": [0.5, 0.5], "1.2.3": {"1": 0.4, "0": 0.6}, "d": [0.9, 0.1]}'),
        (
            "t.json",
            json.dumps([{"case": c, "score": p} for c, p in (("007", 0.9), (7, 0.5), ("1.2.3", 0.4), ("d", 0.1))]),
        ),
    ],
)
def test_a_table_scores_the_same_however_it_was_saved(tmp_path, name, content):
    challenge(tmp_path, BINARY)
    write(tmp_path / "input/inputs.json", "[]")
    assert evaluate(tmp_path, content, name).scores == SOUND_SCORES


def test_a_workbook_is_read(tmp_path):
    book, truth = openpyxl.Workbook(), challenge(tmp_path, BINARY)
    for row in csv.reader(SOUND.splitlines()):
        book.active.append(row)
    book.save(tmp_path / "p.xlsx")
    assert scanjudge.evaluate(tmp_path / "p.xlsx", truth, workers=1).scores == SOUND_SCORES


def test_grand_challenges_jobs_each_give_one_value(tmp_path):
    challenge(tmp_path, BINARY)
    jobs = []
    for n, (case, value) in enumerate(list(csv.reader(SOUND.splitlines()))[1:]):
        write(tmp_path / f"input/job{n}/output/likelihood.json", value)
        output = {"socket": {"slug": "likelihood", "relative_path": "likelihood.json"}, "value": float(value)}
        jobs.append({"pk": f"job{n}", "inputs": [{"image": {"name": f"{case}.mha"}}], "outputs": [output]})
    algorithm = {"name": "predictions.json", "platform": "grand-challenge-algorithm"}
    assert evaluate(tmp_path, json.dumps(jobs), **algorithm).scores == SOUND_SCORES
    write(tmp_path / "input/job0/output/likelihood.json", "0.9 or so")
    with pytest.raises(SubmissionError, match=r"^Submission refused: 1 case: file is not valid JSON"):
        evaluate(tmp_path, json.dumps(jobs), **algorithm)


@pytest.mark.parametrize(
    ("labels", "predictions", "message"),
    [
        (
            BINARY,
            SOUND.replace("007", "07"),
            r"007: prediction is missing \(a row is called '07', but leading zeros count\)",
        ),
        (BINARY, SOUND + "d.mha,0.2\n", "d: case is given more than once"),
        (BINARY, SOUND.replace("0.4", "NaN"), r"1.2.3: probability is missing, NaN .* \(probability is 'NaN'\)"),
        (BINARY, SOUND.replace("0.9", "2.2"), "007: .* not logits"),
        (BINARY, SOUND.replace("probability", "0"), "a label has no column"),
        (BINARY, SOUND.partition("\n")[2], "no header with a column of case ids"),
        (BINARY, "case,class,probability\n007,1,0.8\n7,0,0.9\n1.2.3,1,0.6\nd,0,0.7\n", "contradict the predicted"),
        (FINDINGS, FINDINGS.replace("Effusion", "Efusion"), r"misspelt \(Effusion \(did you mean 'Efusion'\?\)\)"),
        (FINDINGS, FINDINGS.replace("Effusion", "lung_nodule"), "two columns of one name"),
        (GRADES, GRADES.replace("severe", "sever"), r"b: class is unknown \('sever' \(did you mean 'severe'"),
        (GRADES, "case,none,mild,severe\na,.2,.7,.1\nb,.9,.9,.9\nc,1,0,0\nd,0,1,0\n", "b: .* do not add up to 1"),
    ],
)
def test_a_fault_is_refused_by_name_and_check_says_the_same(tmp_path, labels, predictions, message):
    scanjudge.init(challenge(tmp_path, labels), workers=1)
    with pytest.raises(SubmissionError, match=message) as refusal:
        evaluate(tmp_path, predictions)
    with pytest.raises(SubmissionError) as checked:
        scanjudge.check(tmp_path / "input", tmp_path / "truth/participants/manifest.json", workers=1)
    assert checked.value.problems == refusal.value.problems


def test_classes_alone_are_refused_where_the_organiser_names_auroc(tmp_path):
    truth = challenge(tmp_path, GRADES, metrics=["auroc", "accuracy"])
    with pytest.raises(SubmissionError, match="needs probabilities for its AUROC"):
        evaluate(tmp_path, "case,class\na,Mild\nb,severe\nc,none\nd,none\n")
    result = scanjudge.evaluate(tmp_path / "input", truth, workers=1, settings={"without_probabilities": "leave_out"})
    assert result.scores == {"Accuracy": 0.75}
    assert "classes only, so these were left out: AUROC" in result.notices[0]


def test_init_changes_no_outcome(tmp_path):
    truth = write(tmp_path / "truth/labels.csv", BINARY).parent
    before = evaluate(tmp_path, BINARY, output=tmp_path / "before", details=True)
    scanjudge.init(truth, workers=1)
    after = evaluate(tmp_path, BINARY, output=tmp_path / "after", details=True)
    assert before.scores == after.scores == {"F1": 1, "BalancedAccuracy": 1}
    assert len(scanjudge.rank([tmp_path / "before", tmp_path / "after"], ["F1"])["entries"]) == 2


@pytest.mark.parametrize(
    ("labels", "spec", "message"),
    [
        ("case,y\na,benign\nb,malignant\n", {}, "list them under `classes`"),
        ("case,y\na,0\nb,1\nc,3\n", {"mode": "ordinal"}, "list them under `classes`"),
        (GRADES, {"classes": ["none", "mild", "bad"]}, "not one of the classes"),
        (GRADES, {"mode": "binary"}, "does not fit its labels"),
        (FINDINGS.replace("d,0", "d,"), {}, "a label is not 0 or 1"),
        (FINDINGS + "a,0,0\n", {}, "a case id is empty or given twice"),
        (FINDINGS, {"labels": ["Emphysema"]}, "a column of labels is missing"),
    ],
)
def test_unclear_ground_truth_is_refused(tmp_path, labels, spec, message):
    challenge(tmp_path, labels, **spec)
    with pytest.raises(ChallengeError, match=message):
        evaluate(tmp_path, labels)


def test_a_failed_case_is_wrong_with_certainty_under_on_missing_worst(tmp_path):
    challenge(tmp_path, BINARY, on_missing="worst", metrics=["auroc", "accuracy", "brier"])
    result = evaluate(tmp_path, "case,probability\n007,0.9\n7,nan\nd,0.1\n")
    assert result.scores == pytest.approx({"AUROC": 0.25, "Accuracy": 0.5, "Brier": 2.02 / 4, "FailedCases": 2})
    assert result.tasks["t"].cases.failed == ["1.2.3", "7"]
    for hopeless in ("case,probability\nx,0.5\n", SOUND + "d,0.2\n"):
        with pytest.raises(SubmissionError):
            evaluate(tmp_path, hopeless)

    challenge(tmp_path, GRADES, "ordinal", on_missing="worst", classes=["none", "mild", "severe"])
    kappa = sk.cohen_kappa_score([1, 2, 0, 1], [1, 0, 2, 1], weights="quadratic")
    scores = evaluate(tmp_path, "case,grade\na,mild\nd,mild\n").scores
    assert scores == pytest.approx({"Kappa": kappa, "Accuracy": 0.5, "FailedCases": 2})


def test_init_recognises_a_table_and_its_references_score_perfectly(tmp_path):
    truth = write(tmp_path / "truth/labels.csv", "case,finding\na,yes\nb,no\nc,no\n").parent
    done = scanjudge.init(truth, workers=1)
    assert 'classes: ["0", "1"]' in (truth / "eval_spec.yaml").read_text()
    assert any("the prevalence would score AUROC 0.5" in warning for warning in done.warnings)
    write_perfect_submission(load_tasks(task_folders(truth))[0], tmp_path / "input")
    assert scanjudge.check(tmp_path / "input", truth / "participants/manifest.json", workers=1) == {"truth": 3}
    assert scanjudge.evaluate(tmp_path / "input", truth, workers=1).scores == dict.fromkeys(SOUND_SCORES, 1)


PLUGIN = """
from scanjudge.plugins import metric

@metric("classification", key="Gap", higher_is_better=True, worst=-1.0)
def gap(answers):
    return answers.probability[answers.reference].mean() - answers.probability[~answers.reference].mean()
"""


def test_groups_a_plugin_the_report_and_a_ranking(tmp_path):
    rng, names = np.random.default_rng(0), ["<b>", "x"]
    marks, centre = (rng.random((200, 2)) < 0.4).astype(int), np.arange(200) % 2
    truth = challenge(tmp_path, table(names, *marks.T), metrics=["auroc", "ece", "gap"], ece_bins=5, on_missing="worst")
    write(truth / "task.yaml", "task: {id: t, kind: classification}\nplugins: [gap.py]")
    write(truth / "gap.py", PLUGIN)
    write(truth / "groups.csv", table(["centre"], centre))
    for entry, skill in (("weak", 0.1), ("strong", 0.3)):
        p = skill * marks + 0.7 * rng.random(marks.shape)
        result = evaluate(tmp_path, table(names, *p.T), output=tmp_path / entry, report=entry == "strong", details=True)
    assert result.scores["Gap"] == pytest.approx(p[marks == 1].mean() - p[marks == 0].mean())
    assert result.tasks["t"].groups[1].scores["AUROC"] == pytest.approx(sk.roc_auc_score(marks[1::2], p[1::2]))
    page = (tmp_path / "strong/report.html").read_text()
    assert [page.count(text) for text in ('label="ROC"', 'label="Calibration"', "Confusion matrix")] == [2, 2, 2]
    assert "<b><b>" not in page

    ranking = scanjudge.rank([tmp_path / "weak", tmp_path / "strong"], ["AUROC_x", "Gap"], baseline="weak")
    first = ranking["entries"][0]
    resampled = [sk.roc_auc_score(marks[n, 1], p[n, 1]) for n in rng.integers(200, size=(300, 200))]
    assert (first["name"], first["chance_first"]) == ("strong", pytest.approx(1, abs=0.02))
    assert first["metrics"]["AUROC_x"]["interval"] == pytest.approx(np.quantile(resampled, [0.025, 0.975]), abs=0.015)

    write(truth / "labels.csv", table(names, *marks[::-1].T))
    scanjudge.evaluate(tmp_path / "input", truth, workers=1, output=tmp_path / "other", details=True)
    with pytest.raises(ChallengeError, match="ground truth differs"):
        scanjudge.rank([tmp_path / "weak", tmp_path / "other"], ["AUROC"])


def test_init_warns_of_a_label_without_a_positive(tmp_path):
    warnings = scanjudge.init(challenge(tmp_path, "case,x,y,z\na,1,0,0\nb,0,1,0\n", "multi_label"), workers=1).warnings
    assert "so AUROC leaves them out (z)" in warnings[0]


def test_the_manifest_chooses_the_cases(tmp_path):
    truth = challenge(tmp_path, BINARY)
    write(truth / "manifest_test.json", '{"train": ["7"], "test": ["d", "1.2.3", "007"]}')
    assert evaluate(tmp_path, SOUND).scores["AUROC"] == 1
    write(truth / "manifest_test.json", '{"train": ["7", "1.2.3"], "test": ["d", "007", "e"]}')
    with pytest.raises(ChallengeError, match="lists 1 case without a reference"):
        evaluate(tmp_path, SOUND)


def test_the_keys_are_known_before_the_labels_are_mounted(tmp_path):
    write_task(tmp_path, "classification", extends="vlm3d_ct_classification")
    (loaded,) = load_tasks(task_folders(tmp_path, allow_empty=True))
    assert {"CRG", "AUROC_Emphysema"} <= {key.name for key in loaded.keys}


@pytest.mark.parametrize(("yes", "no"), [("TRUE", "false"), ("Yes", "No"), ("1.0", "0.0"), ("1.0e+00", "0.0e+00")])
def test_labels_may_be_spelt_as_other_tools_write_them(tmp_path, yes, no):
    challenge(tmp_path, BINARY.replace(",1", f",{yes}").replace(",0", f",{no}"))
    assert evaluate(tmp_path, SOUND).scores == SOUND_SCORES


@pytest.mark.parametrize(("cases", "resamples"), [(50_000, 1000), (50_001, 100)])
def test_many_cases_get_fewer_resamples(tmp_path, cases, resamples):
    (loaded,) = load_tasks(task_folders(challenge(tmp_path, table(["y"], np.arange(cases) % 2))))
    assert {metric.facts.resamples for metric in loaded.task.metrics} == {resamples}
