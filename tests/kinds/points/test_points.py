"""Points and landmarks from files: their forms, units, empty cases and refusals."""

import json
import re

import numpy as np
import pytest
import yaml
from distributed import Client, LocalCluster

import challenge_layouts
import scanjudge
from scanjudge.contract.readers.points import PointList
from scanjudge.contract.rules import Expected
from scanjudge.core.errors import ChallengeError, SubmissionError
from scanjudge.engine.load import load_tasks, task_folders
from scanjudge.io.grid import Grid
from scanjudge.io.placement import ReferenceGrid
from scanjudge.io.source import Source
from scanjudge.organiser.prepare import write_perfect_submission
from support import ROOT, golden, write_task

PAGE = (ROOT / "docs/points.md").read_text()
MARKED, FOUND = re.findall(r"```csv\n(.*?)```", PAGE, re.DOTALL)
SETTINGS = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
THIRDS = dict.fromkeys(["F1", "Precision", "Recall", "FROC"], pytest.approx(2 / 3))
LANDMARKS = "case,name,x,y,spacing_mm\na,sella,0,0,0.5\na,nasion,10,0,0.5\nb,sella,0,0,0.25\nb,nasion,10,0,0.25\n"
PLACED = "case,name,x,y\na,nasion,10,4\na,sella,6,8\nb,sella,0,4\nb,nasion,10,0\n"
OF_LANDMARKS = {"radius": None, "spacing_mm": "reference", "metrics": ["mre", "sdr"]}


def write(folder, files, name):
    for path, content in (files if isinstance(files, dict) else {name: files}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


@pytest.fixture
def score(tmp_path_factory):
    def scores(found=FOUND, marked=MARKED, options=None, **settings):
        root = tmp_path_factory.mktemp("points")
        truth = write(write_task(root / "truth", "points", **SETTINGS | settings), marked, "cells.csv")
        return scanjudge.evaluate(
            write(root / "found", found, "predictions.csv"), truth, workers=1, **options or {}
        ).scores

    return scores


def listed(*points):
    return {"type": "Multiple points", "points": [{"name": "P", "point": p[:-1], "probability": p[-1]} for p in points]}


BY_CASE = {
    "slide_1.json": listed([12, 11, 0.5, 0.9]),
    "slide_2.csv": "X (px);Y (px);Score\n30,0;34,0;0,8\n",
    "slide_3.json": [{"x": 70, "y": 70, "confidence": 0.3}],
}


def test_the_first_run_of_the_docs(tmp_path):
    truth, found = write(tmp_path / "truth", MARKED, "cells.csv"), write(tmp_path / "found", FOUND, "predictions.csv")
    assert "must state `unit`" in scanjudge.init(truth, kind="points", workers=1).warnings[0]
    with pytest.raises(ChallengeError, match=r"must state `unit`.*`radius`"):
        scanjudge.evaluate(found, truth, workers=1)
    spec = truth / "eval_spec.yaml"
    spec.write_text(yaml.safe_dump(yaml.safe_load(spec.read_text()) | SETTINGS))
    scanjudge.init(truth, workers=1)
    assert scanjudge.check(found, truth, workers=1) == {"truth": 3}
    assert scanjudge.evaluate(found, truth, output=tmp_path / "out", report=True, workers=1).scores == THIRDS
    assert "Errors in slide_1" in (tmp_path / "out/report.html").read_text()


def test_either_side_may_have_a_file_for_each_case(score):
    marked = {"slide_1.json": [[10, 10], [50, 50]], "slide_2.csv": "x,y\n30,30\n", "slide_3.json": {"points": []}}
    assert score(BY_CASE | {"config.json": {"epochs": 3}}) == score(marked=marked) == score(BY_CASE, marked) == THIRDS


def test_a_case_list_names_the_cases_without_points(score):
    unlisted = MARKED.replace("slide_3,,\n", "")
    assert (
        score(marked={"cells.csv": unlisted, "manifest_test.json": {"test": ["slide_1", "slide_2", "slide_3"]}})
        == THIRDS
    )
    with pytest.raises(SubmissionError, match=r"cases that the task does not list.*slide_3"):
        score(marked=unlisted)


def test_a_case_without_rows_is_empty_and_one_without_a_file_is_missing(score):
    assert score(FOUND.replace("slide_3,70,70,0.3\n", ""))["F1"] == pytest.approx(0.8)
    assert score(BY_CASE | {"slide_3.json": []})["F1"] == pytest.approx(0.8)
    assert score("case,x,y\n") == score({"predictions.json": {"points": []}}) == dict.fromkeys(THIRDS, 0)
    less = {name: content for name, content in BY_CASE.items() if name != "slide_3.json"}
    with pytest.raises(SubmissionError, match="slide_3: prediction is missing"):
        score(less)
    worst = score(less, on_missing="worst")
    assert (worst["Precision"], worst["FROC"], worst["FailedCases"]) == (2 / 10_002, 0, 1)
    assert score(less, options={"cases": "submitted"}) == score(options={"cases": ["slide_1", "slide_2"]})


def test_flooding_with_equal_confidences_gains_nothing(score):
    rows = [f"slide_{case},{x},{y},1\n" for case in (1, 2, 3) for x in range(0, 80, 4) for y in range(0, 80, 4)]
    scores = score("case,x,y,probability\n" + "".join(rows))
    assert (scores["Recall"], scores["Precision"], scores["FROC"]) == (1, 3 / 1200, 0)


@pytest.mark.parametrize(
    ("settings", "recall"),
    [
        ({"radius": "4 px"}, 2 / 3),
        ({"radius": "4 px", "at_radius": "miss"}, 1 / 3),
        ({"radius": "2 um", "spacing_mm": 0.0005}, 2 / 3),
        ({"radius": "3 mm", "spacing_mm": [1, 0.5]}, 2 / 3),
        ({"radius": "3 mm", "spacing_mm": [0.5, 1]}, 1 / 3),
        ({"radius": "0.003 mm", "unit": "µm"}, 1 / 3),
        ({"threshold": 0.9}, 1 / 3),
    ],
)
def test_lengths_and_thresholds(score, settings, recall):
    assert score(**settings)["Recall"] == pytest.approx(recall)


def test_a_neutral_point_need_not_be_found_and_excuses_a_false_one(score):
    marked = "case,x,y,neutral\nslide_1,10,10,0\nslide_1,50,50,1\nslide_2,30,30,\nslide_3,71,71,true\n"
    assert score(marked=marked) == dict.fromkeys(THIRDS, 1)


def test_dask_and_the_cache_change_no_score(score, tmp_path):
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(host="127.0.0.1", protocol="tcp://", **options) as cluster, Client(cluster) as client:
        assert score(BY_CASE, options={"scheduler": client, "cache": tmp_path / "cache"}) == THIRDS
    assert score(BY_CASE, options={"cache": tmp_path / "cache"}) == THIRDS
    assert len(list((tmp_path / "cache").rglob("*.npz"))) == 1
    assert score(BY_CASE, options={"cache": tmp_path / "cache"}, radius="3 px")["Recall"] == pytest.approx(1 / 3)


def test_points_match_within_their_class(score):
    marked = "case,x,y,class\na,0,0,1\na,20,0,2\na,40,0,2\na,60,0,2\n"
    found = "case,x,y,class,score\na,0,0,1.0,1\na,20,0,tumour,1\na,40,0,1,1\na,60,0,debris,1\n"
    settings = {"classes": {1: "immune", 2: "tumour"}, "ignored_classes": ["debris"], "metrics": ["f1"]}
    assert score(found, marked, **settings) == pytest.approx({"F1": 7 / 12, "F1_immune": 2 / 3, "F1_tumour": 1 / 2})
    assert score(found, marked, **settings, average="pooled")["F1"] == pytest.approx(4 / 7)
    assert score(found, marked, classes=[])["F1"] == 1
    with pytest.raises(SubmissionError, match=r"class is empty or unknown.*row 3"):
        score(found, marked)


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (FOUND.replace("x,y", "x_mm,y_mm"), "another unit than the task's"),
        (FOUND.replace("probability", "z"), "points are 3D, but the task is 2D"),
        (FOUND.replace("probability", "area"), "no confidence"),
        (FOUND.replace("probability", "x_pred"), "several columns could hold the x"),
        (FOUND.replace("12", "nan"), "not a finite number.*row 2"),
        (FOUND.replace("12", ""), "lacks a coordinate.*row 2"),
        (FOUND.replace("12", '"1,200"'), "decimals or thousands"),
        (FOUND.replace("slide_2", "slide_02"), "ids are unknown while cases have no rows"),
        (FOUND.replace("slide_2", "SLIDE_1"), "spelt in several ways"),
        (FOUND.replace("case", "number"), "belong to no case"),
        (FOUND.partition("\n")[2], "no columns of coordinates"),
        (BY_CASE | {"all.csv": FOUND}, "several sets of points"),
        (BY_CASE | {"slide_1_gt.json": [[10, 10]]}, "duplicate files"),
        (BY_CASE | {"slide_1.json": [[True, 10]]}, "not a finite number"),
        (BY_CASE | {"slide_1.json": [[1, 2, 3, 4]]}, "too many coordinates"),
    ],
)
def test_a_faulty_submission_is_refused(score, found, message):
    with pytest.raises(SubmissionError, match=message):
        score(found)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"radius": 5}, "write a length with its unit"),
        ({"radius": "5 mm"}, "State a pixel's size"),
        ({"unit": "mm"}, "has a length in px"),
        ({"metrics": ["f1", "mre"]}, "`mre` is for landmarks only"),
        ({"false_positives_per": "mm2"}, "need `area_unit`"),
        ({"radius": "reference"}, "needs one column"),
        ({"marked": "case,x,y,z\na,1,2,0\nb,3,4,0\n"}, "could be 2D or 3D"),
        ({"marked": "case,x,y,name\na,1,2,tumour\nb,3,4,immune\n"}, "could be classes"),
        ({"marked": MARKED + "Marked in May\n"}, "could be a note"),
        ({"marked": MARKED + "```\n"}, "could be a note"),
        ({"marked": "case,x,y\na,,\n"}, "no marked point"),
        ({"marked": {"a.csv": MARKED, "b.csv": MARKED}}, "in several files"),
        (OF_LANDMARKS | {"marked": LANDMARKS, "on_missing": "worst"}, "must state `worst_error`"),
        (OF_LANDMARKS | {"marked": LANDMARKS + "b,sella,1,1,0.25\n"}, "given twice"),
        (OF_LANDMARKS | {"marked": LANDMARKS.replace("0.5", "0.1", 1)}, "more than one pixel size"),
    ],
)
def test_a_task_with_no_one_reading_is_refused(score, settings, message):
    with pytest.raises(ChallengeError, match=message):
        score(**settings)


def test_a_3d_task_refuses_2d_points(score):
    marked = "case,x,y,z\nslide_1,12,11,6\nslide_2,30,34,0\nslide_3,,,\n"
    assert score(marked.replace("6", "0"), marked, metrics=["recall"]) == {"Recall": 0.5}
    with pytest.raises(SubmissionError, match="points are 2D, but the task is 3D"):
        score(marked=marked)


def test_landmarks_are_paired_by_name_and_scaled_by_case(score, tmp_path):
    options = {"output": tmp_path, "report": True}
    scores = score(PLACED, LANDMARKS, options, **OF_LANDMARKS, success_within=["1.5 mm", "2 mm"])
    assert scores == {"MRE": 2, "MRE_sella": 3, "MRE_nasion": 1, "SDR": 0.625, "SDR_1_5mm": 0.5, "SDR_2mm": 0.75}
    assert "Errors in a" in (tmp_path / "report.html").read_text()


def test_a_missing_landmark_fails_its_case_and_a_doubled_one_is_refused(score):
    less, lenient = PLACED.replace("a,sella,6,8\n", ""), OF_LANDMARKS | {"on_missing": "worst", "worst_error": "4 mm"}
    for marked in (LANDMARKS, LANDMARKS.replace("a,sella,0,0,0.5\n", "")):
        with pytest.raises(SubmissionError, match=r"a: a landmark is missing \(sella"):
            score(less, marked, **OF_LANDMARKS)
    assert [score(found, LANDMARKS, **lenient)["MRE"] for found in (PLACED, less)] == [1.75, 2.25]
    with pytest.raises(SubmissionError, match="a landmark is given twice"):
        score(PLACED + "a,Sella,0,0\n", LANDMARKS, **lenient)


@pytest.mark.parametrize("bundle", ["monkey", "midog22", "ocelot23", "unicorn_nodules", "cl_detection23"])
def test_the_references_get_a_bundles_best_values(bundle, tmp_path):
    challenge_layouts.write(bundle, tmp_path, golden("challenges"))
    scanjudge.init(tmp_path / "truth", benchmark=bundle, workers=1)
    write_perfect_submission(*load_tasks(task_folders(tmp_path / "truth")), tmp_path / "perfect")
    scores = scanjudge.evaluate(tmp_path / "perfect", tmp_path / "truth", workers=1).scores
    if bundle == "monkey":  # two of its 144 cells lie on one spot, and its matching finds only one of those
        assert scores.pop("FROC_inflammatory-cells") == pytest.approx(143 / 144)
        del scores["FROC"]
    assert scores == {key: 0 if key.startswith("MRE") else 1 for key in scores}


@pytest.mark.parametrize("bundle", ["monkey", "midog22", "ocelot23", "cl_detection23"])
def test_an_algorithms_jobs_score_as_its_files_do(bundle, tmp_path):
    challenge_layouts.write(bundle, tmp_path, golden("challenges"))
    files, jobs = tmp_path / "submission", []
    for pk, path in enumerate(sorted(files.iterdir())):
        outputs = {file.name: file for file in path.glob("*")} or {"cells.json": path}
        write(tmp_path / f"jobs/{pk}/output", {name: file.read_text() for name, file in outputs.items()}, "")
        names = [f"{path.stem}_PAS_CPG.tif", f"{path.stem}_mask.tif"] if path.is_dir() else [f"{path.stem}.tiff"]
        inputs = [{"image": {"name": name if bundle in ("monkey", "midog22") else "stack.mha"}} for name in names]
        sockets = [{"socket": {"slug": name, "relative_path": name}} for name in outputs]
        jobs.append({"pk": str(pk), "inputs": inputs, "outputs": sockets})
    write(tmp_path / "jobs", {"predictions.json": jobs}, "")
    options = {"ground_truth": tmp_path / "truth", "benchmark": bundle, "workers": 1}
    of_jobs = scanjudge.evaluate(tmp_path / "jobs", platform="grand-challenge-algorithm", **options)
    assert of_jobs.scores == scanjudge.evaluate(files, **options).scores


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("predictions.csv", "slide_1,1,1\n"),
        ("predictions.csv", "case,x,y\n"),
        ("team.csv", "case,x,y\n"),
        ("team.csv", "case,cx,cy\nslide_1,1,1\n"),
        ("team.json", [{"image": "slide_1", "cx": 1, "cy": 1}]),
        ("team.txt", "slide_1 1 1\n"),
        ("my_predictions.xls", ""),
        ("slide_1.geojson", {}),
        ("slide_1_found.csv", "1,1\n"),
    ],
)
def test_a_copy_of_the_truth_never_stands_in_for_a_faulty_prediction(score, name, content):
    copies = {"slide_1.json": [[10, 10], [50, 50]], "slide_2.json": [[30, 30]], "slide_3.json": []}
    for copy in ({"cells.csv": MARKED}, copies):
        with pytest.raises(SubmissionError, match=f"several sets of points.*{name}"):
            score(copy | {name: content}, metrics=["f1"])


def test_nor_do_its_columns_but_notes_are_harmless(score):
    with pytest.raises(SubmissionError, match=r"could hold the coordinates \(cx, cy"):
        score("case,x,y,cx,cy\nslide_1,10,10,1,1\n", metrics=["f1"])
    notes = {"README.txt": "Run 2 of 3", "times.csv": "case,seconds\nslide_1,3\nslide_2,4\n"}
    assert score({"predictions.csv": FOUND, **notes}) == THIRDS


PER_MM2 = {"metrics": ["froc"], "false_positives_per": "mm2"}
SLICES, TYPES = "case,x,y,slice\na,1,1,3\na,50,50,90\n", "case,x,y,lineage\na,1,1,tumour\na,50,50,immune\n"
OF_VOXELS = {"marked": {"a.json": [{"name": "L", "point": [1, 1, 1]}]}, "coordinates": ["z", "y", "x"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"marked": TYPES}, "`lineage`, which could be classes"),
        ({"marked": "case,x,y,type\na,1,1,1\nb,1,1,2\n"}, "`type`, which could be classes"),
        ({"marked": SLICES}, "`slice`, which could be a third axis"),
        ({"marked": {"nodules.csv": MARKED, "excluded.csv": "case,x,y\nc,1,1\n"}}, "in several files.*`neutral`"),
        ({"marked": {"001.txt": "1,1\n5,5\n"}}, "001.txt: points are not read"),
        (PER_MM2 | {"marked": "case,x,y,area_um\na,1,1,9\n", "area_unit": "mm"}, "another unit than `area_unit`"),
        (OF_LANDMARKS | {"marked": LANDMARKS, "spacing_mm": 0.5}, "another pixel size than `spacing_mm`"),
        (OF_LANDMARKS | {"marked": LANDMARKS.replace("spacing_mm", "pixel_size")}, "pixel size has no unit"),
        (OF_LANDMARKS | {"marked": {"a.json": {"spacing": [3, 1], "points": [[1, 1]]}}}, "spacing_x_mm"),
        (OF_LANDMARKS | OF_VOXELS | {"spacing_mm": [3, 1, 0.5]}, "{z: 3, y: 1, x: 0.5}"),
    ],
)
def test_what_the_ground_truth_says_is_never_dropped(score, settings, message):
    with pytest.raises(ChallengeError, match=re.escape(message) if "{" in message else message):
        score(**settings)


def test_the_settings_that_those_refusals_name(score):
    assert score(SLICES.replace("90", "7"), SLICES, metrics=["f1"], columns={"z": "slice"}) == {"F1": 0.5}
    assert score(TYPES, TYPES, metrics=["f1"], classes=[]) == {"F1": 1}
    by_axis = OF_LANDMARKS | OF_VOXELS | {"spacing_mm": {"z": 3, "y": 1, "x": 0.5}}
    assert score({"a.json": [{"name": "L", "point": [2, 1, 1]}]}, **by_axis)["MRE"] == 3
    in_um = LANDMARKS.replace("spacing_mm", "pixel size (µm/px)").replace("0.5", "500").replace("0.25", "250")
    assert score(PLACED, in_um, **OF_LANDMARKS)["MRE"] == 2


@pytest.mark.parametrize("column", ["area_um2", "Area (µm²)", "area [um^2]"])
def test_an_areas_unit_may_be_squared(score, column):
    marked, found = f"case,x,y,{column}\na,10,10,1000000\n", "case,x,y,score\na,10,10,.1\na,90,90,.5\n"
    assert score(found, marked, **PER_MM2, area_unit="um") == {"FROC": pytest.approx(4 / 7)}


def test_a_landmark_without_coordinates_costs_only_where_it_is_marked(score, tmp_path):
    found, settings = PLACED.replace("sella,6,8", "sella,,"), OF_LANDMARKS | {"worst_error": "10 mm"}
    assert score(found, LANDMARKS.replace("a,sella,0,0", "a,sella,,"), **settings)["MRE"] == (2 + 0.5) / 2
    scores = score(found, LANDMARKS, {"output": tmp_path, "report": True}, **settings)
    assert (scores["MRE"], scores["SDR"]) == ((6 + 0.5) / 2, 0.75)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a;1.024;930\n", "a point could mark decimals or thousands"), ("a;2.000;12,5\n", "both commas and points")],
)
def test_a_point_that_marks_thousands_is_no_decimal_point(score, rows, message):
    with pytest.raises(ChallengeError, match=message):
        score(marked="case;x;y\n" + rows)


@pytest.mark.parametrize(
    "found",
    [
        "case;x;y;score\nslide_1;12,5;11;0,9\nslide_2;30;34,125;0,8\nslide_3;70;70;0,3\n",
        "case;x;y;score\nslide_1;12.500;11.000;0.9\nslide_2;30.000;34.125;0.8\nslide_3;700.000;70.000;0.3\n",
        "case;x;y;score\nslide_1;12,125;11,375;0,9\nslide_2;30;34,125;0,8\nslide_3;70;70;0,3\n",
        "case,x,y,score\nslide_1,9.125,11,0.9\nslide_2,30,34.125,0.8\nslide_3,700,70,0.3\n",
        "case,x,y,score\nslide_1,9.250,11,0.9\nslide_2,30.000,34,0.8\nslide_3,70.125,700,0.3\n",
        FOUND + "slide_2,NA,NA,NA\n",
    ],
)
def test_numbers_as_spreadsheets_and_r_write_them(score, found):
    assert score(found) == THIRDS


def test_a_decimal_comma_in_the_confidences_casts_doubt_on_points_in_the_coordinates(score):
    with pytest.raises(SubmissionError, match="both commas and points"):
        score("case;x;y;score\nslide_1;12.048;11.024;0,9\n")


def test_a_stated_column_is_told_from_one_in_another_letter_case(score):
    assert (
        score(marked="X,case,x,y\n1,slide_1,10,10\n2,slide_1,50,50\n3,slide_2,30,30\n4,slide_3,,", columns={"x": "x"})
        == THIRDS
    )


def test_the_likeliest_column_of_classes_is_proposed(score):
    marked = "case,x,y,Object ID,Classification\na,1,1,f3a,Tumor\na,9,9,b7c,Stroma\na,5,5,e1d,Tumor\n"
    with pytest.raises(ChallengeError, match="`Classification`, which could be classes, as could Object ID"):
        score(marked=marked)


def test_no_points_have_as_many_axes_as_the_case(tmp_path):
    reader = PointList(unit="mm")
    (tmp_path / "a.csv").write_text("x,y,z\n")
    (tmp_path / "a.json").write_text("[]")
    assert reader.read((Source.of(tmp_path / "a.csv"),), Expected("a")).value.coordinates.shape == (0, 3)
    for depth, axes in ((1, 2), (5, 3)):
        expected = Expected("a", grid=ReferenceGrid(Grid.placed((4, 4, depth), 3, np.eye(3), np.zeros(3))))
        assert reader.empty(expected).coordinates.shape == (0, axes)
        assert reader.read((Source.of(tmp_path / "a.json"),), expected).value.coordinates.shape == (0, axes)


def with_column(name, *cells):
    rows = [f"a,{10 + 20 * place},10,{cell}\n" for place, cell in enumerate(cells)]
    return f"case,x,y,{name}\n" + "".join(rows)


IN_SLICES = "case,name,x,y,z,pixel_size_mm,slice_thickness\na,L,1,1,4,0.5,5\nb,L,1,1,9,0.5,5\n"
ABSENT = "case,name,x,y,visible\na,sella,5,5,1\na,nasion,0,0,0\n"
IN_PIXELS = OF_LANDMARKS | {"spacing_mm": 1}
IN_MM = OF_LANDMARKS | {"unit": "mm", "spacing_mm": None}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"marked": with_column("cls", 0, 1, 1)}, "`cls`, which could be classes"),
        ({"marked": with_column("category_id", 1, 2)}, "`category_id`, which could be classes"),
        ({"marked": with_column("PatientID", 1017, 1032)}, "columns: {case: PatientID}"),
        ({"marked": with_column("SliceNumber", 40, 71)}, "`SliceNumber`, which could be a third axis"),
        ({"radius": "7.5 um", "spacing_mm": 0.25}, "radius is under 0.1 px"),
        ({"spacing_mm": "0.25 um"}, "spacing_mm: write a size in mm above 0 without its unit"),
        ({"classes": {1: "TIL", 2: "TIL"}}, "two values have one name"),
        ({"marked": TYPES, "columns": {"class": "linage"}}, "did you mean 'lineage'"),
        ({"marked": with_column("skip", 0, 1), "columns": {"neutral": "skp"}}, "did you mean 'skip'"),
        ({"marked": with_column("level", 3, 9), "columns": {"z": "levl"}}, "did you mean 'level'"),
        ({"false_positives": [0, 25, 0, 5, 1]}, "a rate is listed twice"),
        ({"area_unit": "mm"}, "state `false_positives_per`"),
        (OF_LANDMARKS | {"marked": IN_SLICES}, "may not hold along z"),
        (IN_PIXELS | {"marked": ABSENT}, "seem to say that it is absent"),
        (IN_PIXELS | {"marked": "case,name,x,y\na,sella,5,5\na,nasion,-1,-1\n"}, "seem to say that it is absent"),
        (IN_PIXELS | {"marked": "case,name,x,y\na,sella,5,5\na,nasion,-999,-999\n"}, "seem to say that it is absent"),
        (IN_MM | {"marked": "case,name,x,y\na,sella,5,5\na,nasion,-1,-1\n"}, "seem to say that it is absent"),
    ],
)
def test_an_organisers_slip_is_not_scored(score, settings, message):
    with pytest.raises(ChallengeError, match=re.escape(message)):
        score(**settings)


@pytest.mark.parametrize(
    "marked",
    [
        with_column("FindingID", 1, 2, 3),
        with_column("Mean", 12, 13, 13),
        with_column("diameter", 4, 10, 4),
        with_column("probability", 1, "1.0", 1),
        with_column("patient_id", 7, 7, 7),
        with_column("unit", "pixels", "pixels"),
        "case,x,y,site\na,1,1,1\na,9,9,1\nb,1,1,2\n",
        "case,x,y\na,-1,-1\na,0,0\na,-30,4\n",
        "Image,Centroid X px,Y coordinate\na,1,1\n",
    ],
)
def test_numberings_and_measurements_are_no_classes(score, marked):
    assert score(marked, marked, metrics=["f1"]) == {"F1": 1}


def test_slices_may_be_thicker_than_pixels(score):
    found = "case,name,x,y,z\na,L,1,1,5\nb,L,3,1,9\n"
    assert score(found, IN_SLICES, **OF_LANDMARKS, columns={"spacing_z": "slice_thickness"})["MRE"] == (5 + 1) / 2


def test_ignored_classes_are_dropped_where_the_others_play_no_part(score):
    marked = with_column("class", "tumour", "debris", "immune")
    found = with_column("class", "immune", "debris", "immune", "debris")
    settings = {"metrics": ["f1"], "ignored_classes": ["debris"]}
    assert score(found, marked, classes=[], **settings) == {"F1": 1}
    assert score(found, "case,x,y\na,10,10\na,50,10\n", **settings) == {"F1": 1}


def test_a_column_may_state_the_unit(score):
    with pytest.raises(SubmissionError, match="the file says mm"):
        score(with_column("Unit", "mm"), with_column("note", ""), metrics=["f1"])


@pytest.mark.parametrize(("row", "is_doubted"), [("a,10,10", False), ("a,0.1,0.1", True)])
def test_another_scale_is_suspected_only_where_points_miss(tmp_path, row, is_doubted):
    truth = write_task(tmp_path / "truth", "points", unit="px", radius="5 px")
    write(truth, "case,x,y\na,10,10\na,900,900\n", "cells.csv")
    found = write(tmp_path / "found", f"case,x,y\n{row}\n", "predictions.csv")
    assert ("another scale" in str(scanjudge.evaluate(found, truth, workers=1).notices)) == is_doubted
