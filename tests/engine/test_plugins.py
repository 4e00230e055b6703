"""A metric, a metric of the whole set, a backbone and a kind, each in one file outside the package."""

import json
import logging
import math
import shutil

import nibabel as nib
import numpy as np
import pytest

import scanjudge
from doc_plugins import SOURCES, add_plugin
from scanjudge import ChallengeError, SubmissionError
from scanjudge.contract.evidence import OVERALL, Evidence, Pooled
from scanjudge.contract.metric import Metric
from scanjudge.results.cases import WHOLE, CaseTable
from scanjudge.stats.bootstrap import draw_counts, number_of
from scanjudge.stats.intervals import Support, interval
from support import (
    CHEST_AFFINE,
    SHARED,
    chests,
    golden,
    needs_real_data,
    run,
    save,
    toy_pair,
    write_task,
)

LESION = {"label_space": {0: "background", 1: "lesion"}}
ULS23 = golden("uls23")["cases"]


def box(length):
    """Its long axis is the diagonal of (length - 1) by 3 pixels."""
    array = np.zeros((24, 20, 12), np.uint8)
    array[2 : 2 + length, 4:8, 3:6] = 1
    return array


def lesion_task(folder, plugin, metrics, source=None, **spec):
    truth = write_task(folder / "truth", "segmentation", {"id": "t"}, **LESION, metrics=metrics, **spec)
    for n in range(4):
        save(truth / f"c{n}.mha", box(5 + n))
        for team, extra in (("near", 1), ("far", 8)):
            save(folder / "input" / team / f"c{n}.mha", box(5 + n + extra))
    return add_plugin(truth, plugin, source)


def through_every_command(folder, truth, key, cases=4, **options):
    """Returns the two entries' results, and their ranking, made once the ground truth and its plug-in are gone."""
    scanjudge.init(truth, pack=folder / "pack")
    results = {}
    for team in ("near", "far"):
        assert list(scanjudge.check(folder / "input" / team, folder / "pack").values()) == [cases]
        results[team] = scanjudge.evaluate(folder / "input" / team, truth, output=folder / team, report=True, **options)
        assert key in (folder / team / "report.html").read_text()
    shutil.rmtree(truth)
    ranking = scanjudge.rank([folder / "far", folder / "near"], key, output=folder / "board")
    assert [(entry["name"], entry["rank"]) for entry in ranking["entries"]] == [("near", 1), ("far", 2)]
    return results, ranking


def test_a_metric(tmp_path):
    truth = lesion_task(tmp_path, "long_axis.py", ["dice", "long_axis_error"])
    results, _ = through_every_command(tmp_path, truth, "LongAxisError")
    axes = [(math.hypot(4 + n, 3), math.hypot(5 + n, 3)) for n in range(4)]
    expected = np.mean([(b - a) / (a + b) for a, b in axes])
    scores = results["near"].scores
    assert scores["LongAxisError"] == scores["LongAxisError_lesion"] == pytest.approx(expected, abs=1e-12)
    assert list(results["near"].tasks["t"].provenance.plugins) == ["long_axis.py"]


def official_arrays(case):
    if "pair" not in case:
        arrays = np.zeros((2, *case["shape"]), np.uint8)
        for array, side in zip(arrays, ("reference", "prediction"), strict=True):
            for item in case[side]:
                array[tuple(slice(*ends) for ends in item["box"])] = item["value"]
        return arrays
    files = (SHARED / "segmentation/real" / case["pair"] / f"{side}.nii.gz" for side in ("reference", "prediction"))
    crop = tuple(slice(*ends) for ends in case["crop"] or ())
    return [
        np.isin(np.asarray(nib.load(file).dataobj)[crop], list(map(int, case["remap"]))).astype(np.uint8)
        for file in files
    ]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_real_data] if "pair" in ULS23[name] else []) for name in ULS23]
)
def test_the_docs_metric_matches_uls23(name, tmp_path):
    truth = write_task(tmp_path / "truth", "segmentation", **LESION, metrics=["long_axis_error"])
    for folder, array in zip((truth, tmp_path / "input"), official_arrays(ULS23[name]), strict=True):
        save(folder / "c.nii.gz", array, np.diag([*ULS23[name]["spacing"], 1]))
    score = scanjudge.evaluate(tmp_path / "input", add_plugin(truth, "long_axis.py")).scores["LongAxisError"]
    assert score == pytest.approx(ULS23[name]["official"]["long_axis_error"], abs=1e-9)


def test_a_metric_of_the_whole_set_is_recomputed_in_each_resample(tmp_path):
    truth = lesion_task(tmp_path, "bias.py", ["volume_bias"])
    results, ranking = through_every_command(tmp_path, truth, "VolumeBias")
    assert results["near"].scores["VolumeBias"] == pytest.approx(4 / (5 + 6 + 7 + 8))
    counts = draw_counts([0, number_of("t")], 1000, 4)
    by_hand = interval(4 / 26, 4 / (counts @ [5, 6, 7, 8]), Support.of([4]), (0, math.inf))
    assert ranking["entries"][0]["metrics"]["VolumeBias"]["interval"] == pytest.approx(by_hand)
    again = scanjudge.rank([tmp_path / "far", tmp_path / "near"], "VolumeBias", seed=3)
    assert (again["seed"], again["entries"]) == (0, ranking["entries"])
    assert any("uses seed 0" in notice for notice in again["notices"])


def test_a_metrics_settings_and_a_failed_case(tmp_path):
    truth = lesion_task(tmp_path, "bias.py", ["volume_bias"], bias_floor_ml=1, on_missing="worst")
    (tmp_path / "input/near/c0.mha").unlink()
    predicted_ml = (7 + 8 + 9) * 12 * 1.25 / 1000
    result = scanjudge.evaluate(tmp_path / "input/near", truth)
    assert result.scores == pytest.approx(
        {"VolumeBias": 1 - predicted_ml / 4, "VolumeBias_lesion": 1 - predicted_ml / 4, "FailedCases": 1}
    )
    with pytest.raises(ChallengeError, match=r"'bias_flor_ml' \(did you mean 'bias_floor_ml'"):
        scanjudge.evaluate(tmp_path / "input/near", truth, settings={"bias_flor_ml": 2})


def test_a_failed_case_does_not_cancel_a_bias(tmp_path):
    truth = lesion_task(tmp_path, "bias.py", ["volume_bias"], on_missing="worst")
    (truth / "groups.csv").write_text("case,site\nc0,a\nc1,a\nc2,b\nc3,b\n")
    (tmp_path / "input/far/c0.mha").unlink()
    task = scanjudge.evaluate(tmp_path / "input/far", truth).tasks["t"]
    assert task.scores["VolumeBias"] == task.scores["VolumeBias_lesion"] == pytest.approx(3 * 8 / (6 + 7 + 8))
    assert [group.scores["VolumeBias"] for group in task.groups] == pytest.approx([8 / 6, 2 * 8 / (7 + 8)])


def test_a_failed_row_does_not_cancel_a_bias(tmp_path):
    source = (
        "from scanjudge.plugins import metric\n"
        "@metric('regression', key='Bias', higher_is_better=False, best=0.0)\n"
        "def bias(numbers):\n    return abs((numbers.prediction - numbers.reference).mean())\n"
    )
    truth = write_task(tmp_path / "truth", "regression", metrics=["bias"], value_range=[0, 10], on_missing="worst")
    (truth / "labels.csv").write_text("case,size\na,4\nb,5\nc,6\n")
    (tmp_path / "predictions.csv").write_text("case,size\nb,2\nc,3\n")  # a counts as 10, which is 6 too high
    scores = scanjudge.evaluate(tmp_path / "predictions.csv", add_plugin(truth, "bias.py", source)).scores
    assert scores == {"Bias": 3, "FailedCases": 1}


def test_a_failed_case_takes_the_declared_worst_value(tmp_path):
    truth = lesion_task(tmp_path, "long_axis.py", ["long_axis_error"], on_missing="worst")
    (tmp_path / "input/near/c0.mha").write_bytes(b"cut off")
    assert scanjudge.evaluate(tmp_path / "input/near", truth).tasks["t"].cases.values["c0"] == {
        "lesion": {"long_axis_error": 1}
    }
    (truth / "long_axis.py").write_text(SOURCES["long_axis.py"].replace(", worst=1.0", ""))
    with pytest.raises(ChallengeError, match="declares no worst value"):
        scanjudge.evaluate(tmp_path / "input/near", truth)


def test_a_backbone(tmp_path):
    fid = {"backbone": "moments", "spacing_mm": 12.0, "shape": [32, 32, 32]}
    truth, rng = write_task(tmp_path / "truth", "ct_generation", metrics=["fid"], fid=fid), np.random.default_rng(0)
    for case, hu in chests("ground-truth", 4).items():
        save(truth / f"{case}.mha", hu, CHEST_AFFINE)
        for team, noise in (("near", 10), ("far", 400)):
            save(tmp_path / "input" / team / f"{case}.mha", hu + rng.normal(0, noise, hu.shape), CHEST_AFFINE)
    results, _ = through_every_command(tmp_path, add_plugin(truth, "moments.py"), "FID_2p5D_Avg", workers=2)
    assert results["near"].details["tasks"]["truth"]["fid"]["dimensions"] == 3


def landmark_task(folder):
    truth = add_plugin(write_task(folder / "truth", "landmark"), "landmark.py")
    (truth / "eval_spec.yaml").unlink()
    for n in range(4):
        (truth / f"c{n}.json").write_text(json.dumps([n, 0, 0]))
        for team, scale in (("near", 1), ("far", 2 + n)):
            (folder / "input" / team).mkdir(parents=True, exist_ok=True)
            (folder / "input" / team / f"c{n}.json").write_text(json.dumps([n, 3 * scale, 4 * scale]))
    return truth


def test_a_kind(tmp_path):
    truth = landmark_task(tmp_path)
    scanjudge.init(truth)
    assert "metrics: [distance]" in (truth / "eval_spec.yaml").read_text()
    assert "thresholds" not in (truth / "eval_spec.yaml").read_text()
    results, _ = through_every_command(tmp_path, truth, "Distance", workers=2)
    assert (results["near"].metrics, results["far"].metrics) == ({"Distance": 5}, {"Distance": 17.5})
    (tmp_path / "input/near/c1.json").unlink()
    with pytest.raises(SubmissionError, match="c1: prediction is missing"):
        scanjudge.check(tmp_path / "input/near", tmp_path / "pack")


def test_a_kinds_reader_refuses_a_file(tmp_path):
    truth = landmark_task(tmp_path)
    (tmp_path / "input/near/c1.json").write_text("[1, 2]")
    with pytest.raises(SubmissionError, match=r"c1.json: file cannot be read \(expected \[x, y, z\]"):
        scanjudge.evaluate(tmp_path / "input/near", truth)
    scores = scanjudge.evaluate(tmp_path / "input/near", truth, on_missing="worst").scores
    assert scores == {"Distance": (3 * 5 + 100) / 4, "FailedCases": 1}


def test_editing_a_plugin_voids_its_cached_cases_and_its_results(tmp_path, caplog):
    truth = lesion_task(tmp_path, "long_axis.py", ["long_axis_error"])
    caplog.set_level(logging.INFO, "scanjudge")

    def score(name):
        caplog.clear()
        result = scanjudge.evaluate(tmp_path / "input/near", truth, cache=tmp_path / "cache", output=tmp_path / name)
        return result.scores["LongAxisError"], "4 of 4 came from the cache" in caplog.text

    before, _ = score("a")
    assert score("b") == (before, True)
    (truth / "long_axis.py").write_text(SOURCES["long_axis.py"].replace("return abs(", "return 0.5 * abs("))
    assert score("c") == (pytest.approx(before / 2), False)
    with pytest.raises(ChallengeError, match=r"plug-ins differ \(long_axis.py\)"):
        scanjudge.rank([tmp_path / "a", tmp_path / "c"], "LongAxisError")


def faulty(body):
    decorator = '@segmentation_metric(key="Mine", higher_is_better=True, best=1.0, worst=0.0)'
    function = f"def mine(pair):\n    if pair.case != 'c2':\n        return 1\n    {body}\n"
    return f"from scanjudge.plugins import *\n{decorator}\n{function}"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("raise ValueError(f'SECRET {pair.reference.sum()}')", "raised ValueError"),
        ("raise BadFileError('SECRET')", "raised BadFileError"),
        ("raise SystemExit('SECRET')", "raised SystemExit"),
        ("pair.reference[:] = False", "raised ValueError"),
        ("return float('nan')", "returned NaN or infinity"),
        ("return 'SECRET'", "did not return a number"),
        ("pass", "did not return a number"),
        ("return 1.001", "gave a value that is better than its `best`"),
    ],
)
def test_a_failing_plugin_is_the_challenges_fault(body, cause, tmp_path):
    truth = lesion_task(tmp_path, "mine.py", ["mine"], faulty(body), on_missing="worst")
    for hide_cases, case in ((False, "c2"), (True, "a case")):
        with pytest.raises(ChallengeError, match=f"{case}: the metric mine of mine.py {cause}") as failure:
            scanjudge.evaluate(tmp_path / "input/near", truth, hide_cases=hide_cases)
        assert "SECRET" not in str(failure.value)


def test_rounding_may_pass_the_best_value(tmp_path):
    truth = lesion_task(tmp_path, "mine.py", ["mine"], faulty("return 1 + 2**-22"))
    assert scanjudge.evaluate(tmp_path / "input/near", truth).metrics["Mine"] == 1


def test_a_score_of_the_whole_set_cannot_pass_the_best_value(tmp_path):
    signed = SOURCES["bias.py"].replace("abs(prediction - reference)", "(reference - prediction)")
    with pytest.raises(ChallengeError, match=r"the whole set: .* better than its `best`"):
        scanjudge.evaluate(tmp_path / "input/near", lesion_task(tmp_path, "bias.py", ["volume_bias"], signed))


@pytest.mark.parametrize(("worst", "stored"), [("-np.inf", None), ("np.float32(0.5)", 0.5)])
def test_any_number_can_be_a_bound(worst, stored, tmp_path):
    source = "import numpy as np\n" + faulty("return 1").replace("worst=0.0", f"worst={worst}")
    truth = lesion_task(tmp_path, "mine.py", ["mine"], source)
    result = scanjudge.evaluate(tmp_path / "input/near", truth, output=tmp_path / "result")
    assert result.tasks["t"].metrics["mine"].worst == stored


@pytest.mark.parametrize("higher_is_better", [True, False])
@pytest.mark.parametrize("worst", [0.0, math.nan])
def test_a_worst_value_must_be_worse_than_the_best(worst, higher_is_better):
    with pytest.raises(ValueError, match="best and worst"):
        Metric(name="mine", key="Mine", higher_is_better=higher_is_better, best=0.0, worst=worst)


def test_a_metric_for_a_misspelt_kind_is_not_dropped_in_silence(tmp_path):
    source = faulty("return 1").replace("@segmentation_metric(", "@metric('segmentaton', ")
    result = scanjudge.evaluate(tmp_path / "input/near", lesion_task(tmp_path, "mine.py", ["dice"], source))
    assert "the metric mine is not scored: 'segmentaton' is no kind (did you mean 'segmentation'?)." in result.notices


def test_a_failing_plugin_leaks_nothing_from_a_worker(tmp_path):
    truth = lesion_task(tmp_path, "mine.py", ["mine"], faulty("raise KeyError('SECRET')"))
    done = run(
        "--input",
        tmp_path / "input/near",
        "--ground-truth",
        truth,
        "--output",
        tmp_path / "out",
        "--workers",
        2,
        "--hide-cases",
    )
    assert done.returncode == 4
    assert "the metric mine of mine.py raised KeyError" in done.stderr.splitlines()[-1]
    assert "SECRET" not in done.stderr and "c2" not in done.stderr
    assert not list((tmp_path / "out").iterdir())
    with pytest.raises(ChallengeError, match=r"c2: .*SECRET.*mine.py, line 6"):
        scanjudge.prepare(truth)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import a_package_that_is_absent", "mine.py: loading the plug-in raised ModuleNotFoundError"),
        (faulty("pass").replace("def mine", "def dice"), "defines the metric dice, which exists"),
        (faulty("pass").replace("worst=0.0", "worst=2.0"), "loading the plug-in raised ValueError"),
        (faulty("pass").replace("def mine", "def mines"), r"'mine' is no metric \(did you mean 'mines'"),
    ],
)
def test_faulty_plugin_files(source, message, tmp_path):
    with pytest.raises(ChallengeError, match=message):
        scanjudge.evaluate(tmp_path / "input/near", lesion_task(tmp_path, "mine.py", ["mine"], source))


def test_a_plugin_belongs_to_its_task_alone(tmp_path, toy):
    truth, submission = toy
    scanjudge.evaluate(tmp_path / "a/input/near", lesion_task(tmp_path / "a", "long_axis.py", ["long_axis_error"]))
    save(submission / "c1.mha", toy_pair()[1])
    (submission / "long_axis.py").write_text(SOURCES["long_axis.py"])
    with pytest.raises(ChallengeError, match="'long_axis_error' is no metric"):
        scanjudge.evaluate(submission, truth, settings={"metrics": ["long_axis_error"]})
    (truth / "task.yaml").write_text("plugins: [../input/long_axis.py]")
    with pytest.raises(ChallengeError, match="must lie in the task's folder"):
        scanjudge.evaluate(submission, truth)


def test_an_entry_point(tmp_path, monkeypatch):
    site = tmp_path / "site"
    (site / "axes-1.0.dist-info").mkdir(parents=True)
    (site / "axes-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: axes\nVersion: 1.0\n")
    (site / "axes-1.0.dist-info/entry_points.txt").write_text("[scanjudge]\naxes = installed_axes\n")
    (site / "installed_axes.py").write_text(SOURCES["long_axis.py"])
    truth = lesion_task(tmp_path, "long_axis.py", ["long_axis_error"])
    from_file = scanjudge.evaluate(tmp_path / "input/near", truth)
    monkeypatch.syspath_prepend(site)
    (truth / "task.yaml").write_text("task: {id: t, kind: segmentation}")
    installed = scanjudge.evaluate(tmp_path / "input/near", truth, workers=2)
    assert installed.scores == from_file.scores
    assert list(installed.tasks["t"].provenance.plugins) == ["axes"]
    unused = scanjudge.evaluate(tmp_path / "input/near", truth, settings={"metrics": ["dice"]})
    assert unused.tasks["t"].provenance.plugins == {}


def test_packages_are_read_without_running_the_plugin(tmp_path):
    from scanjudge.ground_truth.task_files import TaskFiles

    truth = lesion_task(tmp_path, "mine.py", ["dice"], 'import absent\nPACKAGES = ["absent==1.0"]\n')
    assert TaskFiles.read(truth).packages() == ["absent==1.0"]


def test_a_metric_that_leaves_every_case_out_has_no_score(tmp_path):
    source = faulty("return LEFT_OUT").replace("return 1", "return LEFT_OUT")
    with pytest.raises(ChallengeError, match=r"the metric mine of mine\.py left every case out"):
        scanjudge.evaluate(tmp_path / "input/near", lesion_task(tmp_path, "mine.py", ["dice", "mine"], source))


@pytest.mark.parametrize(
    "value", ["1j", "10**400", "1e308", "np.ma.masked", "np.ma.array(1.0, mask=True)", "np.ones(1)"]
)
@pytest.mark.parametrize("role", ["value", "term", "reduction"])
def test_what_is_no_finite_real_number_is_refused_by_name(value, role):
    number = eval(value)
    functions = {
        "value": {"measure": lambda _: number},
        "term": {"measure": lambda _: (1, number), "reduce": Pooled(len)},
        "reduction": {"measure": lambda _: (1,), "reduce": Pooled(lambda _: number)},
    }
    metric = Metric(name="mine", key="Mine", higher_is_better=True, plugin="mine.py", **functions[role])
    if (role, value) == ("term", "np.ones(1)"):  # a term may hold lists
        assert metric.value("c1", None, None, False) == [1, [1]]
        return
    with pytest.raises(ChallengeError, match="the metric mine of"):
        reduced(metric, metric.value("c1", None, None, False))


def reduced(metric, term):
    evidence = Evidence.of(CaseTable({"c1": {WHOLE: {}}}, {"c1": {WHOLE: {metric.name: term}}}))
    return metric.scores(evidence, np.ones((1, 1)), None)[OVERALL].draws[0]


def test_reduce_cannot_change_the_terms():
    popping = Pooled(lambda terms: terms[0][0][0].pop())
    metric = Metric(name="mine", key="Mine", higher_is_better=True, plugin="mine.py", measure=tuple, reduce=popping)
    term = [[[1.0, 2.0]]]
    assert [reduced(metric, term), reduced(metric, term)] == [2, 2]
