"""The report's tables in a real browser."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import medmnist_fixtures
import scanjudge
from browser import layout_faults, needs_chromium, watched_page
from scanjudge.core.digits import digits
from scanjudge.testing import Trial, kind_tasks
from support import GLIOMA, save, toy_pair, write_ct_task, write_task

pytestmark = needs_chromium
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def page():
    with watched_page() as page:
        yield page


def sorted_by(table, heading, column=1):
    table.get_by_role("button", name=heading).first.click()
    return table.locator(f"tbody td:nth-child({column})").all_inner_texts()


def test_the_report(page, tmp_path):
    reference, truth = toy_pair()[0], tmp_path / "truth"
    write_task(
        truth / "brain",
        "segmentation",
        label_space=GLIOMA["label_space"],
        eval_regions={MARKUP: [2], "ET": [3]},
        both_empty="skip",
    )
    for case, shift, labels in (("c2", 9, 3), ("c10", 1, 3), (MARKUP, 3, 2)):
        save(truth / "brain" / f"{case}.mha", np.minimum(reference, labels))
        save(tmp_path / "input" / f"{case}.mha", np.roll(np.minimum(reference, labels), shift, 1))
    write_ct_task(truth / "chest", 4)
    (truth / "chest/prompts.csv").write_text("case,prompt\n" + "".join(f"chest_0{n},{MARKUP}\n" for n in range(1, 5)))
    shutil.copytree(scanjudge.example.SUBMISSION / "chest", tmp_path / "input/chest")
    medmnist_fixtures.write(truth / "labels", tmp_path / "input", ["octmnist"], [0])
    result = scanjudge.evaluate(tmp_path / "input", truth, output=tmp_path / "out", report=True, workers=1)

    page.goto(shutil.copy(tmp_path / "out/report.html", tmp_path / "alone.html").as_uri())
    rows = page.locator(".scores tbody tr").all_text_contents()
    assert len(rows) == len(result.metrics)
    assert all(digits(value) in row for row, value in zip(rows, result.scores.values(), strict=True))
    without_interval = {key: row for key, row in zip(result.metrics, rows, strict=True) if " to " not in row}
    assert set(without_interval) == {"Dice_ET", "HD95_ET"}  # only two cases have that region
    assert all("fewer than 3 cases" in row for row in without_interval.values())
    table = page.locator("table.sortable").first
    assert sorted_by(table, "Dice") == ["c2", MARKUP, "c10"]
    assert sorted_by(table, "Dice") == ["c10", MARKUP, "c2"]
    assert sorted_by(table, "HD95_ET") == ["c10", "c2", MARKUP]
    assert sorted_by(table, "case") == [MARKUP, "c2", "c10"]
    assert page.locator("blockquote").first.inner_text() == MARKUP
    assert page.locator("img").count() == 0
    assert page.locator("svg.slice image").count() == 3 * 2 * 3
    assert "FVD_CTNet" in page.locator("section", has_text="Yardstick").inner_text()
    assert layout_faults(page) == []


def opened(page, folder, **options):
    scanjudge.evaluate(folder / "input", folder / "truth", output=folder / "out", report=True, workers=1, **options)
    page.goto((folder / "out/report.html").as_uri())


def write_pairs(folder, names, reference, prediction):
    for name in names:
        save(folder / f"truth/{name}.nii", reference)
        save(folder / f"input/{name}.nii", prediction)


def test_a_failed_case_comes_before_the_worst_and_is_counted(page, tmp_path):
    write_pairs(tmp_path, ["case_1", "case_10", "case_2"], *toy_pair())
    save(tmp_path / "truth/case_3.nii", toy_pair()[0])
    opened(page, tmp_path, on_missing="worst")
    assert page.locator(".viewer > p").first.inner_text().startswith("1 failed")
    assert page.locator(".failed").inner_text().endswith("case_3")
    assert page.locator(".scores tr", has_text="FailedCases").locator("td").all_inner_texts()[1:] == ["1", "a count"]
    names = page.locator(".cases tbody td:first-child").all_inner_texts()
    assert names == ["case_1", "case_2", "case_3 (failed)", "case_10"]


def test_a_perfect_entry_has_no_worst_cases(page, tmp_path):
    write_pairs(tmp_path, "abc", toy_pair()[0], toy_pair()[0])
    opened(page, tmp_path)
    verdict = "The metrics find no error in any case that was sent."
    assert page.locator(".viewer").inner_text().split("\n\n") == ["Worst cases", verdict]


def test_small_scores_keep_their_digits(page, tmp_path):
    image = np.linspace(0, 1, 512, dtype=np.float32).reshape(8, 8, 8)
    write_task(tmp_path / "truth", "synthesis", metrics=["mae"])
    write_pairs(tmp_path, "abc", image, image + np.float32(0.0000316))
    opened(page, tmp_path)
    for table in (".scores", ".viewer table", ".cases"):
        assert page.locator(f"{table} tbody td:nth-child(2)").first.inner_text() == "3.16e-05"


def test_many_regions_with_long_names_in_any_script(page, tmp_path):
    labels = np.arange(24, dtype=np.uint8).repeat(8).reshape(24, 2, 4)
    names = {label: f"печень_segment_of_the_liver_{label}" for label in range(1, 24)}
    write_task(tmp_path / "truth", "segmentation", label_space=names)
    write_pairs(tmp_path, ["肝"], labels, np.where(labels == 23, 0, labels))
    opened(page, tmp_path)
    for summary in page.locator("summary").all():
        summary.click()
    table = page.locator("details", has_text="Dice by region")
    assert table.locator("th").last.inner_text() == f"Dice_{names[23]}"
    assert table.locator("td").all_inner_texts() == ["肝", *["1.0000"] * 22, "0.0000"]
    assert names[1] in page.locator("dl").inner_text()
    assert layout_faults(page) == []
    key = page.locator(".scores td", has_text=f"Dice_{names[23]}")
    assert key.evaluate("cell => getComputedStyle(cell).overflowWrap") == "normal"


def test_a_key_across_groups_has_no_column_among_the_groups(page, tmp_path):
    group_keys = {"WorstDice": {"key": "Dice", "over": "centre", "take": "worst"}}
    write_task(tmp_path / "truth", "segmentation", **GLIOMA | {"metrics": ["dice"], "group_keys": group_keys})
    write_pairs(tmp_path, "ab", *toy_pair())
    (tmp_path / "truth/groups.csv").write_text("case,centre\na,north\nb,south\n")
    opened(page, tmp_path)
    assert "WorstDice" in page.locator(".scores").first.inner_text()
    assert page.locator("section", has_text="Groups").locator("th").all_inner_texts() == ["group", "cases", "Dice"]


@pytest.mark.parametrize(
    ("kind", "mode", "texts"),
    [
        ("registration", None, ["Drawn over images/fixed", "mm. Each blue box is a fixed landmark"]),
        ("points", "landmarks", ["The largest errors: nasion 4.792 mm", "the points span"]),
        ("regression", None, ["a perfect one lies on the dotted line", "+12.11"]),
    ],
)
def test_a_kinds_pictures_say_what_they_show(page, tmp_path, kind, mode, texts):
    task = next(task for task in kind_tasks() if task.kind == kind)
    trial = Trial(replace(task, mode=mode, settings={}) if mode else task, tmp_path)
    scanjudge.evaluate(trial.folder(trial.entry), trial.truth, output=tmp_path / "out", report=True, workers=1)
    page.goto((tmp_path / "out/report.html").as_uri())
    for text in texts:
        page.get_by_text(text).first.wait_for()
    assert layout_faults(page) == []
