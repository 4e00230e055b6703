"""MedMNIST-C against the official evaluator's values, and every kind of bad input."""

import shutil

import numpy as np
import pytest
from scipy.special import logit
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import medmnist_fixtures as fixtures
import scanjudge
from scanjudge import ChallengeError, SubmissionError, metrics
from support import SHARED, golden, needs_real_data, write_task, zip_folder

GOLDEN = golden("medmnist")
BREAST = GOLDEN["runs"]["breastmnist"]["0"]["log"]["metrics"]


def assert_close(ours, theirs):
    if isinstance(theirs, dict):
        assert set(ours) == set(theirs)
        for name in theirs:
            assert_close(ours[name], theirs[name])
    else:
        assert ours == pytest.approx(theirs, abs=1e-9, rel=0)


def test_all_datasets_and_seeds(tmp_path):
    fixtures.write(tmp_path / "truth", tmp_path / "input")
    result = scanjudge.evaluate(tmp_path / "input", tmp_path / "truth", workers=1)
    task = result.details["tasks"]["truth"]
    for dataset, runs in GOLDEN["runs"].items():
        for seed, expected in runs.items():
            assert fixtures.checksum(dataset, int(seed)) == expected["checksum"]
            assert_close(
                task["runs"][f"{dataset}_seed{seed}"],
                {name: expected[name] for name in ("log", "severity_errors", "auc")},
            )
    means = {f"_{name}": values for name, values in GOLDEN["derived"]["mean_over_seeds"].items()}
    for ending, values in (means | {"": GOLDEN["derived"]["mean_over_seeds_and_datasets"]}).items():
        expected = {
            "BE": 100 * values["be"],
            "rBE": 100 * values["rbe"],
            "AUC": values["clean_auc"],
            "AUC_corrupted": values["corrupted_auc"],
        }
        assert_close({key: result.scores[key + ending] for key in expected}, expected)
        if ending:
            by_category = task["datasets"][ending[1:]]["by_category"]
            assert_close({name: row["be"] / 100 for name, row in by_category.items()}, values["be_by_category"])
    weak = {
        name: set(entry["weak_rbe_denominators"])
        for name, entry in task["datasets"].items()
        if entry["weak_rbe_denominators"]
    }
    assert set(weak) == {"pneumoniamnist", "chestmnist", "breastmnist", "bloodmnist", "pathmnist"}
    assert weak["pneumoniamnist"] == {"contrast_up", "gamma_corr_up"}


def test_tuned_thresholds(tmp_path):
    truth = write_task(tmp_path / "truth", "medmnist_c", thresholds=fixtures.TUNED)
    fixtures.write(truth, tmp_path / "input", list(fixtures.TUNED))
    runs = scanjudge.evaluate(tmp_path / "input", truth).details["tasks"]["truth"]["runs"]
    for dataset, entry in GOLDEN["tuned_thresholds"].items():
        for seed, expected in entry["runs"].items():
            assert_close({name: runs[f"{dataset}_seed{seed}"][name] for name in expected}, expected)


@needs_real_data
def test_real_breastmnist_with_its_result_csv(tmp_path):
    truth, folder = tmp_path / "truth", tmp_path / "input"
    shutil.copytree(SHARED / "medmnist-c/real", folder)
    truth.mkdir()
    shutil.move(folder / "breastmnist.npz", truth / "breastmnist_224.npz")
    for corruption in fixtures.DATASETS["breastmnist"]["corruptions"]:
        np.save(folder / f"breastmnist_{corruption}.npy", np.full(5 * 156, 0.9))
    clean = scanjudge.evaluate(folder, truth).details["tasks"]["truth"]["per_case"]["breastmnist"]["clean"]
    assert_close(clean, {"error": 0.3270676691729324, "auc": 0.8182957393483709})


@pytest.fixture
def score(tmp_path):
    """Scores seed 0 of one dataset, with some arrays changed or left out."""

    def evaluate(dataset="breastmnist", change=None, write=None, labels=None, **spec):
        truth = write_task(tmp_path / "truth", "medmnist_c", **spec)
        np.save(truth / f"{dataset}.npy", fixtures.labels(dataset) if labels is None else labels)
        (tmp_path / "input").mkdir()
        for name, array in fixtures.predictions(dataset, 0).items():
            array = change(name, array) if change else array
            if array is not None:
                (write or np.save)(tmp_path / "input" / f"{dataset}_{name}", array)
        return scanjudge.evaluate(tmp_path / "input", truth)

    return evaluate


def assert_breast(result):
    assert_close([result.scores["BE"], result.scores["rBE"]], [100 * BREAST["be"], 100 * BREAST["rbe"]])


def only(part, change):
    return lambda name, array: change(array) if name == part else array


def with_index(array):
    return np.column_stack([np.arange(len(array)), array])


@pytest.mark.parametrize(
    "change", [lambda _, a: a[:, 1:], lambda _, a: a[:, 1], lambda _, a: np.asfortranarray(a.astype(">f8"))]
)
def test_binary_scores_in_other_shapes(change, score):
    assert_breast(score(change=change, labels=fixtures.labels("breastmnist")[:, 0]))


def test_perfect_clean_predictions(score):
    result = score(change=only("clean", lambda _: fixtures.labels("breastmnist")))
    assert result.details["tasks"]["truth"]["runs"]["breastmnist"]["log"]["metrics"]["clean_score"] == 0
    assert result.scores["AUC"] == 1


def test_declared_logits(score):
    assert_breast(score(change=lambda _, array: logit(array[:, 1]), scores="logits"))


@pytest.mark.parametrize(
    ("dataset", "change", "message"),
    [
        (
            "breastmnist",
            only("pixelate", lambda a: np.vstack([a, a[:50]])),
            "pixelate.npy: .*rows .found 685x2, expected 635x2",
        ),
        ("breastmnist", only("pixelate", lambda a: a[:-1]), "pixelate.npy: .*expected 635x2"),
        ("breastmnist", only("pixelate", lambda a: a[:127]), "pixelate.npy: .*expected 635x2"),
        ("breastmnist", only("clean", lambda a: np.tile(a, (5, 1))), "clean.npy: .*expected 127x2"),
        ("breastmnist", only("motion_blur", lambda _: None), "scores are missing .motion_blur"),
        ("breastmnist", lambda name, a: a if name in ("clean", "pixelate") else None, "scores are missing .jpeg"),
        ("breastmnist", lambda _, a: a * np.nan, "(?s)clean.npy: scores hold NaN.*8 problems"),
        ("breastmnist", lambda _, a: np.tile(a, 500), "wrong number of columns"),
        ("breastmnist", lambda _, a: logit(a), r"outside \[0, 1\]"),
        ("breastmnist", only("clean", lambda a: a.astype(object)), "pickled"),
        ("breastmnist", only("clean", lambda a: a.astype(str)), "real numbers"),
        ("bloodmnist", lambda _, a: with_index(a), "found 120x9, expected 120x8"),
    ],
)
def test_refused_arrays(dataset, change, message, score):
    with pytest.raises(SubmissionError, match=message):
        score(dataset, change)


def test_an_absent_class_is_announced_and_left_out(score):
    labels = np.minimum(fixtures.labels("bloodmnist"), 6)
    result, clean = score("bloodmnist", labels=labels), fixtures.predictions("bloodmnist", 0)["clean"]
    assert any("class is absent" in notice for notice in result.notices)
    assert result.scores["AUC"] == pytest.approx(np.mean([roc_auc_score(labels == k, clean[:, k]) for k in range(7)]))


def test_a_float32_score_is_compared_in_float64():
    assert float(np.float32(0.3)) > 0.3
    for threshold in (0.3, np.float64(0.3)):
        assert metrics.balanced_error([0, 1], np.float32([0.1, 0.3]), threshold) == 0


def test_array_functions_against_scikit_learn():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(4, size=200), rng.dirichlet(np.ones(4), 200)
    assert metrics.balanced_error(labels, scores) == pytest.approx(
        1 - balanced_accuracy_score(labels, scores.argmax(axis=1))
    )
    assert metrics.auc(labels, scores) == pytest.approx(roc_auc_score(labels, scores, multi_class="ovr"))


def csv_writer(edit=lambda lines: lines, separator=",", end="\n", encoding="utf-8", mark="."):
    def write(path, array):
        lines = [
            separator.join([str(n), *(repr(v).replace(".", mark) for v in row)]) for n, row in enumerate(array.tolist())
        ]
        path.with_suffix(".csv").write_bytes(end.join([*edit(lines), ""]).encode(encoding))

    return write


CSV_FORMS = {
    "plain": csv_writer(),
    "CRLF and a byte-order mark": csv_writer(end="\r\n", encoding="utf-8-sig"),
    "CR": csv_writer(end="\r"),
    "shuffled": csv_writer(lambda lines: lines[::-1]),
    "semicolons and decimal commas": csv_writer(lambda lines: ["sep=;", *lines, ";;"], ";", mark=","),
    "UTF-16 with tabs": csv_writer(separator="\t", encoding="utf-16"),
    "title, header, gaps": csv_writer(
        lambda lines: ["Run 3, 2026", "", "index,p0,p1", *lines[:5], ",,", *lines[5:]], " , "
    ),
    "pandas header": csv_writer(lambda lines: [",0,1", *lines]),
    "numeric header": csv_writer(lambda lines: ["0,1,2", *lines]),
    "quoted decimal commas": csv_writer(lambda lines: [f'"{line}"' for line in lines], '","', mark=","),
    "spaces": csv_writer(separator=" "),
    "a separator after each row": csv_writer(end=",\n"),
}


@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_forms(form, score):
    assert_breast(score(write=CSV_FORMS[form]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["3,,0.5"], "row 4, column 2 is empty"),
        (["3,0.5,"], "row 4 has 2 cells"),
        (["3,NaN,0.5"], "row 4, column 2 is 'NaN'"),
        (["3,0.5,high"], "row 4, column 3 is 'high'"),
        ([], "row 3 is missing"),
        (["2,0.5,0.5"], "row 2 is given twice"),
    ],
)
def test_refused_csv(row, message, score):
    with pytest.raises(SubmissionError, match=f"clean.csv: .*{message}"):
        score(write=csv_writer(lambda lines: lines[:3] + row + lines[4:]))


def test_a_bad_first_row_is_no_header(score):
    with pytest.raises(SubmissionError, match="row 1, column 2 is 'NaN'"):
        score(write=csv_writer(lambda lines: ["0,NaN,0.5", *lines[1:]]))


@pytest.mark.parametrize("header", ["index,p0,p1", ",0,1"])
def test_class_0_alone_is_not_taken_for_the_positive_class(header, score):
    with pytest.raises(SubmissionError, match="the header names two classes"):
        score(write=csv_writer(lambda lines: [header, *(line.rpartition(",")[0] + "," for line in lines)]))


@pytest.mark.parametrize("above", [[], ["Run 3,,"], ["index,malignant,benign"], [",malignant,benign"]])
def test_an_empty_last_column_may_be_the_positive_class(above, score):
    with pytest.raises(SubmissionError, match="one score and an empty cell"):
        score(write=csv_writer(lambda lines: [*above, *(line.rpartition(",")[0] + "," for line in lines)]))


@pytest.mark.parametrize(("above", "end"), [([], ""), ([], " "), (["index,score"], ","), ([",score,"], ",")])
def test_the_positive_class_alone_in_a_csv(above, end, score):
    write = csv_writer(lambda lines: [*above, *(line + end for line in lines)])
    assert_breast(score(write=lambda path, array: write(path, array[:, -1:])))


def test_reordered_csv_columns_are_refused(score):
    with pytest.raises(SubmissionError, match="not in class order"):
        score(write=csv_writer(lambda lines: ["index,p1,p0", *lines]))


def test_layouts_agree(tmp_path):
    datasets, truth = ["breastmnist", "octmnist"], tmp_path / "truth"
    fixtures.write(truth, tmp_path / "nested", datasets, (0, 1))
    for folder in ("flat", "bundled"):
        (tmp_path / folder).mkdir()
    for dataset in datasets:
        for seed in (0, 1):
            arrays = fixtures.predictions(dataset, seed)
            np.savez_compressed(tmp_path / "bundled" / f"{dataset}_seed{seed}", **arrays)
            for name, array in arrays.items():
                np.save(tmp_path / "flat" / f"{dataset.upper()}_{name}_seed{seed}", array)
    expected = scanjudge.evaluate(tmp_path / "nested", truth).scores
    for place in (tmp_path / "flat", tmp_path / "bundled", zip_folder(tmp_path / "bundled", tmp_path / "s.zip")):
        assert scanjudge.evaluate(place, truth).scores == expected

    (tmp_path / "bundled/octmnist_seed1.npz").rename(tmp_path / "nested/octmnist_seed1.npz")
    with pytest.raises(SubmissionError, match="octmnist_seed1: scores are missing"):
        scanjudge.evaluate(tmp_path / "bundled", truth)
    with pytest.raises(SubmissionError, match="octmnist_seed1: duplicate"):
        scanjudge.evaluate(tmp_path / "nested", truth)
    write_task(truth, "medmnist_c", seeds=[0, 1, 2])
    with pytest.raises(SubmissionError, match="breastmnist_seed2: scores are missing"):
        scanjudge.evaluate(tmp_path / "flat", truth)


def test_folders_stripped_by_grand_challenge(tmp_path):
    truth = write_task(tmp_path / "truth", "medmnist_c", seeds=[0])
    fixtures.write(truth, tmp_path, ["breastmnist"], [0])
    assert_breast(scanjudge.evaluate(tmp_path / "seed0/breastmnist", truth))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"thresholds": {"bloodmnist": 0.3}}, "not a binary"),
        ({"thresholds": {"chestmnist": [0.3]}}, "one per label"),
        ({"on_missing": "worst"}, "on_missing"),
    ],
)
def test_faulty_settings(spec, message, score):
    with pytest.raises(ChallengeError, match=message):
        score(**spec)
