"""What a plug-in's kind gets wrong is refused by name, and what it gets right is scored."""

import json

import nibabel
import numpy as np
import pytest

import scanjudge
from scanjudge import ChallengeError, SubmissionError, testing

RATERS = """
from scanjudge.plugins import Input, Kind, LabelMap, PerCase, CommonSpec, metric

@metric("raters", key="Spoil", higher_is_better=True, best=1.0, worst=0.0)
def spoil(masks):
    masks[2][...] = masks[1]
    return 1.0

@metric("raters", key="Found", higher_is_better=True, best=1.0, worst=0.0)
def found(masks):
    first, second, prediction = masks
    return (first & second & prediction).sum() / (first & second).sum()

def subjects(case, spec):
    for label, name in {1: "liver", 2: "cyst"}.items():
        if (case["a"] == label).any():
            yield name, [case[role] == label for role in ("a", "b", "prediction")]

def load(definition):
    inputs = {"a": Input(LabelMap(), PerCase("{case}/a")), "b": Input(LabelMap(), PerCase("{case}/b"))}
    inputs["prediction"] = Input(LabelMap())
    return definition.task(definition.spec(CommonSpec), inputs, None, parts=["liver", "cyst"])

KIND = Kind(name="raters", load=load, subjects=subjects, metrics=[spoil, found])
"""

POINTS = """
import json
import numpy as np
from scanjudge.plugins import Content, Input, Kind, PerCase, Volume, metric

@metric("points", key="Error", higher_is_better=False, best=0.0, worst=5.0)
def error(case):
    return np.linalg.norm(np.subtract(case["point"], case["prediction"]) * case.spacing_mm)

point = Input(Content(parse=json.loads), PerCase("{case}.json"))
scan = Input(Volume(), PerCase("scans/{case}"))
KIND = Kind(name="points", inputs={"scan": scan, "point": point, "prediction": point}, metrics=[error])
"""

NUMBERS = """
import numpy as np
from scanjudge.plugins import Input, Kind, PerCase, Read, Reader, metric

class Number(Reader):
    def read(self, files, expected):
        return Read(int(files[0].read_bytes(3)))

@metric("number", key="RMSE", higher_is_better=False, best=0.0, reduce=lambda rows: np.mean(rows) ** 0.5)
def rmse(case):
    return ((case["number"] - case["prediction"]) ** 2,)

number = Input(Number(), PerCase("{case}.num"))
KIND = Kind(name="number", inputs={"number": number, "prediction": number}, metrics=[rmse])

def sample(truth, entry, rng, skill, settings):
    for case, value in enumerate(rng.integers(30, 70, 6)):
        (truth / f"c{case}.num").write_text(str(value))
        (entry / f"c{case}.num").write_text(str(int(value * skill)))
"""


def save(path, value, spacing=1.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(np.full((3, 3, 3), value, np.uint8), np.diag([spacing, 1, 1, 1])).to_filename(path)


def task_folder(folder, kind, source):
    folder.mkdir(exist_ok=True)
    (folder / "task.yaml").write_text(f"task: {{id: t, kind: {kind}}}\nplugins: [kind.py]\n")
    (folder / "kind.py").write_text(source)
    return folder


def raters(tmp_path, source=RATERS):
    for case in ("c0", "c1"):
        save(tmp_path / f"truth/{case}/a.nii.gz", 1)
        save(tmp_path / f"truth/{case}/b.nii.gz", 1)
        save(tmp_path / f"entry/{case}.nii.gz", 0)
    return tmp_path / "entry", task_folder(tmp_path / "truth", "raters", source)


def points(tmp_path, spacing=1.0):
    (tmp_path / "entry").mkdir(exist_ok=True)
    for case, distance in (("c0", 1), ("c1", 9)):
        save(tmp_path / f"truth/scans/{case}.nii.gz", 1, spacing)
        (tmp_path / f"truth/{case}.json").write_text("[0, 0, 0]")
        (tmp_path / f"entry/{case}.json").write_text(json.dumps([distance, 0, 0]))
    return tmp_path / "entry", task_folder(tmp_path / "truth", "points", POINTS)


def test_an_empty_entry_gains_nothing_from_an_absent_part_or_from_another_metric(tmp_path):
    scores = scanjudge.evaluate(*raters(tmp_path), workers=1).scores
    assert scores == {"Spoil": 1.0, "Spoil_liver": 1.0, "Found": 0.0, "Found_liver": 0.0}


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("yield name,", "yield name.title(),", "one that `load` does not list"),
        ('2: "cyst"}', '0: "liver"}', "a part twice"),
        ('("a", "b", ', '("a", "B", ', "`subjects` of the kind raters raised KeyError"),
        ("Input(LabelMap())", "Input(LabelMap)", "loading the kind raters raised TypeError"),
        ('"{case}/b"', '"{case}/a"', "inputs a and b of the kind raters would be the same files"),
        ('inputs["prediction"]', 'inputs["pred"]', "needs the input `prediction`"),
    ],
)
def test_an_authors_slip_is_named(right, wrong, message, tmp_path):
    source = RATERS.replace(right, wrong).replace('(case["a"] == label).any()', "label < 2")
    with pytest.raises(ChallengeError, match=message):
        scanjudge.evaluate(*raters(tmp_path, source), workers=1)


@pytest.mark.parametrize(("write", "first_input"), [(raters, "c1/a.nii.gz"), (points, "scans/c1.nii.gz")])
def test_a_case_without_its_first_input_does_not_vanish(write, first_input, tmp_path):
    entry, truth = write(tmp_path)
    (truth / first_input).unlink()
    with pytest.raises(ChallengeError, match="the first of its case's inputs is missing"):
        scanjudge.evaluate(entry, truth, workers=1)


def test_leaving_out_a_hard_case_gains_nothing(tmp_path):
    entry, truth = points(tmp_path)
    assert scanjudge.evaluate(entry, truth, workers=1).scores["Error"] == 5
    assert scanjudge.evaluate(entry, truth, workers=1, on_missing="worst").scores["Error"] == 3
    (entry / "c1.json").unlink()
    assert scanjudge.evaluate(entry, truth, workers=1, on_missing="worst").scores["Error"] == 3


def test_results_under_another_spacing_are_not_ranked_together(tmp_path):
    for name, spacing in (("before", 1.0), ("after", 2.0)):
        scanjudge.evaluate(*points(tmp_path, spacing), output=tmp_path / name, workers=1)
    with pytest.raises(ChallengeError, match="ground truth differs"):
        scanjudge.rank([tmp_path / "before", tmp_path / "after"], "Error")


def test_the_reference_that_is_read_like_a_prediction_stands_in_for_one(tmp_path):
    entry, truth = points(tmp_path)
    assert "an identical submission would score Error 0 in task t." in scanjudge.init(truth, workers=1).warnings
    (entry / "c1.json").write_text("[1, 2]")
    with pytest.raises(SubmissionError, match="shape does not fit"):
        scanjudge.evaluate(entry, truth, workers=1)


def test_prepare_reads_references_that_cannot_stand_in_for_a_prediction(tmp_path):
    _, truth = points(tmp_path)
    other_reader = 'Input(Content(parse=float), PerCase("{case}.txt"))'
    (truth / "kind.py").write_text(POINTS.replace('"prediction": point', f'"prediction": {other_reader}'))
    assert scanjudge.prepare(truth, workers=1) == []
    (truth / "c1.json").write_text("[")
    with pytest.raises(ChallengeError, match=r"c1\.json"):
        scanjudge.prepare(truth, workers=1)


def test_a_kind_with_a_reader_of_its_own_and_no_worst_values_passes_the_rules(tmp_path):
    (tmp_path / "number.py").write_text(NUMBERS)
    testing.check_kind(tmp_path / "number.py")
