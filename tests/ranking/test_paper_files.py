"""The tables and figures that `rank` writes for a paper."""

import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import scanjudge
from ranking.boards import CHINESE, CYRILLIC, MARKUP, NNUNET, entries
from scanjudge import UsageError
from scanjudge.ranking import figures, latex
from scanjudge.ranking.files import _file_names
from scanjudge.results.keys import METHODS
from support import GLIOMA, save, toy_pair, write_result, write_task

AWKWARD = ["u_net & 50%", r"[a]{b}#$x^2$~\relax", 'a|b--c **d** `e` "f"', MARKUP, "=1+1 β-VAE Ω é", *NNUNET]
needs_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="Poppler is not installed")


def text_of(pdf):
    return subprocess.run(["pdftotext", "-raw", pdf, "-"], capture_output=True, text=True, check=True).stdout


def figures_in(folder):
    return sorted(path.name for path in (folder / "figures").iterdir())


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    results = entries(folder, AWKWARD, step=0.02)
    ranking = scanjudge.rank(results, ["Dice*", "HD95*"], holm=True, baseline=AWKWARD[0], output=folder)
    return folder, ranking, results


def test_the_summary_is_that_of_pandas_on_cases_csv(tmp_path):
    truth = write_task(tmp_path / "truth", "segmentation", **GLIOMA | {"both_empty": "skip"})
    for case in range(6):
        reference = np.minimum(toy_pair()[0], 3 if case else 2)  # the first case has no ET
        save(truth / f"c{case}.mha", reference)
        for shift, name in enumerate("ab"):
            save(tmp_path / "input" / name / f"c{case}.mha", np.roll(reference, case + shift, 1))
    for name in "ab":
        scanjudge.evaluate(tmp_path / "input" / name, truth, output=tmp_path / name, workers=1)
    ranking = scanjudge.rank([tmp_path / "a", tmp_path / "b"], ["Dice", "HD95_ET"], output=tmp_path / "board")
    summary = pandas.read_csv(tmp_path / "board/summary.csv", index_col=["entry", "key"])
    assert list(summary) == ["n", "mean", "sd", "median", "q1", "q3", "low", "high"]
    assert list(summary.n) == [6, 5, 6, 5]
    for entry in ranking["entries"]:
        cases = pandas.read_csv(tmp_path / entry["name"] / "cases.csv")
        dice = cases.query("metric == 'dice'").groupby("case").value.mean()
        for key, values in (("Dice", dice), ("HD95_ET", cases.query("metric == 'hd95' and region == 'ET'").value)):
            described = values.describe()[["count", "mean", "std", "50%", "25%", "75%"]]
            expected = [*described, *entry["metrics"][key]["interval"]]
            assert list(summary.loc[entry["name"], key]) == pytest.approx(expected, abs=1e-12)


def test_comparisons_hold_each_pairs_gain_and_test(tmp_path):
    rng = np.random.default_rng(0)
    distances = {name: rng.normal(mean, 1, 40) for name, mean in (("far", 9), ("near", 7), ("=next", 7.1))}
    results = {name: write_result(tmp_path / name, [1] * 40, values) for name, values in distances.items()}
    ranking = scanjudge.rank(results, "HD95", baseline="far", output=tmp_path)
    rows = pandas.read_csv(tmp_path / "comparisons.csv").replace("'=next", "=next").set_index(["entry", "rival"])
    assert len(rows) == 6
    for (entry, rival), row in rows.iterrows():
        p = stats.wilcoxon(distances[entry], distances[rival], alternative="less", method="approx", correction=True)[1]
        assert (row.gain, row.p) == pytest.approx(((distances[rival] - distances[entry]).mean(), p))
        assert row.significant == (rival == "far")
    best = ranking["entries"][0]
    assert list(rows.loc[(best["name"], "far"), ["low", "high"]]) == pytest.approx(
        best["metrics"]["HD95"]["gain"]["interval"]
    )


def test_the_markdown_table_keeps_names_and_marks_the_best_and_the_worse(board):
    folder, ranking, _ = board
    *rows, _, caption = (folder / "table.md").read_text().splitlines()
    tokens = MarkdownIt().enable("table").parse("\n".join(rows))
    cells = np.array([token for token in tokens if token.type == "inline"], object).reshape(len(AWKWARD) + 1, -1)
    header = [cell.content for cell in cells[0]]
    assert header[:4] == ["Rank", "Entry", "Mean rank", "Dice ↑"]
    names = [[(part.type, part.content) for part in cell.children] for cell in cells[1:, 1]]
    assert names == [[("text", entry["name"])] for entry in ranking["entries"]]
    distances = [entry["metrics"]["HD95"]["value"] for entry in ranking["entries"]]
    best, column = int(np.argmin(distances)), [cell.content for cell in cells[1:, header.index("HD95 (mm) ↓")]]
    assert [cell.startswith("**") for cell in column] == [row == best for row in range(len(column))]
    is_worse = [p < 0.05 for p in ranking["significance"]["HD95"]["p"][best]]
    assert [cell.endswith(r"\*") for cell in column] == is_worse
    assert 0 < sum(is_worse) < len(column) - 1
    assert re.search("standard deviation over 40 cases.*one-sided Wilcoxon.*0.05.*Holm", caption)


@needs_poppler
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize("document", ["table", "paper"])
def test_the_latex_table_compiles_alone_and_in_a_paper(document, board, tmp_path):
    shutil.copy(board[0] / "table.tex", tmp_path)
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}The end.\end{document}")
    line = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", document]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout
    text = re.sub(r"[\s_]", "", text_of(tmp_path / f"{document}.pdf"))  # LaTeX draws an underscore as a rule
    for name in ("unet&50%", "[a]{b}#", r"\relax", "a|b--c**d**", "<imgsrc=x", "3dlowres", "β-VAE"):
        assert text.count(name) == 2  # four keys take two tables
    assert ("Theend." in text) == (document == "paper")


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    """Two entries that are all but equal, and a very bad one."""
    folder, rng = tmp_path_factory.mktemp("regression"), np.random.default_rng(0)
    truth, noise = rng.uniform(100, 900, 30), rng.normal(0, 40, 30)
    scales = {"truth": 0, "ResNet-50 (ImageNet)": 1, "ViT-B16 + augmentation": 1 + 1e-9, "ours": 300}
    for name, scale in scales.items():
        (folder / name).mkdir()
        table = pandas.DataFrame({"case": [f"c{n}" for n in range(30)], "area": truth + scale * noise})
        table.to_csv(folder / name / "labels.csv", index=False)
    write_task(folder / "truth", "regression", metrics=["mae", "rmse", "r2"])
    results = {name: scanjudge.evaluate(folder / name, folder / "truth") for name in list(scales)[1:]}
    scanjudge.rank(results, ["MAE", "RMSE", "R2"], resamples=100, output=folder / "board")
    return folder / "board"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_a_table_with_intervals_fits_the_page(columns, regression, tmp_path):
    table = (regression / "table.tex").read_text()
    assert r"\centering" in table  # without it, LaTeX might not warn
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[{columns}]{{article}}\begin{{document}}{table}\end{{document}}"
    )
    line = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper"]
    assert "Overfull" not in subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stdout


@needs_poppler
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize(("name", "number", "pages"), [(NNUNET[0], 30, 2), ("team", 30, 1), ("team", 70, 2)])
def test_no_row_runs_off_the_page(name, number, pages, tmp_path):
    rows = [[latex.escaped(f"{name}_{n}"), *["0.859 $\\pm$ 0.052"] * 3] for n in range(number)]
    table = latex.table([["Entry", "A", "B", "C"], *rows], 0, "A caption of some length. " * 16)
    (tmp_path / "table.tex").write_text(latex.document([table]))
    line = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "table"]
    assert "too large" not in subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert text_of(tmp_path / "table.pdf").count("0.859") == 3 * number
    assert table.count(r"\caption") == pages


def test_digits_go_by_each_cells_size(regression):
    *_, best, _, worst, _, caption = (regression / "table.md").read_text().splitlines()
    assert re.search(r"\*\*\d\d\.\d\*\* .* \*\*0\.\d{3}\*\* ", best)
    assert "." not in worst
    assert "by digits beyond those shown" in caption


def test_a_small_spread_is_not_rounded_away(tmp_path):
    scanjudge.rank([write_result(tmp_path / "a", [0.9995, 0.9996, 0.9997])], "Dice", output=tmp_path)
    assert "| a | 0.9996 ± 0.0001 |" in (tmp_path / "table.md").read_text()


def test_a_rival_that_is_better_case_by_case_is_marked(tmp_path):
    steady = np.linspace(0.90, 0.95, 24)
    erratic = np.append([0, 0], steady[2:] + np.linspace(0.01, 0.03, 22))
    assert stats.wilcoxon(erratic, steady, alternative="greater").pvalue < 0.01
    results = [write_result(tmp_path / "steady", steady), write_result(tmp_path / "erratic", erratic)]
    scanjudge.rank(results, "Dice", holm=True, resamples=100, output=tmp_path)
    *_, second, _, caption = (tmp_path / "table.md").read_text().splitlines()
    assert re.fullmatch(r"\| 2 \| erratic \| [\d. ±]+† \|", second)
    assert "† Significantly better than the best case by case" in caption
    assert (tmp_path / "table.tex").read_text().count(r"$^{\dagger}$") == 2
    page = (tmp_path / "ranking.html").read_text()
    assert re.search(r"after Holm.*correction\)\. Yet case by case, erratic is significantly better", page)


def test_the_caption_tells_of_patients_and_penalties(tmp_path):
    truth = write_task(tmp_path / "truth", "segmentation", metrics=["dice", "hd95"])
    (truth / "groups.csv").write_text("case,patient\n" + "".join(f"c{n},p{n // 2}\n" for n in range(8)))
    mask = np.minimum(toy_pair()[0], 1)
    for n in range(8):
        save(truth / f"c{n}.mha", mask)
        save(tmp_path / f"input/c{n}.mha", mask * (n > 1))
    result = scanjudge.evaluate(tmp_path / "input", truth, workers=1)
    ranking = scanjudge.rank({"a": result}, ["Dice", "HD95"], resamples=50, output=tmp_path / "board")
    assert ranking["notices"] == ["With 4 patients, the intervals and tests are rough."]
    assert "over 8 cases. The cases are of 4 patients" in (tmp_path / "board/table.md").read_text()
    for name in ("table.md", "ranking.html"):
        assert re.search(r"In up to 2 cases .* penalty .*\(HD95\)", (tmp_path / "board" / name).read_text())


@pytest.mark.parametrize(("name", "foreign"), [("β-VAE Łódź", ""), ("Ян", "Я, н"), ("Nguyễn Dąb", "ễ, ą")])
def test_a_notice_names_what_pdflatex_cannot_set(name, foreign, caplog):
    text = latex.document([latex.escaped(name)])
    assert re.findall("cannot set (.*) in table.tex", caplog.text) == [foreign] * bool(foreign)
    assert ("It needs no package" in text) == (not foreign)


def test_tied_entries_share_a_place_on_the_axis_of_ranks():
    by_method = {"aggregate-then-rank": np.array([1, 2, 2]), "test-then-rank": np.array([1, 2, 2])}
    svg = figures.methods(SimpleNamespace(entries="abc", names=list("abc"), ranks_by_method=by_method)).__html__()
    assert re.findall(r">([^<]+)</text>", svg)[:3] == list("abc")
    assert re.findall(r">(\d)</text>", svg) == list("123")


@needs_poppler
def test_the_pdfs_hold_the_names_as_text(tmp_path, caplog):
    unknown = "\U00020000\U000130ba"  # a rare Chinese character and a hieroglyph, which no one font has
    scanjudge.rank(entries(tmp_path, [CYRILLIC, CHINESE, unknown]), "Dice", resamples=50, output=tmp_path)
    assert figures_in(tmp_path) == ["methods.pdf", "scores-Dice.pdf", "significance-Dice.pdf", "stability.pdf"]
    assert unknown in caplog.text
    for pdf in (tmp_path / "figures").iterdir():
        assert CYRILLIC in text_of(pdf)
        assert (CHINESE in text_of(pdf)) != (CHINESE in caplog.text)
        assert b"/Type3" not in pdf.read_bytes()


def test_one_entry_gets_a_table_and_a_figure(tmp_path):
    scanjudge.rank([write_result(tmp_path / "only", [0.5, 0.7, 0.9])], "Dice", output=tmp_path)
    assert (tmp_path / "table.md").read_text().splitlines()[2:] == [
        "| only | 0.700 ± 0.200 |",
        "",
        "Mean ± standard deviation over 3 cases. ↑ Higher is better.",
    ]
    assert figures_in(tmp_path) == ["scores-Dice.pdf"]
    assert pandas.read_csv(tmp_path / "comparisons.csv").empty


def test_a_score_of_the_whole_set_has_an_interval_and_no_spread(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    for name, values in (("truth", labels), ("a", 0.5 * labels + rng.random(40) / 1.5), ("b", rng.random(40))):
        (tmp_path / name).mkdir()
        table = pandas.DataFrame({"case": [f"c{n}" for n in range(40)], "ill": np.minimum(values, 1)})
        table.to_csv(tmp_path / name / "labels.csv", index=False)
    results = {name: scanjudge.evaluate(tmp_path / name, tmp_path / "truth") for name in "ab"}
    scanjudge.rank(results, "AUROC", output=tmp_path / "board")
    summary = pandas.read_csv(tmp_path / "board/summary.csv")
    assert list(summary.n) == [40, 40]
    assert list(summary["mean"]) == pytest.approx([result.scores["AUROC"] for result in results.values()])
    assert summary[["sd", "median", "q1", "q3"]].isna().all(axis=None)
    assert re.search(
        r"\| b \| 0\.\d{3} \(0\.\d{3}, 0\.\d{3}\)\\\* \|(?s:.*)paired bootstrap",
        (tmp_path / "board/table.md").read_text(),
    )
    assert "Score of the whole set, n = 40," in (tmp_path / "board/table.md").read_text()
    assert figures_in(tmp_path / "board") == ["scores-AUROC.pdf", "significance-AUROC.pdf", "stability.pdf"]


@pytest.mark.parametrize("options", [{}, {"holm": True, "within": "centre", "tie_break": "Dice_r"}])
def test_the_figure_of_methods_has_each_methods_own_ranks(options, tmp_path, monkeypatch):
    results, views = entries(tmp_path, "abcdefgh", centres=2, step=0.004), []
    monkeypatch.setattr("scanjudge.ranking.leaderboard.write_ranking", lambda *arguments: views.extend(arguments[2]))
    scanjudge.rank(results, {"Dice": 2, "HD95": 1}, resamples=5, output=tmp_path, **options)
    for method in set(METHODS) - {"learn2reg"}:
        ranking = scanjudge.rank(results, {"Dice": 2, "HD95": 1}, resamples=5, method=method, **options)
        for view, expected in zip(views, [ranking, *ranking["groups"]], strict=True):
            drawn = dict(zip(view.names, view.ranks_by_method[method], strict=True))
            assert drawn == {entry["name"]: entry["rank"] for entry in expected["entries"]}


def test_stale_figures_go_and_the_users_stay(tmp_path):
    results = entries(tmp_path, "ab")
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/mine.pdf").write_text("mine")
    scanjudge.rank(results, "Dice", resamples=20, output=tmp_path)
    for name in ("scores-Dice", "stability"):
        (tmp_path / f"figures/{name}.pdf").write_text("edited")
    scanjudge.rank(results, "HD95", resamples=20, output=tmp_path)
    kept = ["mine.pdf", "scores-Dice.pdf", "stability.edited-1.pdf"]
    assert [(tmp_path / "figures" / name).read_text() for name in kept] == ["mine", "edited", "edited"]
    new = ["methods.pdf", "scores-HD95.pdf", "significance-HD95.pdf", "stability.pdf"]
    assert figures_in(tmp_path) == sorted(kept + new)


@pytest.mark.parametrize("name", ["summary.csv", "table.tex", "figures", "figures/scores-Dice.pdf"])
def test_a_users_file_is_never_replaced(name, tmp_path):
    mine = tmp_path / "board" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(UsageError, match=f"holds {name},"):
        scanjudge.rank(entries(tmp_path, "a"), "Dice", resamples=20, output=tmp_path / "board")
    assert [path.read_text() for path in (tmp_path / "board").rglob("*") if path.is_file()] == ["mine"]


def test_keys_give_distinct_and_safe_file_names():
    assert list(_file_names(["Dice_a/b", "Dice_A b", "../x"]).values()) == ["Dice_a_b", "Dice_A_b-2", "___x"]
