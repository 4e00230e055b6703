"""Both pages in a real browser."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import medmnist_fixtures
import scanjudge
from support import GLIOMA, save, toy_pair, write_ct_task, write_task

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    complaints = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"]).new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("dialog", lambda dialog: complaints.append(dialog.message) or dialog.dismiss())
        page.on(
            "request",
            lambda request: (
                request.is_navigation_request() or request.url.startswith("data:") or complaints.append(request.url)
            ),
        )
        yield page
        assert page.locator("img").count() == 0
    assert complaints == []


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
    assert all(f"{value:.4f}" in row for row, value in zip(rows, result.metrics.values(), strict=True))
    without_interval = {key: row for key, row in zip(result.metrics, rows, strict=True) if " to " not in row}
    assert set(without_interval) == {"Dice_ET", "HD95_ET"}  # only two cases have that region
    assert all("fewer than 3 cases" in row for row in without_interval.values())
    table = page.locator("table.sortable").first
    assert sorted_by(table, "Dice") == ["c2", MARKUP, "c10"]
    assert sorted_by(table, "Dice") == ["c10", MARKUP, "c2"]
    assert sorted_by(table, "HD95_ET") == ["c10", "c2", MARKUP]
    assert sorted_by(table, "case") == [MARKUP, "c2", "c10"]
    assert page.locator("blockquote").first.inner_text() == MARKUP
    assert page.locator("svg.slice image").count() == 3 * 2 * 3
    assert "FVD_CTNet" in page.locator("section", has_text="Yardstick").inner_text()
    # The worst case's reference region is 10 voxels of 0.5 mm by 5 of 2.5 mm in the coronal plane.
    box = (
        page.locator('svg[aria-label="coronal"] .overlap, svg[aria-label="coronal"] .reference')
        .nth(1)
        .evaluate("e => { const b = e.getBBox(), m = e.getScreenCTM(); return b.width * m.a / (b.height * m.d); }")
    )
    assert box == pytest.approx((10 * 0.5) / (5 * 2.5))
