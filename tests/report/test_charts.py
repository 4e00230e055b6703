"""What the charts show, and that drawing them leaves the rest of a program alone."""

import os
import re
import subprocess
import sys

import matplotlib
import numpy as np
import pytest

import scanjudge
from scanjudge.report import charts
from scanjudge.report.canvas import wrapped
from scanjudge.report.pdf import write_pdfs
from support import save, write_task


def labels(svg):
    return re.findall(r">([^<>]*)</text>", svg)


def chart_in(page, title):
    return re.search(rf'(?s)<svg class="chart"[^>]*aria-label="{title}".*?</svg>', page.read_text())[0]


def test_the_callers_settings_neither_count_nor_change(tmp_path):
    chart = charts.distributions("Dice", {"$a_b$ & $\\c$": [0.5, 0.7]})
    plain = chart.__html__()
    write_pdfs(tmp_path / "plain", {"chart": chart})
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "svg.fonttype": "path", "axes.grid": True}):
        before = matplotlib.rcParams.copy()
        assert chart.__html__() == plain
        write_pdfs(tmp_path / "styled", {"chart": chart})
        assert dict.items(matplotlib.rcParams) == dict.items(before)
    assert (tmp_path / "styled/chart.pdf").read_bytes() == (tmp_path / "plain/chart.pdf").read_bytes()
    assert "$a_b$ &amp; $\\c$" in labels(plain)


def test_scoring_imports_no_matplotlib_and_drawing_needs_no_home(tmp_path):
    save(tmp_path / "a.mha", np.ones((3, 3, 3), np.uint8))
    save(tmp_path / "b.mha", np.ones((3, 3, 3), np.uint8))
    code = """
import sys, scanjudge
result = scanjudge.evaluate("a.mha", "b.mha", workers=1)
scanjudge.rank({"a": result}, "Dice")
assert "matplotlib" not in sys.modules
print("drawing", file=sys.stderr)
scanjudge.rank({"a": result}, "Dice", output="board")
assert "matplotlib.pyplot" not in sys.modules
"""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL"))}
    environment = kept | {"HOME": str(tmp_path / "a.mha")}  # even root can make no folder in a file
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr.partition("drawing\n")[2]) == (0, ""), done.stderr
    assert (tmp_path / "board/figures/scores-Dice.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("ends", [(0, 0), (1, 1), (-3, -3), (2e-5, 4e-5), (0.99991, 0.99995), (-1e9, 3e9), (0, 1e-12)])
def test_ticks_cover_the_values_and_differ(ends):
    ticks = charts.round_ticks(*ends, 200)
    assert min(ticks) <= ends[0] + 1e-15 and ends[1] - 1e-15 <= max(ticks)
    assert len(set(ticks.values())) == len(ticks) > 1


def test_a_long_word_is_broken_before_a_capital():
    name = "nnUNetTrainer__nnUNetResEncUNetLPlans__3d_fullres"
    assert wrapped(name, 165) == ["nnUNetTrainer__nnUNet", "ResEncUNetLPlans__3d_", "fullres"]


def test_the_pdf_of_thirty_long_names_fits_a_sheet(tmp_path):
    rows = {f"nnUNetTrainer__nnUNetResEncUNetLPlans__3d_fullres_{n}": [0.5, 0.7] for n in range(30)}
    write_pdfs(tmp_path / "figures", {"chart": charts.distributions("Dice", rows, "Dice")})
    size = re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+) ", (tmp_path / "figures/chart.pdf").read_bytes())
    assert float(size[2]) / float(size[1]) < 550 / 345  # the text of LaTeX's article


def test_a_lone_point_is_marked():
    def markers(xs):
        return charts.curves("Calibration", [("prediction", xs, [0.5] * len(xs))], "x").__html__().count("<use ")

    assert (markers([0.5]), markers([0.2, 0.5])) == (1, 0)


def test_detection_axes_follow_the_scale_of_the_scores(tmp_path):
    """One of 15 lesions is found, among 210 faint candidates."""
    reference, prediction = np.zeros((30, 30, 4), np.uint8), np.zeros((30, 30, 4), np.float32)
    reference[::2, 0, 0] = 1
    prediction[::2, 2::2, 0] = 0.1
    prediction[0, 0, 0] = 0.9
    truth = write_task(tmp_path / "truth", "detection", metrics=["ap"])
    save(truth / "c1.mha", reference)
    save(tmp_path / "input/c1.mha", prediction)
    scanjudge.evaluate(tmp_path / "input", truth, output=tmp_path / "out", report=True, workers=1)
    assert labels(chart_in(tmp_path / "out/report.html", "Precision and recall")).count("1") == 2  # ends both axes
    froc = chart_in(tmp_path / "out/report.html", "FROC")
    places = {text: float(x) for x, text in re.findall(r'text-anchor: middle[^>]* x="([\d.]+)"[^>]*>([\d.]+)<', froc)}
    assert (places["8"] - places["0"]) / (max(places.values()) - places["0"]) > 0.5
    assert "1" in labels(froc)
