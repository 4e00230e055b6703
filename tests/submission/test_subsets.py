"""`--cases`."""

import json

import numpy as np
import pytest

import scanjudge
from scanjudge import ChallengeError, SubmissionError, UsageError, example, testing
from scanjudge.engine.load import load_tasks, task_folders
from support import read_json, save, toy_pair, write_task

CASES = ["c_1", "c_1_b", "c_2", "c_3"]
FOLDS = [{"train": CASES[2:], "val": CASES[:2]}, {"train": CASES[:2], "val": CASES[2:]}]


@pytest.fixture
def folders(tmp_path):
    """Each case has another Dice."""
    reference, _ = toy_pair()
    for shift, case in enumerate(CASES):
        save(tmp_path / "truth" / f"{case}.nii.gz", reference)
        save(tmp_path / "input" / f"{case}.nii.gz", np.roll(reference, shift, 0))
    return tmp_path / "input", tmp_path / "truth"


def scored(folders, cases, **options):
    return list(scanjudge.evaluate(*folders, cases=cases, workers=1, **options).tasks["truth"].cases.values)


@pytest.mark.parametrize("task", testing.kind_tasks(), ids=str)
def test_a_subset_scores_as_a_task_of_those_cases(task, tmp_path):
    trial = testing.Trial(task, tmp_path)
    (loaded,) = load_tasks(task_folders(trial.truth))
    first, *chosen = loaded.rules.cases
    subset = trial.score(trial.entry, cases=chosen)
    assert subset.extras["subset"] == {"cases": chosen, "left_out": 1}
    assert f"only {len(chosen)} of the {len(chosen) + 1} cases" in " ".join(subset.notices)

    def without_first(files):
        kept = {name: content for name, content in files.items() if first not in name}
        tables = {name: kept[name].splitlines(keepends=True) for name in kept if name.endswith(".csv")}
        return kept | {
            name: b"".join(row for row in tables[name] if f"{first},".encode() not in row) for name in tables
        }

    entry = without_first(trial.entry)
    assert subset.scores == trial.score(entry, trial.ground_truth(without_first(trial.references), trial.spec)).scores
    assert subset.scores == trial.score(entry, cases="submitted").scores
    assert "add `--cases submitted`" in str(trial.outcome(entry))
    assert "--cases" not in str(trial.outcome(entry, platform="files"))


@pytest.mark.parametrize(
    ("name", "part", "text"),
    [
        ("ids.txt", "", "# fold 1\r\nC_2\r\n\r\nlabelsTr/c_3.nii.gz\r\nc_2\r\n"),
        ("ids.txt", "", "c_2, c_3"),
        ("ids.csv", "", "Fold one\n\nage;Case ID\n3,5;c_3\n4;c_2\n"),
        ("ids.csv", "", "case\nc_2\nc_3\n"),
        ("ids", "", '["c_2", "c_3"]'),
        ("ids.json", "", '{"name": "x", "cases": ["c_2", "c_3"]}'),
        ("ids.json", ":Val", json.dumps(FOLDS[1])),
        ("splits_final.json", ":1", json.dumps(FOLDS)),
        ("splits_final.json", ":fold_1", json.dumps(FOLDS)),
    ],
)
def test_forms_of_the_list(folders, tmp_path, name, part, text):
    (tmp_path / name).write_text(text)
    assert scored(folders, f"{tmp_path / name}{part}") == ["c_2", "c_3"]


@pytest.mark.parametrize(
    ("part", "text", "message"),
    [
        ("", json.dumps(FOLDS), r"several lists of cases\. Choose one of 0, 1, as in `--cases .*ids:0`"),
        (":2", json.dumps(FOLDS), "has no part '2'"),
        ("", json.dumps(FOLDS[0]), "Choose one of train, val"),
        ("", "[1.5]", "no list of case ids"),
        ("", "\n", "lists no case"),
        ("", "c_1,0\nc_2,1\n", "several columns"),
        ("", "c_1\nc_9\n", "1 id that the ground truth lacks: c_9"),
        ("x", "c_1", "there is no file"),
    ],
)
def test_faulty_lists(folders, tmp_path, part, text, message):
    (tmp_path / "ids").write_text(text)
    with pytest.raises(UsageError, match=message):
        scored(folders, f"{tmp_path / 'ids'}{part}")


def test_the_file_of_another_case_never_stands_in(folders):
    assert scored(folders, ["c_1", "c_2"]) == ["c_1", "c_2"]
    (folders[0] / "c_1.nii.gz").unlink()
    with pytest.raises(SubmissionError, match="c_1: prediction is missing"):
        scored(folders, ["c_1", "c_2"])


def test_a_faulty_file_counts_as_submitted(folders):
    (folders[0] / "c_1.nii.gz").write_bytes(b"")
    (folders[0] / "c_2.nii.gz").unlink()
    with pytest.raises(SubmissionError, match=r"^Submission refused: c_1\.nii\.gz: file is empty"):
        scored(folders, "submitted")


def test_other_references_are_not_read_where_the_labels_are_known(folders):
    write_task(folders[1], "segmentation", label_space={1: "a", 2: "b", 3: "c"})
    (folders[1] / "c_1.nii.gz").write_bytes(b"broken")
    (folders[0] / "c_1.nii.gz").unlink()
    assert scored(folders, "submitted") == CASES[1:]


def test_a_label_that_only_other_cases_hold_is_a_false_positive(folders):
    reference, _ = toy_pair()
    save(folders[1] / "c_1.nii.gz", np.where(reference == 3, 0, reference))
    result = scanjudge.evaluate(*folders, cases=["c_1"], metric="dice", workers=1)
    assert result.scores["Dice"] == pytest.approx(2 / 3)


def test_rank_never_mixes_subsets(folders, tmp_path):
    subsets = {"a": CASES[:3], "same": CASES[:3], "other": CASES[1:], "all": CASES, "whole": None}
    for name, cases in subsets.items():
        scored(folders, cases, output=tmp_path / name)
    assert read_json(tmp_path / "a/details.json")["tasks"]["truth"]["subset"] == {"cases": CASES[:3], "left_out": 1}
    for names in (["a", "same"], ["all", "whole"]):
        assert len(scanjudge.rank([tmp_path / name for name in names], "Dice", resamples=20)["entries"]) == 2
    for other in ("other", "whole"):
        with pytest.raises(ChallengeError, match="subsets differ"):
            scanjudge.rank([tmp_path / "a", tmp_path / other], "Dice")


def test_an_unpaired_task_has_no_cases_to_choose():
    folders = example.SUBMISSION / "chest", example.GROUND_TRUTH / "chest"
    with pytest.raises(UsageError, match="scored as one set"):
        scanjudge.evaluate(*folders, cases="submitted", settings={"paired": False})
