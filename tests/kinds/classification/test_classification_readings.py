"""A classification's tables have one reading or are refused, and doing less never scores better."""

import json

import numpy as np
import openpyxl
import pytest
from test_classification_task import EVERY, challenge, evaluate, table, write

import scanjudge
from scanjudge import ChallengeError, SubmissionError
from scanjudge.engine.load import load_tasks, task_folders
from scanjudge.kinds.classification.metrics import METRICS, Answers

CASES = [f"c{n}" for n in range(6)]
TRUTH, P, CALLS = [0, 0, 0, 1, 1, 1], [0.1, 0.2, 0.7, 0.4, 0.8, 0.9], [0, 0, 1, 0, 1, 1]
Q, CONFIDENCE = [round(1 - p, 1) for p in P], [0.9, 0.8, 0.7, 0.6, 0.8, 0.9]
SCORES = pytest.approx({"AUROC": 8 / 9, "F1": 2 / 3, "BalancedAccuracy": 2 / 3})
LOGITS = [-2.2, -1.4, 0.8, -0.4, 1.4, 2.2]
GRADES, GUESSES = list("aabbcc"), list("abbbca")


def columns(named):
    return table(list(named), *named.values())


def spread(classes, prefix="", sure=0.8):
    return {prefix + name: [sure if each == name else round((1 - sure) / 2, 2) for each in classes] for name in "abc"}


BINARY, MULTI_CLASS, MULTI_LABEL = {"cancer": TRUTH}, {"grade": GRADES}, {"a": TRUTH, "b": CALLS}


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize(
    ("labels", "sent"),
    [
        (BINARY, {"probability": TRUTH, "model": P}),
        (BINARY, {"": TRUTH, "probability": P}),
        (BINARY, {"cancer": TRUTH, "guess": [*CALLS[:5], "nan"]}),
        (BINARY, {"label": TRUTH, "score": [-3, -2, 4, -1, 2, 3]}),
        (BINARY, {"class": [0] * 6, "probability": [0.01] * 3 + [0.99] * 3}),
        (BINARY, {"Label": TRUTH, "Score": [0.55, 0.6, 0.6, 0.9, 0.9, 0.8]}),
        (BINARY, {"p_0": Q, "p_1": P, "y_true": TRUTH}),
        (BINARY, {"label": TRUTH, "output": LOGITS}),
        (BINARY, {"cancer": TRUTH, "prediction": [""] * 6}),
        (BINARY, {"cancer": TRUTH, "output": ["nan"] * 6}),
        (BINARY, {"cancer": TRUTH, "baseline": [0.5] * 6}),
        (BINARY, {"label": TRUTH, "output": [f"tensor({p})" for p in P]}),
        (MULTI_LABEL, {**MULTI_LABEL, "a_pred": [""] * 6, "b_pred": [""] * 6}),
        (BINARY, {"label": TRUTH, "diagnosis": ["ill" if call else "well" for call in CALLS]}),
        (BINARY, {"label": TRUTH, "resnet": [call + 1 for call in CALLS]}),
        (MULTI_LABEL, {**MULTI_LABEL, "out1": LOGITS[::-1], "out2": LOGITS[::-1]}),
        (MULTI_CLASS, {"grade": GRADES, "resnet": GUESSES}),
        (MULTI_CLASS, {"label": GRADES, **spread(GUESSES)}),
        (MULTI_CLASS, {"class": GRADES, **spread(GUESSES, "out")}),
        (MULTI_CLASS, {**spread(GRADES, sure=1), **spread(GUESSES, "p_")}),
        (MULTI_LABEL, {**MULTI_LABEL, "a_pred": P, "b_pred": Q}),
        (MULTI_LABEL, {"a": TRUTH, "b": P, "other": P}),
        (MULTI_LABEL, {"a": P, "b": P, "true_a": TRUTH}),
        (MULTI_LABEL, {"a": P, "b": P, "out1": Q, "out2": Q}),
    ],
)
def test_a_second_reading_is_refused(tmp_path, labels, sent, form):
    challenge(tmp_path, columns(labels))
    header, *rows = columns(sent)
    content = [header, *rows] if form == "csv" else json.dumps([dict(zip(header, row, strict=True)) for row in rows])
    with pytest.raises(SubmissionError, match=r"column.* against '"):
        evaluate(tmp_path, content, f"predictions.{form}")


@pytest.mark.parametrize(
    "sent",
    [
        {"y_prob": P, "y_pred": CALLS, "age": [61, 1, 45, 70, 33, 52], "note": ["no", "", "blurred", "ok", "", ""]},
        {"Unnamed: 0": range(6), "id": range(6), "probability": P, "copy": P, "p_0": Q},
        {"prediction_label": CALLS, "prediction_score": CONFIDENCE},
        {"Label": CALLS, "Score_0": Q, "Score_1": P},
        {".pred_class": CALLS, ".pred_No": Q, ".pred_Yes": P},
        {"predict": CALLS, "p0": Q, "p1": P},
        {"cancer_prob": P},
        {"probability": P, "threshold": [0.5] * 6, "fold": [0] * 6, "logit": LOGITS},
        {"X0": Q, "X1": P},
        {"x": P},
    ],
)
def test_columns_with_one_reading_are_scored(tmp_path, sent):
    challenge(tmp_path, columns(BINARY))
    assert evaluate(tmp_path, columns(sent)).scores == SCORES


@pytest.mark.parametrize(
    ("labels", "sent", "accuracy"),
    [
        (MULTI_CLASS, {"Label": GUESSES, "Score": CONFIDENCE}, 4 / 6),
        (BINARY, {"class": CALLS, "logit": LOGITS, "fold": [0] * 6, "name": ["ab"[call] for call in CALLS]}, 4 / 6),
        (MULTI_CLASS, {"0": GUESSES}, 4 / 6),
        (MULTI_CLASS, {"pred": GUESSES, **spread(GUESSES)}, 4 / 6),
        (MULTI_LABEL, {"a": P, "b": P, "a_pred": CALLS, "effusion": Q}, 5 / 6),
    ],
)
def test_several_columns_with_one_reading_are_scored(tmp_path, labels, sent, accuracy):
    challenge(tmp_path, columns(labels), metrics=["accuracy"])
    assert evaluate(tmp_path, columns(sent)).scores["Accuracy"] == pytest.approx(accuracy)


ROWS = [[case, p] for case, p in zip(CASES, P, strict=True)]
RECORDS = [{"case": case, "probability": p} for case, p in ROWS]


@pytest.mark.parametrize(
    "document",
    [
        {"case": dict(enumerate(CASES)), "probability": dict(enumerate(P))},
        {"probability": dict(ROWS)},
        {"case": CASES, "predictions": P},
        dict(enumerate(RECORDS)),
        {case: {"probability": p} for case, p in ROWS},
        {"columns": ["case", "probability"], "index": list(range(6)), "data": ROWS},
        {"columns": ["case", "probability"], "data": ROWS},
        {"columns": ["probability"], "index": CASES, "data": [[p] for p in P]},
        {"name": None, "index": CASES, "data": P},
        {"schema": {}, "data": [{"index": n, **record} for n, record in enumerate(RECORDS)]},
        {"schema": {}, "data": [{"index": case, "probability": p} for case, p in ROWS]},
        ROWS,
        {"model": "mine", "classes": [0, 1], "predictions": RECORDS},
    ],
)
def test_each_orient_of_pandas_is_read(tmp_path, document):
    challenge(tmp_path, columns(BINARY))
    assert evaluate(tmp_path, json.dumps(document), "predictions.json").scores == SCORES


@pytest.mark.parametrize(
    "document",
    [
        {"predictions": dict(zip(CASES, TRUTH, strict=True)), "model": RECORDS},
        {case: {"probabilities": [1 - y, y], "model": p} for case, y, p in zip(CASES, TRUTH, P, strict=True)},
        {case: {"label": y, "model": [1 - p, p]} for case, y, p in zip(CASES, TRUTH, P, strict=True)},
    ],
)
def test_a_second_reading_deeper_in_json_is_refused(tmp_path, document):
    challenge(tmp_path, columns(BINARY))
    with pytest.raises(SubmissionError, match="model"):
        evaluate(tmp_path, json.dumps(document), "predictions.json")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"case" "probability"', '"{n}" "{case}" {p}'),
        ('"probability"', '"{case}" {p}'),
        ('"case","probability"', '"{n}","{case}",{p}'),
        ('"","case","probability"', '"{n}","{case}",{p}'),
        ('"";"probability"', '"{case}";{p}'),
        ("case\tprobability", "{n}\t{case}\t{p}"),
        (",probability", "{case},{p}"),
        (",patient,probability", "{case},c0,{p}"),
        (",PatientID,probability", "{n},{case},{p}"),
        ("id,image,probability", "{n},test/{case}.JPEG,{p}"),
    ],
)
def test_the_row_names_of_r_and_pandas_are_read(tmp_path, header, row):
    challenge(tmp_path, columns(BINARY))
    rows = [row.format(n=n, case=case, p=p) for n, (case, p) in enumerate(ROWS, 1)]
    assert evaluate(tmp_path, "\n".join([header, *rows])).scores == SCORES


@pytest.mark.parametrize(
    ("sent", "message"),
    [("id,image,probability\n1,2,0.9\n2,1,0.1\n", "two columns could hold"), (",score\n1,0.9\n2,0.1\n", "no header")],
)
def test_row_numbers_are_not_taken_for_numbered_cases(tmp_path, sent, message):
    challenge(tmp_path, "case,y\n1,0\n2,1\n")
    with pytest.raises(SubmissionError, match=message):
        evaluate(tmp_path, sent)


@pytest.mark.parametrize("name", ["predictions.csv", "labels.csv"])
@pytest.mark.parametrize("sent", [columns({"probability": P}), columns({"risk": P}), ROWS])
def test_a_table_of_true_labels_does_not_replace_the_prediction(tmp_path, sent, name):
    challenge(tmp_path, columns(BINARY))
    write(tmp_path / "input/model.csv", sent)
    with pytest.raises(SubmissionError, match=rf"several tables \({name}, model.csv\)"):
        evaluate(tmp_path, columns(BINARY), name)


def test_a_row_counter_does_not_beat_ids_of_another_name(tmp_path):
    challenge(tmp_path, "id,y\n1,0\n2,1\n3,1\n")
    with pytest.raises(SubmissionError, match="'id' and 'patient'"):
        evaluate(tmp_path, "id,patient,prob\n1,3,0.9\n2,1,0.1\n3,2,0.8\n")
    assert evaluate(tmp_path, "row,id,prob\n1,3,0.9\n2,1,0.1\n3,2,0.8\n").scores["AUROC"] == 1


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("name", ["risk", "age", "weight"])
def test_numbers_that_go_with_the_classes_could_be_the_output(tmp_path, name, apart):
    rng, truth = np.random.default_rng(0), np.arange(200) % 2
    numbers = rng.integers(30, 70, 200) + 15 * truth * (name != "weight")
    challenge(tmp_path, columns({"label": truth}))
    if apart:
        write(tmp_path / "input/more.csv", columns({name: numbers}))
    sent = columns({"label": truth} if apart else {"label": truth, name: numbers})
    if name == "risk":
        with pytest.raises(SubmissionError, match=r"labels.csv, more.csv" if apart else "'label' against 'risk'"):
            evaluate(tmp_path, sent, "labels.csv")
    else:
        assert evaluate(tmp_path, sent, "labels.csv").scores["F1"] == 1


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("pred.csv", columns({"logit": LOGITS})),
        ("pred.csv", columns({"probability": [0.5] * 6})),
        ("pred.csv", columns({"probability": [""] * 6})),
        ("pred.csv", columns({"net": [f"tensor({p})" for p in P]})),
        ("pred.txt", columns({"probability": P})),
        ("pred.json", json.dumps(dict(ROWS))),
    ],
)
def test_true_labels_do_not_replace_a_prediction_of_another_form(tmp_path, name, sent):
    challenge(tmp_path, columns(BINARY))
    write(tmp_path / "input" / name, sent)
    with pytest.raises(SubmissionError, match=rf"several tables \(labels.csv, {name}\)"):
        evaluate(tmp_path, columns(BINARY), "labels.csv")


def test_excels_unicode_text_is_read(tmp_path):
    challenge(tmp_path, columns(BINARY))
    text = "case\tprobability\r\n" + "".join(f"{case}\t{p}\r\n" for case, p in ROWS)
    assert evaluate(tmp_path, text.encode("utf-16"), "mine.txt").scores == SCORES


def test_numbered_columns_are_not_guessed_to_be_numbered_classes(tmp_path):
    challenge(tmp_path, columns({"y": [0, 1, 2] * 2}))
    with pytest.raises(SubmissionError, match="class 0, 1, 2 is not named by 'V1', 'V2', 'V3'"):
        evaluate(tmp_path, columns({"V1": P, "V2": Q, "V3": [0] * 6}))


@pytest.mark.parametrize(("cell", "groups"), [("NA", ["EU"]), ('"NA"', ["EU", "NA"])])
def test_rs_missing_value_is_no_group(tmp_path, cell, groups):
    rows = [f'"{case}",{name}' for case, name in zip(CASES, ['"EU"', cell] * 3, strict=True)]
    write(challenge(tmp_path, columns(BINARY)) / "groups.csv", "\n".join(['"case","centre"', *rows]))
    assert [group.name for group in evaluate(tmp_path, columns({"score": P})).tasks["t"].groups] == groups


def test_a_workbook_has_one_sheet_of_predictions(tmp_path):
    truth, book = challenge(tmp_path, columns(BINARY)), openpyxl.Workbook()

    def scores_with(named):
        sheet = book.create_sheet()
        for row in columns(named):
            sheet.append(row)
        book.save(tmp_path / "sent.xlsx")
        return scanjudge.evaluate(tmp_path / "sent.xlsx", truth, workers=1).scores

    assert scores_with({"probability": P}) == SCORES
    assert scores_with({"age": range(50, 56)}) == SCORES
    with pytest.raises(SubmissionError, match=r"sheet 2 of sent\.xlsx, sheet 4 of"):
        scores_with(BINARY)


def test_rows_of_true_labels_do_not_replace_those_marked_as_predictions(tmp_path):
    challenge(tmp_path, columns(BINARY))
    marked = [[f"{case}_pred", p] for case, p in ROWS]
    assert evaluate(tmp_path, [["case", "cancer"], *marked]).scores == SCORES
    with pytest.raises(SubmissionError, match="second set of rows"):
        evaluate(tmp_path, columns(BINARY) + marked)


def test_notes_and_the_same_prediction_again_are_no_second_table(tmp_path):
    challenge(tmp_path, columns(BINARY))
    write(tmp_path / "input/ages.csv", columns({"age": range(50, 56)}))
    write(tmp_path / "input/log.csv", "epoch,loss\n1,0.3\n")
    write(tmp_path / "input/README.txt", "Second try.\nc1 was hard.\n")
    write(tmp_path / "input/a_sample.csv", columns({"probability": [0.5] * 6}))
    write(tmp_path / "input/copy.csv", columns({"score": P}))
    assert evaluate(tmp_path, columns({"probability": P}), "model.csv").scores == SCORES


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"y": ["ill", "well"] * 3}, "Either of ill and well may be the positive"),
        ({"y": [1, 2] * 3}, "Either of 1 and 2"),
        ({"y": [0, 3, 12, 7, 1, 0]}, "may be counts"),
        ({"y": range(6)}, "or counts"),
        ({"y": [0, 1, -1] * 2}, "mark a missing label"),
        ({"y": [0, 1, "None"] * 2}, "mix numbers and words"),
        ({"y": ["cat", "dog", "#N/A"] * 2}, "marked as missing"),
        ({"y": ["yes", "no", "?"] * 2}, "marked as missing"),
        (spread(GRADES, sure=1), "multi_class or multi_label"),
    ],
)
def test_init_asks_and_writes_nothing(tmp_path, labels, message):
    file = write(tmp_path / "labels.csv", columns(labels))
    with pytest.raises(ChallengeError, match=message):
        scanjudge.init(tmp_path, workers=1)
    assert list(tmp_path.iterdir()) == [file]


def test_one_hot_labels_score_as_one_column_does(tmp_path):
    scores = []
    for name, labels in (("column", MULTI_CLASS), ("one_hot", spread(GRADES, sure=1))):
        truth = write(tmp_path / name / "truth/labels.csv", columns(labels)).parent
        scanjudge.init(truth, mode="multi_class", workers=1)
        scores.append(evaluate(tmp_path / name, columns(spread(GUESSES))).scores)
    assert scores[0] == scores[1]
    assert scores[0]["BalancedAccuracy"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(("labels", "mode"), [(BINARY, None), (MULTI_CLASS, None), (MULTI_LABEL, "multi_label")])
def test_the_pack_and_refusals_depend_on_neither_the_answers_nor_their_order(tmp_path, labels, mode):
    rng, public = np.random.default_rng(0), set()
    for root in (tmp_path / "first", tmp_path / "second"):
        header, *rows = columns({name: rng.permutation(column) for name, column in labels.items()})
        scanjudge.init(challenge(root, [header, *rng.permutation(rows)], mode), workers=1)
        with pytest.raises(SubmissionError, match="missing") as refusal:
            evaluate(root, columns(labels)[:3])
        public.add((str(refusal.value), *(file.read_bytes() for file in sorted(root.glob("truth/participants/*")))))
    assert len(public) == 1


@pytest.mark.parametrize("mode", ["binary", "multi_class", "ordinal", "multi_label"])
def test_leaving_a_case_out_never_improves_a_key(tmp_path, mode):
    labels = {"binary": {"y": [0, 1, 1, 1, 1, 1]}, "multi_label": MULTI_LABEL}.get(mode, {"y": [0, 0, 0, 0, 1, 2]})
    (loaded,) = load_tasks(task_folders(challenge(tmp_path, columns(labels), mode, metrics=EVERY, on_missing="worst")))
    task, rng = loaded.task, np.random.default_rng(0)

    def goodness(probability):
        answers, found = Answers.of(task.truth.scheme, task.truth.positive, probability, 0.5), []
        for metric in METRICS:
            scores = metric.reduce(answers, np.ones((1, 6)), task.selection.settings_of(metric, ""))
            found += [metric.score_key.sign * score.draws[0] for score in scores.values()]
        return np.array(found)

    for _ in range(25):
        probability = rng.dirichlet([0.5] * 3, 6).T[: len(task.truth.scheme.columns)].round(1)
        before = goodness(probability)
        for case in rng.permutation(6)[:5]:
            probability[:, case] = np.nan
            after = goodness(probability)
            assert (after <= before + 1e-12).all()
            before = after


def test_a_plugin_changes_no_other_score(tmp_path):
    truth = challenge(tmp_path, columns(BINARY), metrics=["wipe", "auroc"])
    write(truth / "task.yaml", "task: {id: t, kind: classification}\nplugins: [wipe.py]")
    write(truth / "groups.csv", [["image", "site"], *([f"{case}.JPG", "north"] for case in CASES)])
    write(
        truth / "wipe.py",
        "from scanjudge.plugins import metric\n"
        "@metric('classification', key='Wipe', higher_is_better=True)\n"
        "def wipe(answers):\n"
        "    answers.probability[:] = 0\n"
        "    return 1\n",
    )
    result = evaluate(tmp_path, columns({"probability": P}))
    assert result.scores == result.tasks["t"].groups[0].scores == pytest.approx({"Wipe": 1, "AUROC": 8 / 9})
