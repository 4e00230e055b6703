"""The ranking's page in real browsers."""

import re

import numpy as np
import pytest

import scanjudge
from browser import DESKTOP, PHONE, faults_in_firefox, layout_faults, needs_chromium, needs_firefox, watched_page
from ranking.boards import CHINESE, CYRILLIC, MARKUP, NNUNET, entries
from support import save, toy_pair, write_result, write_task

pytestmark = needs_chromium
MANY = [CHINESE, CYRILLIC, MARKUP, "W" * 60, *NNUNET, *(f"team_{n}" for n in range(24))]


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    """Number of entries -> the page."""
    pages = {}
    for names, step in (([MARKUP], 0), ([*NNUNET, MARKUP], 0.1), (MANY, 0.003)):
        folder = tmp_path_factory.mktemp("board")
        results = entries(folder, names, centres=2, step=step)
        scanjudge.rank(results, ["Dice", "HD95"], baseline=MARKUP, resamples=200, output=folder)
        pages[len(names)] = folder / "ranking.html"
    return pages


@needs_firefox
def test_firefox_finds_no_fault_but_those_that_are_planted(boards, tmp_path):
    broken = tmp_path / "broken.html"
    broken.write_text('<head></head><svg width="50"><text x="45" y="20">planted</text></svg><script>planted()</script>')
    faults = ["ReferenceError: planted is not defined", "planted is cut"]
    expected = {f"at {width} px, {fault}" for width in (PHONE, DESKTOP) for fault in faults}
    assert set(faults_in_firefox([*boards.values(), broken], tmp_path)) == expected


def test_every_label_is_legible_on_a_desktop_and_a_phone(boards):
    with watched_page() as page:
        for number, file in boards.items():
            page.goto(file.as_uri())
            for key, group in (("0", "0"), ("1", "2")):
                page.select_option("[name=key]", key)
                page.select_option("[name=group]", group)
                assert page.locator("svg.chart:visible").count() == (4 if number > 1 else 1)
                assert layout_faults(page) == []
            assert page.locator("img").count() == 0


class TestInChromium:
    @pytest.fixture(scope="class")
    @classmethod
    def page(cls):
        with watched_page() as page:
            yield page

    @pytest.fixture
    def shown(self, page, tmp_path):
        def show(results, key, **options):
            ranking = scanjudge.rank(results, key, resamples=200, output=tmp_path / "board", **options)
            page.set_viewport_size({"width": 1280, "height": 850})
            page.goto((tmp_path / "board/ranking.html").as_uri())
            return ranking

        return show

    def test_the_layout_check_finds_each_fault(self, page):
        texts = '<text y="20">one</text><text y="22">two</text><text x="95" y="50">cut</text>'
        page.set_content(f'<svg width="100">{texts}<text y="80" font-size="4">small</text></svg><p>{"m" * 200}</p>')
        faults = " ".join(layout_faults(page))
        for fault in ("one overlaps two", "cut is cut", "small is 4.0 px", "the page is", "runs out of its box"):
            assert fault in faults

    def test_the_reader_chooses_the_key_and_the_group(self, page, boards):
        page.goto(boards[3].as_uri())
        answer = page.locator("main section").first.inner_text()
        assert f"{NNUNET[0]} leads" in answer
        assert re.search(r"Dice: better by 0\.\d{4} \(95% interval", answer)
        assert "The lead is clear" in answer
        page.get_by_label("Key").select_option(label="HD95")
        page.get_by_label("Group").select_option(label="centre site 1 (20 cases)")
        titles = [chart.get_attribute("aria-label") for chart in page.locator("svg.chart:visible").all()]
        assert titles == ["HD95 by case", "Rank stability", "Significance map of HD95", "Ranks by method"]
        assert "leads in centre site 1" in page.locator(".view:visible").inner_text()

    def test_the_board_sorts(self, page, boards):
        page.goto(boards[3].as_uri())
        board = page.locator(".board:visible")
        for heading, names in (("gain over", [MARKUP, *NNUNET[::-1]]), ("HD95", [*NNUNET, MARKUP])):
            board.get_by_role("button", name=heading).first.click()
            assert board.locator("td.text").all_inner_texts() == names

    def test_each_figure_has_every_name_as_typed(self, page, boards):
        page.goto(boards[30].as_uri())
        for chart in page.locator("svg.chart:visible").all():
            text = "".join(chart.locator("text").all_text_contents()).replace(" ", "")
            assert [name for name in MANY if name.replace(" ", "") not in text] == []

    def test_a_phone_shows_scores_and_figures_without_scrolling_sideways(self, page, boards):
        page.set_viewport_size({"width": PHONE, "height": 850})
        page.goto(boards[30].as_uri())
        parts = page.locator(".board td:visible, svg.chart:visible")
        assert max(parts.evaluate_all("all => all.map(each => each.getBoundingClientRect().right)")) <= PHONE
        assert page.locator('td[data-label^="Dice"]:visible').count() == 30

    def test_small_scores_and_gains_keep_their_digits(self, page, shown, tmp_path):
        errors = np.linspace(2e-5, 4e-5, 9)
        shown(
            [write_result(tmp_path / name, errors, errors * times) for name, times in (("a", 1), ("b", 9))],
            "HD95",
            baseline="b",
        )
        row = page.locator(".board tbody tr").first.inner_text()
        assert "3.00e-05" in row
        assert "+0.000240" in row
        assert "| **0.0000300** ± 0.0000068 |" in (tmp_path / "board/table.md").read_text()

    def test_a_group_of_one_case_claims_no_certainty(self, page, shown, tmp_path):
        shown(entries(tmp_path, "abc", cases=3, centres=2, step=0.2), "Dice")
        assert (
            "not certain" in page.locator(".answer").first.inner_text()
        )  # three cases agree by chance one time in four
        page.get_by_label("Group").select_option(label="centre site 1 (1 case)")
        view = page.locator(".view:visible")
        assert "too few cases to say" in view.inner_text()
        assert view.locator('[data-label="95% rank"]').all_inner_texts() == ["too few cases"] * 3
        assert view.locator('svg[aria-label="Rank stability"]').count() == 0

    def test_a_group_shows_the_number_that_decides(self, page, shown, tmp_path):
        ranking = shown(entries(tmp_path, "abc", centres=2, step=0.01), "Dice", method="rank-then-aggregate")
        page.get_by_label("Group").select_option(index=1)
        mean_ranks = page.locator('.view:visible [data-label="mean rank"]').all_inner_texts()
        expected = [entry["score"] for entry in ranking["groups"][0]["entries"]]
        assert list(map(float, mean_ranks)) == pytest.approx(expected, abs=1e-3)

    def test_a_tie_has_no_leader(self, page, shown, tmp_path):
        shown([write_result(tmp_path / name, [0.5, 0.6, 0.7]) for name in "ab"], "Dice")
        assert page.locator(".answer h2").inner_text() == "a and b share the first place"

    def test_failed_cases_are_shown_and_counted(self, page, shown, tmp_path):
        truth = write_task(tmp_path / "truth", "segmentation", on_missing="worst", metrics=["dice"])
        for folder, cases in ((truth, "abcd"), (tmp_path / "whole", "abcd"), (tmp_path / "short", "abc")):
            for case in cases:
                save(folder / f"{case}.mha", toy_pair()[0])
        results = {name: scanjudge.evaluate(tmp_path / name, truth, workers=1) for name in ("whole", "short")}
        ranking = shown(results, ["Dice", "FailedCases"])
        assert "Failed cases, which count against the entry: short (1)." in ranking["notices"]
        assert "short (1)" in page.locator(".answer").inner_text()
        assert page.locator('[data-label^="FailedCases"]').all_inner_texts() == ["0", "1"]
        assert "short (1)." in (tmp_path / "board/table.tex").read_text()
