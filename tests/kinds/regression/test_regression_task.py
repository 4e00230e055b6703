"""Regression and survival tasks, from their files to their scores."""

import json

import openpyxl
import pytest

import scanjudge
from scanjudge.core.errors import ChallengeError, SubmissionError
from support import write_task

TRUTH = "case,volume\na,10\nb,20\nc,30\nd,40\n"
GOOD = "case,volume\na,12\nb,18\nc,33\nd,40\n"
SCORES = {"MAE": 7 / 4, "RMSE": (17 / 4) ** 0.5, "R2": 1 - 17 / 500}
FOLLOW_UP = "case,time_to_event,event\na,1,1\nb,2,0\nc,2,1\nd,4,0\n"  # the pairs: a with b, c, d; c with b, d
SURVIVAL = {"truth": FOLLOW_UP, "mode": "survival"}


@pytest.fixture
def score(tmp_path_factory):
    def scored(files, truth=TRUTH, mode=None, options=None, **spec):
        root = tmp_path_factory.mktemp("task")
        write_task(root / "truth", "regression", {"mode": mode} if mode else {}, **spec)
        (root / "truth/labels.csv").write_text(truth)
        (root / "input").mkdir()
        for name, text in ({"predictions.csv": files} if isinstance(files, str) else files).items():
            (root / "input" / name).write_text(text)
        return scanjudge.evaluate(root / "input", root / "truth", workers=1, **options or {}).scores

    return scored


@pytest.mark.parametrize(
    "files",
    [
        GOOD,
        "ID;Volume_pred\nD;40,0\nc;33\nb;18\na;12\n",
        ",case,age,output,fold,note\n0,a,61,12,1,x\n1,b,45,18,1,y\n2,c,70,33,1,\n3,d,52,40,1,\n",
        "case,volume,prediction\na,12,12\nb,18,18\nc,33,33\nd,40,40\n",
        "PatientID,volume,male,file\na,12,0,1.png\nb,18,1,2.png\nc,33,1,3.png\nd,40,0,4.png\n",
        "case,volume,y_pred,date\na,,12,2020-01-01\nb,,18,2020-01-02\nc,,33,2020-01-03\nd,,40,2020-01-04\n",
        {"mine.json": '{"patient_id": ["a", "b", "c", "d"], "volume": [12, 18, 33, 40]}'},
        {"mine.json": '{"a": 12, "b": 18, "c": 33, "d": 40}'},
        {"test.csv": GOOD, "train.csv": "case,prediction,fold\nx,1,1\ny,2,1\n"},
        {"a.json": "12", "b.json": "18.0", "c.json": "33", "d.json": "4e1"},
        {"predictions.csv": GOOD, "sample.csv": "case,volume\na,0\nb,0\nc,0\nd,0\n", "copy.csv": GOOD},
    ],
)
def test_forms_of_one_entry(score, files):
    assert score(files) == pytest.approx(SCORES)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("case,volume,output\na,10,12\nb,20,18\nc,30,33\nd,40,40\n", "'output' against 'volume'"),
        ("case,volume,prediction\na,10,0\nb,20,0\nc,30,0\nd,40,0\n", "could be the prediction too"),
        ({"predictions.csv": TRUTH, "mine.csv": GOOD}, "several tables"),
        (GOOD.replace("d,40\n", ""), "prediction is missing"),
        ({"labels.csv": TRUTH, "mine.csv": "case,prediction\na,\nb,\nc,\nd,\n"}, "several tables"),
        ({"predictions.csv": TRUTH, "mine.csv": "case,net\na,[12]\nb,[18]\nc,[33]\nd,[40]\n"}, "several tables"),
        (",case,volume\n0,a,\n1,b,\n2,c,\n3,d,\n", "volume is empty"),
        *((GOOD.replace("volume", name), "another name") for name in ("true_volume", "mass", "pred_mass")),
        (GOOD + "a,10\n", "more than once"),
        ("case,volume\nx,1\n", "no case is called 'x'"),
        ("case,volume\n", "prediction is missing"),
        ("case,age\na,1\nb,2\nc,3\nd,4\n", "column of numbers is missing"),
        *((GOOD.replace("40", cell), "NaN, infinite or no number") for cell in ("", "NaN", "inf", "40 mL")),
        (GOOD.replace("40", "1e200"), "value is not from"),
        (GOOD.replace("40", '"1,234"'), "decimals or thousands"),
        ("case;volume\na;12,5\nb;18\nc;33\nd;2.000\n", "both commas and points"),
        ("case,volume\na,1.200\nb,930\nc,2.351\nd,4\n", "a point could mark decimals or thousands"),
        ("case;volume\na;1.201\nb;930\nc;2.351\nd;4\n", "a point could mark decimals or thousands"),
        ("case;volume\na;1.200\nb;930\nc;2.351\nd;4\n", "a point could mark decimals or thousands"),
    ],
)
def test_refusals(score, files, message):
    with pytest.raises(SubmissionError, match=message):
        score(files)


@pytest.mark.parametrize(
    ("name", "cell"),
    [("pred_volume", ""), ("prediction", "failed"), *(("net", cell) for cell in ("", "nan", "tensor(1.5)", "25", "0"))],
)
def test_the_references_do_not_replace_a_faulty_prediction(score, name, cell):
    entry = TRUTH.replace("volume", f"volume,{name}").replace("0\n", f"0,{cell}\n")
    with pytest.raises(SubmissionError, match="could be the prediction too"):
        score(entry, on_missing="worst", value_range=[0, 100])


def test_a_unit_may_be_added_or_left_out_but_not_replaced(score):
    with_unit = TRUTH.replace("volume", "volume (mL)")
    assert score(GOOD, with_unit) == pytest.approx(SCORES)
    assert score(GOOD.replace("volume", "pred_volume_ml"), unit="mL") == pytest.approx(SCORES)
    with pytest.raises(SubmissionError, match=r"the table has 'volume \(L\)'"):
        score(GOOD.replace("volume", "volume (L)"), with_unit, unit="mL")


def test_a_workbooks_percentage_is_no_plain_number(tmp_path):
    for name, value, number_format in (("plain.xlsx", 55, '0"%"'), ("shown.xlsx", 0.55, "0%")):
        book = openpyxl.Workbook()
        for row in (["case", "EF"], ["a", value], ["b", 60]):
            book.active.append(row)
        book.active["B2"].number_format = number_format
        book.save(tmp_path / name)
    plain, shown = tmp_path / "plain.xlsx", tmp_path / "shown.xlsx"
    assert scanjudge.evaluate(plain, plain, metric="mae").scores == {"MAE": 0}
    with pytest.raises(SubmissionError, match="55%"):
        scanjudge.evaluate(shown, plain, metric="mae")
    with pytest.raises(ChallengeError, match="55%"):
        scanjudge.evaluate(plain, shown, metric="mae")


def test_lost_zeros_are_named(score):
    with pytest.raises(SubmissionError, match="'2', but leading zeros count"):
        score("case,volume\n10,1\n2,5\n", "case,volume\n10,1\n002,5\n")


def test_a_failed_case_takes_the_farther_end_of_the_range(score):
    scores = score(GOOD.replace("40", "101"), on_missing="worst", value_range=[0, 100])
    assert (scores["MAE"], scores["FailedCases"]) == ((7 + 60) / 4, 1)


def test_several_targets_are_matched_by_name(score):
    truth, entry = "case,x,y,age\na,1,5,60\nb,3,5,70\n", "case,pred_y,x\na,5,2\nb,5,3\n"
    scores = score(entry, truth, targets=["x", "y"], metrics=["r2"])
    assert scores == {"R2": 0.75, "R2_x": 0.5, "R2_y": 1}


def test_rows_without_ids_are_paired_by_position(score):
    settings = {"truth": "volume\n10\n20\n30\n40\n", "without_ids": "by_position"}
    assert score(",volume\n0,12\n1,18\n2,33\n3,40\n", **settings) == pytest.approx(SCORES)
    assert score("volume\n12\n18\n33\n40\n", options={"cases": ["row_3"]}, **settings)["MAE"] == 3
    with pytest.raises(SubmissionError, match="3 rows under the header, expected 4"):
        score("volume\n12\n\n33\n40\n", **settings)
    with pytest.raises(SubmissionError, match="another order"):
        score(",volume\n1,18\n0,12\n2,33\n3,40\n", **settings)


def test_the_direction_decides(score):
    entry = "case,prediction\na,1\nb,5\nc,3\nd,3\n"
    assert score(entry, larger_means="later_event", **SURVIVAL) == {"CIndex": 4.5 / 5}
    assert score(entry, larger_means="Higher risk", **SURVIVAL) == {"CIndex": 0.5 / 5}
    with pytest.raises(SubmissionError, match="name says otherwise"):
        score(entry.replace("prediction", "risk_score"), larger_means="later_event", **SURVIVAL)


@pytest.mark.parametrize(
    ("name", "fitting"),
    [("RFS", "later_event"), ("predicted_RFS", "later_event"), ("relapse_probability", "higher_risk"), ("OS", None)],
)
def test_a_columns_name_must_fit_the_direction(score, name, fitting):
    truth = "PatientID,Relapse,RFS,pack_years\na,1,100,9\nb,1,200,0\nc,0,300,5\n"
    settings = {"truth": truth, "mode": "survival", "time_column": "RFS", "event_column": "Relapse"}
    for direction, sign in (("later_event", 1), ("higher_risk", -1)):
        entry = f"case,{name}\na,{sign}\nb,{2 * sign}\nc,{3 * sign}\n"
        if direction == fitting:
            assert score(entry, larger_means=direction, **settings) == {"CIndex": 1}
        else:
            with pytest.raises(SubmissionError, match="call the column `prediction`" if fitting else "another name"):
                score(entry, larger_means=direction, **settings)


def test_every_pair_with_a_failed_case_is_wrong(score):
    scores = score("case,years\na,1\nb,5\nc,3\n", larger_means="later_event", on_missing="worst", **SURVIVAL)
    assert scores == {"CIndex": 3 / 5, "FailedCases": 1}


LATER = {"mode": "survival", "larger_means": "later_event"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (SURVIVAL, "larger_means: later_event"),
        ({"truth": FOLLOW_UP}, "`targets`.*mode: survival"),
        ({"larger_means": "later_event"}, "mode: survival"),
        ({"on_missing": "worst"}, "value_range"),
        ({"truth": "volume\n1\n2\n"}, "by_position"),
        ({"truth": TRUTH.replace("40", "NA")}, "empty or no number"),
        (LATER | {"truth": FOLLOW_UP, "metrics": ["mae"]}, "censored"),
        (LATER | {"truth": FOLLOW_UP.replace(",event", ",censored")}, "event_column"),
        (LATER | {"truth": "case,pack_years,RFS,event\na,70,1,1\nb,60,2,0\n"}, "time_column"),
        (LATER | {"truth": "case,OS_months,OS_status,recurrence\na,1,dead,1\nb,2,alive,0\n"}, "event_column"),
        (LATER | {"truth": FOLLOW_UP.replace("4,0", "4,2")}, "not 0 or 1"),
        (LATER | {"truth": FOLLOW_UP.replace("4,0", "-4,0")}, "not from 0"),
        (LATER | {"truth": FOLLOW_UP.replace(",1\n", ",0\n")}, "no case has an event"),
    ],
)
def test_the_organiser_is_asked(score, settings, message):
    with pytest.raises(ChallengeError, match=message):
        score(GOOD, **settings)


@pytest.mark.parametrize(("truth", "mode"), [(TRUTH, None), (FOLLOW_UP, "survival")])
def test_from_init_to_the_report(tmp_path, truth, mode):
    (tmp_path / "truth").mkdir()
    (tmp_path / "truth/labels.csv").write_text(truth)
    if mode:
        (tmp_path / "truth/eval_spec.yaml").write_text("larger_means: later_event\n")
    (tmp_path / "entry.csv").write_text(GOOD.replace("volume", "prediction"))
    scanjudge.init(tmp_path / "truth", kind="regression", mode=mode, workers=1)
    assert scanjudge.check(tmp_path / "entry.csv", tmp_path / "truth", workers=1) == {"truth": 4}
    assert ("a later event" in (tmp_path / "truth/participants/README.md").read_text()) == bool(mode)
    scanjudge.evaluate(tmp_path / "entry.csv", tmp_path / "truth", output=tmp_path / "out", report=True, workers=1)
    assert ("Kaplan-Meier" if mode else "prediction against reference") in (tmp_path / "out/report.html").read_text()


def test_a_metric_chooses_the_kind_for_two_files(tmp_path):
    (tmp_path / "measured.csv").write_text(TRUTH)
    (tmp_path / "entry.csv").write_text(GOOD)
    assert scanjudge.evaluate(tmp_path / "entry.csv", tmp_path / "measured.csv", metric="mae").scores == {"MAE": 1.75}


def write_jobs(folder, durations):
    jobs = []
    for n, (case, duration) in enumerate(durations.items(), 1):
        (folder / f"{n}/output").mkdir(parents=True)
        (folder / f"{n}/output/volume.json").write_text(str(10 * n + 1))
        output = {"socket": {"slug": "volume", "relative_path": "volume.json"}}
        inputs = [{"image": {"name": f"{case}.tif"}}]
        jobs.append({"pk": str(n), "inputs": inputs, "outputs": [output], "exec_duration": duration})
    (folder / "predictions.json").write_text(json.dumps(jobs))


TIMES = {"a": "P0DT00H00M41.500000S", "b": "PT1M", "c": "PT2.5S"}
LENIENT = {"on_missing": "worst", "value_range": [0, 50], "run_time_limit_s": 600}


@pytest.mark.parametrize(
    ("durations", "spec", "seconds"),
    [(TIMES | {"d": "PT4S"}, {}, 27), (TIMES | {"d": None}, {}, None), (TIMES, LENIENT, 176)],
)
def test_an_algorithms_jobs_and_their_run_time(tmp_path, durations, spec, seconds):
    truth = write_task(tmp_path / "truth", "regression", run_time=True, **spec)
    (truth / "labels.csv").write_text(TRUTH)
    write_jobs(tmp_path / "input", durations)
    result = scanjudge.evaluate(tmp_path / "input", truth, platform="grand-challenge-algorithm", workers=1)
    assert result.scores["MAE"] == (43 / 4 if spec else 1)
    assert result.scores.get("RunTime") == seconds
    assert any("RunTime is left out" in notice for notice in result.notices) == (seconds is None)
    if seconds:
        ranking = scanjudge.rank({"x": result, "y": result}, "RunTime", method="rank-then-aggregate", resamples=100)
        low, high = ranking["entries"][0]["metrics"]["RunTime"]["interval"]
        assert low < seconds < high


@pytest.mark.parametrize("cells", [("1.125", "18", "33.375", "40"), ("1.200", "930.000", "2.350", "4.000")])
def test_three_decimals_are_no_thousands(score, cells):
    entry = "case;volume\n" + "".join(f"{case};{cell}\n" for case, cell in zip("abcd", cells, strict=True))
    errors = [abs(float(cell) - reference) for cell, reference in zip(cells, (10, 20, 30, 40), strict=True)]
    assert score(entry)["MAE"] == pytest.approx(sum(errors) / 4)


def test_three_decimals_may_stand_beside_hundreds_where_the_form_has_decimal_points(score, tmp_path):
    values = {"a": 9.125, "b": 120, "c": 30, "d": 40}
    table = "case,volume\n" + "".join(f"{case},{value}\n" for case, value in values.items())
    assert score(table)["MAE"] == score({"mine.json": json.dumps(values)})["MAE"] == (0.875 + 100) / 4
    book = openpyxl.Workbook()
    for row in [("case", "volume"), *values.items()]:
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    (tmp_path / "mine.csv").write_text(table)
    assert scanjudge.evaluate(tmp_path / "mine.csv", tmp_path / "labels.xlsx", metric="mae").scores == {"MAE": 0}


def test_a_stated_unit_must_be_the_tasks(score):
    entry = "case,volume,unit\na,12,ml\nb,18,ml\nc,33,ml\nd,40,ml\n"
    assert score(entry, unit="mL") == score(entry) == pytest.approx(SCORES)
    with pytest.raises(SubmissionError, match=r"another unit than the task's \(ml\)"):
        score(entry, unit="L")


def test_rows_that_have_names_are_not_paired_by_position(score):
    settings = {"targets": ["volume"], "without_ids": "by_position"}
    with pytest.raises(ChallengeError, match="`patch` could name the cases"):
        score("patch,volume\nc,30\nb,20\na,10\n", "patch,volume\na,10\nb,20\nc,30\n", **settings)
    assert score("volume\n10\n20\n30\n", "site,volume\nx,10\nx,20\ny,30\n", **settings)["MAE"] == 0
