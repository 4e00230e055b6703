"""MedMNIST-C arrays that are not plain probabilities, BE and rBE on arrays, and the paper's table."""

import csv
from statistics import fmean

import numpy as np
import pytest
from scipy.special import logit
from typer.testing import CliRunner

import fault_inputs
import medmnist_fixtures as fixtures
import scanjudge
from scanjudge import SubmissionError, alexnet_errors, list_corruptions
from scanjudge.cli.commands import app
from scanjudge.engine.load import load_task
from scanjudge.ground_truth.folder import TaskFolder
from scanjudge.metrics import be, rbe
from scanjudge.organiser.prepare import write_perfect_submission
from support import golden, read_json, write_task

GOLDEN = golden("medmnist")


def decisions(dataset, scores):
    if dataset == "chestmnist":
        return scores > 0.5
    return (scores[:, 1] > 0.5).astype(int) if scores.shape[1] == 2 else scores.argmax(axis=1)


def as_labels(dataset, parts=None):
    return lambda part, scores: decisions(dataset, scores) if parts is None or part in parts else scores


def official(dataset):
    log = GOLDEN["runs"][dataset]["0"]["log"]["metrics"]
    return pytest.approx({"BE": 100 * log["be"], "rBE": 100 * log["rbe"]}, abs=1e-9, rel=0)


def headline(result):
    return {key.name: result.scores[key.name] for key in result.tasks["truth"].keys if key.part is None}


def noticed(result, words):
    return [notice for notice in result.notices if words in notice]


def savetxt(path, array):
    np.savetxt(path.with_suffix(".csv"), array, delimiter=",")


def table(header, index=True):
    def write(path, array):
        rows = [[n, *np.atleast_1d(row)] if index else np.atleast_1d(row) for n, row in enumerate(array)]
        path.with_suffix(".csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))

    return write


@pytest.fixture
def score(tmp_path):
    def evaluate(dataset="breastmnist", change=lambda _, array: array, write=np.save, output=None, **spec):
        truth = write_task(tmp_path / "truth", "medmnist_c", **spec)
        np.save(truth / f"{dataset}.npy", fixtures.labels(dataset))
        (tmp_path / "input").mkdir(exist_ok=True)
        for part, array in fixtures.predictions(dataset, 0).items():
            write(tmp_path / "input" / f"{dataset}_{part}", change(part, array))
        return scanjudge.evaluate(tmp_path / "input", truth, workers=1, output=output, report=bool(output))

    return evaluate


@pytest.mark.parametrize("dataset", fixtures.NAMES)
def test_class_labels_give_be_and_rbe_and_no_auc(dataset, score):
    result = score(dataset, as_labels(dataset))
    assert headline(result) == official(dataset)
    assert noticed(result, "an AUC needs scores")
    assert "auc" not in str(result.details["tasks"]["truth"]["per_case"])


@pytest.mark.parametrize(
    ("change", "write", "spec"),
    [
        (lambda _, a: a.argmax(axis=1)[:, None].astype(np.uint8), np.save, {}),
        (lambda _, a: np.eye(8)[a.argmax(axis=1)], np.save, {}),
        (as_labels("bloodmnist"), np.save, {"scores": "logits"}),
        (as_labels("bloodmnist"), savetxt, {}),
        (as_labels("bloodmnist"), table("id,class"), {}),
        (as_labels("bloodmnist"), table("class", index=False), {}),
    ],
)
def test_forms_of_class_labels(change, write, spec, score):
    assert headline(score("bloodmnist", change, write, **spec)) == official("bloodmnist")


@pytest.mark.parametrize(("part", "kept"), [("clean", "AUC_corrupted"), ("pixelate", "AUC")])
def test_only_the_auc_that_lacks_scores_is_left_out(part, kept, score, tmp_path):
    whole = headline(score())
    result = score(change=as_labels("breastmnist", [part]), output=tmp_path / "out")
    assert headline(result) == {key: whole[key] for key in ("BE", "rBE", kept)}
    assert "BE by corruption" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("spec", [{"require_auc": True}, {"ranking": {"metrics": ["BE"], "tie_break": "AUC"}}])
def test_an_organiser_can_require_the_auc(spec, score, tmp_path):
    assert "AUC" in score(**spec).scores
    with pytest.raises(SubmissionError, match=r"pixelate.npy: array holds class labels.*needs scores"):
        score(change=as_labels("breastmnist", ["pixelate"]), **spec)
    scanjudge.init(tmp_path / "truth", pack=tmp_path / "pack")
    with pytest.raises(SubmissionError, match="array holds class labels"):
        scanjudge.check(tmp_path / "input", tmp_path / "pack/manifest.json", workers=1)


def class_and_confidence(_, scores):
    return np.column_stack([scores.argmax(axis=1), scores.max(axis=1)])


@pytest.mark.parametrize(
    ("dataset", "change", "write", "message"),
    [
        ("breastmnist", class_and_confidence, table(",pred,confidence"), "a class beside its confidence"),
        ("breastmnist", class_and_confidence, savetxt, "a class beside its confidence"),
        ("breastmnist", lambda p, a: class_and_confidence(p, a)[:, ::-1], np.save, "a class beside its confidence"),
        ("breastmnist", lambda _, a: a[:, [1, 1]].round(), table("id,label,pred"), "do not mark one class"),
        ("breastmnist", lambda _, a: np.eye(2)[a.argmax(axis=1)], table("id,y_pred,label"), "each be the prediction"),
        ("breastmnist", lambda _, a: a**2, table("id,raw,calibrated"), "each be the prediction .raw, calibrated"),
        ("breastmnist", lambda _, a: a.argmax(axis=1) + 1, np.save, "class labels that count from 0"),
        ("bloodmnist", lambda _, a: a.argmax(axis=1) + 1, np.save, "from 1 to 8, expected whole numbers from 0 to 7"),
        ("bloodmnist", lambda _, a: a.max(axis=1), np.save, "does not hold this dataset's class labels"),
        ("bloodmnist", class_and_confidence, table(",pred,confidence"), "wrong number of columns"),
        ("chestmnist", lambda _, a: a.argmax(axis=1), np.save, "wrong number of columns"),
        ("breastmnist", lambda _, a: np.column_stack([1 + np.arange(len(a)), a[:, 1]]), savetxt, "row 0 is missing"),
        ("breastmnist", lambda _, a: a[:, ::-1], table("p1,p0", index=False), "not in class order"),
        ("breastmnist", lambda _, a: a[:, 0], table("index,p0"), "only score column is named after class 0"),
        ("breastmnist", lambda _, a: np.vstack([[np.nan, 1], a[1:]]), savetxt, "passed for a header .it is 'nan'"),
        ("breastmnist", lambda _, a: [f"0,{p:.0f}" for p in 99 * a[:, 1]], table("", False), "decimal comma"),
    ],
)
def test_what_would_be_misread_is_refused(dataset, change, write, message, score):
    with pytest.raises(SubmissionError, match=message):
        score(dataset, change, write)


@pytest.mark.parametrize(
    ("dataset", "change", "write"),
    [
        ("breastmnist", lambda _, a: a, savetxt),
        ("breastmnist", lambda _, a: a[:, 1], savetxt),
        ("breastmnist", lambda _, a: a, table("0,1", index=False)),
        ("breastmnist", lambda _, a: a[:, 1], table("0", index=False)),
        ("chestmnist", lambda _, a: a, savetxt),
    ],
)
def test_a_table_without_an_index(dataset, change, write, score):
    result = score(dataset, change, write)
    assert {key: result.scores[key] for key in ("BE", "rBE")} == official(dataset)
    assert result.scores["AUC"] == pytest.approx(GOLDEN["runs"][dataset]["0"]["auc"]["clean"])
    assert noticed(result, "taken to be in the test set's order")


@pytest.mark.parametrize(
    ("dataset", "columns"), [("breastmnist", 1), ("breastmnist", ...), ("bloodmnist", ...), ("chestmnist", ...)]
)
def test_probabilities_are_refused_where_logits_are_declared(dataset, columns, score):
    with pytest.raises(SubmissionError, match=r"clean.npy: scores are probabilities, and this challenge takes logits"):
        score(dataset, lambda _, array: array[:, columns], scores="logits")


def test_one_corruptions_probabilities_among_logits_are_refused(score):
    with pytest.raises(SubmissionError, match=r"pixelate.npy: scores are probabilities"):
        score(change=lambda part, a: a[:, 1] if part == "pixelate" else logit(a[:, 1]), scores="logits")


def test_the_known_faults_in_tables(tmp_path):
    fault_inputs.savetxt_csv(tmp_path)
    result = scanjudge.evaluate(tmp_path / "in", tmp_path / "gt", workers=1)
    assert (result.scores["BE"], result.scores["AUC"]) == pytest.approx((50.788559, 0.94), abs=1e-6)
    assert noticed(result, "taken to be in the test set's order")
    fault_inputs.binary_csv_class_and_confidence(tmp_path)
    with pytest.raises(SubmissionError, match="one column holds only 0 and 1 and the rows do not sum to 1"):
        scanjudge.evaluate(tmp_path / "in", tmp_path / "gt", workers=1)


def repeating(clean):
    return lambda part, array: clean(array) if part == "clean" else np.concatenate([clean(CLEAN_BREAST)] * 5)


CLEAN_BREAST = fixtures.predictions("breastmnist", 0)["clean"]


@pytest.mark.parametrize(
    ("change", "spec", "words"),
    [
        (repeating(lambda a: a.argmax(axis=1)), {}, "repeats the clean one"),
        (
            lambda p, a: np.tile(CLEAN_BREAST[:, 1], 5).astype("f4") if p == "pixelate" else a,
            {},
            "its rBE 0 (pixelate)",
        ),
        (lambda _, a: a * (0, 1), {}, "only the last column counts"),
        (lambda _, a: a.max(axis=1) * 0.99 + 0.01, {}, "every clean image is given the same class"),
        (lambda p, a: a[:, 1] / 2 if p == "pixelate" else logit(a[:, 1]), {"scores": "logits"}, "were read as logits"),
    ],
)
def test_notices_on_accepted_arrays(change, spec, words, score):
    assert not noticed(score(), words)
    assert noticed(score(change=change, **spec), words)


def test_class_labels_that_one_corruption_leaves_unchanged_are_no_surprise(score):
    def change(part, array):
        return decisions("breastmnist", np.tile(CLEAN_BREAST, (5, 1)) if part == "pixelate" else array)

    assert not noticed(score(change=change), "repeats the clean one")


def test_check_gives_the_notices_too(score, tmp_path, caplog):
    score(change=as_labels("breastmnist"), write=savetxt)
    scanjudge.init(tmp_path / "truth", pack=tmp_path / "pack")
    caplog.clear()
    scanjudge.check(tmp_path / "input", tmp_path / "pack/manifest.json", workers=1)
    assert "an AUC needs scores" in caplog.text
    assert "no index column" in caplog.text


@pytest.mark.parametrize("dataset", ["breastmnist", "bloodmnist", "chestmnist"])
@pytest.mark.parametrize("labels_only", [False, True])
def test_be_and_rbe_on_arrays(dataset, labels_only):
    arrays, labels, alexnet = fixtures.predictions(dataset, 0), fixtures.labels(dataset), alexnet_errors(dataset)
    if labels_only:
        arrays = {part: decisions(dataset, scores) for part, scores in arrays.items()}
    assert {"BE": be(labels, arrays, alexnet), "rBE": rbe(labels, arrays, alexnet)} == official(dataset)
    with pytest.raises(ValueError, match=r"'pixelate'\] has the shape"):
        be(labels, arrays | {"pixelate": arrays["clean"]}, alexnet)
    del arrays["clean"]
    assert be(labels, arrays, alexnet) > 0
    with pytest.raises(ValueError, match="lacks clean"):
        rbe(labels, arrays, alexnet)


def test_the_lists_of_corruptions():
    assert list_corruptions("BreastMNIST") == list(fixtures.DATASETS["breastmnist"]["corruptions"])
    assert len(list_corruptions()) == 21
    assert sum(len(list_corruptions(name)) for name in fixtures.NAMES) == 131
    with pytest.raises(ValueError, match=r"Unknown dataset 'brestmnist'.*breastmnist"):
        list_corruptions("brestmnist")


RANKED = ["bloodmnist", "breastmnist"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Three seeds, one seed of another number, and class labels."""
    folder = tmp_path_factory.mktemp("ranking")
    for name, seeds in {"three": (0, 1, 2), "one": (1,), "labels": (0,)}.items():
        fixtures.write(folder / "truth", folder / "in" / name, RANKED, seeds)
        for path in (folder / "in/labels").rglob("*.npy"):
            np.save(path, decisions(path.parent.name, np.load(path)))
        scanjudge.evaluate(
            folder / "in" / name, folder / "truth", output=folder / name, benchmark="medmnist_c", workers=1
        )
    return folder


def test_the_papers_table_for_entries_with_different_seeds(results):
    entries = [str(results / name) for name in ("three", "one", "labels")]
    options = ["--baseline", "one", "--resamples", "20", "--output", str(results / "ranked")]
    printed = CliRunner().invoke(app, ["rank", *entries, *options], catch_exceptions=False).stdout
    with (results / "ranked/robustness.csv").open() as file:
        rows = {row.pop("entry"): row for row in csv.DictReader(file)}
    means = [GOLDEN["derived"]["mean_over_seeds"][name] for name in RANKED]
    runs = [run for name in RANKED for run in GOLDEN["runs"][name].values()]
    auc, of_one = fmean(own["corrupted_auc"] for own in means), read_json(results / "one/details.json")
    expected = {
        "seeds": 3,
        "clean error": fmean(run["log"]["metrics"]["clean_score"] for run in runs),
        "BE": 100 * fmean(own["be"] for own in means),
        "rBE": 100 * fmean(own["rbe"] for own in means),
        **{
            f"BE {name}": 100 * fmean(own["be_by_category"][name] for own in means if name in own["be_by_category"])
            for name in ("digital", "noise", "blur", "color", "task-specific")
        },
        "AUC_corrupted": auc,
        "AUC gain": auc - of_one["tasks"]["medmnist_c"]["scores"]["AUC_corrupted"],
    }
    per_case = read_json(results / "three/details.json")["tasks"]["medmnist_c"]["per_case"]
    for key in ("BE", "rBE", "AUC_corrupted"):
        by_seed = [fmean(per_case[f"{name}_seed{seed}"]["all"][key.lower()] for name in RANKED) for seed in range(3)]
        expected[f"{key} SD over seeds"] = np.std(by_seed, ddof=1)
    assert {column: float(cell) for column, cell in rows["three"].items()} == pytest.approx(expected, abs=1e-9)
    assert [rows["labels"][column] for column in ("seeds", "AUC_corrupted", "AUC gain")] == ["1", "", ""]
    assert f"{expected['BE noise']:.4f}" in printed
    assert "BE task-specific" in (results / "ranked/ranking.html").read_text()
    ranking = read_json(results / "ranked/ranking.json")
    assert list(rows) == [entry["name"] for entry in ranking["entries"]]
    gains = {row["key"]: row["gains"] for row in ranking["auc_gains"]}["AUC_corrupted"]
    assert {name: own["gain"] for name, own in gains.items()} == {"three": pytest.approx(expected["AUC gain"])}
    for words in ("different numbers of seeds", "labels: no AUC gain over one"):
        assert words in " ".join(ranking["notices"])


def test_the_table_follows_the_excluded_datasets(results):
    ranking = scanjudge.rank([results / "three", results / "labels"], resamples=20, exclude_dataset=["bloodmnist"])
    (shown,) = ranking["tables"]
    rows = {row[0]: dict(zip(shown["columns"], row, strict=True)) for row in shown["rows"]}
    assert rows["three"]["BE"] == pytest.approx(100 * GOLDEN["derived"]["mean_over_seeds"]["breastmnist"]["be"])
    assert "BE task-specific" not in shown["columns"]


def test_entries_need_the_same_datasets_and_the_ranked_key(results):
    scanjudge.evaluate(
        results / "in/one",
        results / "truth",
        output=results / "fewer",
        benchmark="medmnist_c",
        settings={"datasets": "breastmnist"},
    )
    with pytest.raises(scanjudge.ChallengeError, match=r"case lists differ \(bloodmnist\)"):
        scanjudge.rank([results / "three", results / "fewer"])
    with pytest.raises(scanjudge.UsageError, match="labels has no score AUC"):
        scanjudge.rank([results / "three", results / "labels"], "AUC")


@pytest.mark.parametrize("spec", [{"require_auc": True, "thresholds": 0.999}, {"scores": "logits", "seeds": [3, 4]}])
def test_the_perfect_submission_is_perfect(spec, tmp_path):
    truth = write_task(tmp_path / "truth", "medmnist_c", **spec)
    fixtures.write(truth, None, ["bloodmnist", "breastmnist", "chestmnist"], seeds=())
    write_perfect_submission(load_task(TaskFolder(truth, truth)), tmp_path / "input")
    result = scanjudge.evaluate(tmp_path / "input", truth, workers=1)
    assert headline(result) == pytest.approx({"BE": 0, "rBE": 0, "AUC": 1, "AUC_corrupted": 1})
