"""Ranking rules that a task states, weighted keys, and groups of cases."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk

import scanjudge
from scanjudge import ChallengeError, UsageError
from support import DATA, read_json, run, save, write_result, write_task

LABELS = {"label_space": {0: "background", 1: "a", 2: "b"}}


def bars(a, b):
    """Two bars of these lengths. Against `bars(10, 10)`, a length of n has the Dice 2n / (10 + n)."""
    array = np.zeros((12, 4, 2), np.uint8)
    array[:a, 0], array[:b, 3] = 1, 2
    return array


def dice(length):
    return 2 * length / (10 + length)


def score_all(folder, entries, groups=None, report=False, **spec):
    """`entries` maps a name to its two lengths in each case."""
    truth = write_task(folder / "truth", "segmentation", {"id": "t"}, **LABELS, **{"metrics": ["dice"]} | spec)
    if groups:
        (truth / "groups.csv").write_text(groups)
    for name, cases in entries.items():
        for n, lengths in enumerate(cases):
            save(truth / f"c{n}.mha", bars(10, 10))
            save(folder / "input" / name / f"c{n}.mha", bars(*lengths))
        scanjudge.evaluate(folder / "input" / name, truth, output=folder / name, report=report)
    return [folder / name for name in entries]


def table(ranking):
    return [(entry["name"], entry["rank"], pytest.approx(entry["score"])) for entry in ranking["entries"]]


CROSSED = {"x": [(10, 5)] * 2, "y": [(8, 6)] * 2, "z": [(6, 7)] * 2}


def test_a_stated_rule_needs_no_option(tmp_path):
    folders = score_all(tmp_path, CROSSED, ranking={"metrics": {"Dice_a": 1, "Dice_b": 3}})
    assert table(scanjudge.rank(folders)) == [("z", 1, 1.5), ("y", 2, 2), ("x", 3, 2.5)]
    done = run("rank", *folders)
    assert done.returncode == 0, done.stderr
    assert [line.split()[1] for line in done.stdout.splitlines()[2:5]] == ["z", "y", "x"]
    assert table(scanjudge.rank(folders, {"Dice_a": 3, "Dice_b": 1}))[0] == ("x", 1, 1.5)


def test_patterns_and_a_tie_break(tmp_path):
    four_cases = {name: cases * 2 for name, cases in CROSSED.items()}
    folders = score_all(tmp_path, four_cases, ranking={"metrics": "Dice_*", "tie_break": "Dice_b"})
    assert table(scanjudge.rank(folders, "dice_*")) == [("x", 1, 2), ("y", 1, 2), ("z", 1, 2)]
    ranking = scanjudge.rank(folders)
    assert (list(ranking["metrics"]), ranking["tie_break"]) == (["Dice_a", "Dice_b"], ["Dice_b"])
    assert table(ranking) == [("z", 1, 2), ("y", 2, 2), ("x", 3, 2)]
    assert [entry["rank_interval"] for entry in ranking["entries"]] == [[1, 1], [2, 2], [3, 3]]


def test_ranks_pooled_per_case(tmp_path):
    # x wins region a in two cases of three, and loses region b in all three.
    entries = {"x": [(9, 5), (9, 5), (7, 5)], "y": [(8, 6)] * 3}
    folders = score_all(tmp_path, entries, ranking={"metrics": ["Dice_*"], "method": "pooled_ranks"})
    assert table(scanjudge.rank(folders)) == [("y", 1, 8 / 6), ("x", 2, 10 / 6)]
    assert table(scanjudge.rank(folders, method="rank-then-aggregate")) == [("x", 1, 1.5), ("y", 1, 1.5)]


def test_a_weighted_key(tmp_path):
    weighted = {"Score": {"weights": {"Dice_a": 0.8, "HD95_b": -0.1}, "offset": 0.2}}
    alike_cases = {name: cases * 7 for name, cases in CROSSED.items()}
    folders = score_all(tmp_path, alike_cases, metrics=["dice", "hd95"], weighted_keys=weighted, report=True)
    scores = read_json(tmp_path / "y/details.json")["tasks"]["t"]["scores"]
    assert scores["Score"] == pytest.approx(0.2 + 0.8 * dice(8) - 0.1 * scores["HD95_b"])
    assert read_json(tmp_path / "y/metrics.json")["Score"] == round(scores["Score"], 4)
    ranking = scanjudge.rank(folders, "Score", method="rank-then-aggregate")
    assert ranking["metrics"] == {"Score": "higher"}
    assert ranking["entries"][1]["metrics"]["Score"]["interval"] == pytest.approx([scores["Score"]] * 2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"ranking": {"metrics": ["Dise_a"]}}, r"'Dise_a'.*did you mean 'Dice_a'"),
        ({"ranking": {"metrics": ["Dice"], "method": "pooled-rank"}}, "did you mean 'pooled-ranks'"),
        ({"ranking": {"metrics": ["Dice"], "tiebreak": "Dice"}}, "did you mean 'tie_break'"),
        (
            {"weighted_keys": {"S": {"weights": {"Dice": 1, "HD95": 1}}}, "metrics": ["dice", "hd95"]},
            "which way is better",
        ),
        ({"weighted_keys": {"Dice": {"weights": {"Dice_a": 1}}}}, "share the key Dice"),
        ({"groups": "case,centre\nc0,north\n"}, "groups.csv: 1 case without a row"),
        ({"groups": "case,centre\nc0,n\nc1,s\nc1,n\n"}, "a case has two rows"),
        ({"groups": "c0,north\nc1,south\n"}, "no header with a column of case ids"),
        (
            {"groups": "case,centre\nc0,n\nc1,s\n", "ranking": {"metrics": "Dice", "within": "center"}},
            "did you mean 'centre'",
        ),
    ],
)
def test_a_faulty_rule_is_refused_before_any_scoring(spec, message, tmp_path):
    with pytest.raises(ChallengeError, match=message):
        score_all(tmp_path, {"x": CROSSED["x"]}, **spec)


# x is better at the large centre; y is better at the two small ones.
BY_CENTRE = {"x": [(10, 10)] * 3 + [(8, 8)] * 2, "y": [(6, 6)] * 3 + [(9, 9)] * 2}
CENTRES = "Our sites\n\nCase;Centre;Scanner\nc0.mha;<big>;\nC1;<BIG>;\nc2;<big>;\nc3;north;s1\nc4;south;s1\n"


def test_groups_in_the_details_the_report_and_the_ranking(tmp_path):
    folders = score_all(tmp_path, BY_CENTRE, CENTRES, report=True)
    groups = read_json(tmp_path / "y/details.json")["tasks"]["t"]["groups"]
    assert [(group["column"], group["name"], group["cases"], group["scores"]["Dice"]) for group in groups] == [
        ("Centre", "<big>", ["c0", "c1", "c2"], pytest.approx(dice(6))),
        ("Centre", "north", ["c3"], pytest.approx(dice(9))),
        ("Centre", "south", ["c4"], pytest.approx(dice(9))),
        ("Scanner", "s1", ["c3", "c4"], pytest.approx(dice(9))),
    ]
    assert list(read_json(tmp_path / "y/metrics.json")) == ["Dice", "Dice_a", "Dice_b"]
    ranking = scanjudge.rank(folders, "Dice", output=tmp_path / "board")
    assert [entry["name"] for entry in ranking["entries"]] == ["x", "y"]
    assert [group["entries"][0]["name"] for group in ranking["groups"]] == ["x", "y", "y", "y"]
    for page in ("y/report.html", "board/ranking.html"):
        assert "&lt;big&gt;" in (tmp_path / page).read_text()
    assert table(scanjudge.rank(folders, "Dice", within="centre")) == [("y", 1, 4 / 3), ("x", 2, 5 / 3)]
    with pytest.raises(UsageError, match="needs that column"):
        scanjudge.rank(folders, "Dice", within="tracer")


def test_entries_under_different_rules_need_a_named_metric(tmp_path):
    (x,) = score_all(tmp_path, {"x": CROSSED["x"]}, ranking={"metrics": "Dice_a"})
    (y,) = score_all(tmp_path, {"y": CROSSED["y"]}, ranking={"metrics": "Dice_b"})
    with pytest.raises(ChallengeError, match="different ranking rules"):
        scanjudge.rank([x, y])
    assert scanjudge.rank([x, y], "Dice_b")["entries"][0]["name"] == "y"


def test_a_missing_or_repeated_metric_is_said(tmp_path):
    folders = [write_result(tmp_path / name, [value] * 3) for name, value in (("a", 0.9), ("b", 0.8))]
    with pytest.raises(UsageError, match="state no `ranking`"):
        scanjudge.rank(folders)
    assert "Dice: named more than once" in scanjudge.rank(folders, ["Dice", "dice", "HD95"])["notices"][0]


@pytest.mark.parametrize("change", ["relabel", "shift", "spacing"])
def test_results_from_other_ground_truth_are_refused(change, tmp_path):
    (x,) = score_all(tmp_path, {"x": CROSSED["x"]})
    reference, truth = bars(10, 10), tmp_path / "truth"
    if change == "spacing":
        save(truth / "c0.mha", reference, np.diag([2.0, 2, 2, 1]))
        save(tmp_path / "input/x/c0.mha", bars(10, 5), np.diag([2.0, 2, 2, 1]))
    else:
        save(truth / "c0.mha", reference[:, ::-1].copy() if change == "relabel" else np.roll(reference, 1, 0))
    scanjudge.evaluate(tmp_path / "input/x", truth, output=tmp_path / "again")
    with pytest.raises(ChallengeError, match="ground truth differs"):
        scanjudge.rank([x, tmp_path / "again"], "Dice")


def test_the_references_file_format_is_no_difference(tmp_path):
    (x,) = score_all(tmp_path, {"x": CROSSED["x"]})
    (tmp_path / "truth/c0.mha").unlink()
    save(tmp_path / "truth/c0.nii.gz", bars(10, 10).astype(np.float32))
    scanjudge.evaluate(tmp_path / "input/x", tmp_path / "truth", output=tmp_path / "again")
    assert [entry["rank"] for entry in scanjudge.rank([x, tmp_path / "again"], "Dice")["entries"]] == [1, 1]


def test_a_result_of_release_one_ranks_beside_a_new_one_with_a_notice(tmp_path):
    stored = shutil.copytree(DATA / "format-1", tmp_path / "stored")
    old, truth = stored / "results/a", stored / "ground-truth/brain"
    scanjudge.evaluate(stored / "submission", truth, output=tmp_path / "new")
    ranking = scanjudge.rank([old, tmp_path / "new"], "Dice")
    assert [entry["rank"] for entry in ranking["entries"]] == [1, 1]
    assert ranking["notices"][0].startswith("a: stored with each reference's count of voxels only")
    scanjudge.evaluate(
        stored / "submission", truth, output=tmp_path / "new", settings={"per_region": {"1": {"penalty_mm": 5}}}
    )
    with pytest.raises(ChallengeError, match=r"settings differ \(per_region\)"):
        scanjudge.rank([old, tmp_path / "new"], "Dice")


def test_a_stored_mean_that_counted_healthy_cases_as_perfect_is_corrected(tmp_path):
    folders = [write_result(tmp_path / name, values) for name, values in (("idle", [0, 1, 1]), ("keen", [0.5] * 3))]
    details = read_json(folders[0] / "details.json")
    details["tasks"]["t"]["per_case"] |= {"c001": {}, "c002": {}}
    (folders[0] / "details.json").write_text(json.dumps(details))
    ranking = scanjudge.rank(folders, "Dice")
    assert table(ranking) == [("keen", 1, 0.5), ("idle", 2, 0)]
    assert any("computed again from the cases" in notice for notice in ranking["notices"])


def test_a_groups_name_in_two_unicode_forms_is_one_group(tmp_path):
    (folder,) = score_all(tmp_path, {"x": CROSSED["x"]}, "case,centre\nc0,T\u00fcbingen\nc1,Tu\u0308bingen\n")
    assert [group["cases"] for group in read_json(folder / "details.json")["tasks"]["t"]["groups"]] == [["c0", "c1"]]


@pytest.mark.parametrize("method", [{}, {"method": "aggregate-then-rank"}])
def test_naming_the_default_method_replaces_a_stated_one(method, tmp_path):
    folders = score_all(tmp_path, CROSSED, ranking={"metrics": "Dice", "method": "pooled-ranks"})
    assert scanjudge.rank(folders, **method)["method"] == method.get("method", "pooled-ranks")
    run("rank", *folders, "--output", tmp_path / "board", *(f"--method={name}" for name in method.values()))
    assert read_json(tmp_path / "board/ranking.json")["method"] == method.get("method", "pooled-ranks")


def test_the_normalised_sum(tmp_path):
    entries = {"a": (0.9, 9), "b": (0.8, 1), "c": (0.5, 5)}
    folders = [write_result(tmp_path / name, [dice] * 3, [hd95] * 3) for name, (dice, hd95) in entries.items()]
    ranking = scanjudge.rank(folders, metric={"Dice": 2, "HD95": 1}, method="normalised-sum")
    assert table(ranking) == [("b", 1, 2 * 0.75 + 1), ("a", 2, 2 * 1 + 0), ("c", 3, 2 * 0 + 0.5)]
    alike = [folders[0], write_result(tmp_path / "d", [0.9] * 3, [1] * 3)]
    assert table(scanjudge.rank(alike, ["Dice", "HD95"], method="normalised-sum")) == [("d", 1, 2), ("a", 2, 1)]


@pytest.mark.parametrize(
    "sample", ["segmentation-bare", "classification", "detection", "synthesis", "medmnist_c", "landmark"]
)
def test_init_and_another_folder_name_do_not_split_results(sample, tmp_path):
    folder = DATA / "release-f8856d7" / sample
    task_files = shutil.ignore_patterns("eval_spec.yaml", "manifest_test.json", "participants")
    truth = shutil.copytree(folder / "truth", tmp_path / "truth", ignore=task_files)
    entry = shutil.copytree(folder / "entries/a", tmp_path / "entry")
    if sample == "synthesis":  # the stored images are thinner than SSIM's usual window
        for path in [*truth.rglob("*.mha"), *entry.iterdir()]:
            sitk.WriteImage(sitk.MirrorPad(sitk.ReadImage(path), (0, 0, 0), (2, 2, 4)), path)
    before = scanjudge.evaluate(entry, truth, output=tmp_path / "before", workers=1)
    truth = truth.rename(tmp_path / "moved")
    scanjudge.init(truth, workers=1)
    after = scanjudge.evaluate(entry, truth, output=tmp_path / "after", workers=1)
    assert after.scores == before.scores
    ranking = scanjudge.rank([tmp_path / "before", tmp_path / "after"], next(iter(after.scores)), resamples=20)
    assert [entry["rank"] for entry in ranking["entries"]] == [1, 1]


@pytest.mark.parametrize(
    ("settings", "differing"),
    [
        ({"label_space": {1: "kidney", 2: "cyst"}, "per_region": {"cyst": {"penalty_mm": 5}}}, None),
        ({"metrics": ["hd95", "dice"], "roi": False, "eval_regions": {"b": 2, "a": [1, 1]}}, None),
        ({"label_space": {1: "b", 2: "a"}, "per_region": {"a": {"penalty_mm": 5}}}, "eval_regions"),
        ({"label_space": {1: "kidney", 2: "cyst"}, "per_region": {"kidney": {"penalty_mm": 5}}}, "per_region"),
        ({"eval_regions": {"both": [1, 2], "b": [2]}}, "eval_regions"),
    ],
)
def test_rules_are_compared_and_not_their_spelling(settings, differing, tmp_path):
    (x,) = score_all(tmp_path, {"x": CROSSED["x"]}, metrics=["dice", "hd95"], per_region={"b": {"penalty_mm": 5}})
    scanjudge.evaluate(tmp_path / "input/x", tmp_path / "truth", output=tmp_path / "y", settings=settings, workers=1)
    if differing:
        with pytest.raises(ChallengeError, match=rf"settings differ \({differing}\)"):
            scanjudge.rank([x, tmp_path / "y"], "Dice")
    else:
        assert [entry["rank"] for entry in scanjudge.rank([x, tmp_path / "y"], "Dice")["entries"]] == [1, 1]


def test_the_order_of_a_tables_rows_is_no_difference_and_a_changed_label_is(tmp_path):
    folder = shutil.copytree(DATA / "release-f8856d7/classification", tmp_path / "stored")
    header, *rows = (folder / "truth/labels.csv").read_text().splitlines()
    (folder / "truth/labels.csv").write_text("\n".join([header, *sorted(rows)]))
    scanjudge.evaluate(folder / "entries/a", folder / "truth", output=tmp_path / "sorted", workers=1)
    ranking = scanjudge.rank([folder / "results/a", tmp_path / "sorted"], "AUROC", resamples=20)
    assert [entry["rank_interval"] for entry in ranking["entries"]] == [[1, 1], [1, 1]]
    assert len(ranking["groups"]) == 2
    (folder / "truth/labels.csv").write_text("\n".join([header, rows[0].replace(",1", ",0"), *rows[1:]]))
    scanjudge.evaluate(folder / "entries/a", folder / "truth", output=tmp_path / "changed", workers=1)
    with pytest.raises(ChallengeError, match="ground truth differs"):
        scanjudge.rank([folder / "results/a", tmp_path / "changed"], "AUROC")


def test_regions_that_vary_alike_make_the_overall_interval_no_narrower(tmp_path):
    (result,) = score_all(tmp_path, {"x": [(n, n) for n in (3, 9, 5, 10, 8, 7)]}, metrics=["pooled_dice"])
    (entry,) = scanjudge.rank([result], ["PooledDice", "PooledDice_a"])["entries"]
    assert entry["metrics"]["PooledDice"]["interval"] == pytest.approx(entry["metrics"]["PooledDice_a"]["interval"])
