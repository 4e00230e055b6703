"""A plug-in's kind of files that are no images gets all that a built-in kind does."""

import json

import pytest

import scanjudge
from scanjudge import ChallengeError, SubmissionError

POINTS = """
import json
import numpy as np
from scanjudge.plugins import file_kind, metric

def read_points(data):
    return np.array(json.loads(data), float)

@metric("points", key="Error", higher_is_better=False, best=0.0, worst=100.0)
def error(pair):
    pair.prediction[...] -= pair.reference
    return np.abs(pair.prediction).mean()

@metric("points", key="Sum", higher_is_better=True, reduce=lambda terms: sum(term[0] for term in terms))
def total(pair):
    return (pair.prediction.sum(),)

POINTS = file_kind("points", suffix=".json", read=read_points, metrics=[error, total])
"""

TOLERANCES = """
import json
from scanjudge.plugins import BadFileError, CommonSpec, Content, Input, Kind, PerCase, Read, Reader, metric

class Numbers(Reader[list]):
    length: int

    def read(self, files, expected):
        numbers = json.loads(files[0].read_bytes(1000))
        if len(numbers) != self.length:
            raise BadFileError("file has too few or too many numbers")
        return Read(numbers)

    def empty(self, expected):
        return [0] * self.length

    def instructions(self, grids):
        return [f"Each file lists {self.length} numbers."]

class Spec(CommonSpec):
    length: int = 2

def inputs(spec):
    numbers = Input(Numbers(length=spec.length), PerCase("{case}.json"))
    tolerance = Input(Content(parse=float), PerCase("tolerances/{case}.txt"))
    return {"reference": numbers, "tolerance": tolerance, "prediction": numbers}

@metric("points", key="Last", higher_is_better=True, worst=0.0)
def last(case):
    return case["prediction"].pop()

@metric("points", key="Hits", higher_is_better=True, best=1.0, worst=0.0)
def hits(case):
    return sum(abs(a - b) <= case["tolerance"] for a, b in zip(case["reference"], case["prediction"], strict=True)) / 2

POINTS = Kind(name="points", spec=Spec, inputs=inputs, metrics=[last, hits])
"""
ENTRY = {"c1.json": [1, 4], "c2.json": [3, 8]}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


@pytest.fixture
def truth(tmp_path):
    def written(plugin=POINTS, name="{}.json", task="", **further):
        files = {name.format("c1"): [1, 2], name.format("c2"): [3, 4], "points.py": plugin}
        if "tolerances/" in plugin:
            files |= {"tolerances/c1.txt": "2", "tolerances/c2.txt": "1"}
        info = f"task: {{id: t, kind: points{task}}}\nplugins: [points.py]\n"
        return write(tmp_path / "truth", files | {"task.yaml": info} | further)

    return written


@pytest.fixture
def score(tmp_path):
    return lambda truth, entry=ENTRY, **options: (
        scanjudge.evaluate(write(tmp_path / "entry", entry), truth, **{"workers": 1} | options).scores
    )


def test_each_metric_gets_values_that_no_other_has_changed(truth, score):
    assert score(truth()) == {"Error": (1 + 2) / 2, "Sum": 5 + 11}


def test_a_prediction_of_the_wrong_shape_is_the_participants_fault(truth, score):
    with pytest.raises(SubmissionError, match=r"c2\.json: the prediction's shape") as refusal:
        score(truth(), ENTRY | {"c2.json": [1, 2, 3]})
    assert refusal.value.exit_code == 3


def test_prepare_runs_the_metrics(truth):
    with pytest.raises(ChallengeError, match=r"metric error.*no attribute 'meen'"):
        scanjudge.prepare(truth(POINTS.replace(".mean()", ".meen()")), workers=1)


@pytest.mark.parametrize("layout", ["{case}/points", "marks/{case}_manual", "marks/{case}_manual.json"])
def test_the_layout_is_followed(layout, truth, score):
    name = layout.replace("{case}", "{}").removesuffix(".json") + ".json"
    assert score(truth(name=name, task=f", layout: '{layout}'"))["Error"] == 1.5


def test_a_file_may_have_up_to_2_gib(truth, score, tmp_path):
    folder = truth()
    assert score(folder, ENTRY | {"c2.json": "[3, 8]" + " " * (65 << 20)})["Error"] == 1.5
    with (tmp_path / "entry/c2.json").open("r+b") as file:
        file.truncate((2 << 30) + 1)  # sparse
    with pytest.raises(SubmissionError, match=r"c2\.json: file is empty or too large"):
        score(folder, {})


def test_a_failed_case_enters_reduce_as_the_kinds_empty_prediction(truth, score):
    with pytest.raises(ChallengeError, match="Give the kind `empty`"):
        score(truth(), {"c1.json": [1, 4]}, on_missing="worst")
    with_empty = truth(POINTS.replace("[error, total]", "[error, total], empty=np.full(2, -1.0)"))
    assert score(with_empty, {}, on_missing="worst") == {"Error": (1 + 100) / 2, "Sum": 5 - 2, "FailedCases": 1}


@pytest.mark.parametrize("plugin", [POINTS, TOLERANCES], ids=["file_kind", "Kind"])
def test_init_and_check(plugin, truth, score, tmp_path):
    folder = truth(plugin)
    before = score(folder)
    scanjudge.init(folder, workers=1)
    assert score(folder) == before
    manifest = write(tmp_path / "pack", {"manifest.json": (folder / "participants/manifest.json").read_text()})
    assert scanjudge.check(tmp_path / "entry", manifest, workers=1) == {"t": 2}
    (tmp_path / "entry/c2.json").unlink()
    with pytest.raises(SubmissionError, match="c2: prediction is missing"):
        scanjudge.check(tmp_path / "entry", manifest, workers=1)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_plugins_reader_and_a_second_input_that_is_no_image(workers, truth, score):
    assert score(truth(TOLERANCES), workers=workers) == {"Last": (4 + 8) / 2, "Hits": (1 + 0.5) / 2}


def test_a_plugins_reader_blames_the_side_whose_file_it_refuses(truth, score):
    with pytest.raises(SubmissionError, match=r"c2\.json: file has too few or too many"):
        score(truth(TOLERANCES), ENTRY | {"c2.json": [1]})
    with pytest.raises(ChallengeError, match=r"c1\.json: file has too few or too many"):
        score(truth(TOLERANCES, **{"c1.json": [1]}))
    with pytest.raises(ChallengeError, match=r"c1\.txt: file cannot be read"):
        score(truth(TOLERANCES, **{"tolerances/c1.txt": "wide"}))


def test_a_plugins_reader_that_raises_is_named(truth, score):
    with pytest.raises(ChallengeError, match="Numbers"):
        score(truth(TOLERANCES.replace("len(numbers)", "lem(numbers)")))


def test_a_plugins_reader_may_refuse_by_a_value_error(truth, score):
    with pytest.raises(SubmissionError, match=r"c2\.json: file cannot be read"):
        score(truth(TOLERANCES), ENTRY | {"c2.json": "[1, 2"})


BY_NAME = POINTS.replace("json.loads(data)", 'json.loads(data)["at"]')
NAMED = {"c1.json": {"at": [1, 2]}, "c2.json": {"at": [3, 4]}}


@pytest.mark.parametrize(("content", "error"), [({"to": [3, 4]}, "KeyError: 'at'"), ([3, 4], "TypeError")])
def test_a_parser_that_reads_the_reference_refuses_what_it_fails_on(content, error, truth, score):
    folder, entry = truth(BY_NAME, **NAMED), NAMED | {"c2.json": content}
    with pytest.raises(SubmissionError, match=rf"c2\.json: file cannot be read .*{error}"):
        score(folder, entry)
    assert score(folder, entry, on_missing="worst", metric="error") == {"Error": 100 / 2, "FailedCases": 1}


@pytest.mark.parametrize("on_missing", ["reject", "worst"])
def test_a_parser_that_fails_on_the_reference_too_is_at_fault(on_missing, truth, score):
    with pytest.raises(ChallengeError, match=r"read_points\(\) raised TypeError"):
        score(truth(BY_NAME), on_missing=on_missing, metric="error")


def test_a_file_that_a_parser_fails_on_does_not_hide_a_refusal(truth, score):
    with pytest.raises(SubmissionError, match="c2: prediction is missing"):
        score(truth(BY_NAME, **NAMED), {"c1.json": {}})


def test_readers_are_alike_whatever_their_empty_values(truth, score):
    inputs = """
from scanjudge.plugins import Content, Input, Kind, PerCase

@metric("points", key="First", higher_is_better=True)
def first(case):
    return case["prediction"][0]

reference = Input(Content(parse=read_points), PerCase("{case}.json"))
prediction = Input(Content(parse=read_points, nothing=np.zeros(2)), PerCase("{case}.json"))
POINTS = Kind(name="points", inputs={"reference": reference, "prediction": prediction}, metrics=[first])
"""
    with pytest.raises(SubmissionError, match=r"c2\.json: file cannot be read"):
        score(truth(BY_NAME.partition("@metric")[0] + inputs, **NAMED), NAMED | {"c2.json": {}})


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [('suffix=".json"', 'suffix="json"', "must start with a dot"), ("@metric", "# metric", "needs the decorator")],
)
def test_a_slip_in_the_declaration_is_named(right, wrong, message, truth):
    with pytest.raises(ChallengeError, match=message):
        scanjudge.prepare(truth(POINTS.replace(right, wrong)), workers=1)


@pytest.mark.parametrize("name", ["points", "regression"])
def test_a_plugins_kind_with_a_built_in_name_is_scored_and_ranked_by_its_own_code(name, tmp_path):
    truth = tmp_path / "truth"
    truth.mkdir()
    (truth / "task.yaml").write_text(f"task: {{id: t, kind: {name}}}\nplugins: [kind.py]\n")
    (truth / "kind.py").write_text(
        "from scanjudge.plugins import file_kind, metric\n\n"
        f"@metric({name!r}, key='Largest', higher_is_better=False, reduce=lambda terms: max(terms)[0])\n"
        "def largest(pair):\n    return (abs(pair.reference - pair.prediction),)\n\n"
        "def read(data):\n    return float(data)\n\n"
        f"KIND = file_kind({name!r}, suffix='.num', read=read, metrics=[largest])\n"
    )
    for case in range(5):
        (truth / f"c{case}.num").write_text("0")
    for entry, step in (("near", 1), ("far", 3)):
        (tmp_path / entry).mkdir()
        for case in range(5):
            (tmp_path / entry / f"c{case}.num").write_text(str(step * case))
        scanjudge.evaluate(tmp_path / entry, truth, output=tmp_path / "results" / entry, workers=1)
    ranking = scanjudge.rank((tmp_path / "results").iterdir(), "Largest")
    assert [(entry["name"], entry["score"]) for entry in ranking["entries"]] == [("near", 4), ("far", 12)]
